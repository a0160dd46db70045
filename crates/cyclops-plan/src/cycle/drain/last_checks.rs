//! What comes between an empty node and the act that stops it: a termination, or a Job in place.

use cyclops_api::atlassian::v1::WaitReason;

use super::{node::Drain, own_pod, policy, returning, volumes};
use crate::{
    cycle::{Check, Pass, Waiting, Work},
    task::Action,
    text,
};

/// Waits until the node's volumes have been detached, or `--volume-detach-limit` has passed.
pub(crate) fn check_detached<'a>(pass: &mut Pass<'a>, work: &Work<'a>, drain: &Drain<'a>) -> Check {
    let attached = text::some_of(volumes::attached(pass, drain), ", ");
    if attached.is_empty()
        || pass.set_deadline(work.step_began(), pass.settings.volume_detach_limit).has_fired()
    {
        return Ok(());
    }
    let message = format!("volumes are still attached: {attached}");
    Err(Waiting::new(WaitReason::VolumeDetachment, message))
}

/// The calls that go just before the act, which the warnings name as `doing`.
pub(crate) fn last_checks<'a>(
    pass: &mut Pass<'a>,
    work: &Work<'a>,
    drain: &Drain<'a>,
    doing: &str,
) -> Vec<Action> {
    let announce =
        |reason, what: String| work.announcement(reason, &format!("{doing} with {what}"));
    let attached = text::some_of(volumes::attached(pass, drain), ", ");
    let warning = (!attached.is_empty()).then(|| {
        let what = format!("{attached} attached, as --volume-detach-limit has passed");
        announce("VolumesStillAttached", what)
    });
    let abandoned = policy::find_abandoned(pass, drain);
    let undrained = (!abandoned.is_empty()).then(|| {
        let pods = text::some_of(&abandoned, ", ");
        announce("TerminatedUndrained", format!("{pods} on it, as the drain policy allows"))
    });
    let left = returning::find_left(pass, drain);
    let returned = (!left.is_empty()).then(|| {
        let pods = text::some_of(&left, ", ");
        announce("ReturningPodsStopped", format!("{pods} just evicted, which came back to it"))
    });
    let own = own_pod::find_staying(pass, drain);
    let stays = own.map(|pod| {
        announce(
            "OperatorStays",
            format!("the operator's pod {pod} on it, which no other node can take"),
        )
    });
    let excused = [abandoned, left.clone(), Vec::from_iter(own)].concat();
    let warnings = [warning, undrained, returned, stays].into_iter().flatten();
    // The confirmation would find the pod that comes back after these evictions.
    let confirmations = drain.confirmations(pass, &excused);
    warnings.chain(confirmations).chain(returning::last_evictions(drain, &left)).collect()
}
