//! `kubectl cycle doctor`: checks an installation, and changes nothing.

mod cloud;
mod definitions;
mod in_place;
mod operator;

use anyhow::Result;
use cyclops_plan::text::one_line;
use serde::Serialize;
use serde_json::json;

use self::operator::Operator;
use crate::{
    cluster::Cluster,
    flags::Doctor,
    output::{Exit, say},
};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Grade {
    Ok,
    /// The check could not be made.
    Unknown,
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Check {
    grade: Grade,
    subject: String,
    message: String,
    /// Empty if there is nothing to do.
    remedy: String,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn add(&mut self, grade: Grade, subject: &str, message: impl Into<String>, remedy: &str) {
        let (subject, message, remedy) = (subject.into(), message.into(), remedy.into());
        self.0.push(Check { grade, subject, message, remedy });
    }

    fn pass(&mut self, subject: &str, message: impl Into<String>) {
        self.add(Grade::Ok, subject, message, "");
    }

    /// Notes that the check could not be made, if it could not.
    fn attempt<T>(&mut self, subject: &str, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.add(Grade::Unknown, subject, format!("{error:#}"), "")).ok()
    }

    fn count(&self, grade: Grade) -> usize {
        self.0.iter().filter(|check| check.grade == grade).count()
    }

    fn text(&self) -> String {
        let lines = self.0.iter().map(|Check { grade, subject, message, remedy }| {
            let grade = match grade {
                Grade::Ok => "ok",
                Grade::Unknown => "unknown",
                Grade::Warning => "warning",
                Grade::Problem => "PROBLEM",
            };
            let line =
                format!("{grade:9}{}: {}\n{:9}{remedy}", one_line(subject), one_line(message), "");
            format!("{}\n", line.trim_end())
        });
        let [problems, warnings, unknown] =
            [Grade::Problem, Grade::Warning, Grade::Unknown].map(|grade| self.count(grade));
        let lines: String = lines.collect();
        format!("{lines}\nProblems: {problems}. Warnings: {warnings}. Not checked: {unknown}.")
    }
}

pub(crate) async fn run(cluster: &Cluster, flags: &Doctor) -> Result<Exit> {
    let (mut checks, operators) = (Checks::default(), Operator::find(cluster).await?);
    if operators.is_empty() {
        let message = "no Deployment has the label app.kubernetes.io/name=cyclops";
        checks.add(Grade::Problem, "Operator", message, "Install the chart.");
    }
    definitions::check(cluster, &operators, &mut checks).await;
    for operator in &operators {
        operator.check(cluster, &mut checks).await;
    }
    let outcome = in_place::check(cluster, &operators, &mut checks).await;
    checks.attempt("Maintenance in place", outcome);
    let needs_cloud = operators.is_empty() || operators.iter().any(Operator::uses_cloud);
    if needs_cloud && !flags.no_cloud {
        let outcome = Box::pin(cloud::check(cluster, &operators, &mut checks)).await;
        checks.attempt("Cloud", outcome);
    }
    let is_healthy = checks.count(Grade::Problem) == 0;
    if flags.output.is_some() {
        say(format_args!("{:#}", json!({ "healthy": is_healthy, "checks": checks.0 })))?;
    } else {
        say(checks.text())?;
    }
    Ok(Exit::of(is_healthy))
}
