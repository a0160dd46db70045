//! What we have read of the cloud, and whether it can still be believed.

use std::{collections::BTreeMap, time::Duration};

use super::shutdowns::Shutdowns;
use crate::{
    Timestamp,
    model::{Group, Instance, InstanceState},
    task::{CloudChange, FailureKind},
    time::TimeExt,
};

/// How long reads of a group are assumed to lag behind a change to it.
pub const CLOUD_LAG: Duration = Duration::from_secs(5);

const KEPT_FOR: Duration = Duration::from_mins(15);

#[derive(Debug)]
pub(crate) struct Read<T> {
    pub(crate) value: T,
    /// When the read began.
    pub(crate) at: Timestamp,
    /// Since when every read has missed the object, if the cloud did not list it.
    pub(crate) missing_since: Option<Timestamp>,
}

impl<T> Read<T> {
    /// Whether the read shows an absence that no read from [`CLOUD_LAG`] later has borne out.
    pub(crate) fn is_unconfirmed(&self) -> bool {
        self.missing_since.is_some_and(|since| self.at < since.plus(CLOUD_LAG))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Cloud {
    groups: BTreeMap<String, GroupView>,
    instances: BTreeMap<String, Read<Instance>>,
    pub(crate) shutdowns: Shutdowns,
}

#[derive(Debug, Default)]
pub(crate) struct GroupView {
    pub(crate) read: Option<Read<Group>>,
    /// Why the group's last launch failed, if it did.
    pub(crate) launch_failure: Option<Read<Option<String>>>,
    /// When a read first listed each member that the read before it lacked.
    pub(crate) first_listed: BTreeMap<String, Timestamp>,
    pub(crate) changes_running: usize,
    /// When our last change ended.
    pub(crate) changed: Timestamp,
    /// When our last call ended that may have raised the size.
    pub(crate) grown: Option<Timestamp>,
    /// When our last change ended that only a new read can show.
    outdated: Timestamp,
    /// When a change last ended without our knowing what it did.
    pub(crate) unanswered: Timestamp,
    /// What our recent changes must show in a read that has caught up with them. A change and its
    /// reversal both stay, since a read from before the first looks like one from after the second.
    expected: Vec<(Fact, (i64, Timestamp))>,
}

#[derive(Debug, PartialEq)]
enum Fact {
    IsMember(String),
    Counts(String),
    IsProtected(String),
    Size,
    MaxSize,
}

impl GroupView {
    /// The last read, if it reflects every change that we know we made.
    pub(crate) fn current(&self) -> Option<&Read<Group>> {
        let read = self.read.as_ref().filter(|it| it.at > self.outdated && !it.is_unconfirmed());
        let read = read.filter(|_| self.changes_running == 0)?;
        let agrees = self.expected.iter().all(|&(ref fact, (expected, changed))| {
            let found = match fact {
                Fact::IsMember(instance) => read.value.members.contains_key(instance).into(),
                Fact::Counts(instance) => read.value.counts(instance).into(),
                Fact::IsProtected(instance) => {
                    read.value.members.get(instance).is_none_or(|member| member.is_protected).into()
                }
                Fact::Size => read.value.size,
                Fact::MaxSize => read.value.max_size,
            };
            found == expected || read.at >= changed.plus(CLOUD_LAG)
        });
        agrees.then_some(read)
    }

    /// Shows a detachment in the last read, which saves a read that could show nothing else yet.
    fn detach(&mut self, instances: &[String]) {
        let Some(group) = self.read.as_mut().map(|read| &mut read.value) else { return };
        let staying = group.members.iter().filter(|(id, _)| !instances.contains(id));
        group.members = staying.map(|(id, member)| (id.clone(), member.clone())).collect();
        if group.max_awaiting_replacement.is_some() {
            group.leaving.extend(instances.iter().cloned());
        }
    }

    fn expect(&mut self, change: &CloudChange, now: Timestamp) {
        let membership = |instance: &String, is_member: bool| {
            (Fact::IsMember(instance.clone()), i64::from(is_member))
        };
        // A read from before a young instance's launch lacks it too, so only the size can tell.
        let shrunk = |instance: &String| {
            let group = &self.read.as_ref().filter(|it| it.value.counts(instance))?.value;
            Some((Fact::Size, group.size - group.weight_of(instance)))
        };
        let facts = match change {
            CloudChange::RequestReplacements { instances, .. } => {
                instances.iter().map(|instance| membership(instance, false)).collect()
            }
            CloudChange::Reinstate { instance, .. } => vec![membership(instance, true)],
            CloudChange::Withdraw { instance, .. } => {
                shrunk(instance).into_iter().chain([membership(instance, false)]).collect()
            }
            CloudChange::Retire { instance, shrink, .. } => {
                let size = shrunk(instance).filter(|_| *shrink);
                size.into_iter().chain([(Fact::Counts(instance.clone()), 0)]).collect()
            }
            CloudChange::Protect { instance, .. } => vec![(Fact::IsProtected(instance.clone()), 1)],
            CloudChange::SetSize { size, .. } => vec![(Fact::Size, *size)],
            CloudChange::SetMaxSize { max_size, .. } => vec![(Fact::MaxSize, *max_size)],
            // The reads of a provider that creates do not lag.
            CloudChange::Terminate { .. }
            | CloudChange::Launch { .. }
            | CloudChange::CancelLaunch { .. }
            | CloudChange::ReleaseLaunch { .. }
            | CloudChange::Remove { .. } => vec![],
        };
        // Any later change may move the size again.
        self.expected
            .retain(|(fact, (_, changed))| *fact != Fact::Size && now < changed.plus(CLOUD_LAG));
        self.expected.extend(facts.into_iter().map(|(fact, value)| (fact, (value, now))));
    }
}

impl Cloud {
    pub(crate) fn group(&self, name: &str) -> Option<&GroupView> {
        self.groups.get(name)
    }

    /// What the group was last seen to be, however long ago.
    pub(crate) fn last_read(&self, name: &str) -> Option<&Group> {
        Some(&self.groups.get(name)?.read.as_ref()?.value)
    }

    pub(crate) fn last_reads(&self) -> impl Iterator<Item = &Group> {
        self.groups.values().filter_map(|view| Some(&view.read.as_ref()?.value))
    }

    /// When a read first listed the instance as a member, if an earlier one lacked it.
    pub(crate) fn first_listed(&self, id: &str) -> Option<Timestamp> {
        self.groups.values().find_map(|view| view.first_listed.get(id).copied())
    }

    pub(crate) fn instance(&self, id: &str) -> Option<&Read<Instance>> {
        self.instances.get(id)
    }

    /// The instances that a read since then has shown to be shutting down, or gone.
    pub(crate) fn ending_instances(&self, since: Timestamp) -> impl Iterator<Item = &str> {
        let reads = self.instances.iter().filter(move |(_, read)| read.at >= since);
        reads.filter(|(_, read)| read.value.state.is_ending()).map(|(id, _)| &**id)
    }

    pub(super) fn read_groups(&mut self, groups: Vec<(String, Group)>, at: Timestamp) {
        for (name, value) in groups {
            let GroupView { read: last, first_listed, .. } = self.groups.entry(name).or_default();
            // Two requests may read one group at once.
            if last.as_ref().is_some_and(|last| last.at > at) {
                continue;
            }
            first_listed.retain(|_, listed| at < listed.plus(KEPT_FOR));
            if let Some(last) = last.as_ref().filter(|last| last.value.exists) {
                let new = value.members.keys().filter(|id| !last.value.members.contains_key(*id));
                first_listed.extend(new.map(|id| (id.clone(), at)));
            }
            let missing_since = (!value.exists)
                .then(|| last.as_ref().and_then(|last| last.missing_since).unwrap_or(at));
            *last = Some(Read { value, at, missing_since });
        }
        self.groups.retain(|_, view| {
            let last_used =
                view.read.as_ref().map_or(view.changed, |read| read.at.max(view.changed));
            view.changes_running > 0 || at < last_used.plus(KEPT_FOR)
        });
    }

    pub(super) fn read_launch_failure(
        &mut self,
        group: String,
        value: Option<String>,
        at: Timestamp,
    ) {
        self.groups.entry(group).or_default().launch_failure =
            Some(Read { value, at, missing_since: None });
    }

    pub(super) fn read_instances(&mut self, states: Vec<(String, Instance)>, at: Timestamp) {
        use InstanceState::{Running, Stopped, Terminated, Terminating, Unlisted};
        self.instances.retain(|_, read| at < read.at.plus(KEPT_FOR));
        for (id, Instance { state, launched, is_exact }) in states {
            let known = self.instances.get(&id).map(|read| read.value);
            // Termination cannot be undone, so a read that says otherwise is a late one.
            let state = match (known.map(|known| known.state), state) {
                (Some(Terminated), _) => Terminated,
                (Some(Terminating), Running | Stopped) => Terminating,
                (Some(Terminating), Unlisted) if is_exact => Terminated,
                _ => state,
            };
            if let Some(last) = self.instances.get(&id).filter(|_| state == Terminated) {
                self.shutdowns.end(&id, last.at, at);
            }
            let launched = launched.or(known.and_then(|known| known.launched));
            let missing_since = (state == Unlisted && !is_exact)
                .then(|| self.instances.get(&id).and_then(|last| last.missing_since).unwrap_or(at));
            self.instances.insert(
                id,
                Read { value: Instance { state, launched, is_exact }, at, missing_since },
            );
        }
    }

    pub(super) fn begin(&mut self, change: &CloudChange) {
        if let Some(group) = change.group() {
            self.groups.entry(group.to_owned()).or_default().changes_running += 1;
        }
    }

    pub(super) fn finish(
        &mut self,
        change: &CloudChange,
        result: Result<(), FailureKind>,
        now: Timestamp,
    ) {
        if let (
            CloudChange::Terminate { instance } | CloudChange::Remove { instance, .. },
            Ok(()),
        ) = (change, result)
        {
            self.shutdowns.begin(instance, now);
            let ending =
                Instance { state: InstanceState::Terminating, launched: None, is_exact: false };
            self.read_instances(vec![(instance.clone(), ending)], now);
        }
        let Some(view) = change.group().and_then(|group| self.groups.get_mut(group)) else {
            return;
        };
        view.changes_running = view.changes_running.saturating_sub(1);
        view.changed = now;
        if let CloudChange::SetSize { size, .. } = change
            && view.read.as_ref().is_none_or(|read| read.value.size < *size)
        {
            view.grown = Some(now);
        }
        match (change, result) {
            (CloudChange::RequestReplacements { instances, .. }, Ok(())) => view.detach(instances),
            _ => view.outdated = now,
        }
        match result {
            Ok(()) => view.expect(change, now),
            // A batch takes several calls, and only the last of them need have failed.
            Err(_) if matches!(change, CloudChange::RequestReplacements { .. }) => {
                view.unanswered = now;
            }
            Err(FailureKind::Unknown) => view.unanswered = now,
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_change_and_its_reversal_a_read_counts_only_once_it_cannot_be_from_before_both() {
        let at = |seconds| Timestamp::UNIX_EPOCH.plus(Duration::from_secs(seconds));
        let (mut cloud, group, instance) = (Cloud::default(), "w".to_owned(), "i".to_owned());
        for (change, time) in [
            (CloudChange::Reinstate { group: group.clone(), instance: instance.clone() }, 10),
            (CloudChange::Withdraw { group: group.clone(), instance }, 11),
        ] {
            cloud.begin(&change);
            cloud.finish(&change, Ok(()), at(time));
        }
        let empty = Group { exists: true, ..Group::default() };
        let counts = [12, 15].map(|time| {
            cloud.read_groups(vec![(group.clone(), empty.clone())], at(time));
            cloud.groups[&group].current().is_some()
        });
        assert_eq!(counts, [false, true]);
    }
}
