//! Where a slot's time goes that the best schedule does not spend.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cyclops_lab::judge::{CloudFact, Fact, Timestamp};

use super::world::World;

/// The times of what happened to one node and its instance.
#[derive(Default)]
struct Moments {
    booted: Option<Timestamp>,
    /// The node's DaemonSet pod turned Ready.
    fit: Option<Timestamp>,
    /// The instance of the node's replacement.
    replacement: Option<String>,
    first_eviction: Option<Timestamp>,
    last_eviction: Option<Timestamp>,
    terminated: Option<Timestamp>,
}

/// The mean for a node of each stretch, less the time that a pod takes in it.
pub(super) fn by_cause(
    history: &[(Timestamp, Fact)],
    world: &World,
) -> [(&'static str, Duration); 5] {
    let (moments, launches) = gather(history);
    let mean = |spans: Vec<Option<(Timestamp, Timestamp)>>, less: Duration| {
        let spans = spans.into_iter().flatten().map(|(from, to)| to.duration_since(from));
        let spans: Vec<_> = spans.map(|it| it.unsigned_abs().saturating_sub(less)).collect();
        spans.iter().sum::<Duration>() / u32::try_from(spans.len()).unwrap_or(u32::MAX).max(1)
    };
    let each = |span: &dyn Fn(&Moments) -> Option<(Timestamp, Timestamp)>| {
        moments.values().map(span).collect()
    };
    let mut terminations: Vec<_> = moments.values().filter_map(|it| it.terminated).collect();
    terminations.sort();
    let later = launches.into_iter().skip((world.nodes + world.concurrency) as usize);
    let (none, pod) = (Duration::ZERO, world.pod_time);
    let fit = |old: &Moments| moments.get(old.replacement.as_ref()?)?.fit;
    [
        (
            "termination to next launch",
            mean(terminations.into_iter().zip(later).map(Some).collect(), none),
        ),
        (
            "boot to DaemonSet pod",
            mean(each(&|it| it.booted.zip(it.fit).filter(|_| it.terminated.is_none())), pod),
        ),
        ("that to first eviction", mean(each(&|it| fit(it).zip(it.first_eviction)), none)),
        ("first to last eviction", mean(each(&|it| it.first_eviction.zip(it.last_eviction)), none)),
        ("that to termination", mean(each(&|it| it.last_eviction.zip(it.terminated)), pod)),
    ]
}

/// The moments by instance, and the time of each launch.
fn gather(history: &[(Timestamp, Fact)]) -> (BTreeMap<String, Moments>, Vec<Timestamp>) {
    let (mut all, mut launches) = (BTreeMap::<String, Moments>::new(), Vec::new());
    // The instance of each node by its name, and of each pod by its UID.
    let mut instances = BTreeMap::<&str, &str>::new();
    let mut evicted = BTreeSet::new();
    for (at, fact) in history {
        let mut record = |instance: Option<&str>, edit: &dyn Fn(&mut Moments)| {
            instance.inspect(|id| edit(all.entry((*id).to_owned()).or_default()));
        };
        let at = Some(*at);
        match fact {
            Fact::Cloud(CloudFact::Launched { .. }) => launches.extend(at),
            Fact::Cloud(CloudFact::Booted { instance }) => {
                record(Some(instance), &|it| it.booted = at)
            }
            Fact::Cloud(CloudFact::Terminating { instance, .. }) => {
                record(Some(instance), &|it| it.terminated = at);
            }
            Fact::Node(node) => instances.extend([(&*node.meta.name, &*node.provider_id)]),
            Fact::Cycle(cycle) => {
                let new = cycle.status.replacements.first().map(|it| &it.provider_id);
                let old = &*cycle.status.current_node.provider_id;
                record(new.and(Some(old)), &|it| it.replacement = new.cloned());
            }
            Fact::Pod(pod) => {
                let instance = pod.node.as_deref().and_then(|node| instances.get(node)).copied();
                instances.extend(instance.map(|id| (&*pod.meta.uid, id)));
                let is_fit = pod.is_ready && pod.belongs_to_node();
                record(instance.filter(|_| is_fit), &|it| it.fit = it.fit.or(at));
            }
            Fact::Evicted(pod) if evicted.insert(pod) => {
                record(instances.get(&**pod).copied(), &|it| {
                    (it.first_eviction, it.last_eviction) = (it.first_eviction.or(at), at);
                })
            }
            _ => {}
        }
    }
    (all, launches)
}
