//! The figures as text.

#![expect(clippy::cast_precision_loss, reason = "the counts are small")]

use std::{fmt, time::Duration};

use super::{figures::Figures, reactions::AfterReady, world::World};

/// A Markdown table. Rows appear in the order in which they first get a cell.
pub(super) struct Table {
    title: String,
    columns: Vec<String>,
    rows: Vec<(String, Vec<String>)>,
}

pub(super) fn ratio(count: usize, per: usize) -> f64 {
    count as f64 / per as f64
}

pub(super) fn mebibytes(bytes: u64) -> String {
    format!("{:.0} MiB", bytes as f64 / f64::from(1 << 20))
}

pub(super) fn median_and_range(values: impl Iterator<Item = f64>, decimals: usize) -> String {
    let mut sorted: Vec<_> = values.collect();
    sorted.sort_by(f64::total_cmp);
    match sorted[..] {
        [] => String::new(),
        [only] => format!("{only:.decimals$}"),
        [least, .., most] => {
            let median = f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2]);
            format!("{median:.decimals$} ({least:.decimals$} to {most:.decimals$})")
        }
    }
}

pub(super) fn percentiles(sorted: &[Duration]) -> String {
    let at = |percent: usize| sorted.get((sorted.len() * percent).div_ceil(100).checked_sub(1)?);
    match (at(50), at(99)) {
        (Some(median), Some(p99)) => {
            let early = sorted.iter().filter(|delay| delay.is_zero()).count();
            format!(
                "{} / {} ms, of {} ({early} early)",
                median.as_millis(),
                p99.as_millis(),
                sorted.len()
            )
        }
        _ => "none waited".to_owned(),
    }
}

impl Table {
    pub(super) fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), columns: Vec::new(), rows: Vec::new() }
    }

    pub(super) fn begin_column(&mut self, heading: impl Into<String>) {
        self.columns.push(heading.into());
    }

    /// The value is also reported at once, since a run may take an hour.
    pub(super) fn cell(&mut self, row: &str, value: impl Into<String>) {
        let value = value.into();
        eprintln!("  {row}: {value}");
        if self.rows.iter().all(|(label, _)| label != row) {
            self.rows.push((row.to_owned(), Vec::new()));
        }
        if let Some((_, cells)) = self.rows.iter_mut().find(|(label, _)| label == row) {
            cells.resize(self.columns.len().saturating_sub(1), String::new());
            cells.push(value);
        }
    }

    /// What the operator's work cost, and how quick it was to react.
    pub(super) fn add_costs(&mut self, world: &World, figures: &Figures) {
        let Figures { api_calls, cloud_calls, replaced, .. } = figures;
        let AfterReady { reactions, turns } = &figures.after_ready;
        self.cell("Replacement Ready to next call, p50 / p99", percentiles(reactions));
        self.cell("Wait for a drain slot, p50 / p99", percentiles(turns));
        self.cell("Budget open to eviction, p50 / p99", percentiles(&figures.after_budget));
        let allowed = figures.api_calls_allowed(world);
        let counted = api_calls.iter().filter(|call| !call.resource.contains("disruption")).count();
        self.cell("Kubernetes calls, budgets aside", format!("{counted} of {allowed} allowed"));
        for (kind, count) in figures.api_calls_by_kind() {
            self.cell(&format!("· {kind}"), count.to_string());
        }
        self.cell(
            "AWS calls a node",
            format!("{:.1}", ratio(cloud_calls.values().sum(), *replaced)),
        );
        for (action, count) in cloud_calls {
            self.cell(&format!("· {action}"), format!("{:.1}", ratio(*count, *replaced)));
        }
        let largest = api_calls.iter().map(|call| call.bytes).max().unwrap_or_default();
        self.cell("Largest object written", format!("{:.0} KiB", ratio(largest, 1024)));
        // The taint of each other target is written whether or not its turn comes in this run.
        let records = api_calls.iter().filter(|call| call.resource.starts_with("cyclenode"));
        let written = records.map(|call| call.bytes).sum();
        self.cell("Records written a node", format!("{:.0} KiB", ratio(written, replaced * 1024)));
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |label: &str, cells: &[String]| {
            write!(f, "| {label:<42} |")?;
            for column in 0..self.columns.len() {
                write!(f, " {:>32} |", cells.get(column).map_or("", String::as_str))?;
            }
            writeln!(f)
        };
        line(&self.title, &self.columns)?;
        line(&"-".repeat(42), &vec!["-".repeat(32); self.columns.len()])?;
        self.rows.iter().try_for_each(|(label, cells)| line(label, cells))
    }
}
