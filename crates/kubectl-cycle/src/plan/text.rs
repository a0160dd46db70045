//! A plan for people to read. What needs their attention comes last, where a terminal leaves it.

use std::time::Duration;

use cyclops_plan::{
    preview::{Finding, Times, Turn},
    text::one_line,
};

use super::Outcome;
use crate::output::span;

fn seconds(seconds: f64) -> String {
    span(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

pub(super) fn of(outcome: &Outcome, times: Times) -> String {
    let Outcome { name, in_place, preview, cloud_unchecked, unchecked, .. } = outcome;
    let mut lines = vec![format!("Plan for {name}"), String::new()];
    lines.extend(order(&preview.nodes));
    let moves: usize = preview.nodes.iter().map(|turn| turn.pods.len()).sum();
    let Times { boot, pod_start, pod_stop, shutdown, work } = times;
    let (nodes, work) = if *in_place {
        ("Nodes maintained", format!(", the work {}", span(work)))
    } else {
        ("Nodes replaced  ", String::new())
    };
    lines.extend([
        String::new(),
        format!("{nodes} {}", preview.nodes.len()),
        format!("Pods that move   {moves}"),
    ]);
    lines.extend(
        (!in_place).then(|| format!("Extra instances  at most {}", preview.extra_instances)),
    );
    lines.extend([
        format!("Duration         about {}, if nothing blocks", seconds(preview.seconds)),
        format!(
            "Assuming         a boot takes {}, a pod's start {}, its stop {}, a shutdown {}{work};",
            span(boot),
            span(pod_start),
            span(pod_stop),
            span(shutdown)
        ),
        "                 checks, hooks, volumes and closed schedules take no time".to_owned(),
    ]);
    lines
        .extend(cloud_unchecked.iter().map(|cause| format!("Not checked      the cloud: {cause}")));
    lines.extend(unchecked.iter().map(|cause| format!("Not checked      {}", one_line(cause))));
    lines.extend(preview.findings.iter().rev().map(finding));
    let blockers = preview.findings.iter().filter(|it| it.blocks).count();
    lines.push(format!("\nBlockers: {blockers}. Warnings: {}.", preview.findings.len() - blockers));
    lines.join("\n")
}

fn order(turns: &[Turn]) -> Vec<String> {
    let width = |of: fn(&Turn) -> &str| {
        turns.iter().map(|turn| of(turn).len()).fold("NODE".len(), usize::max)
    };
    let (names, zones) = (width(|turn| &turn.name), width(|turn| &turn.zone));
    let row = |start: &str, name: &str, zone: &str, pods: &str| {
        format!("{start:>9}  {name:names$}  {zone:zones$}  {pods}").trim_end().to_owned()
    };
    let rows = turns.iter().map(|turn| {
        row(
            &turn.starts_after_seconds.map_or("held".to_owned(), seconds),
            &turn.name,
            &turn.zone,
            &turn.pods.join(", "),
        )
    });
    [row("STARTS", "NODE", "ZONE", "PODS THAT MOVE")].into_iter().chain(rows).collect()
}

fn finding(Finding { blocks, object, node, message, remedy, .. }: &Finding) -> String {
    let place = node.as_ref().map(|node| format!(", on {node}")).unwrap_or_default();
    let (object, message) = (one_line(object), one_line(message));
    format!(
        "\n{}  {object}{place}\n         {message}\n         {remedy}",
        if *blocks { "BLOCKER" } else { "warning" }
    )
}
