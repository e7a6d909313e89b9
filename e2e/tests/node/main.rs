//! The chart and the images on a real node. `make e2e` builds what these need, and runs them as root.

mod clients;
mod databases;
mod failover;
mod gateway;
mod helm_lifecycle;
mod install;
mod manual;
mod models;
mod monitoring;
mod multicluster;
mod servers;
mod traefik;
mod workloads;

use std::process::Command;

use flotilla_core::kind;
use flotilla_e2e::fleet::NAMES;
use flotilla_e2e::{Api, Cluster, chart, merged, output_of, sandbox};
use serde_json::{Value, json};

const RELEASE: &str = "flotilla";
const NAMESPACE: &str = "flotilla-system";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A cluster with one real node, and a namespace that enforces the `restricted` Pod Security level.
fn cluster(crds: &[Value]) -> Cluster {
    let cluster = Cluster::start(crds);
    let mut node = Command::new("bash");
    node.arg(sandbox::repository().join("e2e/tests/node/node.sh"));
    node.args(NAMES.map(|name| sandbox::target_dir().join(format!("images/flotilla-{name}.tar"))));
    start_node(&mut node, &cluster, "node");
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    cluster
        .create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}));
    cluster
}

/// Runs `node.sh`, or a command that ends in it, and waits for its node.
fn start_node(command: &mut Command, api: &Api, name: &str) {
    command.env("KUBELET", sandbox::tool("kubelet"));
    command.env("KUBE_PROXY", sandbox::tool("kube-proxy"));
    // A proxy of the machine's cannot be reached from the sandbox, and containerd would pull through it.
    command.env("NO_PROXY", "*");
    output_of(command.current_dir(sandbox::scratch_dir()));
    api.object(kind::NODE, "", name)
        .wait_for_condition("Ready", "True");
}

/// Installs or upgrades the release from the archive that `make dist` wrote.
fn helm_install(cluster: &Cluster, values: &Value, flags: &[&str]) {
    let archive = sandbox::target_dir().join(format!("dist/flotilla-{VERSION}.tgz"));
    let mut helm = cluster.helm();
    helm.args([
        "upgrade",
        "--install",
        RELEASE,
        "--namespace",
        NAMESPACE,
        "--wait",
        "--timeout",
        "3m",
    ]);
    output_of(helm.arg(archive).args(flags).args(chart::set(values)));
}

fn all_enabled() -> Value {
    let values = NAMES
        .iter()
        .map(|name| (chart::key_of(name), json!({"enabled": true})))
        .collect();
    merged(
        values,
        &json!({"serving": {"kinds": ["serving", "operation"]}}),
    )
}

fn example(name: &str) -> Vec<Value> {
    flotilla_e2e::documents(
        &std::fs::read_to_string(flotilla_e2e::fleet::examples().join(format!("{name}.yaml")))
            .unwrap(),
    )
}

/// A pod that really serves on port 8080.
fn web_server() -> Value {
    json!({
        "terminationGracePeriodSeconds": 1,
        "containers": [{
            "name": "server",
            "image": "localhost/busybox:1",
            "command": ["httpd", "-f", "-p", "8080", "-h", "/"],
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
        }],
    })
}

fn model() -> Value {
    merged(
        example("serving").remove(0),
        &json!({"spec": {"template": web_server()}}),
    )
}
