//! How a node's capacity is replaced. Only this module knows of attaching, sizes and weights.

mod detach;
mod remove_first;
mod resize;
mod scaling_group;
mod termination;

use cyclops_api::atlassian::v1::{CycleSettings, SurgeStrategy};

pub use self::scaling_group::preview::CloudGroup;
use self::{detach::Detach, remove_first::RemoveFirst, resize::Resize};
pub(super) use self::{
    detach::send_batch,
    scaling_group::{
        binding::{Place, bind, bind_unjoined, last_group_of, locate},
        cover::is_booting_in_zone,
        ledger::{check_turn, is_record_needed},
        matching::{check_matched, note_bystanders},
        preflight::{self, Obstacle, Preflight},
        surplus, zones,
    },
    termination::{Disposal, SHUTTING_DOWN, TERMINATING, check_gone, dispose, terminate},
};
use super::{Attempt, Check, Pass, Rigour, Work, balancing};
use crate::{
    model::{Node, Slot},
    task::Action,
};

/// One way to replace a node. A strategy only decides: its calls are tasks of the pass, and its
/// memory is the node's status. The defaults are those of a group that keeps itself at a size.
pub(super) trait Strategy {
    /// Whether the node goes before its replacement comes.
    fn removes_first(&self) -> bool {
        false
    }

    /// How many nodes may await their replacements at once, where the provider would allow `most`.
    fn most_awaiting(&self, _most: Option<usize>) -> Option<usize> {
        None
    }

    /// Asks for a replacement. `Ok` means that the provider has been seen to take that on.
    fn acquire<'a>(&self, pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt;

    /// Finds and judges what replaces the node, from a recent read. The inner error says why that
    /// is not fit for use.
    fn replacements<'a>(
        &self,
        pass: &mut Pass<'a>,
        work: &mut Work<'a>,
        rigour: Rigour,
    ) -> Attempt<Check<Replacements<'a>>> {
        scaling_group::cover::read_fresh(pass, work, rigour)
    }

    /// Waits while nothing stands in for a cordoned node. Returns the nodes that do.
    fn stand_ins<'a>(
        &self,
        pass: &mut Pass<'a>,
        work: &mut Work<'a>,
        rigour: Rigour,
    ) -> Attempt<Vec<&'a Node>> {
        scaling_group::cover::read_cached(pass, work, rigour)
    }

    /// Ends the instance of a drained node, and deletes its Node.
    fn remove_old<'a>(&self, pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Removal>;

    /// Puts the group back as it was, one recorded change at a time.
    fn undo<'a>(&self, pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Undo<'a>> {
        scaling_group::undo::run(pass, work)
    }

    /// The first slot that a node takes.
    fn first_slot(&self) -> Slot {
        if self.removes_first() { Slot::Drain } else { Slot::Surge }
    }
}

/// What is fit to replace a node.
pub(super) struct Replacements<'a> {
    /// The nodes that must pass the request's health checks, and those of load balancers.
    pub(super) nodes: Vec<&'a Node>,
    /// The call that would confirm the proof past the cache, where one node stands in.
    pub(super) guard: Option<Action>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Removal {
    /// The instance is shutting down, and its group owes nothing more on its account.
    Ending,
    Gone,
    /// The instance is gone, and its replacement is still to come.
    Vacated,
    /// The instance died before its group could shrink by it, so the group replaces it again.
    ReplacedTwice,
    /// The replacement has died since the drain, and the old node could still serve.
    ReplacementLost,
    /// The scheduler has found no node for a displaced pod, so the old one may be needed again.
    StillNeeded,
}

pub(super) enum Undo<'a> {
    /// The surplus replacement must be drained, or else retired if it is `drained` already.
    GiveUp { drained: Option<&'a str> },
    /// Nothing more can be done.
    Ended { leftover: Option<String> },
}

/// The strategy that the settings name.
pub(super) fn strategy_of(settings: &CycleSettings) -> &'static dyn Strategy {
    match settings.strategy() {
        _ if settings.drains_first() => &RemoveFirst,
        SurgeStrategy::Resize => &Resize,
        _ => &Detach,
    }
}

/// A node's strategy. An instance that an earlier request left outside its group has been detached.
pub(super) fn strategy(work: &Work<'_>) -> &'static dyn Strategy {
    if work.status.inherited { &Detach } else { strategy_of(work.settings()) }
}

/// The settings for a node of this group: by default, a group that can only resize is resized.
pub(super) fn settings_in(resizes_only: bool, settings: &CycleSettings) -> CycleSettings {
    let mut settings = settings.clone();
    if resizes_only {
        settings.surge_strategy = Some(SurgeStrategy::Resize);
    }
    settings
}

/// Whether the node's group is to be resized although the settings name no strategy.
///
/// Detaching takes an instance out of its group's load balancers before any other can be there.
pub(super) fn read_must_resize(
    pass: &mut Pass<'_>,
    (name, node): (&str, &Node),
    settings: &CycleSettings,
) -> Check<bool> {
    let Some(group) = pass.snapshot.cloud.last_read(name) else { return Ok(false) };
    let may_choose = settings.surge_strategy.is_none()
        && !settings.drains_first()
        && !group.target_groups.is_empty()
        && group.size + group.weight_of(&node.provider_id) <= group.max_size;
    Ok(group.resizes_only || (may_choose && balancing::read_only_target(pass, name, node)?))
}

/// Whether the node is all of a target group, and nothing could be launched before it left that.
pub(super) fn read_lacks_stand_in(
    pass: &mut Pass<'_>,
    (name, node): (&str, &Node),
    settings: &CycleSettings,
) -> Check<bool> {
    let resizes = !settings.drains_first()
        && (settings.strategy() == SurgeStrategy::Resize
            || read_must_resize(pass, (name, node), settings)?);
    let is_waived = balancing::set_delay(settings, pass.settings).is_some();
    Ok(!resizes && !is_waived && balancing::read_only_target(pass, name, node)?)
}

/// Why the group cannot be served as the settings ask, if it cannot.
pub(super) fn mismatch(name: &str, resizes_only: bool, settings: &CycleSettings) -> Option<String> {
    let detaches =
        settings.surge_strategy == Some(SurgeStrategy::Detach) && !settings.drains_first();
    (resizes_only && detaches)
        .then(|| format!("group {name} can only be resized, so surgeStrategy cannot be Detach"))
}
