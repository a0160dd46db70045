//! How long each node spent at each step.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use cyclops_api::atlassian::v1::{Step, conditions};
use cyclops_plan::{
    Timestamp,
    model::{Cycle, Request},
    time::TimeExt,
};

pub(super) struct Timeline<'a> {
    pub(super) began: Timestamp,
    pub(super) length: Duration,
    /// The rows, in the order in which their nodes started.
    pub(super) rows: Vec<Row<'a>>,
}

pub(super) struct Row<'a> {
    pub(super) cycle: &'a Cycle,
    pub(super) stretches: Vec<Stretch<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Stretch<'a> {
    pub(super) node: &'a str,
    pub(super) step: &'a Step,
    /// The offset from the start of the first node.
    pub(super) start: Duration,
    pub(super) length: Duration,
}

pub(super) fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.elapsed_since(earlier)
}

impl<'a> Timeline<'a> {
    pub(super) fn of(request: &Request, cycles: &'a [Cycle], now: Timestamp) -> Self {
        // A request may have waited days for its window.
        let starts = cycles.iter().filter_map(Cycle::started);
        let began = starts.min().unwrap_or(request.meta.created);
        let ended =
            request.status.condition(conditions::PROGRESSING).filter(|_| request.has_ended());
        let end = ended.map_or(now, |it| it.last_transition_time.0);
        let row = |cycle: &'a Cycle| {
            let steps = || {
                cycle.status.timeline.iter().filter_map(|it| Some((&it.step, it.at.as_ref()?.0)))
            };
            let spans = steps().zip(steps().skip(1).map(|(_, at)| at).chain([end]));
            let stretches =
                spans.filter(|((step, _), _)| **step != Step::Done).map(|((step, from), to)| {
                    Stretch {
                        node: &cycle.spec.node_name,
                        step,
                        start: between(began, from),
                        length: between(from, to),
                    }
                });
            Row { cycle, stretches: stretches.collect() }
        };
        let mut rows: Vec<_> = cycles.iter().map(row).collect();
        rows.sort_by_key(|row| row.stretches.first().map_or(Duration::MAX, |first| first.start));
        let ends = rows.iter().flat_map(|row| &row.stretches).map(|it| it.start + it.length);
        Self { began, length: ends.fold(between(began, end), Duration::max), rows }
    }

    /// For each step: its time on all nodes together, and its longest stretch. The costliest first.
    pub(super) fn costs(&self) -> Vec<(Duration, Stretch<'a>)> {
        let mut costs = BTreeMap::new();
        for stretch in self.rows.iter().flat_map(|row| &row.stretches) {
            let (total, longest) =
                costs.entry(stretch.step.as_str()).or_insert((Duration::ZERO, *stretch));
            *total += stretch.length;
            if stretch.length > longest.length {
                *longest = *stretch;
            }
        }
        let mut costs: Vec<_> = costs.into_values().collect();
        costs.sort_by_key(|(total, _)| Reverse(*total));
        costs
    }
}
