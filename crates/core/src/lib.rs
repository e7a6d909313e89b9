//! The engine that Flotilla's controllers share.
//!
//! A controller is a [`Planner`]: a pure function from one resource, and what the caches hold, to a [`Plan`]. It has no
//! client, clock or socket. This crate does all the I/O: it watches, applies, prunes, reports and elects a leader.
//! `docs/architecture.md` gives the rules that it keeps while doing so.
//!
//! The modules are layers, and each imports only from those before it in this order: `k8s`, `cache`, `planner`,
//! `reconcile`, `simulate`, `telemetry`, `client`, `cluster`, `runtime`, `cli`. The first five do no I/O of their own.

mod cache;
mod cli;
mod client;
mod cluster;
mod k8s;
mod planner;
mod reconcile;
mod runtime;
mod simulate;
mod telemetry;

pub use cache::cluster_set::{Member, Outage, SecretUse};
pub use cache::{Cached, Group, Grouping, Source};
pub use cli::{
    Controller, Flags, Format, Inspected, NoCommand, OwnCommand, PeerSecret, inspect, main, output,
};
pub use client::proxy;
pub use k8s::{
    Class, Health, Key, Kind, Metadata, NamespacedName, Object, Only, Present, Problem, View, crd,
    kind, marks, names, reason, shapes,
};
pub use planner::{
    Availability, Call, Child, Context, Declaration, Gauge, Metrics, Notice, Observer, Optional,
    Plan, Planner, Publisher, Registered, Subscription, Wake, diagnosis, status,
};
pub use planner::{ClusterSet, Export};
pub use reconcile::Backoff;
pub use simulate::Preview;
