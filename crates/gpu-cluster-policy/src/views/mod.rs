//! The views that several modules read. A view that one module reads is defined there.

mod claim;
mod daemon_set;
mod node;
mod pod_template;
mod taint;

use flotilla_core::shapes::json::drop_nulls;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::claim::{ClaimView, claims};
pub use self::daemon_set::{DaemonSet, DaemonSetView, daemon_sets};
pub use self::node::{NFD, Node, NodeView, nodes};
pub use self::pod_template::{PodSpec, PodTemplate, SchedulingGate};
pub use self::taint::{Taint, Toleration};

/// Reads a part of a manifest as it will read once it is stored. A part that does not fit reads as the default, since
/// the API server will refuse it.
pub fn of_manifest<T: DeserializeOwned + Default>(part: &Value) -> T {
    let mut part = part.clone();
    drop_nulls(&mut part);
    serde_json::from_value(part).unwrap_or_default()
}
