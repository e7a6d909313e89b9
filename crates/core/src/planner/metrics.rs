//! A controller's own counters and histograms. Gauges of a resource's state belong in its plan.

use prometheus::Registry;

use crate::k8s::{Health, Key};

pub trait Metrics: Send + Sync {
    fn registry(&self) -> &Registry;

    /// Is called with the health of a resource after each of its passes, and with `None` when it has gone.
    fn reconciled(&self, _resource: &Key, _health: Option<&Health>) {}
}

impl Metrics for Registry {
    fn registry(&self) -> &Registry {
        self
    }
}
