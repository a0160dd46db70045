//! The limits that pools share.

use std::collections::BTreeMap;

use cyclops_api::{atlassian::v1::CycleNodeRequest, cyclops::v1alpha1::MachinePoolSetStatus};

use super::{
    View, operations,
    pool::{Machine, Pool, Tier, count},
    request::{Purpose, open_request},
};
use crate::model::Request;

pub(super) struct Tiers {
    by_tier: BTreeMap<Tier, Load>,
    /// Why no rollout may start.
    hold: Option<String>,
}

#[derive(Default)]
struct Load {
    machines: u32,
    unavailable: u32,
    in_flight: u32,
    /// A pool that has yet to be rolled.
    rolling: Option<String>,
}

impl Tiers {
    pub(super) fn new(view: &View, pools: &[&Pool<'_>], status: &MachinePoolSetStatus) -> Self {
        let mut by_tier: BTreeMap<_, Load> = BTreeMap::new();
        for pool in pools {
            let (load, open) = (by_tier.entry(pool.tier()).or_default(), pool.open_request());
            load.machines += count(&pool.machines);
            // Count one machine that is being launched and is not listed yet.
            let vacant = if pool.cloud.launch_failure.is_none() {
                pool.cloud.group.shortfall().clamp(0, 1)
            } else {
                0
            };
            load.unavailable += count(&pool.machines) - pool.available() + u32::from(vacant > 0);
            load.in_flight += open.map_or(0, |(_, request)| size_of(request));
            let is_rolling = pool.machines.iter().any(|it| it.is_outdated)
                || pool.rollout().is_some()
                || matches!(open, Some((Purpose::Roll, _)));
            if is_rolling && !pool.spec.paused {
                load.rolling = Some(pool.spec.name.clone());
            }
        }
        // The request of a pool that cannot be read runs on.
        let specs = view.set.spec.rke_config.machine_pools.iter();
        for spec in specs.filter(|it| !pools.iter().any(|pool| pool.spec.name == it.name)) {
            by_tier.entry(Tier::of(spec)).or_default().in_flight +=
                open_request(view, &spec.name).map_or(0, |(_, it)| size_of(it));
        }
        Self { by_tier, hold: view.infrastructure.clone().or_else(|| operations::hold(status)) }
    }

    /// The machines that may go now, in their order. A machine that is already down takes no more
    /// from its tier than its slot.
    pub(super) fn admit<'a>(
        &self,
        pool: &Pool<'a>,
        purpose: Purpose,
        machines: impl Iterator<Item = Machine<'a>>,
    ) -> Result<Vec<Machine<'a>>, String> {
        let strategy = pool.view.set.spec.rke_config.upgrade_strategy.clone().unwrap_or_default();
        let load = self.by_tier.get(&pool.tier()).ok_or("its tier has not been counted")?;
        let limit = match pool.tier() {
            Tier::Etcd => Ok(Some(std::num::NonZeroU32::MIN)),
            Tier::ControlPlane => strategy.control_plane_limit(load.machines),
            Tier::Workers => strategy.worker_limit(load.machines),
        };
        let limit =
            limit.map_err(|error| format!("upgradeStrategy.{error}"))?.map_or(u32::MAX, u32::from);
        let mut slots = limit.saturating_sub(load.in_flight);
        let counts_unavailable = purpose == Purpose::Roll || pool.tier() == Tier::Etcd;
        let machines: Vec<_> = machines.collect();
        let own = count(machines.first().filter(|it| it.is_ready() && !it.is_available()));
        let mut spare =
            slots.saturating_sub(if counts_unavailable { load.unavailable - own } else { 0 });
        // etcd goes on running on a node that is only cordoned.
        let is_down = |it: &Machine<'_>| {
            if pool.tier() == Tier::Etcd { !it.is_ready() } else { !it.is_available() }
        };
        let take = |left: &mut u32| left.checked_sub(1).map(|less| *left = less).is_some();
        let is_admitted = |it: &Machine<'_>| (is_down(it) || take(&mut spare)) && take(&mut slots);
        let admitted: Vec<_> = machines.into_iter().filter(is_admitted).collect();
        if admitted.is_empty() {
            let has = format!("has {} with {} in flight", load.unavailable, load.in_flight);
            return Err(format!("its tier may have {limit} machines unavailable, and {has}"));
        }
        Ok(admitted)
    }

    /// Counts the machines of a request that is about to be made.
    pub(super) fn charge(&mut self, tier: Tier, request: &CycleNodeRequest) {
        self.by_tier.entry(tier).or_default().in_flight +=
            count(request.spec.node_names.iter().chain(&request.spec.instances));
    }

    pub(super) fn check_turn(&self, pool: &Pool<'_>) -> Result<(), String> {
        let earlier = self.by_tier.range(..pool.tier()).find_map(|(_, load)| load.rolling.as_ref());
        let paused = pool.spec.paused.then(|| "it is paused".to_owned());
        let breaker = pool.has_too_many_unhealthy().then(|| pool.breaker()).flatten();
        let earlier = earlier.map(|it| format!("pool {it} goes first"));
        let cause = paused.or(breaker).or(self.hold.clone()).or(earlier);
        cause.map_or(Ok(()), |cause| Err(format!("its rollout waits: {cause}")))
    }
}

fn size_of(request: &Request) -> u32 {
    request.validated.as_ref().map_or(1, |it| count(it.names.iter().chain(&it.spec.instances)))
}
