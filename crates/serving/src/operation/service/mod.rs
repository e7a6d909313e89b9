//! A run that serves: a Deployment, a Service and perhaps a route.

mod autoscaler;
mod exits;
mod manifests;
mod names;

use flotilla_core::marks::TEMPLATE;
use flotilla_core::{Child, Class, Context, Health, Object, Only, Problem, kind};
use serde_json::json;

use self::exits::BACKOFF_LIMIT_EXCEEDED;
use self::manifests::{Manifests, NAME_LABEL, external_name};
pub use self::names::claimants;
use super::api::{Operation, ServiceSpec, State};
use super::culling::{self, CULLED};
use super::deadline::DEADLINE_EXCEEDED;
use super::history::{self, FAILED, Plan, STARTING, STOPPED};
use super::route;
use super::settings::Settings;
use super::template::{self, INSTANCE};
use crate::workload::deployment::{self, Deployment, Pods, deployments};
use crate::workload::service::services;
use crate::workload::{children, claim, diagnosis};

/// Polyaxon serves the `-ext` Service without a login, so it is deleted even if the run has ended or the spec is invalid.
pub fn delete_external_service(context: &Context<'_>, plan: &mut Plan) {
    children::owned(
        &children::of(kind::SERVICE),
        &external_name(context.resource()),
        context,
    )
    .iter()
    .for_each(|service| plan.delete(&service.meta));
}

/// A service that we have ended must not run on for as long as its resource is kept.
pub fn stop_after(ending: &State, operation: &Operation, context: &Context<'_>, plan: &mut Plan) {
    let has_exited = operation.variant.rules.services_end && ending.r#type != STOPPED;
    if has_exited || [DEADLINE_EXCEEDED, BACKOFF_LIMIT_EXCEEDED, CULLED].contains(&&*ending.reason)
    {
        for deployment in children::all(&deployments(), context) {
            plan.patch(&deployment.meta, &json!({"spec": {"replicas": 0}}));
        }
    }
}

/// Adopts the children of this run that have no owner, whether or not the spec still asks for them.
pub fn adopt(context: &Context<'_>) {
    let resource = context.resource();
    if children::adopt(
        &deployments(),
        resource.name(),
        |it| was_made_for(it, resource),
        context,
    )
    .is_some()
    {
        children::adopt(
            &children::of(kind::VIRTUAL_SERVICE),
            resource.name(),
            |_| true,
            context,
        );
    }
    // Without a run's ID, nothing tells these from the Services of a Serving.
    for name in [resource.name(), &external_name(resource)]
        .into_iter()
        .filter(|_| resource.label(INSTANCE).is_some())
    {
        children::adopt(
            &children::of(kind::SERVICE),
            name,
            |service| template::is_same_run(&service.meta, resource),
            context,
        );
    }
}

fn was_made_for(deployment: &Deployment, operation: &Object) -> bool {
    template::is_same_run(&deployment.meta, operation)
        && claim::selected_serving(deployment).as_deref() == operation.label(claim::SERVING_LABEL)
}

pub fn plan(
    spec: &ServiceSpec,
    operation: &Operation,
    settings: &Settings,
    context: &Context<'_>,
) -> Result<Plan, Problem> {
    let (resource, rules) = (context.resource(), &operation.variant.rules);
    if let Some(conflict) = claim::conflict(
        resource.name(),
        |it| was_made_for(it, resource),
        claimants,
        context,
    ) {
        let mut plan = Plan::unchanged(conflict);
        claim::release(resource.name(), context, &mut plan);
        if spec.is_external {
            delete_external_service(context, &mut plan);
        }
        return Ok(plan);
    }
    adopt(context);
    let live = children::require(
        &deployments(),
        resource.name(),
        |it| was_made_for(it, resource),
        context,
    )?;
    let mut plan = Plan::new(deployment::health(live.as_ref()));
    let manifests = Manifests::new(spec, resource, live.as_ref(), &mut plan)?;

    let mut replicas = Some(manifests.replicas);
    if let Some(live) = &live {
        // A container may be running again before its Deployment is seen to be unready, so these pods are always read.
        if rules.services_end && deployment::is_observed(live) {
            let pods = exited_pods(live, &manifests, context).current;
            if let Some(end) = exits::ending(&pods, spec, live.replicas(), operation) {
                return Ok(end);
            }
        }
        if let Some(cause) = diagnose(live, &manifests, operation, context, &mut plan) {
            return Ok(history::end(FAILED, BACKOFF_LIMIT_EXCEEDED, cause));
        }
        plan.status.has_started = true;
        let (present, was_scaled) = (live.replicas(), live.was_scaled());
        if (was_scaled || present != manifests.replicas) && autoscaler::targets(live, context) {
            // Leaving the field out before the autoscaler has written it would reset it to 1.
            replicas = (!was_scaled).then_some(present);
        }
    }
    // A Deployment also leaves the cache when it loses our label. Its selector may not be the one that a new Deployment
    // gets, so until it or its Service shows which it has, children are only created or labelled.
    let service = &manifests.service_name;
    let live_service = children::owned(&services(), service, context);
    let is_seen = live.is_some();
    let knows_selector = is_seen
        || live_service
            .as_ref()
            .is_some_and(|it| it.selects_by(NAME_LABEL));
    let guarded = |child: Child| {
        if knows_selector {
            child
        } else {
            child.unless_changed(None)
        }
    };
    match live.filter(|live| manifests.would_restart_adopted(live)) {
        None => plan.apply(guarded(manifests.deployment(replicas).part("workload"))),
        Some(live) => {
            let count = replicas.unwrap_or_else(|| live.replicas());
            plan.keep(&live.meta);
            plan.patch(
                &live.meta,
                &json!({"metadata": {"annotations": {TEMPLATE: manifests.template}}, "spec": {"replicas": count}}),
            );
        }
    }
    match live_service {
        Some(present) if !is_seen => plan.keep(&present.meta),
        _ => plan.apply(guarded(manifests.service(rules).part("service"))),
    }

    // A route finds its Service by name, so it is applied only once that Service is ours.
    match &settings.routes {
        Some(routes)
            if children::require(&children::of(kind::SERVICE), service, |_| true, context)?
                .is_some() =>
        {
            routes.plan(service, manifests.ports[0], context, &mut plan);
        }
        Some(_) if !context.is_taken(kind::SERVICE, resource.namespace(), service) => {
            plan.keep_part(route::PART)
        }
        _ => {}
    }
    let target = culling::Target {
        service,
        ports: &manifests.ports,
        is_external: spec.is_external,
    };
    Ok(culling::plan(
        &target,
        operation,
        &settings.prober,
        context,
        plan,
    ))
}

/// This watch lasts as long as any service does, so all namespaces share it, and it holds no pod that is well.
fn exited_pods(live: &Deployment, manifests: &Manifests, context: &Context<'_>) -> Pods {
    let Some(name) = manifests.selector.get(NAME_LABEL) else {
        return pods(live, manifests, context);
    };
    let source = diagnosis::pods()
        .label_selector(NAME_LABEL)
        .only(Only::Exited);
    let exited = diagnosis::read(&source, live.namespace(), (NAME_LABEL, name), context);
    Pods::of(live, exited)
}

fn pods(live: &Deployment, manifests: &Manifests, context: &Context<'_>) -> Pods {
    let selector = &manifests.selector;
    let read = |(label, value): (&String, &String)| {
        let source = diagnosis::pods()
            .label_selector(label)
            .only_in(live.namespace());
        diagnosis::read(&source, live.namespace(), (label, value), context)
    };
    // The instance label is also on the pods of every job, and of most Helm charts.
    let label = [NAME_LABEL, INSTANCE]
        .into_iter()
        .find_map(|label| selector.get_key_value(label))
        .or(selector.first_key_value());
    Pods::of(live, label.map(read).unwrap_or_default())
}

/// Sets the health of an unready Deployment from its pods. Returns the cause if they have exceeded the backoff limit.
fn diagnose(
    live: &Deployment,
    manifests: &Manifests,
    operation: &Operation,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Option<String> {
    let Health::Unready(mut problem) = plan.health.clone() else {
        return None;
    };
    if deployment::is_worth_explaining(live, &plan.health) {
        let pods = pods(live, manifests, context);
        if !operation.variant.rules.services_end
            && let Some(limit) = operation.termination.backoff_limit.map(|it| it.max(0))
            && let Some(crash) = pods.current.iter().find_map(|pod| pod.crash_beyond(limit))
        {
            return Some(format!(
                "it was restarted more than {limit} time(s): {}",
                crash.message
            ));
        }
        problem = deployment::explain(problem, &pods, context);
    }
    // During an update the old pods still serve, so the state is `Starting` only while no pod is available.
    if problem.reason == deployment::SCALED_TO_ZERO {
        problem.class = Class::Waiting;
    } else if problem.class == Class::Progressing && !live.has_available_pod() {
        problem.reason = STARTING;
    }
    plan.health = problem.into();
    None
}
