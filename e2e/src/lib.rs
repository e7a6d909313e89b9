//! A real Kubernetes control plane for tests and the demo, without root or Docker.
//!
//! Each test runs in a [`sandbox`] of its own, with its own [`Cluster`]. There is no node: a [`Kubelet`] stand-in reports
//! pods as running. Everything here blocks, and panics with an explanation when something does not come about.

mod cluster;
mod controller;
mod get;
mod json;
mod process;
mod servers;
mod stand_ins;
mod wait;

pub mod audit;
pub mod backup;
pub mod chart;
pub mod cluster_set;
pub mod conformance;
pub mod crds;
pub mod fixtures;
pub mod fleet;
pub mod istio;
pub mod manual;
pub mod proxy;
pub mod recorded;
pub mod sandbox;

pub use audit::Request;
pub use backup::Backup;
pub use cluster::api::{Api, Handle, block_on};
pub use cluster::history::History;
pub use cluster::peer::Peer;
pub use cluster::{Cluster, Snapshot};
pub use controller::Controller;
pub use controller::account::Account;
pub use controller::crashing::Crashing;
pub use controller::launch::Launch;
pub use get::http_get;
pub use json::{base64, documents, merged, path_of, yaml};
pub use process::{Ran, output_of, run};
pub use proxy::Proxy;
pub use servers::backend::{Backend, Received};
pub use servers::daemon::Daemon;
pub use servers::databases::{Database, Engine};
pub use servers::forward_proxy::ForwardProxy;
pub use servers::webhook::HangingWebhook;
pub use stand_ins::gateway::Gateway;
pub use stand_ins::kubelet::Kubelet;
pub use wait::{eventually, holds_for, within};

use flotilla_core::Kind;
use proptest::test_runner::{Config, RngSeed};

pub const REPLICA_SET: &Kind = &Kind::builtin("apps", "v1", "ReplicaSet", "replicasets");

/// Settings for property tests. The seed is fixed, so that a run can be repeated; `PROPTEST_RNG_SEED` picks another.
pub fn seeded() -> Config {
    let config = Config::default();
    let rng_seed = if config.rng_seed == RngSeed::Random {
        RngSeed::Fixed(1)
    } else {
        config.rng_seed
    };
    Config {
        rng_seed,
        failure_persistence: None,
        ..config
    }
}
