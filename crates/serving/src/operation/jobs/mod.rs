//! Jobs, of Kubernetes and of Kubeflow. Each is made once, and has no TTL: its result must last until we have seen it.

mod kubeflow;
mod progress;

use std::sync::Arc;

use flotilla_core::marks::TEMPLATE;
use flotilla_core::names::fingerprint;
use flotilla_core::{
    Availability, Child, Class, Context, Kind, Object, Plan, Problem, Watch, kind, marks,
};
use serde_json::{Value, json};

use self::kubeflow::{FRAMEWORKS, Framework};
use super::api::{DistributedSpec, Operation, Template};
use super::history::{self, FAILED, RUNNING, STARTING};
use super::record::Record;
use super::template::{self, merged};
use crate::identity;
use crate::workload::{PodSpec, children, claim};

/// Annotation on a job that we suspended, as its run had already ended.
const SUSPENDED: &str = "flotilla.dev/suspended";

pub fn watches() -> impl Iterator<Item = Watch> {
    const BATCH: &[&str] = &[
        "spec.activeDeadlineSeconds",
        "spec.backoffLimit",
        "spec.ttlSecondsAfterFinished",
        "status",
    ];
    const KUBEFLOW: &[&str] = &["spec.runPolicy", "spec.nprocPerNode", "status.conditions"];
    kinds().map(|kind| Watch::fields(kind, if kind == kind::JOB { BATCH } else { KUBEFLOW }))
}

fn kinds() -> impl Iterator<Item = &'static Kind> {
    [kind::JOB]
        .into_iter()
        .chain(FRAMEWORKS.iter().map(|framework| framework.kind))
}

/// The Operation's job, which is adopted if a restore or an orphaning delete has left it without an owner.
pub fn find(operation: &Operation, context: &Context<'_>) -> Option<Arc<Object>> {
    kinds()
        .flat_map(|kind| children::all(kind, context))
        .next()
        .or_else(|| {
            let resource = context.resource();
            children::adopt(
                Wanted::of(operation)?.kind(),
                resource.name(),
                |job| was_made_for(job, resource),
                context,
            )
        })
}

/// Polyaxon resumes a run under the same name and ID. The garbage collector may not yet have removed the job of the last
/// attempt, whose result is not this one's.
fn was_made_for(job: &Object, resource: &Object) -> bool {
    let is_last_attempt = job.controller().is_some()
        && progress::has_ended(job)
        && !Record::of(resource).has_started();
    template::is_same_run(job, resource) && !is_last_attempt
}

/// For the job of a run that has ended. While Polyaxon `needs_pods`, upstream's TTL must not take them.
pub fn retire(job: &Object, needs_pods: bool, context: &Context<'_>, plan: &mut Plan) {
    let (mut policy, mut annotations) = (json!({}), json!({}));
    if needs_pods {
        policy["ttlSecondsAfterFinished"] = Value::Null;
    }
    // A job that is restored without its status would run again. An older Kubeflow CRD drops the field, so the
    // annotation is what shows that we have asked.
    if !progress::has_ended(job)
        && !context.resource().deleting
        && job.annotation(SUSPENDED).is_none()
    {
        (policy["suspend"], annotations[SUSPENDED]) = (true.into(), "true".into());
    }
    plan.patch(
        job,
        &json!({"metadata": {"annotations": annotations}, "spec": with_policy(job.kind, policy)}),
    );
}

pub fn follow(
    live: &Object,
    wanted: Option<&Wanted<'_>>,
    operation: &Operation,
    context: &Context<'_>,
) -> Result<Plan, Problem> {
    let mut plan = progress::plan(live, &operation.status, context).unwrap_or_else(Plan::unchanged);
    history::note_started(&mut plan);
    let given = wanted
        .map(|wanted| wanted.fingerprint(context.resource()))
        .unwrap_or_default();
    let made_from = live.annotation(TEMPLATE).unwrap_or(&given);
    if made_from != given {
        plan.warn(
            "EditIgnored",
            format!(
                "{} {} has started, so an edit to its spec has no effect",
                live.kind,
                live.name()
            ),
        );
    }
    if let Some(Wanted::Distributed(framework, spec)) = wanted
        && (framework.settings)(&spec.settings)["nprocPerNode"].is_string()
        && live.body()["spec"]["nprocPerNode"].is_null()
    {
        plan.warn(
            "FieldsDropped",
            format!(
                "{}: the installed {} CRD has no nprocPerNode",
                framework.field, live.kind
            ),
        );
    }
    let mut limits = limits(operation);
    limits["ttlSecondsAfterFinished"] = Value::Null;
    plan.patch(
        live,
        &json!({"metadata": {"annotations": {TEMPLATE: made_from}}, "spec": with_policy(live.kind, limits)}),
    );
    Ok(plan)
}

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

    /// For an Operation whose job is not in the cache.
    pub fn start(&self, operation: &Operation, context: &Context<'_>) -> Result<Plan, Problem> {
        let (resource, (field, kind)) = (context.resource(), self.names());
        if !context.children(kind::DEPLOYMENT)?.is_empty() {
            return Err(Problem::invalid(
                field,
                "a service that has started cannot become a job",
            ));
        }
        let mut plan = Plan::unchanged(Problem::progressing(format!(
            "waiting for the {kind} to be created"
        )));
        if resource.deleting {
            // Only to be sure that no result is about to show.
            return context.children(kind).map(|_| plan);
        }
        let status = &operation.status;
        let has_history = status.has_been(STARTING) || status.has_been(RUNNING);
        if has_history || Record::of(resource).has_started() {
            let is_restored = !has_history
                || status
                    .started()
                    .is_some_and(|start| Some(start) < resource.created);
            let waiting = children::await_restore(
                kind,
                resource.name(),
                children::RESTORE_SECONDS,
                "no job is run twice",
                context,
            );
            return waiting
                .filter(|_| is_restored)
                .map_or_else(|| confirm_loss(kind, context), Ok);
        }
        // To ask for a job of this name would adopt the one that is there.
        if let Some(other) = children::labelled(kind, resource.name(), context)
            .filter(|it| !was_made_for(it, resource))
        {
            return Err(claim::taken(&other, resource));
        }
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
        metadata["annotations"][TEMPLATE] = self.fingerprint(resource).into();
        plan.apply(Child::new(kind, json!({"metadata": metadata, "spec": spec})).once());
        Ok(plan)
    }

    pub fn kind(&self) -> &'static Kind {
        self.names().1
    }

    fn names(&self) -> (&'static str, &'static Kind) {
        match self {
            Self::Batch(_) => ("batchJobSpec", kind::JOB),
            Self::Distributed(framework, _) => (framework.field, framework.kind),
        }
    }

    fn fingerprint(&self, operation: &Object) -> String {
        fingerprint(&operation.body()[self.names().0])
    }
}

/// A job also leaves the cache when it loses our label, so the server is asked before a run is called lost.
fn confirm_loss(kind: &'static Kind, context: &Context<'_>) -> Result<Plan, Problem> {
    let resource = context.resource();
    let name = resource.name();
    let by_name = Watch::metadata(kind)
        .only_in(resource.namespace())
        .field_selector(format!("metadata.name={name}"));
    let is_served =
        context.optional(|| context.children(kind)).availability != Availability::Missing;
    let found = if is_served {
        context.watch(by_name)?
    } else {
        Vec::new()
    };
    let Some(job) = found.iter().find(|job| job.is_owned_by(resource)) else {
        let message =
            format!("{kind} {name} is gone, and its result with it; it is not run a second time");
        return Ok(history::end(FAILED, "JobMissing", message));
    };
    let mut plan = Plan::unchanged(Problem::new(
        Class::Progressing,
        "JobUnlabelled",
        format!("waiting to see {kind} {name}"),
    ));
    plan.patch(
        job,
        &json!({"metadata": {"labels": {marks::CONTROLLER: identity::NAME}}}),
    );
    Ok(plan)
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

fn limits(operation: &Operation) -> Value {
    let retries = operation
        .termination
        .backoff_limit
        .unwrap_or(0)
        .clamp(0, i32::MAX.into());
    json!({"activeDeadlineSeconds": operation.deadline(), "backoffLimit": retries})
}

/// A spec with just this in the place where its kind has the limits of a run.
fn with_policy(kind: &Kind, policy: Value) -> Value {
    if kind == kind::JOB {
        policy
    } else {
        json!({"runPolicy": policy})
    }
}
