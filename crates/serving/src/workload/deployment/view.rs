//! The fields of a Deployment that the planners read or patch.

use flotilla_core::shapes::conditions::Conditions;
use flotilla_core::shapes::json::Strings;
use flotilla_core::{Cached, Source, kind};
use serde::{Deserialize, Serialize};

pub type Deployment = Cached<DeploymentView>;

pub fn deployments() -> Source<DeploymentView> {
    Source::children(kind::DEPLOYMENT)
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct DeploymentView {
    #[serde(skip_serializing_if = "Managers::is_empty")]
    metadata: Managers,
    pub spec: Spec,
    pub status: Status,
}

impl DeploymentView {
    pub fn replicas(&self) -> i64 {
        self.spec.replicas.unwrap_or(1)
    }

    pub fn has_available_pod(&self) -> bool {
        self.status.available_replicas > 0
    }

    /// Whether its replicas were last set through the scale subresource, as an autoscaler does.
    pub fn was_scaled(&self) -> bool {
        !self.metadata.is_empty()
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Spec {
    replicas: Option<i64>,
    pub paused: bool,
    pub selector: LabelSelector,
    pub template: PodTemplate,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    pub match_labels: Strings,
}

impl LabelSelector {
    /// The value that it requires of `label`.
    pub fn get(&self, label: &str) -> Option<&str> {
        self.match_labels.get(label).map(String::as_str)
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct PodTemplate {
    pub metadata: PodMetadata,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct PodMetadata {
    pub labels: Strings,
    pub annotations: Strings,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub replicas: i64,
    pub updated_replicas: i64,
    pub ready_replicas: i64,
    pub available_replicas: i64,
    pub conditions: Conditions,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Managers {
    managed_fields: ScaleEntries,
}

impl Managers {
    fn is_empty(&self) -> bool {
        self.managed_fields.0.is_empty()
    }
}

/// The entries of `managedFields`, of which only those of the scale subresource are kept.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(from = "Vec<ManagedFieldsEntry>")]
struct ScaleEntries(Vec<ManagedFieldsEntry>);

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
struct ManagedFieldsEntry {
    subresource: String,
}

impl From<Vec<ManagedFieldsEntry>> for ScaleEntries {
    fn from(mut entries: Vec<ManagedFieldsEntry>) -> Self {
        entries.retain(|entry| entry.subresource == "scale");
        Self(entries)
    }
}
