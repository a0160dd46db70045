//! NodePools and NodeClaims, and the provider's calls about them. No read lags.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use cyclops_cloud_provider::{
    Error, ErrorKind, Group, Instance, InstanceState, Launch, LaunchStatus, Member, MemberState,
};

use crate::aws::{Actor, Cloud};

#[derive(Default)]
pub struct Karpenter {
    pub pools: BTreeMap<String, Pool>,
    pub claims: BTreeMap<String, Claim>,
    /// Each launch for which a claim was created.
    pub launches: Vec<Launch>,
}

#[derive(Clone, Debug, Default)]
pub struct Pool {
    /// The limit on its number of claims.
    pub limit: Option<usize>,
    /// Set on a static pool.
    pub replicas: Option<u32>,
    /// It deletes each new node that is empty and has no shield.
    pub consolidates: bool,
    pub launching: Launching,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Launching {
    #[default]
    Works,
    /// The cloud has only other types of machine than the old nodes'.
    LacksOldType,
    /// The cloud has no machine of any type.
    LacksCapacity,
    /// Each launch fails in a way that leaves the claim.
    Hangs,
}

#[derive(Clone, Debug, Default)]
pub struct Claim {
    pub pool: String,
    /// The request whose marks it has.
    pub owner: Option<String>,
    /// The instance's ID.
    pub instance: Option<String>,
    pub created: Duration,
    pub deleted: Option<Duration>,
    pub(super) zone: Option<String>,
    /// The version of the template that it was made from.
    pub(super) image: u32,
    pub(super) is_type_open: bool,
    /// It was there when the world began.
    pub(super) is_original: bool,
    pub(super) empty_since: Option<Duration>,
}

impl Claim {
    pub(super) fn of(pool: &str, created: Duration) -> Self {
        Self { pool: pool.to_owned(), created, ..Self::default() }
    }

    pub(super) fn delete(&mut self, cloud: &mut Cloud, by: Actor, now: Duration) {
        if self.deleted.is_none() {
            self.deleted = Some(now);
            self.instance.iter().for_each(|id| cloud.doom(id, by));
        }
    }
}

impl Karpenter {
    /// The pools' `terminationGracePeriod`.
    pub(super) const GRACE_PERIOD: Duration = Duration::from_mins(20);

    pub fn claims_of<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = (&'a String, &'a Claim)> {
        self.claims.iter().filter(move |(_, claim)| claim.pool == pool)
    }

    /// The names of the claims that have our marks.
    pub fn marked(&self) -> impl Iterator<Item = &String> {
        let marked =
            self.claims.iter().filter(|(_, it)| it.owner.is_some() && it.deleted.is_none());
        marked.map(|(name, _)| name)
    }

    pub(in crate::world) fn group(&self, cloud: &Cloud, name: &str) -> Option<Group> {
        let (replicas, template) = (self.pools.get(name)?.replicas, cloud.groups.get(name)?.image);
        let mut group = Group::default().with_name(name).with_is_static(replicas.is_some());
        for (name, claim) in self.claims_of(name) {
            let (instance, is_ending) =
                (claim.instance.as_ref().map(|id| &cloud.instances[id]), claim.deleted.is_some());
            let state = if is_ending { MemberState::Terminating } else { MemberState::InService };
            group.members.extend(
                instance.map(|it| Member::new(it.provider_id(), state).with_zone(&it.zone)),
            );
            group.size += u32::from(instance.is_some() && !is_ending);
            let mut launch = LaunchStatus::default().with_name(name).with_is_ending(is_ending);
            launch.instance = instance.map(crate::aws::Instance::provider_id);
            launch.problem = instance.is_none().then(|| "the subnet has no address".to_owned());
            launch.drift = instance
                .filter(|_| claim.image != template.version)
                .map(|_| "NodePoolDrifted".to_owned());
            group.launches.extend(claim.owner.as_ref().map(|_| launch));
        }
        (group.size, group.min_size) = (replicas.unwrap_or(group.size), replicas.unwrap_or(0));
        Some(group.with_max_size(replicas.unwrap_or(u32::MAX)))
    }

    pub(in crate::world) fn instance(&self, id: &str, epoch: SystemTime) -> Option<Instance> {
        let claim = self.claims.values().find(|it| it.instance.as_deref() == Some(id))?;
        let state = if claim.deleted.is_some() {
            InstanceState::Terminating
        } else {
            InstanceState::Running
        };
        Some(Instance::new(state).with_launched(epoch + claim.created))
    }

    pub(in crate::world) fn launch(
        &mut self,
        (cloud, now): (&Cloud, Duration),
        name: &str,
        launch: &Launch,
    ) -> Result<(), Error> {
        let refuse =
            |cause| Err(Error::new(ErrorKind::Refused, format!("NodePool {name} {cause}")));
        let Some((pool, group)) = self.pools.get(name).zip(cloud.groups.get(name)) else {
            return refuse("does not exist");
        };
        if self.claims.contains_key(&launch.name) {
            return Ok(());
        }
        let staying = self.claims_of(name).filter(|(_, it)| it.deleted.is_none()).count();
        if pool.limit.is_some_and(|limit| staying >= limit) {
            return refuse("is at its limit");
        }
        let zone = launch.labels.get("topology.kubernetes.io/zone");
        let claim = Claim {
            owner: Some(launch.owner.clone()),
            zone: zone.filter(|zone| group.zones.contains(zone)).cloned(),
            image: group.image.version,
            is_type_open: launch.is_type_open,
            ..Claim::of(name, now)
        };
        self.claims.insert(launch.name.clone(), claim);
        self.launches.push(launch.clone());
        Ok(())
    }

    pub(in crate::world) fn delete(
        &mut self,
        (cloud, now): (&mut Cloud, Duration),
        is_it: impl Fn(&str, &Claim) -> bool,
    ) {
        let claims = self.claims.iter_mut().filter(|(name, claim)| is_it(name, claim));
        claims.for_each(|(_, claim)| claim.delete(cloud, Actor::Operator, now));
    }
}
