//! The cloud as the provider shows it.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use cyclops_plan::{
    record::{self, Claim, InstanceState, Member, MemberState},
    snapshot::Observation,
    task::{Action, CloudChange, Failure, FailureKind},
};

use super::World;
use crate::{
    aws::{Actor, Call, CloudFact, Group, Instance, Lifecycle, NO_CAPACITY, Power, Refusal},
    judge::Fact,
};

/// Two reads that agree are believed, so a run has at most one blank read while its faults last.
const BETWEEN_BLANKS: Duration = Duration::from_mins(5);

/// The cloud at each of its recent changes, for reads that lag.
#[derive(Default)]
pub(super) struct Past {
    moments: VecDeque<Moment>,
    last_blank: Option<Duration>,
}

struct Moment {
    at: Duration,
    groups: BTreeMap<String, Group>,
    instances: BTreeMap<String, Instance>,
}

impl World {
    /// As the `pools` controller would read it now.
    pub fn pool_group(&self, name: &str) -> cyclops_plan::pools::CloudGroup {
        let now = Moment {
            at: self.elapsed,
            groups: self.cloud.groups.clone(),
            instances: self.cloud.instances.clone(),
        };
        let (image, can_launch) =
            self.cloud.groups.get(name).map_or((0, true), |it| (it.image.version, it.can_launch));
        let members = || self.cloud.members(name);
        let group = now.group(name).unwrap_or_default();
        cyclops_plan::pools::CloudGroup {
            outdated: members()
                .filter(|it| it.image.version != image)
                .map(|it| (it.provider_id(), image.to_string()))
                .collect(),
            launched: members()
                .map(|it| (it.provider_id(), self.now() - self.elapsed.saturating_sub(it.launched)))
                .collect(),
            launch_failure: (!can_launch && group.shortfall() > 0).then(|| NO_CAPACITY.to_owned()),
            doubts: Vec::new(),
            group,
        }
    }

    pub(super) fn tick(&mut self) {
        self.cloud.advance(self.elapsed);
        self.after(Duration::from_secs(1), Self::tick);
    }

    pub(super) fn hear_cloud(&mut self) {
        if self.cloud.take_changed() {
            let past = &mut self.past.moments;
            past.push_back(Moment {
                at: self.elapsed,
                groups: self.cloud.groups.clone(),
                instances: self.cloud.instances.clone(),
            });
            while past
                .get(1)
                .is_some_and(|second| second.at + Duration::from_mins(1) < self.elapsed)
            {
                past.pop_front();
            }
        }
        for fact in self.cloud.take_facts() {
            if let CloudFact::Terminating { instance, by: Actor::Operator } = &fact {
                self.data_on(instance).iter().for_each(|goes| self.tell(goes));
            }
            self.tell(&Fact::Cloud(fact.clone()));
            let (CloudFact::Booted { instance }
            | CloudFact::Stopped { instance }
            | CloudFact::Terminated { instance }) = &fact
            else {
                continue;
            };
            let Some(instance) = self.cloud.instance(instance).cloned() else { continue };
            let name = instance.node_name();
            match fact {
                CloudFact::Booted { .. } => self.register(&instance),
                CloudFact::Stopped { .. } => self.silence(&name),
                _ => {
                    self.silence(&name);
                    self.after(Duration::from_secs(20), move |world| {
                        let node = world.cluster.nodes.get(&*name);
                        if node.is_none_or(|node| node.provider_id == instance.provider_id()) {
                            world.remove_node(&name.into());
                        }
                    });
                }
            }
        }
    }

    fn data_on(&self, instance: &str) -> Vec<Fact> {
        let (cluster, host) =
            (&self.cluster, self.cloud.instance(instance).map(Instance::node_name));
        let is_there = |claim: &&Claim| {
            claim
                .volume
                .as_ref()
                .is_some_and(|volume| cluster.volumes[volume].host.as_deref() == host.as_deref())
        };
        let goes = |claim: &Claim| Fact::DataGoes {
            claim: claim.key.clone(),
            instance: instance.to_owned(),
            claim_allows: claim.may_be_lost,
        };
        cluster.claims.values().filter(is_there).map(goes).collect()
    }

    /// What a read shows. Now and then that is nothing at all.
    fn lagging(&mut self) -> Option<&Moment> {
        if self.past.last_blank.is_none_or(|last| last + BETWEEN_BLANKS < self.elapsed)
            && self.chance(self.faults.blank_share)
        {
            self.past.last_blank = Some(self.elapsed);
            return None;
        }
        let (lag, past) =
            (self.some_time(Duration::ZERO..=self.faults.cloud_lag), &self.past.moments);
        past.iter().rfind(|moment| moment.at + lag <= self.elapsed).or(past.front())
    }

    pub(super) fn call(&mut self, action: &Action) -> Result<Option<Observation>, Failure> {
        Ok(Some(match action {
            Action::ReadGroups { names, since } => {
                self.transcribe(format_args!("DescribeAutoScalingGroups {names:?}"));
                self.cloud.admit_read_of(names).map_err(failure)?;
                let moment = self.lagging();
                let read = |name: &String| {
                    moment.and_then(|moment| moment.group(name)).unwrap_or_default()
                };
                Observation::Groups {
                    groups: names.iter().map(|name| (name.clone(), read(name))).collect(),
                    at: *since,
                }
            }
            Action::ReadInstances { instances, since } => {
                self.transcribe(format_args!("DescribeInstances {instances:?}"));
                self.cloud.admit("DescribeInstances").map_err(failure)?;
                let epoch = self.now() - self.elapsed;
                let moment = self.lagging();
                let read = |id: &str| {
                    let instance = moment.and_then(|moment| moment.instances.get(short(id)));
                    let state = match instance.map(|instance| instance.power) {
                        None => InstanceState::Unlisted,
                        Some(Power::Booting | Power::Running) => InstanceState::Running,
                        Some(Power::Stopped) => InstanceState::Stopped,
                        Some(Power::ShuttingDown) => InstanceState::Terminating,
                        Some(Power::Terminated) => InstanceState::Terminated,
                    };
                    record::Instance {
                        state,
                        launched: instance.map(|instance| epoch + instance.launched),
                    }
                };
                Observation::Instances {
                    states: instances.iter().map(|id| (id.clone(), read(id))).collect(),
                    at: *since,
                }
            }
            Action::ReadLaunchFailure { group, since } => {
                self.cloud.admit("DescribeScalingActivities").map_err(failure)?;
                let cause = self
                    .cloud
                    .groups
                    .get(group)
                    .filter(|group| !group.can_launch)
                    .map(|_| NO_CAPACITY.to_owned());
                Observation::LaunchFailure { group: group.clone(), cause, at: *since }
            }
            Action::Cloud(change) => {
                let call = call_for(change.clone());
                self.transcribe(format_args!("{call:?}"));
                return self.cloud.call(&call).map(|()| None).map_err(failure);
            }
            Action::Hook(call) => return self.answer_hook(call).map(|()| None),
            Action::Cluster(call) => return self.call_api(call),
            Action::Http(call) => return self.endpoints.answer(call).map(|()| None),
        }))
    }
}

impl Moment {
    fn group(&self, name: &str) -> Option<record::Group> {
        let group = self.groups.get(name)?;
        let mut record = record::Group {
            exists: true,
            size: group.size.into(),
            min_size: group.min_size.into(),
            max_size: group.max_size.into(),
            max_awaiting_replacement: group
                .has_load_balancer
                .then(|| (group.size as usize / 4).max(1)),
            obstacle: group.is_suspended.then(|| "the Launch process is suspended".to_owned()),
            has_reserve: group.has_warm_pool,
            ..record::Group::default()
        };
        let mut members = Vec::new();
        for instance in self.instances.values().filter(|instance| instance.group == name) {
            let state = match instance.lifecycle {
                Some(Lifecycle::Pending) => MemberState::Launching,
                Some(Lifecycle::InService) => MemberState::InService,
                Some(Lifecycle::Standby) => MemberState::SetAside,
                Some(Lifecycle::Terminating) => MemberState::Terminating,
                Some(Lifecycle::Detaching) => {
                    record.leaving.insert(instance.provider_id());
                    continue;
                }
                Some(Lifecycle::Warmed) | None => continue,
            };
            let member = Member {
                state,
                zone: instance.zone.clone(),
                weight: instance.image.weight.into(),
                is_protected: instance.is_protected,
            };
            members.push((instance.provider_id(), member));
        }
        Some(record::Group { members: members.into_iter().collect(), ..record })
    }
}

fn short(provider_id: &str) -> &str {
    provider_id.rsplit('/').next().unwrap_or_default()
}

fn call_for(change: CloudChange) -> Call {
    let one = |instance: String| vec![short(&instance).to_owned()];
    match change {
        CloudChange::RequestReplacements { group, instances } => Call::Detach {
            group,
            instances: instances.into_iter().flat_map(one).collect(),
            decrement: false,
        },
        CloudChange::Terminate { instance } => Call::Terminate { instances: one(instance) },
        CloudChange::Reinstate { group, instance } => {
            Call::Attach { group, instances: one(instance) }
        }
        CloudChange::Withdraw { group, instance } => {
            Call::Detach { group, instances: one(instance), decrement: true }
        }
        CloudChange::Retire { instance, shrink, .. } => {
            Call::TerminateInGroup { instance: short(&instance).to_owned(), decrement: shrink }
        }
        CloudChange::Protect { instance, .. } => Call::Protect { instances: one(instance) },
        CloudChange::SetSize { group, size } => {
            Call::Update { group, size: size.try_into().ok(), max_size: None }
        }
        CloudChange::SetMaxSize { group, max_size } => {
            Call::Update { group, size: None, max_size: max_size.try_into().ok() }
        }
    }
}

fn failure(Refusal { status, code, message }: Refusal) -> Failure {
    let kind = match code {
        "Throttling" | "RequestLimitExceeded" => FailureKind::Throttled,
        _ if status >= 500 || message.contains("part of") => FailureKind::Unknown,
        _ => FailureKind::Refused,
    };
    Failure { kind, message: format!("{code}: {message}") }
}
