//! moto verifies each signature with its own code, and applies the IAM policy of the docs.

use std::collections::BTreeMap;

use cyclops_cloud_provider::{
    CloudProvider, Error, ErrorKind, Group, Instance, InstanceState, MemberState, Vacancy,
    async_trait, aws::Aws,
};
use cyclops_lab::moto::Moto;

const POLICY: &str = include_str!("../../../../docs/examples/iam-policy.json");
const SET_UP_CALLS: usize = 5;

/// moto routes by the scope of the credential, and does not check these first calls.
async fn unchecked(moto: &Moto, service: &str, params: &[(&str, &str)]) -> String {
    let scope = format!(
        "AWS4-HMAC-SHA256 Credential=set-up/20260101/us-east-1/{service}/aws4_request, \
         SignedHeaders=host, Signature=0"
    );
    let request = reqwest::Client::new()
        .post(moto.endpoint())
        .timeout(std::time::Duration::from_mins(2))
        .header("authorization", scope)
        .header("content-type", "application/x-www-form-urlencoded")
        .body(form_urlencoded::Serializer::new(String::new()).extend_pairs(params).finish());
    request.send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
}

/// A group of 2, and the keys of a user who has the documented policy.
async fn set_up(moto: &Moto) -> [String; 2] {
    let user = ("UserName", "cyclops");
    unchecked(moto, "iam", &[("Action", "CreateUser"), user]).await;
    unchecked(
        moto,
        "iam",
        &[("Action", "PutUserPolicy"), user, ("PolicyName", "cyclops"), ("PolicyDocument", POLICY)],
    )
    .await;
    let keys = unchecked(moto, "iam", &[("Action", "CreateAccessKey"), user]).await;

    let configuration = ("LaunchConfigurationName", "workers");
    let image = [
        ("Action", "CreateLaunchConfiguration"),
        configuration,
        ("ImageId", "ami-12c6146b"),
        ("InstanceType", "m5.large"),
    ];
    unchecked(moto, "autoscaling", &image).await;
    let group = [
        ("Action", "CreateAutoScalingGroup"),
        ("AutoScalingGroupName", "workers"),
        configuration,
        ("AvailabilityZones.member.1", "us-east-1a"),
        ("MinSize", "1"),
        ("DesiredCapacity", "2"),
        ("MaxSize", "3"),
    ];
    unchecked(moto, "autoscaling", &group).await;

    ["AccessKeyId", "SecretAccessKey"].map(|tag| {
        keys.split(&format!("<{tag}>")).nth(1).unwrap().split('<').next().unwrap().to_owned()
    })
}

#[tokio::test]
async fn every_call_is_signed_and_does_what_the_trait_says() {
    let moto = Moto::start(SET_UP_CALLS).await.unwrap();
    let [key, secret] = set_up(&moto).await;
    let aws = crate::provider(&moto.endpoint(), &key, &secret);
    let read = async || aws.groups(&["workers".into(), "unknown".into()]).await.unwrap().remove(0);
    let members = async || {
        read().await.members.into_iter().map(|member| member.provider_id).collect::<Vec<_>>()
    };

    let group = read().await;
    assert_eq!((group.min_size, group.size, group.max_size), (1, 2, 3));
    assert!(
        group
            .members
            .iter()
            .all(|member| member.state == MemberState::InService && member.zone == "us-east-1a")
    );
    let before = members().await;
    let old = &before[0];

    aws.request_replacements("workers", &before[..1]).await.unwrap();
    let new = members().await.into_iter().find(|member| !before.contains(member)).unwrap();
    assert!(!members().await.contains(old));
    assert_eq!(read().await.size, 2);

    aws.reinstate("workers", old).await.unwrap();
    assert_eq!(read().await.size, 3);
    aws.withdraw("workers", &new).await.unwrap();
    assert_eq!(read().await.size, 2);

    aws.terminate(&new).await.unwrap();
    let states = aws
        .instances(&[old.clone(), new.clone(), "aws:///us-east-1a/i-0123".into()])
        .await
        .unwrap();
    assert_eq!(
        (states.len(), states[old].state, states[&new].state),
        (2, InstanceState::Running, InstanceState::Terminated)
    );
    assert!(states[&new].launched >= states[old].launched && states[old].launched.is_some());

    aws.protect("workers", old).await.unwrap();
    assert!(
        read()
            .await
            .members
            .iter()
            .all(|member| member.is_protected == (member.provider_id == *old))
    );
    aws.retire("workers", &before[1], Vacancy::Closed).await.unwrap();
    assert_eq!((read().await.size, members().await), (1, vec![old.clone()]));

    aws.set_max_size("workers", 5).await.unwrap();
    aws.set_size("workers", 4).await.unwrap();
    let group = read().await;
    assert_eq!((group.size, group.max_size), (4, 5));

    // The signatures above were checked: with another secret, both services refuse.
    let impostor = crate::provider(&moto.endpoint(), &key, "another secret");
    assert_eq!(impostor.groups(&["workers".into()]).await.unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!(impostor.terminate(old).await.unwrap_err().kind(), ErrorKind::Denied);
}

#[tokio::test]
async fn a_launch_template_alias_is_resolved_as_another_imitation_of_ec2_words_it() {
    let moto = Moto::start(SET_UP_CALLS + 2).await.unwrap();
    let [key, secret] = set_up(&moto).await;
    let name = ("LaunchTemplateName", "workers");
    let data = [
        ("LaunchTemplateData.ImageId", "ami-12c6146b"),
        ("LaunchTemplateData.InstanceType", "m5.large"),
    ];
    unchecked(&moto, "ec2", &[("Action", "CreateLaunchTemplate"), name, data[0], data[1]]).await;
    let group = [
        ("Action", "CreateAutoScalingGroup"),
        ("AutoScalingGroupName", "templated"),
        ("LaunchTemplate.LaunchTemplateName", "workers"),
        ("LaunchTemplate.Version", "$Latest"),
        ("AvailabilityZones.member.1", "us-east-1a"),
        ("MinSize", "1"),
        ("MaxSize", "1"),
    ];
    unchecked(&moto, "autoscaling", &group).await;

    let aws = crate::provider(&moto.endpoint(), &key, &secret);
    let drift = aws.drift(&["workers", "templated", "typo"].map(String::from)).await.unwrap();
    assert_eq!(
        (drift.outdated.len(), &drift.doubts[..]),
        (0, &["the cloud has no group named \"typo\"".to_owned()][..])
    );
}

/// AWS refuses to detach an instance that is no member. moto lowers the size all the same, so that one
/// refusal is made here.
struct MembersOnly(Aws);

#[async_trait]
impl CloudProvider for MembersOnly {
    async fn withdraw(&self, group: &str, id: &str) -> Result<(), Error> {
        if self.groups(&[group.into()]).await?[0].members.iter().all(|it| it.provider_id != id) {
            return Err(Error::new(ErrorKind::Refused, "the instance is no member"));
        }
        self.0.withdraw(group, id).await
    }

    fn owns(&self, id: &str) -> bool {
        self.0.owns(id)
    }

    async fn groups(&self, names: &[String]) -> Result<Vec<Group>, Error> {
        self.0.groups(names).await
    }

    async fn instances(&self, ids: &[String]) -> Result<BTreeMap<String, Instance>, Error> {
        self.0.instances(ids).await
    }

    async fn request_replacements(&self, group: &str, ids: &[String]) -> Result<(), Error> {
        self.0.request_replacements(group, ids).await
    }

    async fn terminate(&self, id: &str) -> Result<(), Error> {
        self.0.terminate(id).await
    }

    async fn reinstate(&self, group: &str, id: &str) -> Result<(), Error> {
        self.0.reinstate(group, id).await
    }

    async fn retire(&self, group: &str, id: &str, vacancy: Vacancy) -> Result<(), Error> {
        self.0.retire(group, id, vacancy).await
    }

    async fn set_size(&self, group: &str, size: u32) -> Result<(), Error> {
        self.0.set_size(group, size).await
    }

    async fn set_max_size(&self, group: &str, size: u32) -> Result<(), Error> {
        self.0.set_max_size(group, size).await
    }
}

#[tokio::test]
async fn it_conforms() {
    let moto = Moto::start(SET_UP_CALLS).await.unwrap();
    let [key, secret] = set_up(&moto).await;
    let aws = MembersOnly(crate::provider(&moto.endpoint(), &key, &secret));
    cyclops_cloud_provider::conformance::run(&aws, "workers", async || {}).await.unwrap();
}
