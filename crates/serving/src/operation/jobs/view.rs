//! The fields of a Job or a Kubeflow job that the planner reads or patches.
//!
//! Some Kubeflow CRDs store anything, so a field that does not fit reads as absent, and the next patch repairs it.

use flotilla_core::shapes::conditions::{Condition, Conditions};
use flotilla_core::{Cached, Kind, Source};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::operation::read::or_default;

pub type Job = Cached<JobView>;

pub fn jobs(kind: &'static Kind) -> Source<JobView> {
    Source::children(kind)
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct JobView {
    /// An empty spec is not part of the view, so a job whose spec cannot be parsed still tells how it ended.
    #[serde(
        deserialize_with = "or_default",
        skip_serializing_if = "Spec::is_empty"
    )]
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    pub status: Status,
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    /// A Job has these fields directly in its spec.
    #[serde(flatten)]
    batch: RunPolicy,
    #[serde(deserialize_with = "or_default")]
    run_policy: RunPolicy,
    /// A string or a number, depending on who made the job.
    nproc_per_node: Option<Value>,
}

impl Spec {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// These fields are kept so that a patch of them can be compared.
#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct RunPolicy {
    active_deadline_seconds: Option<i64>,
    backoff_limit: Option<i64>,
    ttl_seconds_after_finished: Option<i64>,
    suspend: Option<bool>,
}

/// The counts of pods are a Job's. Kubeflow's kinds have only the conditions.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Status {
    pub ready: i64,
    failed: Option<i64>,
    succeeded: Option<i64>,
    conditions: Conditions,
}

impl JobView {
    pub fn has_nproc_per_node(&self) -> bool {
        self.spec.nproc_per_node.is_some()
    }

    pub fn has_ended_pod(&self) -> bool {
        self.status.failed.is_some() || self.status.succeeded.is_some()
    }

    pub fn has_ended(&self) -> bool {
        self.final_condition().is_some()
    }

    pub fn final_condition(&self) -> Option<&Condition> {
        self.true_conditions()
            .rfind(|it| ["Complete", "Succeeded", "Failed"].contains(&it.r#type.as_str()))
    }

    pub fn latest_condition(&self) -> Option<&Condition> {
        self.true_conditions().next_back()
    }

    fn true_conditions(&self) -> impl DoubleEndedIterator<Item = &Condition> {
        self.status.conditions.iter().filter(|it| it.is_true())
    }
}
