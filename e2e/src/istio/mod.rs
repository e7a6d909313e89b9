//! A model of Istio, as no istiod runs in the tests. It says what Istio's webhook refuses, and where its proxies send traffic.
//! It shares no code with the planners, or it would share their mistakes.

mod hosts;
mod mesh;
mod registry;
mod request;
mod rules;
#[cfg(test)]
mod tests;
mod webhook;

pub use self::mesh::{Mesh, Proxy};
pub use self::request::{Outcome, Request};
pub use self::webhook::{admit, routes_have_entries};
