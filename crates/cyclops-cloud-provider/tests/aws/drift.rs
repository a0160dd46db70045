//! Outdated instances, against the lab's imitation.

use cyclops_cloud_provider::{CloudProvider, Drift};
use cyclops_lab::aws::{Cloud, Endpoint, Group, Machine};

async fn endpoint(edit: impl FnOnce(&mut Group)) -> Endpoint {
    let (mut cloud, mut group) = (Cloud::new(1), Group::new("w", 5));
    edit(&mut group);
    cloud.add_group(group);
    Endpoint::start(cloud).await.unwrap()
}

async fn drift(endpoint: &Endpoint) -> Drift {
    crate::provider(endpoint.url(), "key", "secret").drift(&["w".into()]).await.unwrap()
}

#[tokio::test]
async fn both_aliases_are_resolved_in_one_call_whatever_the_size_of_the_group() {
    for (version, wants) in [("$Latest", Some(3)), ("$Default", None), ("1", None), ("2", Some(2))]
    {
        let endpoint =
            endpoint(|group| (group.template_version, group.drafts) = (version.into(), 2)).await;
        let found = drift(&endpoint).await;
        let wanted = wants.map(|number| format!("launch template lt-w version {number}"));
        assert_eq!(
            found.outdated.values().map(|it| it.wants.clone()).collect::<Vec<_>>(),
            wanted.iter().cycle().take(5).cloned().collect::<Vec<_>>()
        );
        // The third asks whether a refresh is what has made them differ.
        let calls = endpoint.cloud().calls.values().sum::<usize>();
        assert_eq!((calls, found.doubts.len()), (if wants.is_some() { 3 } else { 2 }, 0));
    }
}

#[tokio::test]
async fn an_image_behind_a_parameter_is_drift_that_needs_an_opt_in() {
    let endpoint = endpoint(|group| group.image.parameter = Some(10)).await;
    assert_eq!(drift(&endpoint).await, Drift::default());
    endpoint.cloud().edit_group("w", |group| group.image.parameter = Some(11));
    let outdated = drift(&endpoint).await.outdated;
    assert_eq!(outdated.len(), 5);
    assert!(outdated.values().all(|it| it.needs_opt_in && (&*it.has, &*it.wants) == ("image ami-10", "image ami-11")));
}

#[tokio::test]
async fn without_the_right_to_read_templates_a_number_is_still_compared_and_an_alias_is_in_doubt() {
    for (version, outdated) in [("2", 5), ("$Latest", 0)] {
        let endpoint = endpoint(|group| group.template_version = version.into()).await;
        endpoint.cloud().release_image("w", Machine::Healthy);
        endpoint.cloud().denied.insert("DescribeLaunchTemplateVersions");
        let found = drift(&endpoint).await;
        assert!(
            found.outdated.len() == outdated && found.doubts[0].contains("UnauthorizedOperation"),
            "{found:?}"
        );
    }
}
