//! Version `v1` of `atlassian.com`.

mod checks;
mod drain;
mod in_place;
pub mod keys;
mod ledger;
mod node_group;
mod node_group_status;
mod node_status;
mod request;
mod request_status;
mod schedule;
mod settings;
mod wait;

#[doc(hidden)]
pub use self::ledger::{GroupChange, GroupChangeKind, GroupLedger};
pub use self::{
    checks::{HealthCheck, PreTerminationCheck, TlsConfig},
    drain::DrainPolicy,
    in_place::{InPlace, InPlaceStatus, MaintainWhen, NodeVersions, Resident},
    node_group::{NodeGroup, NodeGroupList, NodeGroupSpec},
    node_group_status::{NodeGroupStatus, ObserverRequest, OutdatedNode, OutdatedReason},
    node_status::{
        CycleNode, CycleNodeStatus, CycleNodeStatusList, CycleNodeStatusPhase, CycleNodeStatusSpec,
        CycleNodeStatusStatus, DisplacedWorkload, FailureReason, Launch, LostClaim, NodeProfile,
        Replacement, Step, StepRecord,
    },
    request::{CycleNodeRequest, CycleNodeRequestList, CycleNodeRequestSpec},
    request_status::{
        CanaryStatus, CycleNodeRequestPhase, CycleNodeRequestStatus, HandOver, HealthCheckStatus,
        Pause, PreTerminationCheckStatus, PreTerminationStatus, Scope, conditions,
    },
    schedule::{Schedule, ScheduleFreeze, Window},
    settings::{Canary, CycleMethod, CycleSettings, SurgeStrategy, ValidationOptions},
    wait::{Wait, WaitReason},
};

/// Each node is looked for in each group.
const MAX_GROUPS: usize = 256;
