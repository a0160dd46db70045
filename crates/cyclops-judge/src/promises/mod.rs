//! The checks of each promise. One sees a fact and the world just before it.

mod capacity;
mod containment;
pub(crate) mod grants;
mod harm;
pub(crate) mod in_place;
mod outcome;
mod placement;
pub(crate) mod recovery;
mod restoration;
mod targets;
mod traffic;
mod zones;

use std::fmt;

use cyclops_api::atlassian::v1::CycleNodeRequestPhase as Phase;

use crate::{
    Actor, CloudFact, Fact, Timestamp,
    objects::Request,
    world::{Run, World},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    CapacityFirst = 1,
    WithinConcurrency,
    NoPodHarmed,
    OnlyTargets,
    GroupRestored,
    MarksRemoved,
    TrueOutcome,
    WaitsExplained,
    HarmContained,
    SomewhereToGo,
    // From here on, the policies that a user may ask for.
    Pause,
    Schedule,
    Canary,
    Topology,
    Overlap,
    Cap,
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self > Self::SomewhereToGo {
            write!(f, "the policy {self:?}")
        } else {
            write!(f, "promise {} ({self:?})", *self as u8)
        }
    }
}

/// Returns what is wrong, if anything is.
pub(crate) type Check = fn(&World, &Fact, Timestamp) -> Option<String>;

pub(crate) const CHECKS: [(Promise, Check); 29] = [
    (Promise::CapacityFirst, capacity::drained_in_its_turn),
    (Promise::CapacityFirst, capacity::stands_in_first),
    (Promise::CapacityFirst, capacity::replacement_shielded),
    (Promise::WithinConcurrency, capacity::extra_claims),
    (Promise::WithinConcurrency, capacity::nodes_at_once),
    (Promise::WithinConcurrency, capacity::extra_instances),
    (Promise::WithinConcurrency, capacity::records_agree),
    (Promise::WithinConcurrency, in_place::few_enough_down),
    (Promise::NoPodHarmed, in_place::acts_once_on_empty_node),
    (Promise::NoPodHarmed, in_place::uncordoned_in_new_boot),
    (Promise::NoPodHarmed, harm::no_pod_harmed),
    (Promise::NoPodHarmed, grants::check),
    (Promise::NoPodHarmed, traffic::last_target_kept),
    (Promise::NoPodHarmed, traffic::drained_before_its_end),
    (Promise::NoPodHarmed, zones::kept_even),
    (Promise::OnlyTargets, targets::only_targets_go),
    (Promise::OnlyTargets, targets::foreign_nodes_untouched),
    (Promise::GroupRestored, restoration::group_restored),
    (Promise::GroupRestored, restoration::ready_node_kept),
    (Promise::MarksRemoved, restoration::marks_of_others_kept),
    (Promise::MarksRemoved, restoration::our_marks_removed),
    (Promise::TrueOutcome, outcome::is_final),
    (Promise::TrueOutcome, outcome::success_is_whole),
    (Promise::TrueOutcome, in_place::success_is_whole),
    (Promise::WaitsExplained, outcome::waits_explained),
    (Promise::HarmContained, containment::spec_untouched),
    (Promise::HarmContained, containment::bystander_unharmed),
    (Promise::SomewhereToGo, placement::some_node_is_selected),
    (Promise::SomewhereToGo, placement::node_kept_for_pending_pod),
];

/// The instance that the operator is taking a pod or life from.
fn disrupted<'a>(world: &'a World, fact: &'a Fact) -> Option<&'a str> {
    match fact {
        Fact::Evicted(pod) if !world.evicted.contains(pod) => world.instance_under(pod),
        Fact::Cloud(CloudFact::Terminating { instance, by: Actor::Operator }) => Some(instance),
        // An overlap's spare pod is deleted wherever it has landed.
        Fact::Deleted(pod) if world.pods.get(pod)?.released_from().is_none() => {
            world.instance_under(pod)
        }
        _ => None,
    }
}

/// The request that ends with this fact, as it then is.
pub(crate) fn ending<'a>(world: &'a World, fact: &'a Fact) -> Option<(&'a Run, &'a Request)> {
    let (run, request) = match fact {
        Fact::Request(request) if request.has_ended() => {
            (world.requests.get(&request.meta.name)?, request)
        }
        Fact::RequestGone(name) => world.requests.get(name).map(|run| (run, &run.request))?,
        _ => return None,
    };
    // A request that is refused has touched nothing, but one that succeeds must have done its work.
    let is_judged = run.request.is_admitted()
        || (request.status.phase == Phase::Successful
            && matches!(run.request.status.phase, Phase::New | Phase::Pending));
    (!run.request.has_ended() && is_judged).then_some((run, request))
}
