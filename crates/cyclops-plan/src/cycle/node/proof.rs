//! Whether a replacement can take over from the old node.

use cyclops_api::atlassian::v1::WaitReason;

use super::work::Work;
use crate::{
    Snapshot,
    cycle::{
        pass::{Pass, Waiting},
        request::Targets,
    },
    record::{Group, MemberState, Node, Pod, Residence},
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
        group.members.iter().filter(|(_, member)| member.counts()).map(|(instance, _)| instance);
    let mut absent = members
        .filter(|instance| pass.seen.node_of(instance).is_none_or(|node| !node.ready))
        .peekable();
    if absent.peek().is_some() {
        return Err(unfit(format!(
            "group {name} has instances that are not Ready: {}",
            text::some_of(absent, ", ")
        )));
    }
    if group.shortfall() > 0 || group.size == 0 {
        return Err(unfit(format!("group {name} has not launched a replacement")));
    }
    let is_younger =
        |node: &&Node| work.node.is_none_or(|old| node.meta.created > old.meta.created);
    let nodes = group.members.keys().filter_map(|instance| pass.seen.node_of(instance));
    let mut candidates = nodes.filter(|node| node.takes_pods()).filter(is_younger).peekable();
    if candidates.peek().is_none() {
        return Err(unfit(format!("no newer node of group {name} takes pods")));
    }
    for node in candidates {
        of_instance(pass.seen, work, group, &node.provider_id, rigour)?;
    }
    Ok(())
}

fn shortcoming(seen: &Snapshot, work: &Work<'_>, new: &Node) -> Option<String> {
    if work.request.and_then(Targets::of).is_some_and(|targets| !targets.selects(new)) {
        return Some("does not match the request's selector".to_owned());
    }
    let old_taints = work.node.map_or(&[][..], |old| &old.taints);
    if let Some(taint) = new.taints.iter().find(|taint| !old_taints.contains(taint)) {
        return Some(format!("has the taint {taint}, which the old node does not"));
    }
    let old = work.node?;
    if let Some(resource) =
        old.extended_resources.iter().find(|resource| !new.extended_resources.contains(resource))
    {
        return Some(format!("does not offer {resource}, which the old node does"));
    }
    let daemons = |node: &Node| {
        let is_ready_daemon = |pod: &&Pod| pod.residence == Residence::Daemon && pod.is_available();
        seen.pods_on(&node.meta.name).filter(is_ready_daemon)
    };
    let missing = daemons(old).find(|wanted| !daemons(new).any(|pod| pod.owner == wanted.owner))?;
    Some(format!(
        "has no Ready pod of DaemonSet {}/{}",
        missing.namespace,
        missing.owner.as_ref()?.name
    ))
}
