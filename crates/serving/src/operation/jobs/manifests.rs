//! The manifest of the job that an Operation asks for.

use flotilla_core::marks::TEMPLATE;
use flotilla_core::names::fingerprint;
use flotilla_core::{Child, Kind, Object, Problem, kind};
use serde_json::{Value, json};

use super::kubeflow::{FRAMEWORKS, Framework};
use crate::operation::api::{DistributedSpec, Operation, Template};
use crate::operation::read;
use crate::operation::template::{self, merged};
use crate::workload::PodSpec;

/// The job that an Operation asks for.
pub enum Wanted<'a> {
    Batch(&'a Template),
    Distributed(&'static Framework, &'a DistributedSpec),
}

impl<'a> Wanted<'a> {
    pub fn of(operation: &'a Operation) -> Option<Self> {
        let distributed = |framework: &'static Framework| {
            Some(Self::Distributed(
                framework,
                (framework.spec)(operation).as_ref()?,
            ))
        };
        match (&operation.batch_job_spec, &operation.service_spec) {
            (Some(batch), _) => Some(Self::Batch(&batch.template)),
            (None, Some(_)) => None,
            (None, None) => FRAMEWORKS.iter().find_map(distributed),
        }
    }

    pub fn child(&self, operation: &Operation, resource: &Object) -> Result<Child, Problem> {
        let mut metadata = json!({"name": resource.name(), "labels": template::labels(resource)});
        let spec = match self {
            Self::Batch(template) => {
                metadata["annotations"] = json!(template::annotations(resource));
                let mut spec = limits(operation);
                spec["template"] = pods("batchJobSpec.template.spec", template, resource)?;
                let policy = &mut spec["template"]["spec"]["restartPolicy"];
                if policy.as_str().is_none_or(str::is_empty) {
                    *policy = "Never".into();
                }
                spec
            }
            Self::Distributed(framework, spec) => {
                distributed(framework, spec, operation, resource)?
            }
        };
        metadata["annotations"][TEMPLATE] = self.fingerprint(resource)?.into();
        Ok(Child::new(self.kind(), json!({"metadata": metadata, "spec": spec})).once())
    }

    pub fn kind(&self) -> &'static Kind {
        match self {
            Self::Batch(_) => kind::JOB,
            Self::Distributed(framework, _) => framework.kind,
        }
    }

    /// The Operation's field that asks for this job.
    pub fn field(&self) -> &'static str {
        match self {
            Self::Batch(_) => "batchJobSpec",
            Self::Distributed(framework, _) => framework.field,
        }
    }

    /// The hash of that field as it was submitted, by which a later edit is noticed.
    pub fn fingerprint(&self, operation: &Object) -> Result<String, Problem> {
        let submitted = read::raw_fields(operation)?.remove(self.field());
        Ok(fingerprint(&submitted.unwrap_or_default()))
    }
}

fn distributed(
    framework: &Framework,
    given: &DistributedSpec,
    operation: &Operation,
    resource: &Object,
) -> Result<Value, Problem> {
    let field = format!("{}.replicaSpecs", framework.field);
    if given.replica_specs.is_empty() {
        return Err(Problem::invalid(&field, "at least one role is required"));
    }
    let mut spec = (framework.settings)(&given.settings);
    spec["runPolicy"] = limits(operation);
    for setting in ["cleanPodPolicy", "schedulingPolicy"] {
        spec["runPolicy"][setting] = json!(given.settings.get(setting));
    }
    for (role, replicas) in &given.replica_specs {
        spec[framework.roles][role] = json!({
            "replicas": replicas.replicas,
            "restartPolicy": replicas.restart_policy,
            "template": pods(&format!("{field}.{role}.template.spec"), &replicas.template, resource)?,
        });
    }
    Ok(spec)
}

fn pods(field: &str, template: &Template, operation: &Object) -> Result<Value, Problem> {
    let own = &template.metadata;
    Ok(json!({
        "metadata": {
            "labels": merged(&own.labels, &template::labels(operation)),
            "annotations": merged(&own.annotations, &template::annotations(operation)),
        },
        "spec": PodSpec::new(field, template.spec.0.clone().into())?.value,
    }))
}

pub fn limits(operation: &Operation) -> Value {
    let retries = operation
        .termination
        .backoff_limit
        .unwrap_or(0)
        .clamp(0, i32::MAX.into());
    json!({"activeDeadlineSeconds": operation.deadline(), "backoffLimit": retries})
}
