use std::{collections::BTreeMap, time::Duration};

use cyclops_cloud_provider::{
    Access, CloudProvider, ErrorKind, Feature, InstanceState, MemberState, TargetState, Vacancy,
    aws::Aws, conformance,
};
use cyclops_lab::aws::{Cloud, Endpoint, Group, Image, Instance, Lifecycle, Machine, TargetGroup};

async fn start(groups: impl IntoIterator<Item = Group>) -> (Endpoint, Aws) {
    let mut cloud = Cloud::new(1);
    for group in groups {
        cloud.add_group(group);
    }
    let endpoint = Endpoint::start(cloud).await.unwrap();
    let provider = crate::provider(endpoint.url(), "lab", "lab");
    (endpoint, provider)
}

fn instances(endpoint: &Endpoint) -> Vec<String> {
    endpoint.cloud().instances.values().map(Instance::provider_id).collect()
}

fn calls(endpoint: &Endpoint, action: &str) -> usize {
    endpoint.cloud().calls.get(action).copied().unwrap_or(0)
}

#[tokio::test]
async fn more_groups_than_one_call_takes_are_all_read() {
    let mut names: Vec<_> = (0..130).map(|number| format!("group-{number} <&>")).collect();
    let (_endpoint, aws) = start(names.iter().map(|name| Group::new(name, 1))).await;
    names.push("unknown".into());
    assert_eq!(aws.groups(&names).await.unwrap().len(), 130);
}

#[tokio::test]
async fn an_empty_list_asks_for_nothing_rather_than_everything() {
    let (endpoint, aws) = start([Group::new("a", 1)]).await;
    assert_eq!(aws.groups(&[]).await.unwrap(), []);
    assert!(aws.instances(&["gce://not/ours".into()]).await.unwrap().is_empty());
    assert!(endpoint.cloud().calls.is_empty());
}

#[tokio::test]
async fn a_forgotten_instance_does_not_hide_the_others() {
    let (endpoint, aws) = start([Group::new("a", 210)]).await;
    let mut asked = instances(&endpoint);
    asked.push("aws:///us-east-1a/i-forgotten".into());
    let states = aws.instances(&asked).await.unwrap();
    assert_eq!(states.len(), 210);
    assert!(states.values().all(|instance| instance.state == InstanceState::Running && instance.launched.is_some()));
}

#[tokio::test]
async fn replacements_are_requested_twenty_at_a_time_and_the_size_stays() {
    let (endpoint, aws) = start([Group::new("a", 45).with_limits(45, 45)]).await;
    let old = instances(&endpoint);
    aws.request_replacements("a", &old).await.unwrap();

    let group = aws.groups(&["a".into()]).await.unwrap().remove(0);
    assert_eq!((group.size, group.members.len()), (45, 45));
    assert!(group.members.iter().all(|member| !old.contains(&member.provider_id)));
    assert_eq!(calls(&endpoint, "DetachInstances"), 3);
}

#[tokio::test]
async fn throttling_is_a_delay() {
    let (endpoint, aws) = start([Group::new("a", 1)]).await;
    endpoint.cloud().throttled_share = 0.25;
    for _ in 0..10 {
        assert_eq!(aws.groups(&["a".into()]).await.unwrap().len(), 1);
        assert_eq!(aws.instances(&instances(&endpoint)).await.unwrap().len(), 1);
    }
    assert!(
        calls(&endpoint, "DescribeAutoScalingGroups") > 10
            && calls(&endpoint, "DescribeInstances") > 10
    );

    endpoint.cloud().throttled_share = 1.0;
    assert!(aws.groups(&["a".into()]).await.unwrap_err().is_transient());
}

#[tokio::test]
async fn a_reply_that_breaks_off_is_a_passing_error() {
    let mut reads = tokio::task::JoinSet::new();
    for text in ["", "<AutoScalingGroups>", "<Instances>", "</member>", "</AutoScalingGroups>"] {
        reads.spawn(async move {
            let (endpoint, aws) = start([Group::new("a", 2)]).await;
            endpoint.break_off_after(text);
            (text, aws.groups(&["a".into()]).await.map(drop))
        });
    }
    for text in ["", "<reservationSet>", "<instancesSet>", "</item>", "</reservationSet>"] {
        reads.spawn(async move {
            let (endpoint, aws) = start([Group::new("a", 2)]).await;
            endpoint.break_off_after(text);
            (text, aws.instances(&instances(&endpoint)).await.map(drop))
        });
    }
    for (text, read) in reads.join_all().await {
        assert!(
            read.as_ref().is_err_and(cyclops_cloud_provider::Error::is_transient),
            "{text:?}: {read:?}"
        );
    }
}

#[tokio::test]
async fn a_change_with_no_answer_is_not_repeated() {
    let (endpoint, aws) = start([Group::new("a", 1)]).await;
    endpoint.cloud().unanswered_share = 1.0;
    assert_eq!(aws.set_size("a", 2).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(
        calls(&endpoint, "SetDesiredCapacity") + calls(&endpoint, "UpdateAutoScalingGroup"),
        1
    );
}

#[tokio::test]
async fn a_denial_names_the_iam_action() {
    let (endpoint, aws) = start([Group::new("a", 1)]).await;
    endpoint.cloud().denied.insert("TerminateInstances");
    let error = aws.terminate(&instances(&endpoint)[0]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied);
    assert!(
        error.to_string().starts_with("ec2:TerminateInstances: UnauthorizedOperation"),
        "{error}"
    );
}

#[tokio::test]
async fn only_a_share_of_a_load_balanced_group_may_await_replacement() {
    let balanced = |name, size| Group { has_load_balancer: true, ..Group::new(name, size) };
    let (_endpoint, aws) = start([balanced("a", 2), balanced("b", 11), Group::new("c", 11)]).await;
    let limits = async |aws: &Aws| {
        let groups = aws.groups(&["a", "b", "c"].map(String::from)).await.unwrap();
        groups.iter().map(|group| group.max_awaiting_replacement).collect::<Vec<_>>()
    };
    assert_eq!(limits(&aws).await, [Some(1), Some(2), None]);
    assert_eq!(limits(&aws.with_load_balancer_share(100)).await, [Some(2), Some(11), None]);
}

#[tokio::test]
async fn a_group_is_read_with_its_weights_its_suspensions_and_without_its_warm_pool() {
    let mut group = Group { has_warm_pool: true, ..Group::new("a", 6).suspending("Launch") };
    group.image.weight = 2;
    let (endpoint, aws) = start([group]).await;
    endpoint.cloud().edit_instance("a-1", |instance| instance.lifecycle = Some(Lifecycle::Warmed));
    endpoint.cloud().edit_instance("a-2", |instance| instance.lifecycle = Some(Lifecycle::Standby));

    let group = aws.groups(&["a".into()]).await.unwrap().remove(0);
    let members: Vec<_> =
        group.members.iter().map(|member| (member.state, member.weight)).collect();
    assert_eq!(members, [(MemberState::SetAside, 2), (MemberState::InService, 2)]);
    assert_eq!(
        (group.has_reserve, group.obstacle.as_deref()),
        (true, Some("the Launch process is suspended"))
    );
}

#[tokio::test]
async fn a_size_is_set_by_whichever_action_the_policy_allows() {
    for denied in ["UpdateAutoScalingGroup", "SetDesiredCapacity"] {
        let (endpoint, aws) = start([Group::new("a", 1)]).await;
        endpoint.cloud().denied.insert(denied);
        aws.set_size("a", 2).await.unwrap();
        assert_eq!(endpoint.cloud().groups["a"].size, 2);
        endpoint.cloud().denied.extend(["UpdateAutoScalingGroup", "SetDesiredCapacity"]);
        let denial = aws.set_size("a", 1).await.unwrap_err().to_string();
        assert!(denial.starts_with("autoscaling:SetDesiredCapacity"), "{denial}");
    }
}

#[tokio::test]
async fn many_tags_are_set_past_one_that_is_too_long_and_keep_their_propagation() {
    let owners = Group {
        tags: [("0".into(), "old".into())].into(),
        propagated: ["0".into()].into(),
        ..Group::new("a", 1)
    };
    let (endpoint, aws) = start([owners]).await;
    let mut tags: BTreeMap<_, _> =
        (0..30).map(|it| (it.to_string(), Some("é".repeat(256)))).collect();
    tags.insert("long".into(), Some("x".repeat(257)));
    let error = aws.set_tags("a", &tags).await.unwrap_err();
    assert!(error.to_string().starts_with("tag long is not set"), "{error}");
    let group = endpoint.cloud().groups["a"].clone();
    assert_eq!(
        (group.tags.len(), group.tags["0"].len(), group.propagated),
        (30, 512, ["0".into()].into())
    );
}

#[tokio::test]
async fn a_group_that_counts_vcpus_gets_its_weights_from_the_instance_types() {
    for may_read in [true, false] {
        let mut group = Group { counts_vcpus: true, ..Group::new("a", 8) };
        group.image.weight = 4;
        let (endpoint, aws) = start([group]).await;
        endpoint.cloud().denied.extend((!may_read).then_some("DescribeInstanceTypes"));
        aws.groups(&["a".into()]).await.unwrap();
        let group = aws.groups(&["a".into()]).await.unwrap().remove(0);
        if may_read {
            assert_eq!(group.members.iter().map(|it| it.weight).collect::<Vec<_>>(), [4, 4]);
            assert_eq!((group.obstacle, calls(&endpoint, "DescribeInstanceTypes")), (None, 1));
        } else {
            assert!(group.obstacle.unwrap().contains("ec2:DescribeInstanceTypes"));
        }
    }
}

#[tokio::test]
async fn a_member_that_a_hook_holds_or_retains_is_marked() {
    let hour = Duration::from_hours(1);
    let (endpoint, aws) = start([Group::new("a", 2)]).await;
    endpoint.cloud().release_image("a", Machine::NeverJoins);
    endpoint.cloud().edit_group("a", |it| {
        (it.launch_hook_time, it.retains, it.hook_time) =
            (Some(hour), true, Duration::from_nanos(1))
    });
    aws.retire("a", &instances(&endpoint)[0], Vacancy::Refilled).await.unwrap();
    let members = aws.groups(&["a".into()]).await.unwrap().remove(0).members;
    assert_eq!(
        members.iter().map(|it| (it.state, it.is_held)).collect::<Vec<_>>(),
        [
            (MemberState::Terminating, true),
            (MemberState::InService, false),
            (MemberState::Launching, true)
        ]
    );
}

#[tokio::test]
async fn the_new_instances_of_a_refresh_are_not_outdated() {
    let (endpoint, aws) = start([Group::new("a", 3)]).await;
    endpoint.cloud().edit_group("a", |it| it.refresh = Some(Image { version: 2, ..it.image }));
    let is_new =
        |it: &Instance| it.image.version == 2 && it.lifecycle == Some(Lifecycle::InService);
    while !endpoint.cloud().members("a").any(is_new) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    endpoint.cloud().edit_group("a", |it| it.suspended.extend(["Terminate"]));
    let drift = aws.drift(&["a".into()]).await.unwrap();
    assert!(
        drift.outdated.is_empty() && drift.doubts[0].contains("refresh 2 is InProgress"),
        "{drift:?}"
    );

    // That cannot be known under the Go Cyclops's policy.
    endpoint.cloud().denied.insert("DescribeInstanceRefreshes");
    assert!(!aws.drift(&["a".into()]).await.unwrap().outdated.is_empty());
}

#[tokio::test]
async fn an_update_by_eks_or_cloudformation_is_another_roll() {
    for (keys, roll) in [
        (["eks:cluster-name", "eks:nodegroup-name"], "EKS node group a/b is UPDATING"),
        (
            ["aws:cloudformation:stack-id", "aws:cloudformation:logical-id"],
            "CloudFormation has a/b in UPDATE_IN_PROGRESS",
        ),
    ] {
        let tags = keys.map(|key| (key.to_owned(), "a/b".to_owned())).into();
        let (endpoint, aws) = start([Group { tags, ..Group::new("a", 1) }]).await;
        let tags = aws.groups(&["a".into()]).await.unwrap().remove(0).tags;
        assert_eq!(aws.other_roll("a", &tags).await.unwrap(), None);
        endpoint.cloud().edit_group("a", |group| group.is_updating = true);
        assert_eq!(aws.other_roll("a", &tags).await.unwrap().as_deref(), Some(roll));
        endpoint.cloud().denied.extend(["DescribeNodegroup", "DescribeStackResource"]);
        assert_eq!(aws.other_roll("a", &tags).await.unwrap_err().kind(), ErrorKind::Denied);
    }
}

#[tokio::test]
async fn target_groups_are_found_on_every_page_and_a_detached_target_drains() {
    let (endpoint, aws) = start([Group::new("a", 2)]).await;
    let groups: Vec<_> = (0..5).map(|it| TargetGroup::new(&format!("web-{it}"), &["a"])).collect();
    for group in &groups {
        endpoint.cloud().add_target_group(group.clone());
    }
    let (address, arn) = (groups[4].address(), groups[4].arn());
    let found = aws.target_groups("a", &[address.clone(), "192.0.2.1".into()]).await.unwrap();
    assert_eq!(found, [(address, vec![arn.clone()])].into());

    aws.request_replacements("a", &instances(&endpoint)[..1]).await.unwrap();
    let targets = aws.targets("a", &arn).await.unwrap();
    let states: Vec<_> = targets.iter().take(2).map(|it| (it.state, it.port)).collect();
    assert_eq!(states, [(TargetState::Draining, 30080), (TargetState::Healthy, 30080)]);
    assert_eq!(aws.targets("a", "deleted").await.unwrap(), []);
}

#[tokio::test]
async fn a_denial_of_a_trial_on_nothing_proves_nothing() {
    let (endpoint, aws) = start([Group::new("a", 1)]).await;
    endpoint.cloud().denied.extend(["SetDesiredCapacity", "TerminateInstances"]);
    let access = async |member, feature| {
        let permissions = aws.permissions("a", member, feature).await.unwrap().into_iter();
        permissions.map(|it| it.access).find(|it| *it != Access::Granted)
    };
    let member = instances(&endpoint).remove(0);
    assert!(matches!(access(Some(&member), Feature::Detach).await, Some(Access::Denied(_))));
    assert!(matches!(access(None, Feature::Detach).await, Some(Access::Unknown(_))));
    assert!(matches!(access(Some(&member), Feature::Resize).await, Some(Access::Unknown(_))));
}

#[tokio::test]
async fn it_conforms_and_the_assumptions_hold() {
    let (_endpoint, aws) = start([Group::new("a", 2).with_limits(1, 4)]).await;
    let pause = async || tokio::time::sleep(Duration::from_millis(100)).await;
    let mut assumptions = Vec::new();
    conformance::assumptions(&aws, "a", pause, |it| assumptions.push(it)).await.unwrap();
    assert_eq!(assumptions.len(), 7);
    assert!(assumptions.iter().all(|it| it.has_held != Some(false)), "{assumptions:#?}");
    conformance::run(&aws, "a", pause).await.unwrap();
}
