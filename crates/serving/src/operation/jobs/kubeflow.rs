//! Kubeflow's six kinds of training job, which differ only in names and in a setting or two.

use flotilla_core::Kind;
use serde_json::{Map, Value, json};

use crate::operation::api::{DistributedSpec, Operation};

type Settings = Map<String, Value>;

pub struct Framework {
    /// The Operation's field.
    pub field: &'static str,
    pub spec: fn(&Operation) -> &Option<DistributedSpec>,
    pub kind: &'static Kind,
    /// The child's field for the pods of each role.
    pub roles: &'static str,
    /// The child's own settings.
    pub settings: fn(&Settings) -> Value,
}

const fn kubeflow(name: &'static str, plural: &'static str) -> Kind {
    Kind::custom("kubeflow.org", "v1", name, plural)
}

/// If an Operation has several specs, the first in this list is used.
pub static FRAMEWORKS: [Framework; 6] = [
    Framework {
        field: "tfJobSpec",
        spec: |operation| &operation.tf_job_spec,
        kind: &kubeflow("TFJob", "tfjobs"),
        roles: "tfReplicaSpecs",
        settings: |given| json!({"enableDynamicWorker": given.get("enableDynamicWorker"), "successPolicy": given.get("successPolicy")}),
    },
    Framework {
        field: "pytorchJobSpec",
        spec: |operation| &operation.pytorch_job_spec,
        kind: &kubeflow("PyTorchJob", "pytorchjobs"),
        roles: "pytorchReplicaSpecs",
        settings: |given| {
            // Polyaxon sends a number, and Kubeflow takes a string, as it also knows words such as auto.
            let processes = either(given, ["nprocPerNode", "nProcPerNode"])
                .map(|it| it.as_str().map_or(it.to_string(), Into::into));
            json!({"elasticPolicy": given.get("elasticPolicy"), "nprocPerNode": processes})
        },
    },
    Framework {
        field: "paddleJobSpec",
        spec: |operation| &operation.paddle_job_spec,
        kind: &kubeflow("PaddleJob", "paddlejobs"),
        roles: "paddleReplicaSpecs",
        settings: |given| json!({"elasticPolicy": given.get("elasticPolicy")}),
    },
    Framework {
        field: "mxJobSpec",
        spec: |operation| &operation.mx_job_spec,
        kind: &kubeflow("MXJob", "mxjobs"),
        roles: "mxReplicaSpecs",
        settings: |given| json!({"jobMode": either(given, ["JobMode", "jobMode"]).unwrap_or(&json!("MXTrain"))}),
    },
    Framework {
        field: "xgboostJobSpec",
        spec: |operation| &operation.xgboost_job_spec,
        kind: &kubeflow("XGBoostJob", "xgboostjobs"),
        roles: "xgbReplicaSpecs",
        settings: |_| json!({}),
    },
    Framework {
        field: "mpiJobSpec",
        spec: |operation| &operation.mpi_job_spec,
        kind: &kubeflow("MPIJob", "mpijobs"),
        roles: "mpiReplicaSpecs",
        settings: |given| json!({"slotsPerWorker": given.get("slotsPerWorker"), "mainContainer": "polyaxon-main"}),
    },
];

/// Polyaxon and its CRD spell some fields differently.
fn either<'a>(given: &'a Settings, spellings: [&str; 2]) -> Option<&'a Value> {
    spellings
        .into_iter()
        .filter_map(|name| given.get(name))
        .find(|value| !value.is_null() && *value != "")
}
