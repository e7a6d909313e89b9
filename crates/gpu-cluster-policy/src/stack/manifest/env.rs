//! A container's variables.

use serde::Serialize;
use serde_json::{Value, json};

use crate::api::{EnvVar, given};
use crate::stack::setup::Setup;

/// Their order is part of the pod template, so setting one again keeps its place. `None` is the place that
/// [`Env::then`] leaves.
#[derive(Default, Serialize)]
pub struct Env(Vec<Option<Variable>>);

#[derive(Serialize)]
struct Variable {
    name: String,
    #[serde(flatten)]
    content: Content,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Content {
    Value(Option<String>),
    ValueFrom(Value),
}

impl Env {
    pub fn set(self, name: &str, value: &str) -> Self {
        self.put(name, Content::Value(given(value).map(str::to_owned)))
    }

    pub fn set_some(self, name: &str, value: Option<&str>) -> Self {
        value
            .into_iter()
            .fold(self, |env, value| env.set(name, value))
    }

    /// From the downward API.
    pub fn field(self, name: &str, path: &str) -> Self {
        let source = json!({"fieldRef": {"apiVersion": "v1", "fieldPath": path}});
        self.put(name, Content::ValueFrom(source))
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
        if self.0.iter().all(Option::is_some) {
            self.0.push(None);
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

    fn put(mut self, name: &str, content: Content) -> Self {
        let known = self.0.iter_mut().flatten().find(|it| it.name == name);
        match known {
            Some(known) => known.content = content,
            None => self.0.push(Some(Variable {
                name: name.to_owned(),
                content,
            })),
        }
        self
    }
}

pub fn env() -> Env {
    Env::default()
}
