//! Servers whose answer tells who gave it: pods that say their version, and backends that say their address.

use flotilla_e2e::{Backend, Cluster, Handle, merged};
use serde_json::{Value, json};

use crate::model;

pub fn container(script: &str) -> Value {
    json!({"name": "main", "image": "localhost/busybox:1", "command": ["sh", "-c", script]})
}

/// Returns a pod that answers with its version, and drops its connections on SIGTERM.
pub fn server(version: &str) -> Value {
    let script =
        format!("trap 'exit 0' TERM; echo -n {version} >/index.html; httpd -f -p 8080 -h / & wait");
    json!({"containers": [merged(container(&script), &json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}}))]})
}

pub fn serving(cluster: &Cluster, name: &str, patch: Value) -> Handle {
    let named = json!({"metadata": {"name": name}, "spec": {"name": null, "template": {"terminationGracePeriodSeconds": null}}});
    cluster.create(&merged(merged(model(), &named), &patch))
}

/// A server outside the cluster, on port 8080.
pub fn backend(address: &str) -> Backend {
    let backend = Backend::http(&format!("{address}:8080"));
    backend.answer_raw(Some(&format!(
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{address}",
        address.len()
    )));
    backend
}
