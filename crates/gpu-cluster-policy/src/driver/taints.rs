//! What a node's taints mean for a DaemonSet's pod.

use flotilla_core::shapes::json::{items, text};
use serde_json::{Value, json};

/// Ours, on a fenced node. Unlike the cordon, it does not go with `kubectl uncordon`.
const FENCE: &str = "flotilla.dev/driver-upgrade";

/// The taints of Kubernetes' own that it lets every DaemonSet tolerate.
const ALWAYS_TOLERATED: [&str; 6] = [
    "not-ready",
    "unreachable",
    "disk-pressure",
    "memory-pressure",
    "pid-pressure",
    "unschedulable",
];

pub fn fence() -> Value {
    json!({"key": FENCE, "effect": "NoSchedule"})
}

pub fn is_fence(taint: &Value) -> bool {
    taint["key"] == FENCE
}

/// The taint that Kubernetes takes a cordon for.
pub fn cordon() -> Value {
    json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})
}

pub fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let allows = |field: &str| ["", text(&taint[field])].contains(&text(&toleration[field]));
    allows("key")
        && allows("effect")
        && (toleration["operator"] == "Exists"
            || text(&toleration["value"]) == text(&taint["value"]))
}

/// A pod that was there before a taint may stay, but its DaemonSet would not replace it.
pub fn repels(taint: &Value, tolerations: &Value) -> bool {
    taint["effect"] != "PreferNoSchedule"
        && !is_fence(taint)
        && !text(&taint["key"])
            .strip_prefix("node.kubernetes.io/")
            .is_some_and(|key| ALWAYS_TOLERATED.contains(&key))
        && !items(tolerations).any(|toleration| tolerates(toleration, taint))
}

/// Whether its DaemonSet would even delete a pod that is there.
pub fn expels(taint: &Value, tolerations: &Value) -> bool {
    taint["effect"] == "NoExecute" && repels(taint, tolerations)
}
