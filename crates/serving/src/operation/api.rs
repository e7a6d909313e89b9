//! The `Operation` resource. It has no `spec`: its fields sit beside `metadata`. Doc comments here become the CRD's
//! descriptions.
//!
//! The numbers are wide so that whatever the CRD stores can be read: even an invalid run is reported to Polyaxon, and
//! loses its finalizers.

use std::collections::BTreeMap;

use flotilla_core::crd::{self, Column, Untyped};
use k8s_openapi::api::core::v1::PodSpec;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::kinds::OPERATION;

pub fn crd() -> serde_json::Value {
    let columns = [
        Column::text("State", ".status.conditions[-1:].type"),
        Column::text("Reason", ".status.conditions[-1:].reason"),
        Column::text("Message", ".status.conditions[-1:].message"),
    ];
    crd::define::<Operation>(OPERATION, &["op"], &columns)
}

/// A Polyaxon run. If several of the *Spec fields are set, batchJobSpec wins, then serviceSpec, then the Kubeflow kinds.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Operation {
    /// When the run is stopped and removed.
    pub termination: Termination,
    /// Has Polyaxon collect the logs at the end.
    pub collect_logs: bool,
    /// Sends each state to Polyaxon.
    pub sync_statuses: bool,
    /// Whom Polyaxon is to notify at the end.
    pub notifications: Vec<Notification>,
    /// A long-running service, such as a notebook.
    pub service_spec: Option<ServiceSpec>,
    /// A Job.
    pub batch_job_spec: Option<BatchJobSpec>,
    /// A Kubeflow TFJob.
    pub tf_job_spec: Option<DistributedSpec>,
    /// A Kubeflow PyTorchJob.
    pub pytorch_job_spec: Option<DistributedSpec>,
    /// A Kubeflow PaddleJob.
    pub paddle_job_spec: Option<DistributedSpec>,
    /// A Kubeflow MXJob.
    pub mx_job_spec: Option<DistributedSpec>,
    /// A Kubeflow XGBoostJob.
    pub xgboost_job_spec: Option<DistributedSpec>,
    /// A Kubeflow MPIJob.
    pub mpi_job_spec: Option<DistributedSpec>,
    /// A DaskJob. It is not supported.
    pub dask_job_spec: Option<Untyped>,
    /// A RayJob. It is not supported.
    pub ray_job_spec: Option<Untyped>,
    /// The history of the run.
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Notification {
    /// The names of Polyaxon connections.
    pub connections: Vec<String>,
    /// Succeeded, Failed, Stopped, or Done for any of them.
    pub trigger: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Termination {
    /// How often the run may be retried.
    pub backoff_limit: Option<i64>,
    /// How long it may run.
    pub active_deadline_seconds: Option<i64>,
    /// How long it is kept once it has ended. When unset, it is deleted at once.
    pub ttl_seconds_after_finished: Option<i64>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    /// The pods to run.
    pub template: Template,
    /// How many. The default is 1.
    pub replicas: Option<i64>,
    /// The Service's ports. The default is the first container's, or else 6006.
    pub ports: Vec<i64>,
    /// Names the Service NAME-ext, which Polyaxon's proxy serves without a login.
    pub is_external: bool,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BatchJobSpec {
    /// The pod to run.
    pub template: Template,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DistributedSpec {
    /// The pods of each role, such as Master or Worker.
    pub replica_specs: BTreeMap<String, Replicas>,
    /// cleanPodPolicy, schedulingPolicy, and the settings of this kind of job.
    #[serde(flatten)]
    pub settings: Map<String, Value>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Replicas {
    /// How many pods.
    pub replicas: Option<i64>,
    /// Always, OnFailure, Never or ExitCode.
    pub restart_policy: Option<String>,
    /// The pods to run.
    pub template: Template,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Template {
    /// The pods' labels and annotations, to which the Operation's are added.
    pub metadata: TemplateMetadata,
    /// A pod's spec.
    pub spec: Untyped<PodSpec>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct TemplateMetadata {
    /// Labels for the pods.
    pub labels: BTreeMap<String, String>,
    /// Annotations for the pods.
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The states that the run has been in, one entry for each type. The last is the present one.
    pub conditions: Vec<State>,
    /// When the controller first saw it.
    #[schemars(extend("format" = "date-time"))]
    pub start_time: Option<String>,
    /// When it ended.
    #[schemars(extend("format" = "date-time"))]
    pub completion_time: Option<String>,
    /// Unused.
    #[schemars(extend("format" = "date-time"))]
    pub last_reconcile_time: Option<String>,
    /// The generation of the resource that this status describes.
    pub observed_generation: i64,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    /// Starting, Running, Warning, Succeeded, Failed or Stopped.
    pub r#type: String,
    /// Always True.
    pub status: String,
    /// The cause, in one word.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
    /// When this entry was recorded.
    #[schemars(extend("format" = "date-time"))]
    pub last_update_time: Option<String>,
    /// When the run entered this state.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: Option<String>,
}
