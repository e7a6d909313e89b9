//! The fields of a Knative Service that the planner reads or patches.

use flotilla_core::status::Condition;
use flotilla_core::{Source, kind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub fn services() -> Source<KnativeServiceView> {
    Source::children(kind::KNATIVE_SERVICE)
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct KnativeServiceView {
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Spec {
    pub traffic: Vec<Target>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub conditions: Vec<Condition>,
    pub url: Option<String>,
    pub traffic: Vec<Target>,
    pub latest_created_revision_name: Option<String>,
    pub latest_ready_revision_name: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Target {
    pub revision_name: Option<String>,
    pub latest_revision: bool,
    pub percent: i32,
    /// A patch is compared with the whole list, so that it also removes a tag that someone has added.
    #[serde(flatten)]
    other: Map<String, Value>,
}
