//! Chooses the one container runtime that the operands are made for.

use std::collections::BTreeSet;
use std::sync::Arc;

use flotilla_core::Object;
use flotilla_core::shapes::json::{items, text};

use crate::facts::Runtime;

/// On each DaemonSet: the container runtime that it was made for.
pub const RUNTIME: &str = "flotilla.dev/runtime";

// The DaemonSets that tell which runtime is in force.
pub const TOOLKIT: &str = "nvidia-container-toolkit-daemonset";
pub const VALIDATOR: &str = "nvidia-operator-validator";

/// A node that joins must not change the toolkit under those that work.
pub fn choose_runtime(runtimes: &BTreeSet<Runtime>, daemon_sets: &[Arc<Object>]) -> Runtime {
    let in_force = runtime_in_force(daemon_sets);
    let runtime = runtimes
        .iter()
        .find(|runtime| Some(runtime.name()) == in_force.as_deref())
        .or(runtimes.first());
    runtime.copied().unwrap_or(Runtime::Containerd)
}

fn runtime_in_force(daemon_sets: &[Arc<Object>]) -> Option<String> {
    let named = |name: &str| {
        daemon_sets
            .iter()
            .find(|daemon_set| daemon_set.name() == name)
    };
    if let Some(runtime) = named(VALIDATOR).and_then(|validator| validator.annotation(RUNTIME)) {
        return Some(runtime.to_owned());
    }
    let toolkit = named(TOOLKIT)?.body();
    let mut env = items(&toolkit["spec"]["template"]["spec"]["containers"][0]["env"]);
    env.find(|variable| variable["name"] == "RUNTIME")
        .map(|variable| text(&variable["value"]).to_owned())
}
