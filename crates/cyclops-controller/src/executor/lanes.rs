//! How many calls to the API server are open at once, and which wait for which.

use std::{collections::BTreeMap, time::Duration};

use cyclops_plan::task::{Action, ClusterCall, Kind, Subject, Task};
use tokio::{sync::Semaphore, time};

/// A request for every node at once must not become a flood of calls.
const CALLS_AT_ONCE: usize = 32;

/// More evictions at once do not make a busy API server faster. They only slow all its other answers.
const BURST_CALLS_AT_ONCE: usize = 8;

/// A webhook that is slow about one tenant's evictions must not keep a burst's permits from the others.
const LONGEST_BURST_TURN: Duration = Duration::from_secs(1);

/// Calls about more of one node's pods than this, in one plan, are a burst.
const FEW_PODS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// The budgets controller limits its own calls.
    Answers,
    /// A drain begins with a call for each pod. Nothing else queues behind those: not a record, and not
    /// the one eviction that a PodDisruptionBudget has just allowed.
    Burst,
    Ordinary,
}

impl Lane {
    /// The lane of each task of one plan.
    pub(super) fn of_plan(tasks: &[Task]) -> Vec<Self> {
        let is_about_pod = |task: &Task| matches!(task.subject, Subject::Pod(_));
        let mut pods_by_node = BTreeMap::<_, usize>::new();
        for task in tasks.iter().filter(|task| is_about_pod(task)) {
            *pods_by_node.entry(drained_node(task)).or_default() += 1;
        }
        let lane = |task| match task {
            _ if is_about_pod(task) && pods_by_node.get(&drained_node(task)) > Some(&FEW_PODS) => {
                Self::Burst
            }
            _ if is_answer(task) => Self::Answers,
            _ => Self::Ordinary,
        };
        tasks.iter().map(lane).collect()
    }
}

/// Calls other than evictions name no node, so they count together.
fn drained_node(task: &Task) -> Option<&str> {
    task.actions.iter().find_map(|action| match action {
        Action::Cluster(ClusterCall::Evict { node, .. }) => node.as_deref(),
        _ => None,
    })
}

fn is_answer(task: &Task) -> bool {
    matches!(
        task.actions.last(),
        Some(Action::Cluster(
            ClusterCall::WriteDisruptionStatus { .. }
                | ClusterCall::SetFinalizers { kind: Kind::Disruption, .. }
        ))
    )
}

pub(super) struct Permits {
    pub(super) ordinary: Semaphore,
    burst: Semaphore,
    /// Held to a call's end, so that calls which have outlasted their turn do not pile up.
    open_in_burst: Semaphore,
}

impl Default for Permits {
    fn default() -> Self {
        Self {
            ordinary: Semaphore::new(CALLS_AT_ONCE),
            burst: Semaphore::new(BURST_CALLS_AT_ONCE),
            open_in_burst: Semaphore::new(CALLS_AT_ONCE),
        }
    }
}

impl Permits {
    /// Makes the call when its turn in the lane has come. Its future is large, so those that wait have none.
    pub(super) async fn run<F: Future>(&self, lane: Lane, call: impl FnOnce() -> F) -> F::Output {
        let _open =
            if lane == Lane::Burst { Some(self.open_in_burst.acquire().await) } else { None };
        let permit = match lane {
            Lane::Answers => None,
            Lane::Burst => Some(self.burst.acquire().await),
            Lane::Ordinary => Some(self.ordinary.acquire().await),
        };
        let mut call = Box::pin(call());
        if lane == Lane::Burst {
            match time::timeout(LONGEST_BURST_TURN, &mut call).await {
                Ok(reply) => return reply,
                Err(_) => drop(permit),
            }
        }
        call.await
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use cyclops_plan::model::Meta;
    use futures::{FutureExt, future::join_all};

    use super::*;

    fn task(subject: Subject) -> Task {
        Task { subject, actions: Vec::new(), events: Vec::new() }
    }

    #[test]
    fn only_the_pods_of_a_plan_with_many_are_a_burst() {
        for (pods, expected) in [(FEW_PODS, Lane::Ordinary), (FEW_PODS + 1, Lane::Burst)] {
            let mut tasks = vec![task(Subject::Pod("uid".into())); pods];
            tasks.push(task(Subject::Cycle("record".into())));
            let mut lanes = Lane::of_plan(&tasks);
            assert_eq!(lanes.pop(), Some(Lane::Ordinary));
            assert_eq!(lanes, vec![expected; pods]);
        }
    }

    #[test]
    fn an_eviction_does_not_join_the_burst_of_another_node() {
        let eviction = |node: &str| {
            let (namespace, pod, node) = ("shop".into(), Meta::default(), Some(node.into()));
            let call =
                ClusterCall::Evict { namespace, pod, node, pdb: None, dry_run: false, grace: None };
            Task { actions: vec![call.into()], ..task(Subject::Pod("uid".into())) }
        };
        let mut tasks = vec![eviction("full"); FEW_PODS + 1];
        tasks.push(eviction("nearly-empty"));
        let mut lanes = Lane::of_plan(&tasks);
        assert_eq!(lanes.pop(), Some(Lane::Ordinary));
        assert_eq!(lanes, [Lane::Burst; FEW_PODS + 1]);
    }

    #[tokio::test]
    async fn a_full_lane_holds_up_only_itself() {
        let lanes = [Lane::Burst, Lane::Ordinary, Lane::Answers];
        for (full, width) in [(Lane::Burst, BURST_CALLS_AT_ONCE), (Lane::Ordinary, CALLS_AT_ONCE)] {
            let permits = Permits::default();
            let mut hung: Vec<_> =
                (0..width).map(|_| Box::pin(permits.run(full, pending::<()>))).collect();
            assert!(hung.iter_mut().all(|call| call.now_or_never().is_none()));
            let is_open = lanes.map(|it| permits.run(it, || ready(())).now_or_never().is_some());
            assert_eq!(is_open, lanes.map(|it| it != full), "{full:?}");
        }
    }

    #[tokio::test]
    async fn calls_that_hang_do_not_pile_up() {
        let (permits, open) = (Permits::default(), std::cell::Cell::new(0));
        let call = || {
            open.set(open.get() + 1);
            pending::<()>()
        };
        let hung = join_all((0..CALLS_AT_ONCE * 2).map(|_| permits.run(Lane::Burst, call)));
        time::timeout(LONGEST_BURST_TURN * 6, hung).await.unwrap_err();
        assert!((BURST_CALLS_AT_ONCE + 1..=CALLS_AT_ONCE).contains(&open.get()), "{open:?}");
    }

    #[tokio::test]
    async fn calls_that_hang_do_not_stop_a_burst() {
        let permits = Permits::default();
        let hung = (0..BURST_CALLS_AT_ONCE).map(|_| permits.run(Lane::Burst, pending::<()>));
        let next = time::timeout(LONGEST_BURST_TURN * 60, permits.run(Lane::Burst, || ready(())));
        tokio::select! {
            biased;
            _ = join_all(hung) => panic!("a call that hangs has ended"),
            next = next => assert!(next.is_ok()),
        }
    }
}
