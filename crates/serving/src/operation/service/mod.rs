//! A service Operation: a Deployment, a Service and perhaps a route. It never succeeds, and runs until it is stopped.

mod manifests;

use flotilla_core::marks::TEMPLATE;
use flotilla_core::shapes::json::text;
use flotilla_core::{Class, Context, Health, Object, Plan, Problem, Watch, kind};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use self::manifests::{Manifests, external_name};
use super::api::{Operation, ServiceSpec, State};
use super::history::{self, FAILED, STARTING, STOPPED};
use super::record::Record;
use super::route::{self, RouteSettings};
use super::template::{self, INSTANCE};
use crate::workload::deployment::{self, Pods};
use crate::workload::{after, children, claim, diagnosis};

const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";
const BACKOFF_LIMIT_EXCEEDED: &str = "BackoffLimitExceeded";

/// The plan that stops a service, if its time is up. That holds whatever has become of its spec.
pub fn within_deadline(
    operation: &Operation,
    context: &Context<'_>,
    plan: impl FnOnce() -> Plan,
) -> Plan {
    let Some((limit, start)) = operation.deadline().zip(operation.status.started()) else {
        return plan();
    };
    let end = after(start, limit);
    if end <= context.now() {
        return history::end(
            STOPPED,
            DEADLINE_EXCEEDED,
            format!("Operation stopped, as its deadline of {limit} s ran out"),
        );
    }
    let mut plan = plan();
    plan.requeue_at(end);
    plan
}

/// The index terms of the names that a service wants for its children.
pub fn claims(operation: &Object) -> Vec<String> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct View {
        batch_job_spec: Option<IgnoredAny>,
        service_spec: Option<Exposure>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Exposure {
        is_external: bool,
    }
    let is_over = operation.deleting || Record::of(operation).ending().is_some();
    let view: View = operation.view();
    let Some(service) = view
        .service_spec
        .filter(|_| view.batch_job_spec.is_none() && !is_over)
    else {
        return Vec::new();
    };
    let names = [operation.name().to_owned()]
        .into_iter()
        .chain(service.is_external.then(|| external_name(operation)));
    names.map(|name| claim::term(operation, &name)).collect()
}

/// The `-ext` Service is a door with no login. It closes even if the run has ended, or the rest of an edit is refused.
pub fn close_door(context: &Context<'_>, plan: &mut Plan) {
    children::owned(kind::SERVICE, &external_name(context.resource()), context)
        .iter()
        .for_each(|door| plan.delete(door));
}

/// A service that we have ended must not run on for as long as its Operation is kept.
pub fn stop_after(ending: &State, context: &Context<'_>, plan: &mut Plan) {
    if [DEADLINE_EXCEEDED, BACKOFF_LIMIT_EXCEEDED].contains(&ending.reason.as_str()) {
        for deployment in children::all(kind::DEPLOYMENT, context) {
            plan.patch(&deployment, &json!({"spec": {"replicas": 0}}));
        }
    }
}

/// Adopts the children of this run that have no owner, whether or not the spec still asks for them.
pub fn adopt(context: &Context<'_>) {
    let resource = context.resource();
    if children::adopt(
        kind::DEPLOYMENT,
        resource.name(),
        |it| was_made_for(it, resource),
        context,
    )
    .is_some()
    {
        children::adopt(kind::VIRTUAL_SERVICE, resource.name(), |_| true, context);
    }
    // Without a run's ID, nothing tells these from the Services of a Serving.
    for name in [resource.name(), &external_name(resource)]
        .into_iter()
        .filter(|_| resource.label(INSTANCE).is_some())
    {
        children::adopt(
            kind::SERVICE,
            name,
            |service| template::is_same_run(service, resource),
            context,
        );
    }
}

fn was_made_for(deployment: &Object, operation: &Object) -> bool {
    template::is_same_run(deployment, operation)
        && claim::selected_serving(deployment).as_deref() == operation.label(claim::SERVING_LABEL)
}

pub fn plan(
    spec: &ServiceSpec,
    operation: &Operation,
    routes: Option<&RouteSettings>,
    context: &Context<'_>,
) -> Result<Plan, Problem> {
    let resource = context.resource();
    if let Some(conflict) =
        claim::conflict(resource.name(), |it| was_made_for(it, resource), context)
    {
        let mut plan = Plan::unchanged(conflict);
        claim::release(resource.name(), context, &mut plan);
        if spec.is_external {
            close_door(context, &mut plan);
        }
        return Ok(plan);
    }
    adopt(context);
    let live = children::require(
        kind::DEPLOYMENT,
        resource.name(),
        |it| was_made_for(it, resource),
        context,
    )?;
    let mut plan = Plan::new(deployment::health(live.as_deref()));
    let manifests = Manifests::new(spec, resource, live.as_deref(), &mut plan)?;

    let mut replicas = Some(manifests.replicas);
    if let Some(live) = &live {
        if let Some(cause) = assess(live, &manifests, operation, context, &mut plan)? {
            return Ok(history::end(FAILED, BACKOFF_LIMIT_EXCEEDED, cause));
        }
        history::note_started(&mut plan);
        let present = deployment::replicas(live);
        if (live.was_scaled || present != manifests.replicas) && is_autoscaled(live, context)? {
            // To let go of the field before the autoscaler has taken it would reset it to 1.
            replicas = (!live.was_scaled).then_some(present);
        }
    }
    match live.filter(|live| manifests.would_restart_adopted(live)) {
        None => plan.apply(manifests.deployment(replicas).part("workload")),
        Some(live) => {
            let count = replicas.unwrap_or_else(|| deployment::replicas(&live));
            plan.keep(&live);
            plan.patch(
                &live,
                &json!({"metadata": {"annotations": {TEMPLATE: manifests.template}}, "spec": {"replicas": count}}),
            );
        }
    }
    plan.apply(manifests.service().part("service"));

    // A route finds its Service by name, and must not open a way to someone else's.
    let service = &manifests.service_name;
    match routes {
        Some(routes) if children::require(kind::SERVICE, service, |_| true, context)?.is_some() => {
            routes.plan(service, manifests.ports[0], context, &mut plan);
        }
        Some(_) if !context.is_taken(kind::SERVICE, resource.namespace(), service) => {
            plan.keep_part(route::PART)
        }
        _ => {}
    }
    Ok(plan)
}

/// Has the pods explain an unready Deployment. Returns why the service has failed for good, if it has.
fn assess(
    live: &Object,
    manifests: &Manifests,
    operation: &Operation,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Result<Option<String>, Problem> {
    let Health::Unready(mut problem) = plan.health.clone() else {
        return Ok(None);
    };
    let selector = &manifests.selector;
    if let Some((label, value)) = selector
        .get_key_value(INSTANCE)
        .or(selector.first_key_value())
        && deployment::is_worth_explaining(live, &plan.health)
    {
        let pods = Pods::of(
            live,
            diagnosis::read(
                diagnosis::pods_with(label).only_in(live.namespace()),
                value,
                context,
            )?,
        );
        if let Some(limit) = operation
            .termination
            .backoff_limit
            .map(|limit| limit.max(0))
            && let Some(crash) = pods.current.iter().find_map(|pod| pod.crash_beyond(limit))
        {
            return Ok(Some(format!(
                "it was restarted more than {limit} time(s): {}",
                crash.message
            )));
        }
        problem = deployment::explain(problem, &pods, context)?;
    }
    // Under an update the old pods still serve, so only with none is it a start.
    if problem.reason == deployment::SCALED_TO_ZERO {
        problem.class = Class::Waiting;
    } else if problem.class == Class::Progressing && !deployment::has_available_pod(live) {
        problem.reason = STARTING;
    }
    plan.health = problem.into();
    Ok(None)
}

/// Without the right to see autoscalers, whoever has used the scale subresource counts as one.
fn is_autoscaled(live: &Object, context: &Context<'_>) -> Result<bool, Problem> {
    let autoscalers = Watch::fields(kind::AUTOSCALER, &["spec.scaleTargetRef"])
        .only_in(live.namespace())
        .keys_starting(&[])
        .grouped_by_field("spec.scaleTargetRef.name")
        .optional();
    let found = context
        .optional(|| context.watch_group(autoscalers, live.name()))
        .last_known()
        .unwrap_or_default();
    Ok(found.map_or(live.was_scaled, |found| {
        found
            .iter()
            .any(|it| text(&it.body()["spec"]["scaleTargetRef"]["kind"]) == live.kind.name)
    }))
}
