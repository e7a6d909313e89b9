//! A service Operation: a Deployment, a Service and perhaps a route. It never succeeds, and runs until it is stopped.

mod manifests;

use flotilla_core::marks::TEMPLATE;
use flotilla_core::shapes::json::text;
use flotilla_core::{Class, Context, Health, Object, Plan, Problem, Watch, kind};
use serde_json::json;

use self::manifests::Manifests;
use super::api::{Operation, ServiceSpec, State};
use super::history::{self, FAILED, STARTING, STOPPED};
use super::route::RouteSettings;
use super::template::INSTANCE;
use crate::workload::deployment::{self, Pods};
use crate::workload::{after, diagnosis};

const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";
const BACKOFF_LIMIT_EXCEEDED: &str = "BackoffLimitExceeded";

/// The plan that stops a service, if its time is up. That holds whatever has become of its spec.
pub fn within_deadline(operation: &Operation, context: &Context<'_>, plan: impl FnOnce() -> Plan) -> Plan {
    let Some((limit, start)) = operation.deadline().zip(operation.status.started()) else { return plan() };
    let end = after(start, limit);
    if end <= context.now() {
        return history::end(
            STOPPED,
            DEADLINE_EXCEEDED,
            format!("Operation stopped, as its deadline of {limit} s ran out"),
        );
    }
    let mut plan = plan();
    plan.wake_at(end);
    plan
}

/// The `-ext` Service is a door with no login. It closes even if the run has ended, or the rest of an edit is refused.
pub fn close_door(operation: &Operation, context: &Context<'_>, plan: &mut Plan) {
    if !operation.service_spec.as_ref().is_some_and(|spec| spec.is_external) {
        let external = format!("{}-ext", context.resource().name());
        context
            .optional(|| context.children(kind::SERVICE))
            .value
            .iter()
            .filter(|it| it.name() == external)
            .for_each(|door| plan.delete(door));
    }
}

/// A service that we have ended must not run on for as long as its Operation is kept.
pub fn stop_after(ending: &State, context: &Context<'_>, plan: &mut Plan) {
    if [DEADLINE_EXCEEDED, BACKOFF_LIMIT_EXCEEDED].contains(&ending.reason.as_str()) {
        for deployment in context.optional(|| context.children(kind::DEPLOYMENT)).value {
            plan.edit(&deployment, &json!({"spec": {"replicas": 0}}));
        }
    }
}

pub fn plan(
    spec: &ServiceSpec,
    operation: &Operation,
    routes: Option<&RouteSettings>,
    context: &Context<'_>,
) -> Result<Plan, Problem> {
    let resource = context.resource();
    let live = context.child(kind::DEPLOYMENT, resource.name())?;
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
            plan.edit(
                &live,
                &json!({"metadata": {"annotations": {TEMPLATE: manifests.template}}, "spec": {"replicas": count}}),
            );
        }
    }
    plan.apply(manifests.service().part("service"));

    // A route finds its Service by name, and must not open a way to someone else's.
    let service = &manifests.service_name;
    match routes {
        Some(routes) if context.child(kind::SERVICE, service)?.is_some() => {
            plan.apply(routes.virtual_service(resource, service, manifests.ports[0]).part("route"));
        }
        Some(_) if !context.is_taken(kind::SERVICE, resource.namespace(), service) => plan.keep_part("route"),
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
    let Health::Unready(mut problem) = plan.health.clone() else { return Ok(None) };
    let selector = &manifests.selector;
    if let Some((label, value)) = selector.get_key_value(INSTANCE).or(selector.first_key_value())
        && deployment::is_worth_explaining(live, &plan.health)
    {
        let pods =
            Pods::of(live, diagnosis::read(diagnosis::pods_with(label).only_in(live.namespace()), value, context)?);
        if let Some(limit) = operation.termination.backoff_limit.map(|limit| limit.max(0))
            && let Some(crash) = pods.current.iter().find_map(|pod| pod.crash_beyond(limit))
        {
            return Ok(Some(format!("it was restarted more than {limit} time(s): {}", crash.message)));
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
    let found = context.optional(|| context.watch_group(autoscalers, live.name())).last_known().unwrap_or_default();
    Ok(found.map_or(live.was_scaled, |found| {
        found.iter().any(|it| text(&it.body()["spec"]["scaleTargetRef"]["kind"]) == live.kind.name)
    }))
}
