//! One request's progress, as lines and as a picture.

use std::time::Duration;

use anyhow::Result;
use cyclops_api::atlassian::v1::{CycleNodeRequestPhase as Phase, Step, Wait};
use cyclops_plan::{
    Timestamp,
    model::{Cycle, Request},
    text::one_line,
    time::TimeExt,
};

use crate::{cluster::Cluster, output::span};

const BAR_WIDTH: i64 = 24;

pub(super) struct View {
    pub(super) request: Request,
    waits: Vec<Wait>,
    /// The median time of the nodes that are done.
    pace: Option<Duration>,
    now: Timestamp,
}

impl View {
    pub(super) async fn of(cluster: &Cluster, request: Request) -> Result<Self> {
        let mut waits = request.status.waits.clone();
        if request.status.waits_omitted.is_some() {
            waits.retain(|wait| wait.node.is_none());
            let unfinished =
                cluster.cycles_of(&request).await?.into_iter().filter(|it| !it.has_ended());
            waits.extend(
                unfinished.filter_map(|it| Some(it.status.wait?.with_node(it.spec.node_name))),
            );
        }
        waits.sort_by(|a, b| a.node.cmp(&b.node));
        let took = |cycle: &Cycle| {
            // The next node starts once this one is shutting down.
            let steps = [Step::ShuttingDown, Step::Recovered, Step::Done];
            let left = steps.iter().find_map(|step| cycle.began(step))?;
            Some(left.elapsed_since(cycle.started()?)).filter(|_| cycle.status.reason.is_none())
        };
        let mut times: Vec<_> =
            cluster.some_cycles_of(&request).await?.iter().filter_map(took).collect();
        times.sort();
        Ok(Self {
            request,
            waits,
            pace: times.get(times.len() / 2).copied(),
            now: Timestamp::now(),
        })
    }

    fn counts(&self) -> (i64, i64) {
        let status = &self.request.status;
        (status.num_nodes_cycled.unwrap_or(0), status.num_nodes.unwrap_or(0))
    }

    fn headline(&self) -> String {
        let (request, (done, total)) = (&self.request, self.counts());
        let state = match &request.status.phase {
            phase if phase.is_terminal() => phase.as_str(),
            _ if request.directives.cancelled => "Cancelling",
            _ if request.is_paused() => "Paused",
            Phase::New => "no operator has seen it yet",
            phase => phase.as_str(),
        };
        let treatment = request.treatment();
        match (request.status.num_nodes, request.status.skipped_nodes.len()) {
            (None, _) => state.to_owned(),
            (_, 0) => format!("{state}, {done} of {total} nodes {treatment}"),
            (_, skipped) => {
                format!("{state}, {done} of {total} nodes {treatment}, {skipped} skipped")
            }
        }
    }

    /// The time left at the pace so far, with the nodes in flight taken to be half done.
    fn time_left(&self) -> String {
        let (request, (done, total)) = (&self.request, self.counts());
        let halves = total
            .saturating_sub(done)
            .saturating_mul(2)
            .saturating_sub(request.status.active_children.unwrap_or(0));
        let width = request
            .settings()
            .and_then(|it| it.surge_limit()?.get().try_into().ok())
            .unwrap_or(u32::MAX);
        let half_rounds = u32::try_from(halves).unwrap_or(0).div_ceil(width);
        match (self.pace, &request.status.next_opening) {
            _ if request.has_ended() || request.is_paused() || request.directives.cancelled => {
                String::new()
            }
            (_, Some(opening)) => format!(", held until {}", opening.0),
            (Some(pace), None) => {
                format!(", about {} left", span(pace.saturating_mul(half_rounds) / 2))
            }
            _ => ", time left not known yet".to_owned(),
        }
    }

    fn cause(&self) -> Option<String> {
        Some(one_line(&self.request.status.message)).filter(|it| !it.is_empty())
    }

    /// Each line with what it is about, and with a part whose change is no news.
    pub(super) fn lines(&self) -> Vec<(String, String, String)> {
        let name = &self.request.meta.name;
        let waits = self.waits.iter().map(|wait| {
            let node = wait.node.as_deref().map(|node| format!("{node} ")).unwrap_or_default();
            (
                format!("{name} {node}"),
                format!("{name}: {node}waits for {}: {}", wait.reason, one_line(&wait.message)),
                String::new(),
            )
        });
        let cause = self
            .cause()
            .map(|cause| (format!("{name}!"), format!("{name}: {cause}"), String::new()));
        [(name.to_string(), format!("{name}: {}", self.headline()), self.time_left())]
            .into_iter()
            .chain(waits)
            .chain(cause)
            .collect()
    }

    pub(super) fn picture(&self) -> String {
        let (done, total) = self.counts();
        let filled = done.saturating_mul(BAR_WIDTH).checked_div(total).unwrap_or(0);
        let bar: String =
            (0..BAR_WIDTH).map(|cell| if cell < filled { '#' } else { '-' }).collect();
        let width = self
            .waits
            .iter()
            .filter_map(|wait| wait.node.as_ref())
            .map(String::len)
            .fold("request".len(), usize::max);
        let waits = self.waits.iter().map(|wait| {
            let lasted = wait.since.as_ref().map(|since| {
                self.now.as_second().saturating_sub(since.0.as_second()).max(0).unsigned_abs()
            });
            let lasted =
                cyclops_api::GoDuration::from(Duration::from_secs(lasted.unwrap_or(0))).to_string();
            format!(
                "  {:width$}  {lasted:>8}  {}: {}",
                wait.node.as_deref().unwrap_or("request"),
                wait.reason,
                one_line(&wait.message)
            )
        });
        let head =
            format!("{}  [{bar}]  {}{}", self.request.meta.name, self.headline(), self.time_left());
        [head]
            .into_iter()
            .chain(waits)
            .chain(self.cause().map(|cause| format!("  {cause}")))
            .collect::<Vec<_>>()
            .join("\n")
    }
}
