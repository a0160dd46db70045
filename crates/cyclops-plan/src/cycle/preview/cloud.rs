//! What the cloud's answers mean for a request. The caller makes the reads that the engine would.

use std::time::Duration;

use super::{Finding, Hazard};
use crate::{
    cycle::{
        Pass, Targets, balancing,
        capacity::{self, Preflight},
    },
    model::{Node, Request},
    text,
};

#[derive(Default)]
pub(super) struct Outlook {
    pub(super) findings: Vec<Finding>,
    /// Why something was not checked.
    pub(super) unchecked: Vec<String>,
    /// How long a node is taken to need to leave its load balancers.
    pub(super) departure: Duration,
}

/// What has not been read yet is left out, and planned as a task of the pass.
pub(super) fn survey(pass: &mut Pass<'_>, request: &Request, targets: Targets<'_>) -> Outlook {
    let (snapshot, settings) = (pass.snapshot, &targets.validated.spec.cycle_settings);
    let mut outlook = Outlook::default();
    let (mut has_balancers, mut unread) = (false, Vec::new());
    let groups = targets.groups().iter();
    let groups: Vec<_> =
        groups.filter_map(|it| Some((it, snapshot.cloud.last_read(it)?))).collect();
    for &(name, group) in groups.iter().filter(|(_, group)| group.exists) {
        let members: Vec<&Node> =
            targets.nodes(snapshot).filter(|node| group.counts(&node.provider_id)).collect();
        let ids: Vec<_> = members.iter().map(|node| &*node.provider_id).collect();
        let own = capacity::settings_in(group.scaling, settings);
        let mut preflight = Preflight::new(request, (name, group), &own);
        outlook.findings.extend(preflight.foresee(pass, &ids));
        outlook.unchecked.extend(preflight.unchecked);

        let Ok(balancers) = balancing::describe(pass, name) else { continue };
        has_balancers |= !balancers.is_empty();
        unread.extend(balancers.into_iter().filter_map(|(name, cause)| Some((name, cause?))));
        outlook.findings.extend(members.iter().find_map(|node| {
            let is_stuck = capacity::read_lacks_stand_in(pass, (name, node), &own).ok()?;
            let message = "it is the only healthy target of one of its group's target groups";
            is_stuck.then(|| {
                Finding::new(Hazard::LastTarget, format!("Node {}", node.meta.name), message)
            })
        }));
    }
    if groups.is_empty() {
        let sources = balancing::sources(snapshot).into_iter().map(|it| it.to_string());
        unread.extend(sources.map(|it| (it, "the cloud was not asked, so this is the worst case")));
    }
    let delay = balancing::waiting_time(settings, pass.settings);
    let is_set = balancing::set_delay(settings, pass.settings).is_some();
    if settings.in_place.is_some() && !is_set {
        let finding = |(name, _)| {
            let message = "a node is labelled to leave it, and nothing waits until it has";
            Finding::new(Hazard::UnreadLoadBalancer, name, message)
                .with_remedy("Set loadBalancerDelay to the time that it needs.")
        };
        outlook.findings.extend(unread.into_iter().map(finding));
        return outlook;
    }
    if is_set || has_balancers || !unread.is_empty() {
        outlook.departure = delay;
    }
    outlook.findings.extend(unread.into_iter().filter(|_| !is_set).map(|(name, cause)| {
        let wait = text::span(delay);
        let message =
            format!("each node gets {wait} to leave it, since its targets cannot be read: {cause}");
        Finding::new(Hazard::UnreadLoadBalancer, name, message)
    }));
    outlook
}
