//! A real Kubernetes control plane for tests and the demo, without root or Docker.
//!
//! Each test runs in a [`sandbox`] of its own, with its own [`Cluster`]. There is no node: a [`Kubelet`] stand-in reports
//! pods as running. Everything here blocks, and panics with an explanation when something does not come about.

mod account;
mod admission;
mod api;
mod backend;
mod cluster;
mod controller;
mod crashing;
mod daemon;
mod forward_proxy;
mod gateway;
mod history;
mod kubelet;
mod launch;
mod wait;
mod webhook;

pub mod audit;
pub mod backup;
pub mod chart;
pub mod conformance;
pub mod crds;
pub mod fixtures;
pub mod fleet;
pub mod istio;
pub mod proxy;
pub mod recorded;
pub mod sandbox;

pub use account::Account;
pub use api::{Api, Handle, block_on};
pub use audit::Request;
pub use backend::{Backend, Received};
pub use backup::Backup;
pub use cluster::{Cluster, Snapshot};
pub use controller::Controller;
pub use crashing::Crashing;
pub use daemon::Daemon;
pub use forward_proxy::ForwardProxy;
pub use gateway::Gateway;
pub use history::History;
pub use kubelet::Kubelet;
pub use launch::Launch;
pub use proxy::Proxy;
pub use wait::{eventually, holds_for, within};
pub use webhook::HangingWebhook;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use flotilla_core::{Key, Kind};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

pub const REPLICA_SET: &Kind = &Kind::custom("apps", "v1", "ReplicaSet", "replicasets");

/// Settings for property tests. The seed is fixed, so that a run can be repeated; `PROPTEST_RNG_SEED` picks another.
pub fn seeded() -> Config {
    let config = Config::default();
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    Config { rng_seed, failure_persistence: None, ..config }
}

/// The documents of a YAML stream.
pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("unreadable YAML: {error}"))
}

/// One YAML document.
pub fn yaml(text: &str) -> Value {
    let [document] = documents(text).try_into().expect("exactly one document");
    document
}

/// `base` with a JSON merge patch applied.
pub fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

/// Where the API keeps `object`.
pub fn path_of(kind: &Kind, object: &Value) -> String {
    let Key { namespace, name } = Key::of(&object["metadata"]);
    kind.path(&namespace, &name)
}

pub fn base64(text: String) -> Value {
    serde_json::json!(k8s_openapi::ByteString(text.into_bytes()))
}

/// The status and body of a GET.
pub fn http_get(address: &str, path: &str) -> Result<(u16, String), String> {
    let mut answer = String::new();
    let exchange = TcpStream::connect(address).and_then(|mut stream| {
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        stream.read_to_string(&mut answer)
    });
    exchange.map_err(|error| error.to_string())?;
    let (head, body) = answer.split_once("\r\n\r\n").ok_or("no body")?;
    Ok((head.split(' ').nth(1).and_then(|code| code.parse().ok()).ok_or("no status")?, body.to_owned()))
}

/// How a program ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

#[track_caller]
pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// The output of a program that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let Ran { code, stdout, stderr } = run(command);
    assert_eq!(code, 0, "{command:?} failed:\n{stdout}{stderr}");
    stdout
}
