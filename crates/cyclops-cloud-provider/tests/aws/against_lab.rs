use cyclops_cloud_provider::{CloudProvider, ErrorKind, InstanceState, MemberState, aws::Aws};
use cyclops_lab::aws::{Cloud, Endpoint, Group, Instance, Lifecycle};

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
    assert_eq!(calls(&endpoint, "UpdateAutoScalingGroup"), 1);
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
    let mut group = Group { has_warm_pool: true, is_suspended: true, ..Group::new("a", 6) };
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
async fn it_conforms() {
    let (_endpoint, aws) = start([Group::new("a", 2).with_limits(1, 3)]).await;
    let pause = async || tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    cyclops_cloud_provider::conformance::run(&aws, "a", pause).await.unwrap();
}
