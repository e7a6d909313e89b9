//! The fields of a job or a cluster that the planner reads or patches. The kinds share one view, as no two give one
//! field different meanings.
//!
//! Some CRDs store anything, so a field that does not fit reads as absent, and the next patch repairs it.

use std::collections::BTreeMap;

use flotilla_core::{Cached, Kind, Present, Source};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::operation::history::{FAILED, STOPPED, SUCCEEDED};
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
    /// Kubernetes and Ray have these fields directly in the spec.
    #[serde(flatten)]
    own: RunPolicy,
    #[serde(deserialize_with = "or_default")]
    run_policy: RunPolicy,
    /// A string or a number, depending on who made the job.
    nproc_per_node: Option<Value>,
    pod_failure_policy: Option<Present>,
    #[serde(deserialize_with = "or_default")]
    template: PodTemplate,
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

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct PodTemplate {
    spec: PodSpec,
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    restart_policy: String,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    conditions: Vec<Condition>,
    /// A Job's counts of pods.
    pub ready: i64,
    failed: Option<i64>,
    succeeded: Option<i64>,
    /// Kubeflow's counts, by role.
    #[serde(deserialize_with = "or_default")]
    replica_statuses: BTreeMap<String, Role>,
    /// A RayJob's or a DaskJob's.
    pub job_status: String,
    /// A RayJob's.
    pub job_deployment_status: String,
    pub ray_cluster_name: String,
    reason: String,
    message: String,
    /// A RayCluster's. KubeRay had only this before it had conditions.
    pub state: String,
    /// A DaskCluster's.
    pub phase: String,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Role {
    failed: i64,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: String,
}

/// How a child says that it has ended. The reason and the message may be empty.
pub struct Verdict<'a> {
    pub state: &'static str,
    pub reason: &'a str,
    pub message: &'a str,
}

impl JobView {
    pub fn has_nproc_per_node(&self) -> bool {
        self.spec.nproc_per_node.is_some()
    }

    pub fn has_failure_policy(&self) -> bool {
        self.spec.pod_failure_policy.is_some()
    }

    /// Whether a container that fails is started again in its pod.
    pub fn restarts_in_place(&self) -> bool {
        self.spec.template.spec.restart_policy == "OnFailure"
    }

    pub fn backoff_limit(&self) -> i64 {
        self.spec.own.backoff_limit.unwrap_or(0)
    }

    pub fn failed_attempts(&self) -> i64 {
        let by_role = self.status.replica_statuses.values().map(|it| it.failed);
        by_role.fold(self.status.failed.unwrap_or(0), i64::saturating_add)
    }

    pub fn has_ended_pod(&self) -> bool {
        self.status.failed.is_some() || self.status.succeeded.is_some()
    }

    pub fn is_suspended(&self) -> bool {
        [self.spec.own.suspend, self.spec.run_policy.suspend].contains(&Some(true))
            || self.holds("Suspended").is_some()
            || self.holds("RayClusterSuspended").is_some()
            || self.status.job_deployment_status.starts_with("Suspend")
    }

    pub fn has_ended(&self) -> bool {
        self.verdict().is_some()
    }

    pub fn verdict(&self) -> Option<Verdict<'_>> {
        let status = &self.status;
        let is_final = |it: &&Condition| ["Complete", SUCCEEDED, FAILED].contains(&&*it.r#type);
        if let Some(last) = self.true_conditions().rfind(is_final) {
            return Some(Verdict {
                state: if last.r#type == FAILED {
                    FAILED
                } else {
                    SUCCEEDED
                },
                reason: &last.reason,
                message: &last.message,
            });
        }
        let state = match (&*status.job_deployment_status, &*status.job_status) {
            // A RayJob that fails before it is submitted never gets a jobStatus.
            ("Failed" | "ValidationFailed", _) | ("Complete", "FAILED") => FAILED,
            (_, "FAILED") if self.backoff_limit() == 0 => FAILED,
            (_, "SUCCEEDED" | "Successful") => SUCCEEDED,
            (_, "STOPPED") => STOPPED,
            (_, "Failed") => FAILED,
            _ if status.phase == "Successful" => SUCCEEDED,
            _ if status.phase == "Error" => FAILED,
            _ => return None,
        };
        Some(Verdict {
            state,
            reason: &status.reason,
            message: &status.message,
        })
    }

    /// The condition of this type, whatever its status.
    pub fn condition(&self, r#type: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|it| it.r#type == r#type)
    }

    /// The condition of this type, if it is true.
    pub fn holds(&self, r#type: &str) -> Option<&Condition> {
        self.true_conditions().find(|it| it.r#type == r#type)
    }

    pub fn latest_condition(&self) -> Option<&Condition> {
        self.true_conditions().next_back()
    }

    fn true_conditions(&self) -> impl DoubleEndedIterator<Item = &Condition> {
        let conditions = self.status.conditions.iter();
        conditions.filter(|it| it.status == "True")
    }
}
