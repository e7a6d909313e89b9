//! The engine that Flotilla's controllers share.
//!
//! A controller is a [`Planner`]: a pure function from one resource, and what the caches hold, to a [`Plan`]. It has no
//! client, clock or socket. This crate does all the I/O: it watches, applies, prunes, reports and elects a leader.
//! `docs/architecture.md` gives the rules that it keeps while doing so.

mod cache;
mod commands;
mod context;
mod engine;
mod gauge;
mod managed;
mod object;
mod observer;
mod optional;
mod pairs;
mod plan;
mod planner;
mod preview;
mod problem;
mod process;

pub mod crd;
pub mod diagnosis;
pub mod kind;
pub mod marks;
pub mod names;
pub mod proxy;
pub mod shapes;
pub mod status;

pub use cache::watch::Watch;
pub use context::Context;
pub use engine::backoff::Backoff;
pub use gauge::Gauge;
pub use kind::Kind;
pub use object::{Key, Object};
pub use observer::{Observer, Publisher};
pub use optional::{Availability, Optional};
pub use plan::{Child, Notice, Plan};
pub use planner::{Declaration, Planner, Registered};
pub use preview::Preview;
pub use problem::{Class, Health, Problem, reason};
pub use process::cli::Flags;
pub use process::{Controller, main};
