//! What tells one driver from another: its DaemonSet's assignment, and its pod's digest.

use flotilla_core::names;

use crate::views::PodSpec;

/// On a node: the DaemonSet that its driver comes from, while there is more than one that it could come from.
pub const ASSIGNED: &str = "flotilla.dev/driver";

/// On a node: the NVIDIADriver that its driver comes from or, if none does yet, the one that it is to come from.
pub const OWNER: &str = "nvidia.com/gpu-operator.driver.owner";

pub const DIGEST_VARIABLE: &str = "DRIVER_CONFIG_DIGEST";

/// The value of [`ASSIGNED`] that names a DaemonSet.
pub fn assignment(daemon_set: &str) -> String {
    names::label_value(daemon_set)
}

/// Whether a DaemonSet with this pod selects only the nodes that are assigned to it.
pub fn is_narrowed(pod: &PodSpec) -> bool {
    pod.node_selector.contains_key(ASSIGNED)
}

/// The digest in a pod's spec. A driver stays loaded while one pod follows another with the same.
pub fn digest_of(pod: &PodSpec) -> Option<&str> {
    pod.variable(DIGEST_VARIABLE)
}
