//! What the judge is told, by the lab or by a simulation.

use std::{fmt, sync::Arc};

use crate::{
    Name,
    objects::{
        Cycle, Deployment, Disruption, DisruptionBudget, Node, Pod, PodBudget, Request, Warning,
    },
};

/// A pod or a budget that is gone is named by its UID, and any other object by its name.
#[derive(Clone, Debug)]
pub enum Fact {
    Node(Arc<Node>),
    NodeGone(Name),
    Pod(Arc<Pod>),
    /// Comes before the pod's own change.
    Evicted(Name),
    /// The operator has deleted it without asking its budget.
    Deleted(Name),
    PodGone(Name),
    Budget(Arc<PodBudget>),
    BudgetGone(Name),
    DisruptionBudget(Arc<DisruptionBudget>),
    DisruptionBudgetGone(Name),
    Disruption(Arc<Disruption>),
    DisruptionGone(Name),
    Deployment(Arc<Deployment>),
    /// The Deployment with this `namespace/name` is gone.
    DeploymentGone(Name),
    Request(Arc<Request>),
    RequestGone(Name),
    Cycle(Arc<Cycle>),
    CycleGone(Name),
    Warning(Arc<Warning>),
    /// The operator has deleted this claim while its data could still be used.
    ClaimDeleted(Name),
    /// The operator is about to terminate the instance that has the only copy of a claim's data.
    DataGoes {
        claim: Name,
        instance: String,
        claim_allows: bool,
    },
    /// A pod is evicted, or a node granted, although this HTTP call has not passed.
    CheckSkipped(String),
    Cloud(CloudFact),
    /// The container of a maintenance Job begins to act on this node.
    Maintained {
        node: Name,
        act: Act,
    },
    /// The next change to this node, disruption or request's spec is a person's.
    Meddled(Name),
    /// The culprit, a group or a namespace, is bad. The bystander is a request that has nothing to
    /// do with it, and has nothing else in its way that time will not cure.
    Bad {
        culprit: Name,
        bystander: Name,
    },
    /// An operator, or the API server, has come up or gone down.
    Available(bool),
    /// A machine pool sizes this group.
    Pooled(String),
    /// The operator's `--max-nodes-in-flight`.
    Cap(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Act {
    Work,
    Reboot,
}

/// Something that has happened in the cloud. Instances are named by provider ID.
#[derive(Clone, Debug, PartialEq)]
pub enum CloudFact {
    Launched {
        instance: String,
        group: String,
        weight: u32,
    },
    /// The launch that follows is of a NodeClaim that this request has made.
    Claimed {
        instance: String,
        group: String,
        request: Name,
    },
    Booted {
        instance: String,
    },
    Membership {
        instance: String,
        is_member: bool,
    },
    Sized {
        group: String,
        size: u32,
        max_size: u32,
        by: Actor,
    },
    Stopped {
        instance: String,
    },
    Terminating {
        instance: String,
        by: Actor,
    },
    Terminated {
        instance: String,
    },
    /// The instance boots for a warm pool, and is no member before it is launched from there.
    Warming {
        instance: String,
    },
    /// The group has shrunk by this instance, which has made its zones uneven.
    Unbalanced {
        instance: String,
    },
    /// The group launches an instance over its size, to even out its zones.
    Rebalancing {
        group: String,
    },
    /// `is_attached` if the instance's own group registers it there.
    Target {
        target_group: String,
        instance: String,
        health: Option<Health>,
        is_attached: bool,
    },
}

/// The state of an instance in a target group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Initial,
    Healthy,
    Unhealthy,
    Draining,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    Operator,
    /// The group, to get down to its size.
    ScaleIn,
    /// A person, an autoscaler, or EC2 itself.
    Other,
}

/// One line for a trace.
impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(node) => {
                let Node { meta, is_ready, is_cordoned, .. } = &**node;
                let marks: Vec<_> = node.marks().collect();
                write!(f, "node {meta} ready={is_ready} cordoned={is_cordoned} {marks:?}")
            }
            Self::Pod(pod) => {
                let Pod { meta, node, is_ready, .. } = &**pod;
                let deleted = meta.deleted.is_some();
                write!(f, "pod {} on {node:?} ready={is_ready} deleted={deleted}", meta.uid)
            }
            Self::Budget(budget) => {
                write!(f, "budget {} allows {}", budget.meta, budget.disruptions_allowed)
            }
            Self::DisruptionBudget(budget) => write!(f, "{} {:?}", budget.meta, budget.terms),
            Self::Disruption(disruption) => {
                let Disruption { meta, status, .. } = &**disruption;
                let entries = status.disrupted_disruption_budgets.iter();
                let reasons: Vec<_> = entries.map(|entry| &entry.reason).collect();
                let deleted = meta.deleted.is_some();
                write!(f, "disruption {meta} {:?} deleted={deleted} {reasons:?}", status.state)
            }
            Self::Request(request) => {
                let Request { meta, status, .. } = &**request;
                let deleted = meta.deleted.is_some();
                write!(f, "request {meta} {} deleted={deleted} {}", status.phase, status.message)
            }
            Self::Cycle(cycle) => {
                let Cycle { meta, status, .. } = &**cycle;
                let (claims, offset) =
                    (cycle.replacements().collect::<Vec<_>>(), cycle.size_offset());
                let pending = cycle.pending_change().map(|it| (&it.kind, it.from, it.to));
                let wait = status.wait.as_ref().map_or("", |wait| &wait.message);
                write!(f, "cycle {meta} {:?} {claims:?} offset={offset} {pending:?}", status.step)?;
                write!(f, " {wait} {}", status.message)
            }
            other => write!(f, "{other:?}"),
        }
    }
}
