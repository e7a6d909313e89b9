//! The objects that belong to no DaemonSet.

use flotilla_core::kind;

use super::prelude::*;
use crate::stack::manifest::monitoring::Metrics;

const METRICS: Metrics = Metrics {
    app: "gpu-operator",
    port_name: "gpu-operator-metrics",
    port: 8080,
    job_label: "operator",
};

pub fn runtime_classes(setup: &Setup<'_>) -> Result<Vec<Child>, Problem> {
    let mut names = std::collections::BTreeSet::from([setup.runtime_class()]);
    if setup.uses_cdi() {
        names.extend(["nvidia-cdi", "nvidia-legacy"]);
    }
    let class = |name| json!({"metadata": {"name": name, "labels": {"app.kubernetes.io/component": "gpu-operator"}}, "handler": name});
    let child = |name| {
        let child = Child::new(kind::RUNTIME_CLASS, class(name));
        // Some distributions bring a class of their own, which does the job if it has the same handler.
        let clashes = setup.cluster.is_taken(kind::RUNTIME_CLASS, "", name)
            && setup.has_another_handler(name)?;
        Ok(if clashes { child } else { child.unless_taken() })
    };
    names.into_iter().map(child).collect()
}

pub fn metrics(setup: &Setup<'_>) -> Vec<Child> {
    let monitor = METRICS.monitor(setup, &setup.spec.operator.metrics.service_monitor);
    [METRICS.service(json!({"type": "ClusterIP"}))]
        .into_iter()
        .chain(monitor)
        .collect()
}
