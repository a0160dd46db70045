//! Whether new capacity can take over from the old node.

use cyclops_api::atlassian::v1::{NodeProfile, Step, WaitReason};

use super::work::Work;
use crate::{
    Snapshot,
    cycle::{
        pass::{Pass, Waiting},
        request::Targets,
    },
    record::{Cycle, Group, InstanceState, MemberState, Node, Owner, Pod, Residence},
    text,
};

pub(super) const NONE_HAS_JOINED: &str = "no replacement has joined the cluster";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rigour {
    /// Before the old node is touched: the replacement has all that the old node has.
    Full,
    /// While it is drained: the replacement still takes pods.
    Standing,
}

fn unfit(message: impl Into<String>) -> Waiting {
    Waiting::new(WaitReason::Replacement, message)
}

fn ready_daemons<'a>(seen: &'a Snapshot, node: &Node) -> impl Iterator<Item = &'a Owner> + use<'a> {
    let is_ready_daemon = |pod: &&Pod| pod.residence == Residence::Daemon && pod.is_available();
    seen.pods_on(&node.meta.name).filter(is_ready_daemon).filter_map(|pod| pod.owner.as_deref())
}

/// What a replacement is measured against. It is recorded, since the old Node may go first.
pub(super) fn profile(seen: &Snapshot, node: &Node) -> NodeProfile {
    let mut profile = NodeProfile::default();
    profile.hostname = node.hostname().map(str::to_owned);
    profile
        .with_zone(&*node.zone)
        .with_taints(node.taints.iter().map(ToString::to_string))
        .with_extended_resources(node.extended_resources.clone())
        .with_daemon_sets(ready_daemons(seen, node).map(|owner| &*owner.uid))
}

/// The replacement's Node, if it is fit for use.
pub(super) fn of_instance<'a>(
    seen: &'a Snapshot,
    work: &Work<'_>,
    group: &Group,
    instance: &str,
    rigour: Rigour,
) -> Result<&'a Node, Waiting> {
    let new = seen
        .node_of(instance)
        .ok_or_else(|| unfit(format!("replacement {instance} has not joined the cluster")))?;
    let flaw = if !new.ready {
        Some("is not Ready".to_owned())
    } else if !new.takes_pods() {
        Some("is cordoned".to_owned())
    } else if group.state_of(instance) != Some(MemberState::InService) {
        Some("is not in service in its group".to_owned())
    } else if rigour == Rigour::Full {
        shortcoming(seen, work, new)
    } else {
        None
    };
    flaw.map_or(Ok(new), |flaw| Err(unfit(format!("replacement {} {flaw}", new.meta.name))))
}

/// For an instance that was left outside its group earlier. Nobody knows which member replaced it,
/// so all of them must be there, and all that are newer must be fit.
pub(super) fn of_whole_group(
    pass: &Pass<'_>,
    work: &Work<'_>,
    group: &Group,
    rigour: Rigour,
) -> Result<(), Waiting> {
    let name = work.cycle.group();
    let members =
        || group.members.iter().filter(|(_, member)| member.counts()).map(|(instance, _)| instance);
    let absent = text::some_of(
        members().filter(|instance| pass.seen.node_of(instance).is_none_or(|node| !node.ready)),
        ", ",
    );
    if !absent.is_empty() {
        return Err(unfit(format!("group {name} has instances that are not Ready: {absent}")));
    }
    let is_newer = |node: &&Node| work.node.is_none_or(|old| node.meta.created > old.meta.created);
    let newer: Vec<_> = members()
        .filter_map(|instance| pass.seen.node_of(instance))
        .filter(|node| node.takes_pods())
        .filter(is_newer)
        .collect();
    if group.shortfall() > 0 || newer.is_empty() {
        return Err(unfit(format!("group {name} has not launched a replacement")));
    }
    newer.iter().try_for_each(|node| {
        of_instance(pass.seen, work, group, &node.provider_id, rigour).map(drop)
    })
}

/// Where instances count for different amounts, one may be replaced by several or by none. So the
/// capacity that will remain without it is added up, and must be what the group had.
pub(super) fn of_capacity(
    pass: &mut Pass<'_>,
    work: &Work<'_>,
    group: &Group,
    rigour: Rigour,
) -> Result<(), Waiting> {
    let (seen, own) = (pass.seen, work.cycle);
    let mut cycles = pass.cycles.clone();
    cycles.retain(|cycle| cycle.group() == own.group() && !cycle.has_ended());
    let in_flight = || cycles.iter();
    // A node that has not been cordoned still counts. Of those that await their proof, only the ones
    // whose turn comes later do, or two nodes could each go on the strength of the other.
    let turn = |cycle: &'_ Cycle| (cycle.began(&Step::Proving), cycle.meta.name.clone());
    let still_counts = |cycle: &Cycle| match cycle.status.step {
        _ if cycle.awaits_cordon() => !own.awaits_cordon() || turn(cycle) > turn(own),
        Some(Step::Asking | Step::Waiting | Step::Surging) => true,
        _ => false,
    };
    let waiting: i64 = in_flight()
        .filter(|cycle| still_counts(cycle) && is_up(pass, cycle, group))
        .map(|cycle| cycle.weight())
        .sum();

    let targets = work.request.and_then(Targets::of);
    let mut flaw = None;
    let mut stays = |instance: &str| {
        // Age alone is not enough: an earlier request may have left a replacement that never worked.
        let is_old = seen
            .node_of(instance)
            .zip(targets)
            .is_some_and(|(node, targets)| node.ready && targets.is_old_enough(node));
        !in_flight().any(|cycle| cycle.instance() == instance)
            && (is_old
                || of_instance(seen, work, group, instance, rigour)
                    .map_err(|waiting| flaw = Some(waiting.message))
                    .is_ok())
    };
    let staying: i64 = group
        .members
        .iter()
        .filter(|(instance, member)| member.counts() && stays(instance))
        .map(|(_, member)| member.weight)
        .sum();
    // Until it is cordoned, the node is also needed for whatever the owners have added since.
    let owners_size = group.size - in_flight().map(|cycle| cycle.size_offset()).sum::<i64>();
    let needed = match own.profile().and_then(|profile| profile.group_size) {
        Some(recorded) if own.awaits_cordon() => recorded.max(owners_size),
        recorded => recorded.unwrap_or(group.size),
    };
    let found = staying + waiting;
    if found >= needed {
        return Ok(());
    }
    Err(unfit(format!(
        "without the node its group would have {found} of {needed} units: {}",
        flaw.as_deref().unwrap_or(NONE_HAS_JOINED)
    )))
}

/// A Node stays Ready for a while after its instance has died, so the cloud must agree.
fn is_up(pass: &mut Pass<'_>, cycle: &Cycle, group: &Group) -> bool {
    let instance = cycle.instance();
    let left = cycle.began(&Step::Proving).unwrap_or(cycle.meta.created);
    pass.seen.node_of(instance).is_some_and(|node| node.ready)
        && match group.state_of(instance) {
            Some(state) => state != MemberState::Terminating,
            None => matches!(pass.instance(instance, left), Ok(InstanceState::Running)),
        }
}

fn shortcoming(seen: &Snapshot, work: &Work<'_>, new: &Node) -> Option<String> {
    if work.request.and_then(Targets::of).is_some_and(|targets| !targets.selects(new)) {
        return Some("does not match the request's selector".to_owned());
    }
    let old = work.cycle.profile()?;
    if let Some(taint) = new.taints.iter().find(|taint| !old.taints.contains(&taint.to_string())) {
        return Some(format!("has the taint {taint}, which the old node does not"));
    }
    if let Some(resource) =
        old.extended_resources.iter().find(|resource| !new.extended_resources.contains(resource))
    {
        return Some(format!("does not offer {resource}, which the old node does"));
    }
    let lacks = |uid: &&str| !ready_daemons(seen, new).any(|owner| *owner.uid == **uid);
    let wanted: Vec<&str> = match work.node {
        Some(old) => ready_daemons(seen, old).map(|owner| &*owner.uid).collect(),
        None => old.daemon_sets.iter().map(String::as_str).collect(),
    };
    // A DaemonSet that has no pod anywhere has been deleted.
    let mut pods = wanted.into_iter().filter(lacks).filter_map(|uid| seen.pods_of(uid).next());
    // Its pod on the old node may be from before a taint that both nodes have.
    let is_kept_off = |pod: &Pod| {
        new.stored_taints.iter().any(|it| it.effect == "NoSchedule" && !pod.tolerates(it))
    };
    let pod = pods.find(|pod| !is_kept_off(pod))?;
    Some(format!("has no Ready pod of DaemonSet {}/{}", pod.namespace, pod.owner.as_ref()?.name))
}
