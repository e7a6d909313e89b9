//! Nodes, as every planner reads them.

use flotilla_core::shapes::conditions::Readiness;
use flotilla_core::{Cached, Source, kind};
use serde::{Deserialize, Serialize};

use super::Taint;

/// The prefix of Node Feature Discovery's labels.
pub const NFD: &str = "feature.node.kubernetes.io/";

pub type Node = Cached<NodeView>;

/// A node that does not fit the view fails the read. If it were skipped, its driver would seem to be unused.
pub fn nodes() -> Source<NodeView> {
    // An NVIDIADriver may select on any label.
    Source::new(kind::NODE)
        .keys_starting(&["nvidia.com/", "flotilla.dev/"])
        .with_all_labels()
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeView {
    pub spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSpec {
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    conditions: Readiness,
    node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    container_runtime_version: String,
}

impl NodeView {
    pub fn is_ready(&self) -> bool {
        self.status.conditions.is_ready()
    }

    /// The kubelet's name for the container runtime, such as `cri-o`.
    pub fn container_runtime(&self) -> &str {
        let version = &self.status.node_info.container_runtime_version;
        version.split_once(':').map_or(version, |(name, _)| name)
    }
}
