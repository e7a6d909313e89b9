//! A standalone DCGM host engine, which the exporter on the same node then uses in place of its own.

use flotilla_core::kind;

use super::prelude::*;

pub const NAME: &str = "nvidia-dcgm";
pub const PORT: u16 = 5555;

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    let mut objects = Account {
        name: NAME,
        role: vec![privileged()],
        ..Account::default()
    }
    .objects(setup.namespace);
    objects.push(Child::new(
        kind::SERVICE,
        json!({
            "metadata": {"name": NAME, "labels": {"app": NAME}},
            "spec": {
                "type": "ClusterIP",
                "internalTrafficPolicy": "Local",
                "selector": {"app": NAME},
                "ports": [{"name": "dcgm", "protocol": "TCP", "port": PORT, "targetPort": PORT}],
            },
        }),
    ));
    objects
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    const CONTAINER: &str = "nvidia-dcgm-ctr";
    let (dcgm, validator) = (
        setup.section("dcgm", &setup.spec.dcgm.operand, "DCGM_IMAGE")?,
        setup.validator()?,
    );
    let probe = json!({"tcpSocket": {"port": PORT}, "initialDelaySeconds": 15});
    let pod = json!({
        "serviceAccountName": NAME,
        "initContainers": [toolkit_gate(setup, &validator, mount("run-nvidia", "/run/nvidia"))],
        "containers": [container(&dcgm, json!({
            "name": CONTAINER,
            "env": env().user(&dcgm.operand.env),
            "ports": [{"name": "dcgm", "containerPort": PORT, "protocol": "TCP"}],
            "livenessProbe": probe,
            "readinessProbe": probe,
        }))],
        "volumes": [host_dir("run-nvidia", "/run/nvidia")],
    });
    Ok(DaemonSet {
        helpers: vec![validator.operand],
        scc: Some("hostmount-anyuid"),
        gpu_container: Some(CONTAINER),
        ..DaemonSet::new(dcgm.operand, "dcgm", pod)
    })
}
