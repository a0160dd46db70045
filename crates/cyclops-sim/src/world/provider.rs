//! The simulated cloud as a `CloudProvider`, with reads that lag and now and then show nothing.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::{self, Write},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use cyclops_cloud_provider::{
    self as provider, Access, Capabilities, CloudProvider, Error, ErrorKind, Feature,
    InstanceState, Launch, Member, MemberState, Permission, Target, TargetState, Vacancy,
    async_trait,
};

use super::{Faults, Karpenter, World};
use crate::aws::{
    Call, Cloud, Group, Health, Instance, Lifecycle, NO_CAPACITY, Power, Refusal, TargetGroup,
};

/// Two reads that agree are believed, so a run has at most one blank read while its faults last.
const BETWEEN_BLANKS: Duration = Duration::from_mins(5);

/// The cloud at each of its recent changes, for reads that lag.
#[derive(Default)]
pub(super) struct Past {
    pub(super) moments: VecDeque<Moment>,
    last_blank: Option<Duration>,
}

pub(super) struct Moment {
    pub(super) at: Duration,
    groups: BTreeMap<String, Group>,
    instances: BTreeMap<String, Instance>,
    target_groups: Vec<TargetGroup>,
}

/// The provider for the length of one call.
pub(super) struct Provider<'w> {
    capabilities: Capabilities,
    remote: Mutex<Remote<'w>>,
}

struct Remote<'w> {
    cloud: &'w mut Cloud,
    karpenter: &'w mut Karpenter,
    past: &'w mut Past,
    rng: &'w mut fastrand::Rng,
    transcript: &'w mut Option<String>,
    faults: Faults,
    elapsed: Duration,
    epoch: SystemTime,
}

impl<'w> Provider<'w> {
    pub(super) fn of(world: &'w mut World) -> Self {
        let epoch = (world.now() - world.elapsed).into();
        let World {
            cloud, karpenter, past, rng, transcript, faults, elapsed, capabilities, ..
        } = world;
        let remote = Remote {
            cloud,
            karpenter,
            past,
            rng,
            transcript,
            faults: *faults,
            elapsed: *elapsed,
            epoch,
        };
        Self { capabilities: *capabilities, remote: remote.into() }
    }

    fn remote(&self) -> MutexGuard<'_, Remote<'w>> {
        self.remote.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send(&self, call: &Call) -> Result<(), Error> {
        let mut remote = self.remote();
        remote.transcribe(format_args!("{call:?}"));
        let is_resize = matches!(call, Call::TerminateInGroup { .. } | Call::SetSize { .. });
        if !self.capabilities.can_detach && !is_resize {
            return Err(Error::new(ErrorKind::Refused, "this cloud can only resize"));
        }
        remote.cloud.call(call).map_err(error)
    }
}

impl Remote<'_> {
    fn transcribe(&mut self, entry: fmt::Arguments<'_>) {
        if let Some(transcript) = self.transcript {
            writeln!(transcript, "{:?} {entry}", self.elapsed).ok();
        }
    }

    /// What a read shows. Now and then that is nothing at all.
    fn lagging(&mut self) -> Option<&Moment> {
        if self.past.last_blank.is_none_or(|last| last + BETWEEN_BLANKS < self.elapsed)
            && self.rng.f64() < self.faults.blank_share
        {
            self.past.last_blank = Some(self.elapsed);
            return None;
        }
        self.late()
    }

    fn late(&mut self) -> Option<&Moment> {
        let (lag, past) = (self.faults.cloud_lag.mul_f64(self.rng.f64()), &self.past.moments);
        past.iter().rfind(|moment| moment.at + lag <= self.elapsed).or(past.front())
    }
}

#[async_trait]
impl CloudProvider for Provider<'_> {
    fn capabilities(&self, group: &str) -> Capabilities {
        let is_pool = self.remote().karpenter.pools.contains_key(group);
        if is_pool { Capabilities::ON_DEMAND } else { self.capabilities }
    }

    async fn instances_in(
        &self,
        _: &str,
        ids: &[String],
    ) -> Result<BTreeMap<String, provider::Instance>, Error> {
        let remote = self.remote();
        let read =
            |id: &String| Some((id.clone(), remote.karpenter.instance(&short(id), remote.epoch)?));
        Ok(ids.iter().filter_map(read).collect())
    }

    async fn launch(&self, group: &str, launch: &Launch) -> Result<(), Error> {
        let remote = &mut *self.remote();
        remote.transcribe(format_args!("{launch:?}"));
        remote.karpenter.launch((remote.cloud, remote.elapsed), group, launch)
    }

    async fn cancel_launch(&self, _: &str, name: &str) -> Result<(), Error> {
        let Remote { karpenter, cloud, elapsed, .. } = &mut *self.remote();
        karpenter.delete((cloud, *elapsed), |own, claim| own == name && claim.instance.is_none());
        Ok(())
    }

    async fn release_launch(&self, _: &str, name: &str) -> Result<(), Error> {
        self.remote().karpenter.claims.entry(name.to_owned()).and_modify(|it| it.owner = None);
        Ok(())
    }

    async fn groups(&self, names: &[String]) -> Result<Vec<provider::Group>, Error> {
        let mut remote = self.remote();
        remote.transcribe(format_args!("DescribeAutoScalingGroups {names:?}"));
        let pools = names.iter().filter_map(|name| remote.karpenter.group(remote.cloud, name));
        let mut all: Vec<_> = pools.collect();
        let others: Vec<_> =
            names.iter().filter(|it| !remote.karpenter.pools.contains_key(*it)).cloned().collect();
        if all.is_empty() || !others.is_empty() {
            remote.cloud.admit_read_of(&others).map_err(error)?;
            let moment = remote.lagging();
            all.extend(others.iter().filter_map(|name| moment?.group(name)));
        }
        Ok(all)
    }

    async fn instances(
        &self,
        ids: &[String],
    ) -> Result<BTreeMap<String, provider::Instance>, Error> {
        let mut remote = self.remote();
        remote.transcribe(format_args!("DescribeInstances {ids:?}"));
        remote.cloud.admit("DescribeInstances").map_err(error)?;
        let (epoch, moment) = (remote.epoch, remote.lagging());
        let read = |id: &String| {
            let instance = moment?.instances.get(&short(id))?;
            let state = match instance.power {
                Power::Booting | Power::Running => InstanceState::Running,
                Power::Stopped => InstanceState::Stopped,
                Power::ShuttingDown => InstanceState::Terminating,
                Power::Terminated => InstanceState::Terminated,
            };
            Some((
                id.clone(),
                provider::Instance::new(state).with_launched(epoch + instance.launched),
            ))
        };
        Ok(ids.iter().filter_map(read).collect())
    }

    async fn launch_failure(&self, group: &str) -> Result<Option<String>, Error> {
        let cloud = &mut *self.remote().cloud;
        cloud.admit("DescribeScalingActivities").map_err(error)?;
        Ok(cloud.groups.get(group).filter(|it| !it.can_launch).map(|_| NO_CAPACITY.to_owned()))
    }

    async fn other_roll(
        &self,
        group: &str,
        _: &BTreeMap<String, String>,
    ) -> Result<Option<String>, Error> {
        let cloud = &mut *self.remote().cloud;
        cloud.admit("DescribeInstanceRefreshes").map_err(error)?;
        Ok(cloud
            .groups
            .get(group)
            .and_then(|it| it.refresh)
            .map(|_| "an instance refresh".to_owned()))
    }

    async fn termination_protection(&self, instance: &str) -> Result<Option<String>, Error> {
        let cloud = &mut *self.remote().cloud;
        // There are two kinds of protection, and a call for each.
        cloud.admit("DescribeInstanceAttribute").map_err(error)?;
        cloud.admit("DescribeInstanceAttribute").map_err(error)?;
        Ok(cloud.instance(instance).and_then(|it| it.image.protection).map(str::to_owned))
    }

    async fn permissions(
        &self,
        _: &str,
        _: Option<&str>,
        feature: Feature,
    ) -> Result<Vec<Permission>, Error> {
        let needs: &[_] = match feature {
            Feature::Detach => &["DetachInstances", "TerminateInstances", "AttachInstances"],
            _ => &["TerminateInstanceInAutoScalingGroup"],
        };
        let try_one = |action: &&str| {
            let access = match self.remote().cloud.admit_trial(action).map_err(error) {
                Ok(()) => Access::Granted,
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => Access::Denied(error.to_string()),
            };
            Ok(Permission::new(*action, access).with_is_required(*action != "AttachInstances"))
        };
        needs.iter().map(try_one).collect()
    }

    async fn target_groups(
        &self,
        _: &str,
        addresses: &[String],
    ) -> Result<BTreeMap<String, Vec<String>>, Error> {
        let cloud = &mut *self.remote().cloud;
        cloud.admit("DescribeLoadBalancers").map_err(error)?;
        cloud.admit("DescribeTargetGroups").map_err(error)?;
        let all = cloud.target_groups.values().map(|it| (it.address(), vec![it.arn()]));
        Ok(all.filter(|(address, _)| addresses.contains(address)).collect())
    }

    async fn targets(&self, _group: &str, arn: &str) -> Result<Vec<Target>, Error> {
        let mut remote = self.remote();
        remote.transcribe(format_args!("DescribeTargetHealth {arn}"));
        remote.cloud.admit("DescribeTargetHealth").map_err(error)?;
        let group = remote.late().and_then(|it| it.target_groups.iter().find(|it| it.arn() == arn));
        let targets = group.into_iter().flat_map(|group| {
            group.targets.iter().map(|(id, target)| {
                let state = match target.health {
                    Health::Initial => TargetState::Registering,
                    Health::Healthy => TargetState::Healthy,
                    Health::Unhealthy => TargetState::Unhealthy,
                    Health::Draining => TargetState::Draining,
                };
                Target::new(id, state).with_port(group.port)
            })
        });
        Ok(targets.collect())
    }

    async fn request_replacements(&self, group: &str, instances: &[String]) -> Result<(), Error> {
        let instances = instances.iter().map(|id| short(id)).collect();
        self.send(&Call::Detach { group: group.into(), instances, decrement: false })
    }

    async fn terminate(&self, instance: &str) -> Result<(), Error> {
        self.send(&Call::Terminate { instances: vec![short(instance)] })
    }

    async fn reinstate(&self, group: &str, instance: &str) -> Result<(), Error> {
        self.send(&Call::Attach { group: group.into(), instances: vec![short(instance)] })
    }

    async fn withdraw(&self, group: &str, instance: &str) -> Result<(), Error> {
        let instances = vec![short(instance)];
        self.send(&Call::Detach { group: group.into(), instances, decrement: true })
    }

    async fn retire(&self, group: &str, instance: &str, vacancy: Vacancy) -> Result<(), Error> {
        if self.capabilities(group).can_create {
            let Remote { karpenter, cloud, elapsed, .. } = &mut *self.remote();
            karpenter.delete((cloud, *elapsed), |_, claim| claim.instance == Some(short(instance)));
            return Ok(());
        }
        let decrement = vacancy == Vacancy::Closed;
        self.send(&Call::TerminateInGroup { instance: short(instance), decrement })
    }

    async fn protect(&self, _group: &str, instance: &str) -> Result<(), Error> {
        self.send(&Call::Protect { instances: vec![short(instance)] })
    }

    async fn set_size(&self, group: &str, size: u32) -> Result<(), Error> {
        self.send(&Call::SetSize { group: group.into(), size })
    }

    async fn set_max_size(&self, group: &str, max_size: u32) -> Result<(), Error> {
        self.send(&Call::Update { group: group.into(), size: None, max_size: Some(max_size) })
    }
}

impl Moment {
    pub(super) fn of(cloud: &Cloud, at: Duration) -> Self {
        let target_groups = cloud.target_groups.values().cloned().collect();
        Self { at, groups: cloud.groups.clone(), instances: cloud.instances.clone(), target_groups }
    }

    pub(super) fn group(&self, name: &str) -> Option<provider::Group> {
        let group = self.groups.get(name)?;
        let member = |instance: &Instance| {
            let state = match instance.lifecycle? {
                Lifecycle::Pending => MemberState::Launching,
                Lifecycle::InService => MemberState::InService,
                Lifecycle::Standby => MemberState::SetAside,
                Lifecycle::Terminating => MemberState::Terminating,
                Lifecycle::Detaching => MemberState::Leaving,
                Lifecycle::Warmed => return None,
            };
            let member = Member::new(instance.provider_id(), state).with_zone(&instance.zone);
            let member = member.with_is_held(instance.is_held);
            Some(member.with_weight(instance.image.weight).with_is_protected(instance.is_protected))
        };
        let mut read = provider::Group::default().with_name(name).with_size(group.size);
        (read.min_size, read.max_size, read.has_reserve) =
            (group.min_size, group.max_size, group.has_warm_pool);
        read.members =
            self.instances.values().filter(|it| it.group == name).filter_map(member).collect();
        let attached = self.target_groups.iter().filter(|it| it.groups.iter().any(|it| it == name));
        read.target_groups = attached.map(TargetGroup::arn).collect();
        read.other_load_balancers.extend(group.has_load_balancer.then(|| name.to_owned()));
        let is_balanced = group.has_load_balancer || !read.target_groups.is_empty();
        read.max_awaiting_replacement = is_balanced.then(|| (group.size / 4).max(1));
        let suspension =
            |it| group.is_suspended(it).then(|| format!("the {it} process is suspended"));
        read.obstacle =
            suspension("Launch").or(suspension("AddToLoadBalancer").filter(|_| is_balanced));
        (read.retirement_obstacle, read.reinstatement_obstacle) =
            (suspension("Terminate"), suspension("Launch"));
        read.balanced_zones = group.zones.iter().filter(|_| group.rebalances()).cloned().collect();
        Some(read)
    }
}

fn short(provider_id: &str) -> String {
    provider_id.rsplit('/').next().unwrap_or_default().to_owned()
}

/// AWS has one code for every refusal, so only its text tells a change that has been made already.
fn error(Refusal { status, code, message }: Refusal) -> Error {
    let kind = match code {
        "Throttling" | "RequestLimitExceeded" => ErrorKind::Throttled,
        _ if status >= 500 || message.contains("part of") => ErrorKind::Unavailable,
        _ => ErrorKind::Refused,
    };
    Error::new(kind, format!("{code}: {message}"))
}
