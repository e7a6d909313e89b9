//! Short spellings for the pieces that the operands' manifests repeat.

mod containers;
mod env;
pub mod host_paths;
pub mod monitoring;
pub mod rbac;
mod storage;

use serde::Serialize;
use serde_json::{Value, json};

pub use self::containers::*;
pub use self::env::*;
pub use self::storage::*;

/// On each child of an NVIDIADriver or a GPUCluster: the state that it belongs to.
pub const STATE_LABEL: &str = "nvidia.com/gpu-operator.state";
pub const COMPONENT: &str = "app.kubernetes.io/component";

/// Appends to a list in a manifest.
pub fn append(list: &mut Value, more: impl IntoIterator<Item = impl Serialize>) {
    let more = more.into_iter().map(|item| json!(item));
    match list.as_array_mut() {
        Some(items) => items.extend(more),
        None => *list = more.collect(),
    }
}
