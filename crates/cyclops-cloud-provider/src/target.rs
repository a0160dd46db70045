use derive_setters::Setters;

/// An instance that a load balancer knows of.
#[derive(Clone, Debug, PartialEq, Eq, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct Target {
    /// The instance, as the part of its provider ID after the last `/`.
    #[setters(skip)]
    pub instance: String,
    /// How the load balancer treats it.
    #[setters(skip)]
    pub state: TargetState,
    /// The instance's port that traffic is sent to, or 0 if that is not known.
    pub port: u16,
}

impl Target {
    /// A target on an unknown port.
    pub fn new(instance: impl Into<String>, state: TargetState) -> Self {
        Self { instance: instance.into(), state, port: 0 }
    }
}

/// How a load balancer treats a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TargetState {
    /// The target's health is not known yet.
    Registering,
    /// The target gets traffic.
    Healthy,
    /// The target fails its health checks.
    Unhealthy,
    /// The target is leaving, and may still have requests.
    Draining,
}
