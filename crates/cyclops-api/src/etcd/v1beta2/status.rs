use crate::wire::{apply, object, open_enum};

open_enum! {
    /// Where a cluster is in its life. It says nothing of health: the conditions do.
    pub enum ClusterPhase {
        /// The operator has not seen it yet.
        New = "",
        /// Its first member is being made.
        Creating = "Creating",
        /// It has been created.
        Running = "Running",
        /// It could not be.
        Failed = "Failed",
    }
}

/// What is known of a cluster.
#[apply(object)]
#[serde(default)]
pub struct ClusterStatus {
    /// Creating, Running or Failed. Running says nothing of health: the condition Available does.
    #[serde(deserialize_with = "crate::wire::null::as_default")]
    pub phase: ClusterPhase,
    /// Why it failed.
    pub reason: Option<String>,
    /// The operator has seen `spec.paused`.
    pub control_paused: bool,
    /// Available, Scaling, Upgrading and Recovering.
    pub conditions: Vec<ClusterCondition>,
    /// The length of etcd's own list of members.
    #[serde(deserialize_with = "crate::wire::null::as_default")]
    pub size: i64,
    /// The Service for clients.
    pub service_name: Option<String>,
    /// Its port.
    pub client_port: Option<i32>,
    /// The members' pods.
    #[serde(deserialize_with = "crate::wire::null::as_default")]
    pub members: MembersStatus,
    /// The version that every member runs.
    #[serde(deserialize_with = "crate::wire::null::as_default")]
    pub current_version: String,
    /// The version that they are moving to. Empty unless an upgrade is under way.
    #[serde(deserialize_with = "crate::wire::null::as_default")]
    pub target_version: String,
}

impl ClusterStatus {
    /// Whether the cluster is as its spec asks.
    pub fn is_available(&self) -> bool {
        self.conditions
            .iter()
            .any(|condition| condition.r#type == "Available" && condition.status == "True")
    }
}

/// The names of the members' pods.
#[apply(object)]
pub struct MembersStatus {
    /// Those that are Ready.
    pub ready: Vec<String>,
    /// The others.
    pub unready: Vec<String>,
}

/// One aspect of a cluster's state. Unlike a standard condition, its reason may contain spaces.
#[apply(object)]
pub struct ClusterCondition {
    /// Available, Scaling, Upgrading or Recovering.
    pub r#type: String,
    /// True, False or Unknown.
    pub status: String,
    /// When it was last written, in RFC 3339.
    pub last_update_time: Option<String>,
    /// When its status last changed, in RFC 3339.
    pub last_transition_time: Option<String>,
    /// A few words, such as `Scaling up`.
    pub reason: Option<String>,
    /// The detail.
    pub message: Option<String>,
}
