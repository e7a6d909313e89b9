//! Jobs, of Kubernetes, Kubeflow, Ray and Dask. Each is made once, and has no TTL: its result must last until we have seen
//! it. A cluster of Ray or Dask is a job here too, only one that never finishes.

mod batch;
mod dask;
mod failure;
mod kubeflow;
mod manifests;
mod parts;
mod pods;
mod progress;
mod ray;
mod view;

use flotilla_core::marks::TEMPLATE;
use flotilla_core::{
    Availability, Class, Context, Declaration, Kind, Metadata, Object, Problem, Source, kind, marks,
};
use serde_json::{Value, json};

pub use self::manifests::Wanted;
pub use self::view::Job;
use self::view::jobs;
use super::api::Operation;
use super::history::{self, FAILED, Plan, RUNNING, STARTING, STOPPED};
use super::record::Record;
use super::template;
use super::variant::Variant;
use crate::identity;
use crate::kinds::{DASK_CLUSTER, DASK_JOB, RAY_CLUSTER, RAY_JOB};
use crate::workload::{children, claim};

/// Annotation on a job that we suspended, as its run had already ended.
const SUSPENDED: &str = "flotilla.dev/suspended";

/// Adds the kinds of child that the jobs of `variant` need.
pub fn declare(variant: &Variant, declaration: Declaration) -> Declaration {
    manifests::kinds(variant).fold(declaration, |declaration, kind| match kind {
        DASK_CLUSTER => declaration.owns(jobs(kind)).owns(dask::autoscalers()),
        _ => declaration.owns(jobs(kind)),
    })
}

fn is_cluster(kind: &Kind) -> bool {
    [RAY_CLUSTER, DASK_CLUSTER].contains(&kind)
}

/// The run's job, which is adopted if a restore or an orphaning delete has left it without an owner.
pub fn find(operation: &Operation, context: &Context<'_>) -> Option<Job> {
    manifests::kinds(operation.variant)
        .flat_map(|kind| children::all(&jobs(kind), context))
        .next()
        .or_else(|| {
            let resource = context.resource();
            children::adopt(
                &jobs(Wanted::of(operation)?.kind()),
                resource.name(),
                |job| was_made_for(job, resource),
                context,
            )
        })
}

/// Polyaxon resumes a run under the same name and ID. The garbage collector may not yet have removed the job of the last
/// attempt, whose result is not this one's.
fn was_made_for(job: &Job, resource: &Object) -> bool {
    let is_last_attempt =
        job.meta.controller().is_some() && job.has_ended() && !Record::of(resource).has_started();
    template::is_same_run(&job.meta, resource) && !is_last_attempt
}

/// The state in which the run ends at its deadline, if its job has no field for one.
pub fn overdue_state(operation: &Operation, live: Option<&Job>) -> Option<&'static str> {
    let kind = match live {
        Some(job) if job.has_ended() => return None,
        Some(job) => job.meta.kind,
        None => Wanted::of(operation)?.kind(),
    };
    match kind {
        RAY_CLUSTER | DASK_CLUSTER => Some(STOPPED),
        DASK_JOB => Some(FAILED),
        _ => None,
    }
}

/// Deletes the job of a run that has ended, if nothing else would end its pods.
pub fn stop_after(job: &Job, plan: &mut Plan) {
    if is_cluster(job.meta.kind) || (job.meta.kind == DASK_JOB && !job.has_ended()) {
        plan.delete(&job.meta);
    }
}

/// Patches the job of a run that has ended. While Polyaxon `needs_pods`, a TTL that upstream set is removed.
pub fn after_end(job: &Job, needs_pods: bool, context: &Context<'_>, plan: &mut Plan) {
    if is_cluster(job.meta.kind) || job.meta.kind == DASK_JOB {
        return;
    }
    let (mut policy, mut annotations) = (json!({}), json!({}));
    if needs_pods && job.meta.kind != RAY_JOB {
        policy["ttlSecondsAfterFinished"] = Value::Null;
    }
    // A job that is restored without its status would run again. An older Kubeflow CRD drops the field, so the
    // annotation is what shows that we have asked.
    if !job.has_ended() && !context.resource().deleting && job.annotation(SUSPENDED).is_none() {
        (policy["suspend"], annotations[SUSPENDED]) = (true.into(), "true".into());
    }
    plan.patch(
        &job.meta,
        &json!({"metadata": {"annotations": annotations}, "spec": with_policy(job.meta.kind, policy)}),
    );
}

/// Plans a run whose job exists. Little of the job follows the spec, and nothing that would replace a pod.
pub fn follow(
    live: &Job,
    wanted: Option<&Wanted<'_>>,
    operation: &Operation,
    context: &Context<'_>,
) -> Result<Plan, Problem> {
    let mains = wanted.map(Wanted::main_containers).unwrap_or_default();
    let mut plan = progress::plan(live, &mains, operation, context);
    plan.status.has_started = true;
    let given = wanted
        .map(|wanted| wanted.fingerprint(context.resource()))
        .transpose()?
        .unwrap_or_default();
    let made_from = live.annotation(TEMPLATE).unwrap_or(&given);
    if made_from != given {
        plan.warn(
            "EditIgnored",
            format!(
                "{} {} has started, so an edit to its spec has no effect",
                live.meta.kind,
                live.name()
            ),
        );
    }
    match wanted.filter(|wanted| wanted.kind() == live.meta.kind) {
        Some(Wanted::Distributed(framework, spec))
            if (framework.settings)(spec)["nprocPerNode"].is_string()
                && !live.has_nproc_per_node() =>
        {
            let (field, kind) = (framework.field, live.meta.kind);
            let message = format!("{field}: the installed {kind} CRD has no nprocPerNode");
            plan.warn("FieldsDropped", message);
        }
        Some(Wanted::RayCluster(spec)) => ray::follow_cluster(live, spec, &mut plan),
        Some(Wanted::DaskCluster(spec)) => dask::follow_cluster(live, spec, context, &mut plan),
        _ => {}
    }
    let mut limits = parts::limits(operation);
    match live.meta.kind {
        RAY_CLUSTER | DASK_CLUSTER | DASK_JOB => limits = json!({}),
        // An older CRD has no backoffLimit, and the TTL is that of the job's cluster.
        RAY_JOB => limits = json!({"activeDeadlineSeconds": operation.deadline()}),
        _ => limits["ttlSecondsAfterFinished"] = Value::Null,
    }
    plan.patch(
        &live.meta,
        &json!({"metadata": {"annotations": {TEMPLATE: made_from}}, "spec": with_policy(live.meta.kind, limits)}),
    );
    Ok(plan)
}

/// Plans a run whose job is not in the cache. The job is made only if none can have run before.
pub fn start(
    wanted: &Wanted<'_>,
    operation: &Operation,
    context: &Context<'_>,
) -> Result<Plan, Problem> {
    let (resource, kind) = (context.resource(), wanted.kind());
    if operation.variant.has_services()
        && !context
            .children(&children::of(kind::DEPLOYMENT))?
            .is_empty()
    {
        return Err(Problem::invalid(
            wanted.field(),
            "a service that has started cannot become a job",
        ));
    }
    let mut plan = Plan::unchanged(Problem::progressing(format!(
        "waiting for the {kind} to be created"
    )));
    if resource.deleting {
        // The read fails until the cache is synced, so that a job that has a result is not reported as stopped.
        return context.children(&children::of(kind)).map(|_| plan);
    }
    let status = &operation.status;
    let has_history = status.has_been(STARTING) || status.has_been(RUNNING);
    if has_history || Record::of(resource).has_started() {
        let is_restored = !has_history
            || status
                .started()
                .is_some_and(|start| Some(start) < resource.created());
        let why = "no job is run twice";
        let seconds = children::RESTORE_SECONDS;
        if is_restored
            && let Some(waiting) =
                children::await_restore(kind, resource.name(), seconds, why, context)
        {
            return Ok(waiting);
        }
        if is_restored || !may_be_made_again(kind, operation, resource) {
            return confirm_loss(kind, operation, context);
        }
    }
    // Applying a job of this name would adopt another run's.
    if let Some(other) = children::labelled(&jobs(kind), resource.name(), context)
        .filter(|it| !was_made_for(it, resource))
    {
        return Err(claim::taken(&other.meta, resource));
    }
    plan.apply(wanted.child(operation, resource)?);
    Ok(plan)
}

/// Whether a job that is gone was deleted before it ran. One that we never saw may instead have finished, and been
/// removed by upstream's TTL.
fn may_be_made_again(kind: &Kind, operation: &Operation, resource: &Object) -> bool {
    let status = &operation.status;
    operation.variant.rules.deletion_stops
        && !is_cluster(kind)
        && status.is(STARTING)
        && !status.has_been(RUNNING)
        && Record::stored(resource).is_some_and(|record| record.has_started())
}

/// A job also leaves the cache when it loses our label, so the server is asked before a run is called lost.
fn confirm_loss(
    kind: &'static Kind,
    operation: &Operation,
    context: &Context<'_>,
) -> Result<Plan, Problem> {
    let resource = context.resource();
    let name = resource.name();
    let by_name = Source::<Metadata>::new(kind)
        .only_in(resource.namespace())
        .field_selector(format!("metadata.name={name}"));
    let is_served = context
        .optional(|| context.children(&children::of(kind)))
        .availability
        != Availability::Missing;
    let found = if is_served {
        context.list(&by_name)?
    } else {
        Vec::new()
    };
    let Some(job) = found.iter().find(|job| job.meta.is_owned_by(resource)) else {
        let message =
            format!("{kind} {name} is gone, and its result with it; it is not run a second time");
        return Ok(match kind {
            _ if !operation.variant.rules.deletion_stops => {
                history::end(FAILED, "JobMissing", message)
            }
            DASK_CLUSTER => history::end(STOPPED, "ClusterDeleted", message),
            _ => history::end(STOPPED, "JobDeleted", message),
        });
    };
    let mut plan = Plan::unchanged(Problem::new(
        Class::Progressing,
        "JobUnlabelled",
        format!("waiting to see {kind} {name}"),
    ));
    plan.patch(
        &job.meta,
        &json!({"metadata": {"labels": {marks::CONTROLLER: identity::NAME}}}),
    );
    Ok(plan)
}

/// Returns a spec that has `policy` where `kind` keeps its deadline, retries and TTL.
fn with_policy(kind: &Kind, policy: Value) -> Value {
    if kind.group == kubeflow::GROUP {
        json!({"runPolicy": policy})
    } else {
        policy
    }
}
