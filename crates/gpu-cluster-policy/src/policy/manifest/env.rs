//! A container's variables.

use serde::Serialize;
use serde_json::{Value, json};

use crate::api::{EnvVar, given};
use crate::policy::setup::Setup;

/// Their order is part of the pod template, so setting one again keeps its place.
#[derive(Default, Serialize)]
pub struct Env(Vec<Value>);

impl Env {
    pub fn set(self, name: &str, value: &str) -> Self {
        self.put(json!({"name": name, "value": given(value)}))
    }

    pub fn set_some(self, name: &str, value: Option<&str>) -> Self {
        value
            .into_iter()
            .fold(self, |env, value| env.set(name, value))
    }

    /// From the downward API.
    pub fn field(self, name: &str, path: &str) -> Self {
        self.put(json!({"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}}))
    }

    pub fn node_name(self) -> Self {
        self.field("NODE_NAME", "spec.nodeName")
    }

    pub fn namespace(self, name: &str) -> Self {
        self.field(name, "metadata.namespace")
    }

    pub fn flag(self, name: &str, is_on: bool) -> Self {
        self.set_some(name, is_on.then_some("true"))
    }

    /// Ends the variables that are there under every policy. It leaves a null where `HOST_ROOT` may have to go.
    pub fn then(mut self) -> Self {
        if !self.0.contains(&Value::Null) {
            self.0.push(Value::Null);
        }
        self
    }

    /// The policy's own, which win over what was set before.
    pub fn user(self, variables: &[EnvVar]) -> Self {
        variables.iter().fold(self.then(), |env, variable| {
            env.set(&variable.name, &variable.value)
        })
    }

    pub fn mig(self, setup: &Setup<'_>) -> Self {
        let strategy = &setup.spec.mig.strategy;
        self.set_some("MIG_STRATEGY", given(strategy)).set_some(
            "NVIDIA_MIG_MONITOR_DEVICES",
            (strategy != "none").then_some("all"),
        )
    }

    pub fn cdi_hook(self, setup: &Setup<'_>) -> Self {
        let hook = format!(
            "{}/toolkit/nvidia-cdi-hook",
            setup.toolkit_dir().trim_end_matches('/')
        );
        self.set_some(
            "NVIDIA_CDI_HOOK_PATH",
            (setup.uses_cdi() && setup.has_toolkit()).then_some(&hook),
        )
    }

    fn put(mut self, variable: Value) -> Self {
        match self
            .0
            .iter_mut()
            .find(|known| known["name"] == variable["name"])
        {
            Some(known) => *known = variable,
            None => self.0.push(variable),
        }
        self
    }
}

pub fn env() -> Env {
    Env::default()
}
