//! The cloud cannot be watched, so it is read: only while something waits on it, and in one call
//! for each request.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use super::{
    Pass,
    waiting::{Check, Waiting},
};
use crate::{
    Timestamp,
    model::{Cycle, Group, InstanceState, Name},
    snapshot::CLOUD_LAG,
    task::{Action, CloudRead, Subject},
    time::TimeExt,
};

/// The oldest read that a decision rests on.
const SLOW_POLL: Duration = Duration::from_secs(30);
/// How often a group is read while nothing is about to be decided on it.
const IDLE_POLL: Duration = Duration::from_mins(1);
const FAST_POLL: Duration = Duration::from_millis(100);

/// EC2 advises allowing this long before a new instance is sure to be listed.
const LISTED_WITHIN: Duration = Duration::from_mins(5);

/// The reads that are due, by the request that wants them.
#[derive(Default)]
pub(super) struct WantedReads(BTreeMap<Name, Reads>);

#[derive(Default)]
struct Reads {
    groups: BTreeSet<String>,
    instances: BTreeSet<String>,
}

/// When to poll for something expected soon after `since`. The interval grows with the wait.
fn next_look(last_look: Timestamp, since: Timestamp) -> Timestamp {
    if last_look <= since {
        return since;
    }
    last_look.plus(last_look.elapsed_since(since).clamp(FAST_POLL, SLOW_POLL))
}

impl<'a> Pass<'a> {
    fn wanted(&mut self) -> &mut Reads {
        let reader = self.reader.clone();
        self.reads.0.entry(reader).or_default()
    }

    pub(crate) fn group_reads(&self) -> Subject {
        Subject::GroupReads(self.reader.clone())
    }

    pub(crate) fn instance_reads(&self) -> Subject {
        Subject::InstanceReads(self.reader.clone())
    }

    pub(crate) fn oldest_usable_read(&self) -> Timestamp {
        self.now.minus(SLOW_POLL)
    }

    /// A recent read of the group that shows every change we know we made.
    pub(crate) fn read_group(&mut self, name: &str) -> Check<&'a Group> {
        self.read_group_since(name, self.oldest_usable_read())
    }

    /// The same for a wait whose end shows in the cluster, so that an older read will do.
    pub(crate) fn read_idle_group(&mut self, name: &str) -> Check<&'a Group> {
        // A wait that runs into its limit is to say why, so it must have seen the group meanwhile.
        let lasts = IDLE_POLL.min(self.settings.scale_up_limit / 4).max(FAST_POLL);
        self.read_group_for(name, self.now.minus(lasts), lasts)
    }

    /// A read that is also late enough to show what a call with no answer did, or an earlier process.
    pub(crate) fn read_settled_group(&mut self, name: &str, since: Timestamp) -> Check<&'a Group> {
        let unanswered =
            self.snapshot.cloud.group(name).map(|view| view.unanswered).unwrap_or_default();
        let settled = unanswered.max(self.snapshot.started).plus(CLOUD_LAG);
        if !self.set_timer(settled).has_fired() {
            return Err(self.waiting_for_group(name));
        }
        self.read_group_since(name, since.max(settled).max(self.oldest_usable_read()))
    }

    pub(crate) fn read_group_since(&mut self, name: &str, since: Timestamp) -> Check<&'a Group> {
        self.read_group_for(name, since, SLOW_POLL)
    }

    fn read_group_for(
        &mut self,
        name: &str,
        since: Timestamp,
        lasts: Duration,
    ) -> Check<&'a Group> {
        let view = self.snapshot.cloud.group(name);
        match view.and_then(|view| view.current()) {
            Some(read) if read.at >= since => {
                // Whoever asked is still waiting when this read has grown old.
                self.set_timer(read.at.plus(lasts + FAST_POLL));
                return Ok(&read.value);
            }
            Some(_) => self.poll_group(name, since),
            None => {
                let missing_since = view.and_then(|view| view.read.as_ref()?.missing_since);
                let changed = view.map_or(self.now, |view| view.changed);
                self.poll_group(name, changed.max(missing_since.unwrap_or(changed)));
            }
        }
        Err(self.waiting_for_group(name))
    }

    /// The last read of the group, however old, for decisions that a change of ours cannot affect.
    pub(crate) fn read_cached_group(&mut self, name: &str) -> Check<&'a Group> {
        let read = self.snapshot.cloud.group(name).and_then(|view| view.read.as_ref());
        match read.filter(|read| !read.is_unconfirmed()) {
            Some(read) => {
                if self.set_timer(read.at.plus(IDLE_POLL)).has_fired() {
                    self.poll_group(name, self.now);
                }
                Ok(&read.value)
            }
            None => self.read_group(name),
        }
    }

    /// Keeps reading the group, for a change that is expected soon after `since`.
    pub(crate) fn poll_group(&mut self, name: &str, since: Timestamp) {
        let view = self.snapshot.cloud.group(name);
        if view.is_some_and(|view| view.changes_running > 0) {
            return;
        }
        let last_read = view.and_then(|view| view.read.as_ref());
        if last_read.is_none_or(|read| self.set_timer(next_look(read.at, since)).has_fired()) {
            self.wanted().groups.insert(name.to_owned());
        }
    }

    /// The cloud's own reason why the group is short. Reading it takes a permission of its own, so
    /// nothing waits for it.
    pub(crate) fn read_launch_failure(&mut self, group: &str) -> Option<&'a str> {
        let read = self.snapshot.cloud.group(group).and_then(|view| view.launch_failure.as_ref());
        let subject = Subject::LaunchFailureRead(group.to_owned());
        if self.effects.set_cooldown(&subject, SLOW_POLL).has_fired() {
            let read = CloudRead::LaunchFailure { group: group.to_owned(), since: self.now };
            self.run(subject, vec![Action::Read(read)]);
        }
        read?.value.as_deref()
    }

    fn waiting_for_group(&self, name: &str) -> Waiting {
        self.waiting_for_cloud(&self.group_reads(), format!("reading group {name}"))
    }

    /// The state of an instance that is known to have been in `group`, at `known_since` or before.
    ///
    /// The cloud forgets terminated instances, but it also does not list new ones, or those of another
    /// account. So an absence means an end only if the instance cannot be too new, two reads agree, no
    /// kubelet speaks for it, and the account that was asked has its group. Where reads are exact,
    /// the kubelet's silence is enough.
    pub(crate) fn read_own_instance(
        &mut self,
        (id, group): (&str, &str),
        since: Timestamp,
        known_since: Timestamp,
    ) -> Check<InstanceState> {
        let (state, snapshot) = (self.read_instance(id, since)?, self.snapshot);
        let node = snapshot.node_of(id);
        let known_since = node.map_or(known_since, |node| known_since.min(node.meta.created));
        let Some(read) = snapshot.cloud.instance(id).filter(|read| {
            state == InstanceState::Unlisted
                && (read.value.is_exact || read.at >= known_since.plus(LISTED_WITHIN))
                && node.is_none_or(|node| !node.ready)
        }) else {
            return Ok(state);
        };
        if let Some(missing_since) = read.missing_since.filter(|_| read.is_unconfirmed()) {
            let confirmed = missing_since.plus(CLOUD_LAG);
            if self.set_timer(confirmed).has_fired() {
                self.wanted().instances.insert(id.to_owned());
            }
            return Err(self.waiting_for_instance(id));
        }
        // With no Node left, nothing is deleted on the strength of the instance's absence.
        let is_gone = node.is_none()
            || group.is_empty()
            || read.value.is_exact
            || self.read_cached_group(group)?.exists;
        Ok(if is_gone { InstanceState::Terminated } else { state })
    }

    /// What a read made at `since` or later says of the instance. It goes on being read, for a change
    /// that is expected soon after then.
    pub(crate) fn read_instance(&mut self, id: &str, since: Timestamp) -> Check<InstanceState> {
        let read = self.snapshot.cloud.instance(id);
        if read.is_some_and(|read| read.value.state == InstanceState::Terminated) {
            return Ok(InstanceState::Terminated);
        }
        let due = read.map(|read| match self.snapshot.cloud.shutdowns.next_look(id, read.at) {
            Some(due) if read.at >= since => due.min(read.at.plus(SLOW_POLL * 2)),
            _ => next_look(read.at, since),
        });
        if due.is_none_or(|due| self.set_timer(due).has_fired()) {
            self.wanted().instances.insert(id.to_owned());
        }
        let state = read.filter(|read| read.at >= since).map(|read| read.value.state);
        state.ok_or_else(|| self.waiting_for_instance(id))
    }

    /// Keeps reading the instance, for a change that something has waited for from `since`.
    pub(crate) fn poll_instance(&mut self, id: &str, since: Timestamp) {
        let last_read = self.snapshot.cloud.instance(id);
        if last_read.is_none_or(|read| self.set_timer(next_look(read.at, since)).has_fired()) {
            self.reread_instance(id);
        }
    }

    pub(crate) fn reread_instance(&mut self, id: &str) {
        self.wanted().instances.insert(id.to_owned());
    }

    fn waiting_for_instance(&self, id: &str) -> Waiting {
        self.waiting_for_cloud(&self.instance_reads(), format!("reading instance {id}"))
    }

    /// Waits until the cloud has said all that it will of when the instance was launched. One read
    /// that lacks the instance says nothing: an old member would pass for a new one.
    pub(crate) fn read_launch_time(&mut self, id: &str) -> Check {
        let due = match self.snapshot.cloud.instance(id) {
            None => self.now,
            Some(read) if read.value.launched.is_some() || !read.is_unconfirmed() => return Ok(()),
            Some(read) => next_look(read.at, read.missing_since.unwrap_or(read.at)),
        };
        if self.set_timer(due).has_fired() {
            self.wanted().instances.insert(id.to_owned());
        }
        Err(self.waiting_for_instance(id))
    }

    /// A group of the instance's provider: its record's, or else any of the request's, which has only one
    /// provider. Karpenter's IDs are those of its cloud, and do not tell.
    fn group_for(&self, reader: &str, id: &str) -> &'a str {
        let names_it = |it: &&&Cycle| {
            it.instance() == id || it.replacements().any(|new| new.provider_id == id)
        };
        let recorded = self.cycles.iter().filter(names_it).map(|cycle| cycle.group());
        let request = self.snapshot.requests.get(reader);
        let groups =
            request.map(|it| it.status.scope.as_ref().map_or(&it.groups, |scope| &scope.groups));
        let mut all = recorded.chain(groups.into_iter().flatten().map(String::as_str));
        all.find(|group| !group.is_empty()).unwrap_or_default()
    }

    pub(super) fn plan_reads(&mut self) {
        let since = self.now;
        for (reader, Reads { groups, instances }) in mem::take(&mut self.reads).0 {
            if !groups.is_empty() {
                let read =
                    Action::Read(CloudRead::Groups { names: groups.into_iter().collect(), since });
                self.run(Subject::GroupReads(reader.clone()), vec![read]);
            }
            if !instances.is_empty() {
                let with_group = |id: &String| (id.clone(), self.group_for(&reader, id).to_owned());
                let instances = instances.iter().map(with_group).collect();
                let read = Action::Read(CloudRead::Instances { instances, since });
                self.run(Subject::InstanceReads(reader), vec![read]);
            }
        }
    }
}
