//! Jobs, of Kubernetes and of Kubeflow. Each is made once, and has no TTL: its result must last until we have seen it.

mod kubeflow;
mod manifests;
mod progress;
mod view;

use flotilla_core::marks::TEMPLATE;
use flotilla_core::{
    Availability, Class, Context, Kind, Metadata, Object, Problem, Source, kind, marks,
};
use serde_json::{Value, json};

use self::kubeflow::FRAMEWORKS;
pub use self::manifests::Wanted;
pub use self::view::Job;
use self::view::{JobView, jobs};
use super::api::Operation;
use super::history::{self, FAILED, Plan, RUNNING, STARTING};
use super::record::Record;
use super::template;
use crate::identity;
use crate::workload::{children, claim};

/// Annotation on a job that we suspended, as its run had already ended.
const SUSPENDED: &str = "flotilla.dev/suspended";

/// One source for each kind of job.
pub fn sources() -> impl Iterator<Item = Source<JobView>> {
    let kubeflow = FRAMEWORKS.iter().map(|framework| framework.kind);
    [kind::JOB].into_iter().chain(kubeflow).map(jobs)
}

/// The Operation's job, which is adopted if a restore or an orphaning delete has left it without an owner.
pub fn find(operation: &Operation, context: &Context<'_>) -> Option<Job> {
    sources()
        .flat_map(|source| children::all(&source, context))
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

/// Patches the job of a run that has ended. While Polyaxon `needs_pods`, a TTL that upstream set is removed.
pub fn after_end(job: &Job, needs_pods: bool, context: &Context<'_>, plan: &mut Plan) {
    let (mut policy, mut annotations) = (json!({}), json!({}));
    if needs_pods {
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

/// Plans an Operation whose job exists. Only the deadline and the retries of the job follow the spec.
pub fn follow(
    live: &Job,
    wanted: Option<&Wanted<'_>>,
    operation: &Operation,
    context: &Context<'_>,
) -> Result<Plan, Problem> {
    let mut plan = progress::plan(live, &operation.status, context);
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
    if let Some(Wanted::Distributed(framework, spec)) = wanted
        && (framework.settings)(&spec.settings)["nprocPerNode"].is_string()
        && !live.has_nproc_per_node()
    {
        plan.warn(
            "FieldsDropped",
            format!(
                "{}: the installed {} CRD has no nprocPerNode",
                framework.field, live.meta.kind
            ),
        );
    }
    let mut limits = manifests::limits(operation);
    limits["ttlSecondsAfterFinished"] = Value::Null;
    plan.patch(
        &live.meta,
        &json!({"metadata": {"annotations": {TEMPLATE: made_from}}, "spec": with_policy(live.meta.kind, limits)}),
    );
    Ok(plan)
}

/// Plans an Operation whose job is not in the cache. The job is made only if it never was before.
pub fn start(
    wanted: &Wanted<'_>,
    operation: &Operation,
    context: &Context<'_>,
) -> Result<Plan, Problem> {
    let (resource, kind) = (context.resource(), wanted.kind());
    if !context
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
    // Applying a job of this name would adopt another run's.
    if let Some(other) = children::labelled(&jobs(kind), resource.name(), context)
        .filter(|it| !was_made_for(it, resource))
    {
        return Err(claim::taken(&other.meta, resource));
    }
    plan.apply(wanted.child(operation, resource)?);
    Ok(plan)
}

/// A job also leaves the cache when it loses our label, so the server is asked before a run is called lost.
fn confirm_loss(kind: &'static Kind, context: &Context<'_>) -> Result<Plan, Problem> {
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
        return Ok(history::end(FAILED, "JobMissing", message));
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
    if kind == kind::JOB {
        policy
    } else {
        json!({"runPolicy": policy})
    }
}
