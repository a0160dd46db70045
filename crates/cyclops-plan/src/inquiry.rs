//! Questions to the cloud that take permissions of their own. The engine goes on without the answers.

use std::collections::BTreeMap;

use cyclops_api::atlassian::v1::SurgeStrategy;

use crate::text;

#[derive(Clone, Debug)]
pub enum Inquiry {
    /// Is something else replacing the group's instances?
    OtherRoll {
        group: String,
        tags: BTreeMap<String, String>,
    },
    /// May we replace the member with this strategy? With none, it goes first.
    Permissions {
        group: String,
        member: Option<String>,
        strategy: Option<SurgeStrategy>,
    },
    /// Would the cloud refuse to terminate the instance?
    Protection {
        instance: String,
    },
    /// Which target groups are behind these addresses?
    TargetGroups {
        group: String,
        addresses: Vec<String>,
    },
    Targets {
        group: String,
        target_group: String,
    },
}

impl Inquiry {
    /// Inquiries with the same topic have the same answer.
    pub fn topic(&self) -> String {
        match self {
            Self::OtherRoll { group, .. } => format!("other rolls of group {group}"),
            Self::Permissions { group, strategy, .. } => {
                let act = match strategy {
                    Some(SurgeStrategy::Detach) => "detach from",
                    Some(SurgeStrategy::Create) => "launch in",
                    _ => "terminate in",
                };
                format!("the permissions to {act} group {group}")
            }
            Self::Protection { instance } => format!("the protection of {instance}"),
            Self::TargetGroups { addresses, .. } => {
                format!("the load balancers of the cluster ({})", text::digest(&addresses.concat()))
            }
            Self::Targets { target_group, .. } => format!("the targets of {target_group}"),
        }
    }
}

/// Each inquiry fills its own fields.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    /// The other roll, the denial of a permission that is required, or the protection.
    pub obstacle: Option<String>,
    /// The denial of a permission that only a rollback would need.
    pub caveat: Option<String>,
    /// By address. One that the cloud does not know is left out.
    pub target_groups: BTreeMap<String, Vec<String>>,
    /// By the last part of the instance's provider ID.
    pub targets: BTreeMap<String, Target>,
}

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub state: TargetState,
    pub port: i32,
}

/// In the order of how much traffic the target may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TargetState {
    Unhealthy,
    Registering,
    Draining,
    Healthy,
}
