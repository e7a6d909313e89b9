//! A standalone DCGM host engine, which the exporter on the same node then uses in place of its own.

use flotilla_core::kind;
use serde_json::Value;

use super::prelude::*;
use crate::stack::lookup::Section;

pub const NAME: &str = "nvidia-dcgm";
pub const PORT: u16 = 5555;
const CONTAINER: &str = "nvidia-dcgm-ctr";

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    let mut objects = Account {
        name: NAME,
        role: vec![privileged()],
        ..Account::default()
    }
    .objects(setup.namespace);
    objects.push(Child::new(kind::SERVICE, service(NAME)));
    objects
}

pub fn service(name: &str) -> Value {
    json!({
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {
            "type": "ClusterIP",
            "internalTrafficPolicy": "Local",
            "selector": {"app": name},
            "ports": [{"name": "dcgm", "protocol": "TCP", "port": PORT, "targetPort": PORT}],
        },
    })
}

pub fn engine(dcgm: &Section<'_>) -> Value {
    let probe = json!({"tcpSocket": {"port": PORT}, "initialDelaySeconds": 15});
    container(
        dcgm,
        json!({
            "name": CONTAINER,
            "env": env().user(&dcgm.operand.env),
            "ports": [{"name": "dcgm", "containerPort": PORT, "protocol": "TCP"}],
            "livenessProbe": probe,
            "readinessProbe": probe,
        }),
    )
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    let (dcgm, validator) = (
        setup.section("dcgm", &setup.spec.dcgm.operand, "DCGM_IMAGE")?,
        setup.validator()?,
    );
    let pod = json!({
        "serviceAccountName": NAME,
        "initContainers": [toolkit_gate(setup, &validator, mount("run-nvidia", "/run/nvidia"))],
        "containers": [engine(&dcgm)],
        "volumes": [host_dir("run-nvidia", "/run/nvidia")],
    });
    Ok(DaemonSet {
        helpers: vec![validator.operand],
        scc: Some("hostmount-anyuid"),
        gpu_container: Some(CONTAINER),
        ..DaemonSet::new(dcgm.operand, "dcgm", pod)
    })
}
