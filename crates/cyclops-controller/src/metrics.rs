//! What the operator shows of itself on its admin port.

use std::sync::atomic::{AtomicBool, Ordering};

use cyclops_plan::Snapshot;
use prometheus_client::{encoding::text::encode, metrics::gauge::Gauge, registry::Registry};

/// The operator's metrics, and whether it is ready.
pub struct Metrics {
    registry: Registry,
    stranded: Gauge,
    is_ready: AtomicBool,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("cyclops");
        let stranded = Gauge::default();
        registry.register(
            "stranded_instances",
            "Rolled-back nodes whose instance, or whose group's size, could not be put back",
            stranded.clone(),
        );
        Self { registry, stranded, is_ready: AtomicBool::new(false) }
    }
}

impl Metrics {
    /// A replica is ready when it could take over, and a leader once it has listed everything.
    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Relaxed);
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }

    pub(crate) fn update(&self, snapshot: &Snapshot) {
        self.set_ready(snapshot.is_complete());
        self.stranded
            .set(snapshot.cycles.iter().map(|cycle| i64::from(cycle.leftover().is_some())).sum());
    }

    pub(crate) fn render(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        encode(&mut text, &self.registry)?;
        Ok(text)
    }
}
