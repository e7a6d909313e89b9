//! Chooses the one container runtime that the operands are made for.

use std::collections::BTreeSet;

use flotilla_core::Cached;

use crate::facts::Runtime;
use crate::views::DaemonSetView;

/// On each DaemonSet: the container runtime that it was made for.
pub const RUNTIME: &str = "flotilla.dev/runtime";

// The DaemonSets that tell which runtime is in force.
pub const TOOLKIT: &str = "nvidia-container-toolkit-daemonset";
pub const VALIDATOR: &str = "nvidia-operator-validator";

/// Prefers the runtime that is in force, so that a new node cannot change the toolkit on the nodes that already work.
pub fn choose_runtime<T>(runtimes: &BTreeSet<Runtime>, daemon_sets: &[Cached<T>]) -> Runtime {
    let in_force = runtime_in_force(daemon_sets);
    let runtime = runtimes
        .iter()
        .find(|runtime| Some(runtime.name()) == in_force.as_deref())
        .or(runtimes.first());
    runtime.copied().unwrap_or(Runtime::Containerd)
}

/// Decodes at most one DaemonSet, because in a mixed fleet every node's plan asks.
fn runtime_in_force<T>(daemon_sets: &[Cached<T>]) -> Option<String> {
    let named = |name: &str| {
        daemon_sets
            .iter()
            .find(|daemon_set| daemon_set.name() == name)
    };
    if let Some(runtime) = named(VALIDATOR).and_then(|validator| validator.annotation(RUNTIME)) {
        return Some(runtime.to_owned());
    }
    let toolkit: DaemonSetView = named(TOOLKIT)?.meta.decode().ok()?;
    toolkit
        .spec
        .template
        .spec
        .variable("RUNTIME")
        .map(str::to_owned)
}
