//! The plain backend: a Deployment and a Service, and a second pair of them for a canary.

mod manifests;
mod route;
mod scale;
mod traffic;

use std::sync::Arc;

use flotilla_core::marks::TEMPLATE;
use flotilla_core::shapes::json::count;
use flotilla_core::{Class, Context, Health, Object, Plan, Problem, kind, names};

use self::manifests::{Pair, Workload};
use self::route::Route;
use super::api::{Service, Serving};
use super::canary::{self, Canary, Scene, Side};
use super::checkpoint;
use crate::workload::claim::{self, SERVING_LABEL as LABEL};
use crate::workload::deployment::{self, Pods, SCALED_TO_ZERO};
use crate::workload::{PodSpec, children, diagnosis};

pub const SUSPENDED: &str = "Suspended";
/// The minor version of Kubernetes that first took a `preStop` sleep by default.
const SLEEP_HOOK_SINCE: u32 = 30;

pub fn selector(serving: &Object) -> String {
    format!("{LABEL}={}", names::label_value(serving.name()))
}

/// Whether a template runs, is on trial or has failed its trial.
fn is_known(template: &str, Serving { status, .. }: &Serving, context: &Context<'_>) -> Result<bool, Problem> {
    Ok(context.children(kind::DEPLOYMENT)?.iter().any(|deployment| deployment.annotation(TEMPLATE) == Some(template))
        || status.canary.iter().any(|rollout| rollout.template == template)
        || status.rejected_templates.iter().any(|rejection| rejection.template == template))
}

pub fn plan(
    name: &str,
    mut pod: PodSpec,
    service: &Service,
    serving: &Serving,
    context: &Context<'_>,
) -> Result<Plan, Problem> {
    let (spec, resource) = (&serving.spec, context.resource());
    let mut plan = Plan::default();
    pod.fit_for_deployment();
    let mut workload = Workload::new(pod.finish(&mut plan, "Deployment"), service, spec)?;
    let route = Route::new(spec, service, context)?;
    let pairs = [Pair::stable(name, resource), Pair::canary(name, resource)];
    let [stable, canary] = [Live::read(&pairs[0], context)?, Live::read(&pairs[1], context)?];
    // A template from before the cluster had the hook stays as it was: its pods are not replaced, nor is a failed one tried again.
    if !(context.predates(SLEEP_HOOK_SINCE) || is_known(&workload.template, serving, context)?) {
        workload.drain_before_stopping();
    }
    // Knative has a Service of its own under this name, which has to go before ours can come.
    let knative = children::owned(kind::KNATIVE_SERVICE, name, context);

    let has_canary = canary.deployment.is_some() || canary.service.is_some();
    if stable.deployment.is_none()
        && let Some(waiting) =
            checkpoint::await_stable((kind::DEPLOYMENT, name), &workload.template, has_canary, serving, context)
                .or_else(|| scale::await_deployment(name, serving, context))
    {
        return Ok(waiting);
    }
    if stable.deployment.is_none()
        && spec.canary.is_some()
        && let Some(old) = children::owned(kind::DEPLOYMENT, &serving.status.r#ref, context)
        && old.annotation(TEMPLATE) != Some(&workload.template)
    {
        return Err(Problem::invalid(
            "spec.name",
            "cannot change while the template awaits its canary, or has failed it",
        ));
    }

    let replicas = scale::Replicas::new(spec, stable.deployment.as_deref())?;
    let (health, stable_side) = stable.assess(false, context)?;
    let (_, canary_side) = canary.assess(true, context)?;
    let refusal = route.as_ref().and_then(Route::conflict).or_else(|| traffic::refusal(name, context));
    let scene = Scene {
        wanted: &workload.template,
        stable: stable_side.map(|side| side.or_template(&workload.template)),
        canary: canary_side,
        // A route that is not accepted carries nothing, so it tries nothing out.
        routed: traffic::canary_weight(name, context).filter(|weight| *weight == 0 || refusal.is_none()),
        replicas: replicas.wanted,
    };
    let orders = canary::advance(serving, &scene, context, &mut plan);
    plan.health = match (orders.health_or(health.clone()), refusal) {
        _ if spec.suspend => Health::ready(SUSPENDED, "spec.suspend is true, so no pod runs"),
        // Trouble with the stable pods is graver than any news of a canary.
        _ if health.problem().is_some_and(Problem::is_warning) => health,
        (news, Some(refusal)) if !news.problem().is_some_and(Problem::is_warning) => refusal.into(),
        (news, _) if news.reason() == SCALED_TO_ZERO => Health::ready(SCALED_TO_ZERO, news.message()),
        (news, _) => news,
    };

    replicas.set(orders.updates_stable, &mut plan);
    match &stable.deployment {
        Some(live) if !orders.updates_stable => plan.keep(live),
        _ => plan.apply(workload.deployment(stable.pair, replicas.applied)),
    }
    if let Some(autoscaling) = &spec.autoscaling {
        let floor = serving.status.canary.as_ref().map(|rollout| rollout.replicas);
        plan.apply(scale::autoscaler(name, autoscaling, floor));
    }
    workload.disruption_budget(stable.pair).into_iter().for_each(|budget| plan.apply(budget));
    match orders.canary {
        Canary::Absent => {}
        Canary::Kept => canary.deployment.iter().chain(&canary.service).for_each(|child| plan.keep(child)),
        Canary::Running(replicas) => match claim::conflict(&canary.pair.name, |it| canary.pair.has_made(it), context) {
            Some(conflict) => plan.health = conflict.into(),
            None => {
                plan.apply(workload.deployment(canary.pair, Some(replicas)));
                plan.apply(workload.service(canary.pair));
            }
        },
    }

    // Whatever served before goes on until the Deployment can: a bare pod, a Knative Service, children of another name.
    let has_taken_over = stable.deployment.as_deref().is_some_and(|live| {
        deployment::has_available_pod(live) || replicas.wanted == 0 || workload.stops_old_pods_first()
    });
    match knative {
        _ if !has_taken_over => keep_predecessors(&pairs, context, &mut plan),
        Some(ref old) => plan.delete(old),
        None => {}
    }
    let kept_service = stable.service.as_deref().filter(|_| !orders.updates_stable);
    let kept_port = kept_service.and_then(|live| workload.outdated_port(live));
    match kept_service.filter(|_| kept_port.is_some()) {
        Some(live) => plan.keep(live),
        None if knative.is_none() || has_taken_over => plan.apply(workload.service(stable.pair)),
        None => {}
    }
    plan.report(
        "url",
        route.as_ref().and_then(|route| route.url(context)).unwrap_or_else(|| workload.url(name, resource)),
    );
    match route {
        // A route finds its Service by name, and must not open a way to someone else's.
        Some(route) if stable.service.is_some() => {
            route.publish(route.child(name, kept_port, &canary.pair.name, orders.weight), &mut plan)
        }
        Some(_) if !context.is_taken(kind::SERVICE, resource.namespace(), name) => plan.keep_part(route::PART),
        _ => {}
    }
    Ok(plan)
}

/// A canary that cannot answer loses its traffic even while the spec, or the route that it asks for, is refused.
pub fn bypass_dead_canary(context: &Context<'_>, plan: &mut Plan) -> Result<(), Problem> {
    for route in traffic::with_canary(context) {
        let name = Pair::canary(route.name(), context.resource()).name;
        let deployments = context.children(kind::DEPLOYMENT)?;
        if !deployments.iter().any(|canary| canary.name() == name && deployment::has_available_pod(canary)) {
            traffic::withdraw_canary(&route, plan);
        }
    }
    Ok(())
}

fn keep_predecessors(pairs: &[Pair], context: &Context<'_>, plan: &mut Plan) {
    let kinds = [
        kind::POD,
        kind::KNATIVE_SERVICE,
        kind::DEPLOYMENT,
        kind::SERVICE,
        kind::AUTOSCALER,
        kind::DISRUPTION_BUDGET,
        kind::HTTP_ROUTE,
        kind::VIRTUAL_SERVICE,
    ];
    for child in kinds.into_iter().flat_map(|kind| children::all(kind, context)) {
        if kinds[..2].contains(&child.kind) || pairs.iter().all(|pair| pair.name != child.name()) {
            plan.keep(&child);
        }
    }
}

/// What exists of a pair.
struct Live<'a> {
    pair: &'a Pair,
    deployment: Option<Arc<Object>>,
    service: Option<Arc<Object>>,
}

impl<'a> Live<'a> {
    fn read(pair: &'a Pair, context: &Context<'_>) -> Result<Self, Problem> {
        let find = |kind| children::require(kind, &pair.name, |found| pair.has_made(found), context);
        Ok(Self { pair, deployment: find(kind::DEPLOYMENT)?, service: find(kind::SERVICE)? })
    }

    /// A canary's pods are followed even while they are ready, as one crash is enough.
    fn assess(&self, is_canary: bool, context: &Context<'_>) -> Result<(Health, Option<Side>), Problem> {
        let health = deployment::health(self.deployment.as_deref());
        let Some(live) = self.deployment.as_deref() else { return Ok((health, None)) };
        let template = live.annotation(TEMPLATE).unwrap_or_default();
        let mut side = Side {
            template: template.to_owned(),
            ready: health.problem().is_none().then(|| count(&live.body()["status"]["availableReplicas"])),
            is_available: deployment::has_available_pod(live) && self.service.is_some(),
            ..Side::default()
        };
        if !is_canary && !deployment::is_worth_explaining(live, &health) {
            return Ok((health, Some(side)));
        }
        let labelled = diagnosis::read(diagnosis::pods_with(LABEL), &self.pair.label, context)?;
        let pods = Pods::of(live, labelled);
        let mut on_trial = pods.current.iter().filter(|pod| pod.object.label(TEMPLATE) == Some(template));
        side.crash = on_trial.find_map(diagnosis::Pod::crash);
        let Health::Unready(problem) = health else { return Ok((health, Some(side))) };
        // A canary's deadline is kept for each step, and not by its Deployment.
        let class = if is_canary { problem.class.min(Class::Waiting) } else { problem.class };
        let problem = deployment::explain(Problem { class, ..problem }, &pods, context)?;
        side.trouble = Some(problem.clone()).filter(Problem::is_warning);
        Ok((problem.into(), Some(side)))
    }
}

impl Side {
    /// A Deployment that has lost its mark is repaired, and starts no canary.
    fn or_template(self, wanted: &str) -> Self {
        if self.template.is_empty() { Self { template: wanted.to_owned(), ..self } } else { self }
    }
}
