//! What the upgrade reads of other people's pods, and of the claims and budgets that concern them.

use std::collections::BTreeMap;

use flotilla_core::shapes::conditions::Readiness;
use flotilla_core::shapes::selector::Selector;
use flotilla_core::{Object, Present, Source, kind};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::views::Toleration;

/// The pods on a node that have not ended.
pub fn pods_on(node: &str) -> Source<PodView> {
    let running = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
    Source::new(kind::POD).field_selector(running)
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodView {
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub runtime_class_name: Option<String>,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resource_claims: Vec<Present>,
    pub tolerations: Vec<Toleration>,
    volumes: Vec<Volume>,
}

impl PodSpec {
    pub fn has_empty_dir(&self) -> bool {
        self.volumes.iter().any(|volume| volume.empty_dir.is_some())
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    empty_dir: Option<Present>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    resources: Resources,
    env: VisibleDevices,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Resources {
    requests: BTreeMap<String, Present>,
    limits: BTreeMap<String, Present>,
}

/// A container's environment, of which only `NVIDIA_VISIBLE_DEVICES` is kept.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(from = "Vec<EnvVar>")]
struct VisibleDevices(Vec<EnvVar>);

impl From<Vec<EnvVar>> for VisibleDevices {
    fn from(mut env: Vec<EnvVar>) -> Self {
        env.retain(|variable| variable.name == "NVIDIA_VISIBLE_DEVICES");
        Self(env)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct EnvVar {
    name: String,
    /// `None` if it comes from `valueFrom`.
    value: Option<String>,
}

impl Container {
    /// The resources that it requests or limits.
    pub fn resource_names(&self) -> impl Iterator<Item = &str> {
        let Resources { requests, limits } = &self.resources;
        requests.keys().chain(limits.keys()).map(String::as_str)
    }

    /// Whether NVIDIA's runtime would show it a GPU. `None` if its image decides, and CUDA's images ask for every GPU.
    pub fn sees_devices(&self) -> Option<bool> {
        let value = self.env.0.last()?.value.as_deref();
        Some(!matches!(value, Some("" | "void" | "none")))
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub conditions: Readiness,
}

/// A budget that cannot be read is left to the Eviction API, which enforces it all the same.
pub fn budgets(namespace: &str) -> Source<BudgetView> {
    Source::new(kind::DISRUPTION_BUDGET)
        .only_in(namespace)
        .keys_starting(&[])
        .skipping_unreadable()
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetView {
    spec: BudgetSpec,
    pub status: BudgetStatus,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetSpec {
    selector: Option<Value>,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    pub observed_generation: i64,
    pub disruptions_allowed: i64,
    current_healthy: i64,
    desired_healthy: i64,
}

impl BudgetView {
    /// An empty selector selects every pod, and an absent one none.
    pub fn selects(&self, pod: &Object) -> bool {
        let selector = self.spec.selector.as_ref().map(Selector::from_object);
        selector.is_some_and(|selector| selector.matches(|key| pod.label(key)))
    }

    /// Whether a pod that is not ready can be evicted without using up a disruption.
    pub fn lets_unready_pods_go(&self) -> bool {
        let status = &self.status;
        self.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
            || (status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy)
    }
}
