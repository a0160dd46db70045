//! The registry and the conformance suite, with the smallest provider that there can be.

#![cfg(test)]

use std::{collections::BTreeMap, sync::Mutex};

use cyclops_cloud_provider::{
    Capabilities, CloudProvider, Error, ErrorKind, Group, Instance, InstanceState, Member,
    MemberState, Vacancy, async_trait, conformance,
    registry::{self, Options, Registry},
};

/// A cloud with one group, `pool`, that launches and terminates at once.
struct Tiny {
    scheme: &'static str,
    /// Whether each instance that it ever launched still runs.
    instances: Mutex<Vec<bool>>,
    /// A fault: retiring an instance that has gone takes another.
    retires_twice: bool,
}

impl Tiny {
    fn new(scheme: &'static str) -> Self {
        Self { scheme, instances: Mutex::new(vec![true; 2]), retires_twice: false }
    }

    fn all(&self) -> Vec<(String, bool)> {
        let instances = self.instances.lock().unwrap();
        instances
            .iter()
            .enumerate()
            .map(|(it, runs)| (format!("{}://{it}", self.scheme), *runs))
            .collect()
    }
}

#[async_trait]
impl CloudProvider for Tiny {
    fn capabilities(&self, _group: &str) -> Capabilities {
        Capabilities::RESIZE_ONLY
    }

    fn owns(&self, instance: &str) -> bool {
        instance.starts_with(self.scheme)
    }

    async fn groups(&self, names: &[String]) -> Result<Vec<Group>, Error> {
        let running = self.all().into_iter().filter(|(_, runs)| *runs);
        let members: Vec<_> =
            running.map(|(id, _)| Member::new(id, MemberState::InService)).collect();
        let group = Group::default().with_name("pool").with_max_size(9);
        let group = group.with_size(members.len().try_into().unwrap()).with_members(members);
        Ok(Vec::from_iter(names.contains(&group.name).then_some(group)))
    }

    async fn instances(&self, instances: &[String]) -> Result<BTreeMap<String, Instance>, Error> {
        assert!(instances.iter().all(|it| self.owns(it)), "{instances:?}");
        let state = |runs| if runs { InstanceState::Running } else { InstanceState::Terminated };
        let asked = self.all().into_iter().filter(|(id, _)| instances.contains(id));
        Ok(asked.map(|(id, runs)| (id, Instance::new(state(runs)))).collect())
    }

    async fn set_size(&self, _group: &str, size: u32) -> Result<(), Error> {
        let mut instances = self.instances.lock().unwrap();
        let running = instances.iter().filter(|runs| **runs).count();
        instances.extend((running..size as usize).map(|_| true));
        Ok(())
    }

    async fn retire(&self, _group: &str, instance: &str, vacancy: Vacancy) -> Result<(), Error> {
        let all = self.all();
        let another = || all.iter().position(|(_, runs)| *runs && self.retires_twice);
        if let Some(index) =
            all.iter().position(|(id, runs)| *runs && id == instance).or_else(another)
        {
            let mut instances = self.instances.lock().unwrap();
            instances[index] = false;
            instances.extend((vacancy == Vacancy::Refilled).then_some(true));
        }
        Ok(())
    }
}

fn both() -> Registry {
    Registry::default()
        .with("aws", Box::new(Tiny::new("aws")))
        .with("tiny", Box::new(Tiny::new("tiny")))
}

#[tokio::test]
async fn a_provider_conforms_under_its_prefix_and_no_other_is_touched() {
    let registry = both();
    conformance::run(&registry, "tiny:pool", async || {}).await.unwrap();
    let groups =
        registry.groups(&["tiny:pool", "pool", "aws:pool"].map(String::from)).await.unwrap();
    let ids =
        |group: &Group| group.members.iter().map(|it| it.provider_id.clone()).collect::<Vec<_>>();
    let read: Vec<_> =
        groups.iter().map(|it| format!("{} {}", it.name, ids(it).join(" "))).collect();
    assert_eq!(read, ["pool aws://0 aws://1", "tiny:pool tiny://0 tiny://3"]);

    let ids = ["aws://1", "tiny://1", "gce://1"].map(String::from);
    let states: Vec<_> =
        registry.instances(&ids).await.unwrap().values().map(|it| it.state).collect();
    assert_eq!(states, [InstanceState::Running, InstanceState::Terminated]);
}

#[tokio::test]
async fn a_change_that_is_not_safe_to_repeat_fails_the_suite() {
    let faulty = Tiny { retires_twice: true, ..Tiny::new("tiny") };
    let violation = conformance::run(&faulty, "pool", async || {}).await.unwrap_err();
    assert!(violation.to_string().contains("repeated"), "{violation}");
}

#[tokio::test]
async fn a_provider_that_is_off_is_an_error_and_not_an_absence() {
    let none = Registry::connect(&[], Options::default()).await.unwrap();
    for (registry, group, provider) in
        [(both(), "karpenter:pool", "karpenter"), (none.clone(), "pool", "aws")]
    {
        let error = registry.groups(&[group.to_owned()]).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Refused && error.to_string().contains(provider),
            "{error}"
        );
    }
    assert!(none.instances(&["aws://1".to_owned()]).await.is_err());
    assert!(both().terminate("gce://1").await.is_err());
    assert!(Registry::connect(&["gce"], Options::default()).await.is_err());
    assert_eq!(registry::names().collect::<Vec<_>>(), ["aws", "karpenter"]);
}
