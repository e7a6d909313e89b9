//! Upstream's series, under upstream's names. Those of the driver upgrade are in its own module.

use flotilla_core::{Gauge, Health, Key, Metrics};
use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge, Registry};

use super::{IGNORED, NFD_LABELS_MISSING, is_refusal};
use crate::plan::Plan;
use crate::stack::fleet::Fleet;

const GPU_NODES: &Gauge = &Gauge {
    name: "gpu_operator_gpu_nodes_total",
    help: "Nodes that have a GPU.",
    labels: &[],
};
const HAS_NFD_LABELS: &Gauge = &Gauge {
    name: "gpu_operator_reconciliation_has_nfd_labels",
    help: "1 if some node has NFD's labels.",
    labels: &[],
};

const NO_POLICY: i64 = -1;

pub fn measure(fleet: &Fleet, plan: &mut Plan) {
    plan.measure(GPU_NODES, &[], fleet.size());
    plan.measure(HAS_NFD_LABELS, &[], fleet.has_nfd_labels);
}

/// The series that depend on how passes end, and that outlive the policy.
pub struct Passes {
    registry: Registry,
    status: IntGauge,
    last_success: IntGauge,
    total: IntCounter,
    failed: IntCounter,
    /// The policy that `status` describes.
    active: Mutex<Option<Key>>,
}

impl Passes {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("gpu_operator".into()), None)?;
        let gauge = |name: &str, help| {
            let gauge = IntGauge::new(name, help)?;
            registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        let counter = |name, help| {
            let counter = IntCounter::new(name, help)?;
            registry
                .register(Box::new(counter.clone()))
                .map(|()| counter)
        };
        for name in [
            "enabled",
            "nfd_too_old",
            "imagestream_missing",
            "rhcos_tags_missing",
            "imagestream_broken",
        ] {
            gauge(
                &format!("openshift_driver_toolkit_{name}"),
                "Always 0, as OpenShift is not supported.",
            )?;
        }
        let status = gauge(
            "reconciliation_status",
            "1 if the policy is ready, 0 if not, -1 if it is missing or refused.",
        )?;
        status.set(NO_POLICY);
        Ok(Self {
            status,
            last_success: gauge(
                "reconciliation_last_success_ts_seconds",
                "When a pass last found the policy ready.",
            )?,
            total: counter("reconciliation_total", "Passes over the active policy.")?,
            failed: counter(
                "reconciliation_failed_total",
                "Passes that did not find it ready.",
            )?,
            active: Mutex::default(),
            registry,
        })
    }
}

impl Metrics for Passes {
    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn reconciled(&self, policy: &Key, health: Option<&Health>) {
        let mut active = self.active.lock();
        let Some(health) = health.filter(|health| health.reason() != IGNORED) else {
            if active.take_if(|active| active == policy).is_some() {
                self.status.set(NO_POLICY);
            }
            return;
        };
        *active = Some(policy.clone());
        self.total.inc();
        self.status.set(
            health
                .problem()
                .map_or(1, |problem| if is_refusal(problem) { NO_POLICY } else { 0 }),
        );
        if health.problem().is_some() {
            self.failed.inc();
        } else if health.reason() != NFD_LABELS_MISSING {
            self.last_success.set(jiff::Timestamp::now().as_second());
        }
    }
}
