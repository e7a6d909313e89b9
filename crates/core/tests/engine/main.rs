//! The engine's rules on a real API server, driven through the controller in `puppet/`.

mod calls;
mod commands;
mod election;
mod example;
mod finalizers;
mod imports;
mod neighbours;
mod process;
mod proxies;
mod refusals;
mod restores;
mod versions;
mod watches;
mod writes;

use std::path::PathBuf;

use flotilla_core::shapes::json::text;
use flotilla_core::{Kind, kind, marks, names};
use flotilla_e2e::{Cluster, Handle, Launch, crds, merged};
use serde_json::{Value, json};

const PUPPET: &Kind = &Kind::custom("test.flotilla.dev", "v1", "Puppet", "puppets");

fn cluster() -> Cluster {
    Cluster::start(&[crds::stand_in(PUPPET)])
}

fn binary() -> PathBuf {
    example_binary("puppet")
}

fn example_binary(name: &str) -> PathBuf {
    let binary = std::env::current_exe()
        .unwrap()
        .parent()
        .unwrap()
        .with_file_name("examples")
        .join(name);
    assert!(
        binary.exists(),
        "run `cargo build --examples` first, or test without `--test`"
    );
    binary
}

fn launch(cluster: &Cluster) -> Launch {
    cluster.launch(binary())
}

fn puppet(cluster: &Cluster, name: &str, spec: Value) -> Handle {
    cluster.create(
        &json!({"apiVersion": PUPPET.api_version(), "kind": "Puppet", "metadata": {"name": name}, "spec": spec}),
    )
}

/// A ConfigMap as a puppet's child.
fn note(name: &str, text: &str) -> Value {
    json!({"manifest": {"kind": "ConfigMap", "metadata": {"name": name}, "data": {"text": text}}})
}

#[track_caller]
fn wait_for_note(cluster: &Cluster, name: &str, text: &str) -> Value {
    cluster
        .object(kind::CONFIG_MAP, "default", name)
        .wait(&format!("to say {text}"), |now| now["data"]["text"] == text)
}

fn service(spec: Value) -> Value {
    json!({"manifest": {"kind": "Service", "metadata": {"name": "a"}, "spec": merged(json!({"ports": [{"port": 80}]}), &spec)}})
}

fn deployment(app: &str) -> Value {
    let template = json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    json!({"manifest": {"kind": "Deployment", "metadata": {"name": "a"}, "spec": {"selector": {"matchLabels": {"app": app}}, "template": template}}})
}

/// Sets the children, and returns the reason of `Ready` once the status is about them.
#[track_caller]
fn reason_with(resource: &Handle, children: &[Value]) -> String {
    let generation =
        resource.patch(json!({"spec": {"children": children}}))["metadata"]["generation"].take();
    text(
        &resource.wait("to be observed", |now| {
            now["status"]["observedGeneration"] == generation
        })["status"]["conditions"][0]["reason"],
    )
    .to_owned()
}

/// A Deployment whose one container has these fields too, marked with its template as the controllers mark theirs.
fn workload(container: Value) -> Value {
    let container = merged(json!({"name": "a", "image": "a"}), &container);
    let annotations = json!({marks::TEMPLATE: names::fingerprint(&container)});
    let spec = json!({"template": {"spec": {"containers": [container]}}});
    merged(
        deployment("a"),
        &json!({"manifest": {"metadata": {"annotations": annotations}, "spec": spec}}),
    )
}

fn container(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]
}
