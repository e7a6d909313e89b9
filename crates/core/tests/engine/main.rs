//! The engine's rules on a real API server, driven through the controller in `puppet/`.

mod election;
mod process;
mod proxies;
mod writes;

use std::path::PathBuf;

use flotilla_core::{Kind, kind};
use flotilla_e2e::{Cluster, Handle, Launch, crds};
use serde_json::{Value, json};

const PUPPET: &Kind = &Kind::custom("test.flotilla.dev", "v1", "Puppet", "puppets");

fn cluster() -> Cluster {
    Cluster::start(&[crds::stand_in(PUPPET)])
}

fn binary() -> PathBuf {
    let binary = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples/puppet");
    assert!(binary.exists(), "run `cargo build --examples` first, or test without `--test`");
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
    cluster.object(kind::CONFIG_MAP, "default", name).wait(&format!("to say {text}"), |now| now["data"]["text"] == text)
}
