//! When each node would start and end, with the engine's own order and limits.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    num::NonZeroUsize,
    time::Duration,
};

use cyclops_api::atlassian::v1::CycleSettings;

use super::Premises;
use crate::{
    Snapshot,
    cycle::{
        Pass, Targets, capacity,
        drain::{
            CORDON_TAKES_HOLD,
            overlap::{handover_time, overlaps},
        },
        request::{Outlook, Progress, Queue},
    },
    model::{Name, Node, Pod, Residence},
};

/// How long things are assumed to take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    /// The time from asking for an instance to its Node being Ready.
    pub boot: Duration,
    pub pod_start: Duration,
    pub pod_stop: Duration,
    /// The time from terminating an instance to the cloud's confirming it.
    pub shutdown: Duration,
    /// In place: the time that the work Job takes.
    pub work: Duration,
}

#[derive(Default)]
pub(super) struct Timetable<'a> {
    pub(super) starts: Vec<(&'a Node, Duration)>,
    pub(super) widest: usize,
    pub(super) end: Duration,
}

/// Things of which only so many can be had at once.
#[derive(Default)]
struct Slots<'a>(BTreeMap<&'a str, BinaryHeap<Reverse<Duration>>>);

impl<'a> Slots<'a> {
    /// Takes one of the `count` slots of this kind, and returns when it is free.
    fn take(&mut self, kind: &'a str, count: i64) -> Duration {
        let taken = self.0.entry(kind).or_default();
        let is_full = i64::try_from(taken.len()).is_ok_and(|taken| taken >= count);
        is_full.then(|| taken.pop()).flatten().unwrap_or_default().0
    }

    fn give_back(&mut self, kind: &'a str, at: Duration) {
        self.0.entry(kind).or_default().push(Reverse(at));
    }
}

struct Model<'a> {
    snapshot: &'a Snapshot,
    settings: &'a CycleSettings,
    outlook: Outlook<'a>,
    times: Times,
    /// How long a node takes to leave its load balancers.
    departure: Duration,
    /// How many replacements may boot at once.
    boots: i64,
    /// Slots are keyed by the UID of a PDB, or by `boots`, `drains` and `control plane`.
    slots: Slots<'a>,
}

pub(super) fn draw_up<'a>(
    pass: &Pass<'a>,
    targets: Targets<'a>,
    progress: &Progress<'a>,
    (premises, departure): (&Premises<'_>, Duration),
) -> Timetable<'a> {
    let (snapshot, outlook) = (pass.snapshot, || Outlook::new(pass, targets, progress));
    let mut timetable = Timetable::default();
    let Some(settings) = progress.request.settings() else { return timetable };
    let boots = premises.cloud.iter().map(|group| group.most_awaiting).sum();
    let boots = capacity::strategy_of(settings).most_awaiting(boots).filter(|boots| *boots > 0);
    let boots = boots.and_then(|boots| boots.try_into().ok()).unwrap_or(i64::MAX);
    let (times, slots) = (premises.times, Slots::default());
    let mut model =
        Model { snapshot, settings, outlook: outlook(), times, departure, boots, slots };
    let (mut queue, mut in_flight) =
        (Queue::new(pass, targets, progress, outlook()), BinaryHeap::new());
    // The ends of nodes that have left the window count only where all must have ended.
    let (mut now, mut domain) = (Duration::ZERO, None);
    let (width, mut canary) =
        (settings.surge_limit().map_or(usize::MAX, NonZeroUsize::get), settings.canary.as_ref());
    loop {
        let is_held =
            |started: usize| canary.is_some_and(|canary| started >= canary.nodes as usize);
        while in_flight.len() < width
            && !is_held(timetable.starts.len())
            && let Some(node) = queue.next(|| false)
        {
            let own = settings.topology_key.as_ref().map(|key| node.labels.get(key));
            if std::mem::replace(&mut domain, own) != own {
                now = timetable.end;
            }
            let (leaves_window, end) = model.replace(node, now);
            in_flight.push(Reverse((leaves_window, timetable.starts.len())));
            timetable.starts.push((node, now));
            timetable.end = timetable.end.max(end);
        }
        timetable.widest = timetable.widest.max(in_flight.len());
        if let Some(Reverse((left, index))) = in_flight.pop() {
            now = left;
            if let Some((node, _)) = timetable.starts.get(index) {
                queue.land(node);
            }
        } else if let Some(canary) =
            canary.take().filter(|_| timetable.starts.len() < progress.remaining.len())
        {
            now = timetable.end.saturating_add(canary.soak.to_std().unwrap_or_default());
        } else {
            return timetable;
        }
    }
}

impl<'a> Model<'a> {
    /// Returns when the node makes room for the next to start, and when it ends.
    fn replace(&mut self, node: &'a Node, start: Duration) -> (Duration, Duration) {
        let (snapshot, name, times) = (self.snapshot, &node.meta.name, self.times);
        let has_daemons = snapshot.pods_on(name).any(|pod| pod.residence == Residence::Daemon);
        let boot = times.boot + if has_daemons { times.pod_start } else { Duration::ZERO };
        let proof = self.settings.in_place.as_ref().map_or(boot, |it| {
            let work = it.work.as_ref().map_or(Duration::ZERO, |_| times.work);
            work + it.reboot.as_ref().map_or(Duration::ZERO, |_| times.shutdown + boot)
        });
        let (before, after) = if self.settings.drains_first() {
            (Duration::ZERO, if self.settings.shrink { Duration::ZERO } else { proof })
        } else {
            (proof, Duration::ZERO)
        };

        let budgets =
            snapshot.budgets_over(&[name]).into_iter().filter(|it| self.outlook.has_say(*it));
        let budgets = budgets
            .map(|it| (&*it.budget.meta.uid, it.budget.terms.ceiling.allowed(it.nodes().len(), 0)));
        let drains = self.settings.drain_limit().and_then(|limit| limit.get().try_into().ok());
        let drains = drains.unwrap_or(i64::MAX);
        let is_in_place = self.settings.in_place.is_some();
        let quorum = (is_in_place && node.is_control_plane()).then_some(("control plane", 1));
        let slots: Vec<_> = budgets.chain([("drains", drains)]).chain(quorum).collect();
        let free = slots.iter().map(|(kind, count)| self.slots.take(kind, *count));
        let free = free.max().unwrap_or_default();
        let proven = start.max(self.slots.take("boots", self.boots)) + before;
        self.slots.give_back("boots", proven);
        let cordon = proven.max(free);

        let (mut empty, mut recovered) = (cordon + self.departure.max(CORDON_TAKES_HOLD), cordon);
        for pod in snapshot.pods_on(name).filter(|pod| pod.must_leave()) {
            let (gone, back) = self.evict(pod, cordon);
            (empty, recovered) = (empty.max(gone), recovered.max(back));
        }
        // A replacement that comes afterwards boots while the old instance shuts down.
        let mut end = recovered.max(empty + times.shutdown.max(after));
        let has_data = |pod: &Pod| snapshot.volumes_of(pod).any(|(_, it)| it.host.is_some());
        if is_in_place && snapshot.pods_on(name).any(|pod| pod.must_leave() && has_data(pod)) {
            end += times.pod_start;
        }
        let whole = if after.is_zero() { recovered.max(empty) } else { end };
        for (kind, _) in slots {
            self.slots.give_back(kind, if kind == "drains" { whole } else { end });
        }
        (if self.settings.drains_first() { whole } else { empty }, end)
    }

    /// Returns when the pod is gone, and when its successor is Ready.
    fn evict(&mut self, pod: &'a Pod, cordon: Duration) -> (Duration, Duration) {
        let Times { pod_start, pod_stop, .. } = self.times;
        if overlaps(self.snapshot, pod) {
            let ready = cordon + pod_start;
            return (ready + handover_time(self.snapshot, pod) + pod_stop, ready);
        }
        let pdb = self.snapshot.pdbs_of(pod).into_iter().flatten().next();
        let budget: Option<(&Name, _)> = pdb.map(|it| (&it.meta.uid, it.allowance()));
        let evicted = budget
            .map_or(cordon, |(uid, allowance)| self.slots.take(uid, allowance.into()).max(cordon));
        // A StatefulSet makes the next pod only once the last has stopped.
        let is_stateful = pod.owner.as_ref().is_some_and(|owner| owner.kind == "StatefulSet");
        let back = evicted + pod_start + if is_stateful { pod_stop } else { Duration::ZERO };
        if let Some((uid, _)) = budget {
            self.slots.give_back(uid, back);
        }
        (evicted + pod_stop, back)
    }
}
