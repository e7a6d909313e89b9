//! What a node's taints mean for a DaemonSet's pod.

use crate::views::{Taint, Toleration};

/// The key of our taint on a fenced node. Unlike the cordon, `kubectl uncordon` does not remove it.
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

pub fn fence() -> Taint {
    Taint::no_schedule(FENCE)
}

pub fn is_fence(taint: &Taint) -> bool {
    taint.key == FENCE
}

/// The taint by which Kubernetes represents a cordon.
pub fn cordon() -> Taint {
    Taint::no_schedule("node.kubernetes.io/unschedulable")
}

/// Whether the taint keeps a DaemonSet from making a pod for the node. A pod that is already there may stay.
pub fn prevents_scheduling(taint: &Taint, tolerations: &[Toleration]) -> bool {
    let built_in = taint.key.strip_prefix("node.kubernetes.io/");
    taint.effect != "PreferNoSchedule"
        && !is_fence(taint)
        && !built_in.is_some_and(|key| ALWAYS_TOLERATED.contains(&key))
        && !tolerations
            .iter()
            .any(|toleration| toleration.tolerates(taint))
}

/// Whether the taint also makes the DaemonSet delete a pod that is already there.
pub fn evicts(taint: &Taint, tolerations: &[Toleration]) -> bool {
    taint.effect == "NoExecute" && prevents_scheduling(taint, tolerations)
}
