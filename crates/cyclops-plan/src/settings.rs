use std::{collections::BTreeSet, num::NonZeroUsize, time::Duration};

/// What the operator's flags decide.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Where requests are served.
    pub namespace: String,
    /// The least time from surge to cordon.
    pub scale_up_wait: Duration,
    /// How long a replacement may take to be proven.
    pub scale_up_limit: Duration,
    /// How long a group may be in a state that nothing can be done with.
    pub equilibrium_limit: Duration,
    /// The timeout for requests that set no `cyclingTimeout`.
    pub default_cycling_timeout: Duration,
    /// How long displaced workloads may take to recover.
    pub recovery_limit: Duration,
    /// How long a drained node's volumes may take to detach.
    pub volume_detach_limit: Duration,
    /// The delay for requests that set no `loadBalancerDelay`.
    pub load_balancer_delay: Option<Duration>,
    /// With no such delay: how long a node gets to join or leave a load balancer that cannot be read.
    pub unread_load_balancer_delay: Duration,
    /// `None` is never, whatever a request says.
    pub unhealthy_pod_termination_after: Option<Duration>,
    /// The type for requests that set no `disruptionType`.
    pub disruption_type: String,
    /// The limit on nodes in flight across all requests.
    pub max_nodes_in_flight: Option<NonZeroUsize>,
    /// The age at which Successful requests are deleted, if they are.
    pub delete_requests_after: Option<Duration>,
    /// The node that the operator runs on, which goes last.
    pub own_node: Option<String>,
    /// The UID of the operator's pod.
    pub own_pod: Option<String>,
    /// Where the templates and Jobs of maintenance in place live. Without it there is none.
    pub maintenance_namespace: Option<String>,
    /// The operator may write the status of Nodes.
    pub publishes_conditions: bool,
    /// The names of the environment variables that hold PEM text, for the `tls` of checks.
    pub pem_variables: BTreeSet<String>,
}

impl Settings {
    /// A target group's own default for draining a target.
    pub const UNREAD_LOAD_BALANCER_DELAY: Duration = Duration::from_mins(5);
}
