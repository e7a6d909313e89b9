//! The exporter of the validator's findings.

use super::prelude::*;
use crate::api::ServiceMonitor;
use crate::stack::manifest::monitoring::Metrics;

pub const NAME: &str = "nvidia-node-status-exporter";
const METRICS: Metrics = Metrics {
    app: NAME,
    port_name: "node-status",
    port: 8000,
    job_label: "node-status",
};

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    let role = vec![
        rule("security.openshift.io", "securitycontextconstraints", "use"),
        rule("", "pods", "get list"),
        rule("apps", "daemonsets", READ),
    ];
    let mut objects = Account {
        name: NAME,
        is_labelled: true,
        role,
        cluster_role: vec![rule("", "nodes", READ)],
    }
    .objects(setup.namespace);
    objects.push(METRICS.service(json!({"type": "ClusterIP"})));
    objects.extend(METRICS.monitor(setup, &ServiceMonitor::default()));
    objects
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    let exporter = setup.section(
        "nodeStatusExporter",
        &setup.spec.node_status_exporter,
        "VALIDATOR_IMAGE",
    )?;
    let pod = json!({
        "serviceAccountName": NAME,
        "containers": [container(&exporter, json!({
            "name": NAME,
            "command": ["nvidia-validator"],
            "env": env()
                .set("NVIDIA_VISIBLE_DEVICES", "void")
                .set("COMPONENT", "metrics")
                .set("METRICS_PORT", &METRICS.port.to_string())
                .node_name()
                .namespace("OPERATOR_NAMESPACE")
                .user(&exporter.operand.env),
            "ports": [{"name": METRICS.port_name, "containerPort": METRICS.port, "protocol": "TCP"}],
            "volumeMounts": [mount("run-nvidia", "/run/nvidia").host_to_container(), host_root_mount()],
            "securityContext": {"runAsUser": 0},
        }))],
        "volumes": [host_dir("run-nvidia", "/run/nvidia"), host_path("host-root", "/")],
    });
    Ok(DaemonSet {
        scc: Some(NAME),
        ..DaemonSet::new(exporter.operand, "node-status-exporter", pod)
    })
}
