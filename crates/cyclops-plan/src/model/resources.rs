//! Amounts of resources, counted as the scheduler counts them.

use std::collections::BTreeMap;

use cyclops_api::quantity::thousandths;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::api::resource::Quantity};

use super::Name;

const COMMON: [&str; 4] = ["pods", "cpu", "memory", "ephemeral-storage"];

/// Each amount is in thousandths of its unit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    /// In the order of `COMMON`.
    common: [i64; 4],
    /// Huge pages and extended resources, by name.
    others: Box<[(Name, i64)]>,
}

type Amounts<'a> = BTreeMap<&'a str, i64>;

fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> Amounts<'_> {
    let quantities = quantities.into_iter().flatten();
    quantities.filter_map(|(name, quantity)| Some((&**name, thousandths(&quantity.0)?))).collect()
}

fn merge<'a>(into: &mut Amounts<'a>, from: &Amounts<'a>, join: fn(i64, i64) -> i64) {
    for (name, amount) in from {
        into.entry(name).and_modify(|own| *own = join(*own, *amount)).or_insert(*amount);
    }
}

fn requests(resources: Option<&core::ResourceRequirements>) -> Amounts<'_> {
    amounts(resources.and_then(|it| it.requests.as_ref()))
}

pub(super) fn is_sidecar(init_container: &core::Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

impl Resources {
    pub(super) fn read(quantities: Option<&BTreeMap<String, Quantity>>) -> Self {
        amounts(quantities).into_iter().collect()
    }

    /// What a pod takes of its node: the most that it needs at any time in its life.
    pub(super) fn requested_by(spec: &core::PodSpec) -> Self {
        let (mut running, mut peak) = (Amounts::new(), Amounts::new());
        for container in spec.init_containers.iter().flatten() {
            let mut step = requests(container.resources.as_ref());
            merge(&mut step, &running, i64::saturating_add);
            merge(&mut peak, &step, i64::max);
            if is_sidecar(container) {
                running = step;
            }
        }
        for container in &spec.containers {
            merge(&mut running, &requests(container.resources.as_ref()), i64::saturating_add);
        }
        merge(&mut peak, &running, i64::max);
        peak.extend(requests(spec.resources.as_ref()));
        merge(&mut peak, &amounts(spec.overhead.as_ref()), i64::saturating_add);
        peak.into_iter().chain([("pods", 1000)]).collect()
    }

    pub fn get(&self, name: &str) -> i64 {
        self.iter().find(|(own, _)| *own == name).map_or(0, |(_, amount)| amount)
    }

    /// The resources of which there is any.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        let others = self.others.iter().map(|(name, amount)| (name.as_str(), *amount));
        COMMON.into_iter().zip(self.common).filter(|(_, amount)| *amount > 0).chain(others)
    }

    /// The names of those that a device plug-in or an administrator offers, such as GPUs.
    pub(crate) fn extended(&self) -> impl Iterator<Item = &str> {
        let names = self.others.iter().map(|(name, _)| name.as_str());
        names.filter(|name| name.contains('/') && !name.contains("kubernetes.io/"))
    }

    /// The first resource that would run out if `request` were added to what is `used`.
    pub(crate) fn shortage<'r, 'u>(
        &self,
        request: &'r Self,
        used: &(impl Iterator<Item = &'u Self> + Clone),
    ) -> Option<&'r str> {
        let mut free = self.common;
        for used in used.clone() {
            for (free, used) in free.iter_mut().zip(used.common) {
                *free = free.saturating_sub(used);
            }
        }
        let common = COMMON.into_iter().zip(request.common).zip(free);
        let others = request.others.iter().map(|(name, wanted)| {
            let used = used.clone().map(|it| it.get(name));
            ((name.as_str(), *wanted), used.fold(self.get(name), i64::saturating_sub))
        });
        let short = common.chain(others).find(|((_, wanted), free)| *wanted > (*free).max(0));
        short.map(|((name, _), _)| name)
    }
}

impl<'a> FromIterator<(&'a str, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (&'a str, i64)>>(amounts: I) -> Self {
        let mut amounts: Amounts<'_> = amounts.into_iter().filter(|(_, it)| *it > 0).collect();
        let common = COMMON.map(|name| amounts.remove(name).unwrap_or(0));
        Self { common, others: amounts.into_iter().map(|(name, it)| (name.into(), it)).collect() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_requests_the_most_that_runs_at_once() {
        let asks = |cpu: &str| json!({ "name": "c", "resources": { "requests": { "cpu": cpu } } });
        let sidecar = |cpu| json!({ "name": "c", "restartPolicy": "Always", "resources": asks(cpu)["resources"] });
        for (mut spec, expected) in [
            (json!({}), 3),
            (json!({ "initContainers": [asks("2"), asks("5")] }), 5),
            (json!({ "initContainers": [sidecar("2"), asks("4")] }), 6),
            (json!({ "initContainers": [asks("4"), sidecar("2")] }), 5),
            (json!({ "resources": asks("8")["resources"], "overhead": { "cpu": "1" } }), 9),
        ] {
            spec["containers"] = json!([asks("1"), asks("2")]);
            let requested = Resources::requested_by(&serde_json::from_value(spec.clone()).unwrap());
            assert_eq!(requested.get("cpu"), expected * 1000, "{spec}");
        }
    }
}
