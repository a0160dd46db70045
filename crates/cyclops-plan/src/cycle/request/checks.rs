//! The checks that a request must pass before it touches anything.

use crate::{
    cycle::{
        Pass, Targets,
        probe::{self, Miss, Probe},
        targets::describe,
    },
    model::{Request, ValidatedSpec},
};

const CHECKS_AT_ONCE: usize = 64;

pub(super) fn check_variables(pass: &Pass<'_>, validated: &ValidatedSpec) -> Result<(), String> {
    let spec = &validated.spec;
    let health =
        spec.health_checks.iter().enumerate().map(|(index, check)| Probe::health(index, check));
    let winding_down = (spec.pre_termination_checks.iter().enumerate())
        .filter(|_| !spec.skip_pre_termination_checks)
        .flat_map(|(index, check)| {
            [Probe::trigger(index, check), Probe::after_trigger(index, check)]
        });
    health.chain(winding_down).try_for_each(|probe| probe.check_variables(pass))
}

/// A check that the old nodes fail is a mistake, and would fail every replacement. Nodes that are not
/// Ready are left out, or a broken node could never be replaced.
pub(super) fn of_targets<'a>(
    pass: &mut Pass<'a>,
    request: &Request,
    targets: Targets<'a>,
) -> Result<(), Miss> {
    let spec = &targets.validated.spec;
    if spec.skip_initial_health_checks || request.was_begun_by_go() {
        return Ok(());
    }
    let nodes = targets.nodes(pass.snapshot).filter(|node| node.ready);
    let pairs = nodes
        .flat_map(|node| spec.health_checks.iter().enumerate().map(move |check| (node, check)));
    let outcomes = pairs.map(|(node, (index, check))| {
        Probe::health(index, check).run(pass, &request.meta, &describe(node, ""), None)
    });
    probe::all(outcomes.filter(Result::is_err).take(CHECKS_AT_ONCE))
}
