//! What a plan asks its caller to do, and how the caller answers.

use std::collections::BTreeMap;

use cyclops_api::atlassian::v1::{
    CycleNodeRequestStatus, CycleNodeStatus, CycleNodeStatusStatus, HealthCheck, TlsConfig,
};
use cyclops_api::nodedisruption::v1alpha1::{
    DisruptionBudgetStatus, NodeDisruption, NodeDisruptionStatus,
};
use k8s_openapi::api::{batch::v1::Job, core::v1::Taint};

use crate::{
    Timestamp,
    hook::{HookCall, HookKind},
    inquiry::Inquiry,
    model::{
        DisruptionBudget, ForeignDrain, Marks, Membership, Meta, Name, Release, Remembered, Stamp,
    },
};

#[derive(Debug, Default)]
pub struct Plan {
    /// Independent of each other, and of the tasks that are still running.
    pub tasks: Vec<Task>,
    /// When to plan again if nothing is observed before then.
    pub wake_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub subject: Subject,
    /// Carried out in order, up to the first that fails.
    pub actions: Vec<Action>,
    /// Published once all of them have succeeded.
    pub events: Vec<Event>,
}

/// What a task works on. A subject has one task at a time, and backs off after a failure.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A request's own object.
    Request(Name),
    /// The choice of that request's next nodes.
    Starts(Name),
    /// A CycleNodeStatus.
    Cycle(Name),
    /// The changes in the cloud that one CycleNodeStatus makes.
    CloudChange(Name),
    /// The requests for replacements in a group.
    Surge(String),
    Node(Name),
    /// The conditions of a node.
    Conditions(Name),
    /// A Job, by `namespace/name`.
    Job(Name),
    /// The dry run of one version of a PodTemplate.
    Trial(String),
    /// A pod, by UID.
    Pod(Name),
    /// The search for room for a pod, or for a cycle's or a node's pods, by UID. It makes no call.
    Room(Name),
    /// A claim, by UID.
    Claim(Name),
    /// A pod's membership of its ReplicaSet, by the pod's UID.
    Release(Name),
    /// One HTTP check of one node.
    Check(String),
    /// The making and deleting of one of the engine's NodeDisruptions.
    Permit(Name),
    /// The answer to a NodeDisruption.
    Disruption(Name),
    /// The status of a disruption budget.
    Budget(Name),
    /// One hook of a budget, about the disruption with this UID.
    Hook {
        budget: Name,
        disruption: Name,
        kind: HookKind,
    },
    /// The reads that one request wants. Another's bad group or keys must not fail them.
    GroupReads(Name),
    LaunchFailureRead(String),
    InstanceReads(Name),
    /// An inquiry, by its topic.
    Inquiry(String),
}

/// The kinds that we write and then rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request,
    Cycle,
    Node,
    Disruption,
    ApplicationBudget,
    NodeBudget,
    Job,
}

impl Kind {
    pub fn of_budget(budget: &DisruptionBudget) -> Self {
        if budget.namespace.is_empty() { Self::NodeBudget } else { Self::ApplicationBudget }
    }

    pub(crate) fn subject(self, name: Name) -> Subject {
        match self {
            Self::Request => Subject::Request(name),
            Self::Cycle => Subject::Cycle(name),
            Self::Node => Subject::Node(name),
            Self::Job => Subject::Job(name),
            Self::Disruption => Subject::Disruption(name),
            Self::ApplicationBudget | Self::NodeBudget => Subject::Budget(name),
        }
    }
}

/// One call.
#[derive(Clone, Debug)]
pub enum Action {
    Cluster(ClusterCall),
    Read(CloudRead),
    Cloud(CloudChange),
    /// Succeeds if the answer passes. It is refused if asking again could not help.
    Http(HttpCall),
    Hook(HookCall),
}

#[derive(Clone, Debug, PartialEq)]
pub struct HttpCall {
    /// A POST. A check is a GET.
    pub is_trigger: bool,
    pub url: String,
    /// Empty means 200 alone.
    pub status_codes: Vec<u16>,
    pub pattern: Option<String>,
    pub tls: TlsConfig,
}

impl HttpCall {
    pub fn judge_status(&self, code: u16) -> Result<(), Failure> {
        if HealthCheck::default()
            .with_valid_status_codes(self.status_codes.clone())
            .accepts_status(code)
        {
            return Ok(());
        }
        // Any other answer to a trigger may come from a node that has acted on it.
        let may_repeat = !self.is_trigger || matches!(code, 429 | 502..=504);
        let kind = if may_repeat { FailureKind::Unknown } else { FailureKind::Refused };
        Err(Failure::new(kind, format!("the answer has the status {code}")))
    }
}

impl From<ClusterCall> for Action {
    fn from(call: ClusterCall) -> Self {
        Self::Cluster(call)
    }
}

/// A call to the API server. Each write is conditional on the version or UID in its `Meta`.
#[derive(Clone, Debug)]
pub enum ClusterCall {
    WriteRequestStatus {
        request: Meta,
        from: Box<CycleNodeRequestStatus>,
        to: Box<CycleNodeRequestStatus>,
    },
    CreateCycle(Box<CycleNodeStatus>),
    WriteCycleStatus {
        cycle: Meta,
        from: Box<CycleNodeStatusStatus>,
        to: Box<CycleNodeStatusStatus>,
    },
    CreateDisruption(Box<NodeDisruption>),
    WriteDisruptionStatus {
        disruption: Meta,
        from: Box<NodeDisruptionStatus>,
        to: Box<NodeDisruptionStatus>,
    },
    /// Sets the annotation that names the budgets that get no say.
    Override {
        disruption: Meta,
        budgets: String,
    },
    RecordDrain {
        disruption: Meta,
        drain: Box<ForeignDrain>,
    },
    /// Deletes the disruption only if it has not changed.
    DeleteUnchanged {
        disruption: Meta,
    },
    WriteBudgetStatus {
        kind: Kind,
        budget: Meta,
        status: DisruptionBudgetStatus,
    },
    SetFinalizers {
        kind: Kind,
        object: Meta,
        finalizers: Vec<String>,
    },
    Remember {
        request: Meta,
        what: Remembered,
    },
    Delete {
        kind: Kind,
        object: Meta,
    },
    /// Learns what became of a write that failed.
    Reread {
        kind: Kind,
        name: Name,
        uid: Option<Name>,
    },
    Mark {
        node: Meta,
        from: Marks,
        to: Marks,
        taints: Box<[Taint]>,
    },
    /// Tells Kubernetes that the node's machine is off, so that it detaches the volumes at once.
    PutOutOfService {
        node: Meta,
        /// All the taints that the node is to have.
        taints: Vec<Taint>,
    },
    /// Records on the node that it has been maintained.
    Stamp {
        node: Meta,
        stamp: Stamp,
    },
    /// A strategic merge patch of `status.conditions`, whatever the Node's version.
    SetConditions {
        node: Meta,
        items: Vec<serde_json::Value>,
    },
    /// A dry run of the Job, and of its pod.
    TryJob(Box<Job>),
    CreateJob(Box<Job>),
    /// Resumes the Job, and notes that on it.
    StartJob {
        job: Meta,
    },
    /// Fails unless the API server itself says that the node is cordoned, and has this boot ID.
    ConfirmBoot {
        node: Meta,
        boot_id: Name,
    },
    /// Fails unless the API server itself, not the cache, says that the node takes pods.
    ConfirmUsable {
        node: Meta,
    },
    /// Fails if the API server itself lists a pod that holds the node.
    ConfirmEmpty {
        node: Name,
        reachable: bool,
        /// The number of pods in the whole cluster, which decides the cheapest way to ask.
        pods_in_all: usize,
        /// The UIDs of the pods to disregard.
        but_for: Vec<Name>,
    },
    /// Fails if the API server itself lists a Node of the instance.
    ConfirmUnjoined {
        instance: String,
    },
    /// Fails if the API server itself has a Node of this name.
    ConfirmNoNamesake {
        node: Name,
    },
    Evict {
        namespace: Name,
        pod: Meta,
        node: Option<Name>,
        /// The version of its budget that the decision rests on.
        pdb: Option<Meta>,
        dry_run: bool,
        /// The grace period in seconds, in place of the pod's own.
        grace: Option<u32>,
    },
    /// Deletes the pod only if it has not changed.
    DeletePod {
        namespace: Name,
        pod: Meta,
        grace: Option<u32>,
    },
    DeleteClaim {
        namespace: Name,
        claim: Meta,
    },
    /// An Event that must be stored before what it announces is done.
    Announce(Event),
    /// Takes the pod out of its ReplicaSet or its Services, or puts it back.
    Release {
        namespace: Name,
        pod: Meta,
        release: Release,
        to: Membership,
    },
    RemoveLabels {
        namespace: Name,
        pod: Meta,
        keys: Vec<String>,
    },
}

/// The answer counts as read at `since`.
#[derive(Clone, Debug)]
pub enum CloudRead {
    Groups {
        names: Vec<String>,
        since: Timestamp,
    },
    /// Each instance has a group of its provider, or the empty name.
    Instances {
        instances: BTreeMap<String, String>,
        since: Timestamp,
    },
    LaunchFailure {
        group: String,
        since: Timestamp,
    },
    Inquiry {
        inquiry: Inquiry,
        since: Timestamp,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CloudChange {
    RequestReplacements {
        group: String,
        instances: Vec<String>,
    },
    Terminate {
        instance: String,
    },
    Reinstate {
        group: String,
        instance: String,
    },
    Withdraw {
        group: String,
        instance: String,
    },
    Retire {
        group: String,
        instance: String,
        shrink: bool,
    },
    Protect {
        group: String,
        instance: String,
    },
    SetSize {
        group: String,
        size: i64,
    },
    SetMaxSize {
        group: String,
        max_size: i64,
    },
    Launch {
        group: String,
        order: Box<LaunchOrder>,
    },
    CancelLaunch {
        group: String,
        name: String,
    },
    ReleaseLaunch {
        group: String,
        name: String,
    },
    /// Ends a member of a group whose size we do not set.
    Remove {
        group: String,
        instance: String,
    },
}

/// What a replacement is to be like.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchOrder {
    pub name: String,
    /// The `namespace/name` of the request.
    pub owner: Name,
    /// The old instance.
    pub replaces: String,
    /// The labels of the old Node.
    pub labels: BTreeMap<String, String>,
    /// The sum of its pods' requests, in thousandths.
    pub requests: BTreeMap<String, i64>,
    pub is_type_open: bool,
}

impl CloudChange {
    pub(crate) fn group(&self) -> Option<&str> {
        match self {
            Self::Terminate { .. } => None,
            Self::RequestReplacements { group, .. }
            | Self::Reinstate { group, .. }
            | Self::Withdraw { group, .. }
            | Self::Retire { group, .. }
            | Self::Protect { group, .. }
            | Self::SetSize { group, .. }
            | Self::Launch { group, .. }
            | Self::CancelLaunch { group, .. }
            | Self::ReleaseLaunch { group, .. }
            | Self::Remove { group, .. }
            | Self::SetMaxSize { group, .. } => Some(group),
        }
    }
}

impl ClusterCall {
    /// The read that settles whether this call took effect, where later decisions depend on it.
    pub fn reread(&self) -> Option<Self> {
        let (kind, object) = match self {
            Self::WriteRequestStatus { request, .. } | Self::Remember { request, .. } => {
                (Kind::Request, request)
            }
            Self::WriteCycleStatus { cycle, .. } => (Kind::Cycle, cycle),
            Self::WriteDisruptionStatus { disruption, .. }
            | Self::Override { disruption, .. }
            | Self::RecordDrain { disruption, .. }
            | Self::DeleteUnchanged { disruption } => (Kind::Disruption, disruption),
            Self::Mark { node, .. }
            | Self::PutOutOfService { node, .. }
            | Self::Stamp { node, .. }
            | Self::ConfirmBoot { node, .. }
            | Self::ConfirmUsable { node } => (Kind::Node, node),
            Self::StartJob { job } => (Kind::Job, job),
            Self::CreateJob(job) => {
                let (namespace, name) =
                    (job.metadata.namespace.as_ref()?, job.metadata.name.as_ref()?);
                let name = format!("{namespace}/{name}").into();
                return Some(Self::Reread { kind: Kind::Job, name, uid: None });
            }
            Self::SetFinalizers { kind, object, .. } | Self::Delete { kind, object } => {
                (*kind, object)
            }
            Self::CreateCycle(cycle) => {
                let name = cycle.metadata.name.as_deref()?.into();
                return Some(Self::Reread { kind: Kind::Cycle, name, uid: None });
            }
            Self::CreateDisruption(disruption) => {
                let name = disruption.metadata.name.as_deref()?.into();
                return Some(Self::Reread { kind: Kind::Disruption, name, uid: None });
            }
            Self::Reread { .. } => return Some(self.clone()),
            _ => return None,
        };
        Some(Self::Reread { kind, name: object.name.clone(), uid: Some(object.uid.clone()) })
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    pub kind: Kind,
    pub object: Meta,
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
}

/// An Event about the one object that a decision is for.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
}

impl Notice {
    pub(crate) fn normal(reason: &'static str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Normal, reason, message: message.into() }
    }

    pub(crate) fn warning(reason: &'static str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, reason, message: message.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

/// How a task ended: well, or at the action with this index.
pub type Outcome = Result<(), (usize, Failure)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// The HTTP status, if the API server answered.
    pub code: Option<u16>,
}

impl Failure {
    /// Whether the other side has understood the call, and said no.
    pub(crate) fn is_denial(&self) -> bool {
        matches!(self.kind, FailureKind::OverBudget | FailureKind::Refused)
    }

    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), code: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// Nothing was done, and time will cure it.
    Throttled,
    /// No usable answer: it may or may not have been done.
    Unknown,
    /// Nothing was done, because the decision rested on an old view.
    Stale,
    /// A PodDisruptionBudget refused an eviction.
    OverBudget,
    /// Nothing was done, and asking again is unlikely to help.
    Refused,
}
