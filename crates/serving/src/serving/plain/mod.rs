//! The plain backend: a Deployment and a Service, and a second pair of them for a canary.

mod acceptance;
mod labels;
mod manifests;
mod pair;
mod relabel;
mod route;
mod scale;
mod template;
mod traffic;
mod views;

use flotilla_core::marks::TEMPLATE;
use flotilla_core::status::Field;
use flotilla_core::{Context, Health, Problem, kind, reason};
use serde_json::json;

use self::labels::Labels;
use self::manifests::Workload;
use self::pair::Pair;
use self::route::Route;
use self::template::Template;
use self::traffic::Traffic;
pub use self::traffic::{bypass_dead_side, reaches_ready_pods};
pub use self::views::{bare_pods, budgets, http_routes};
use super::analysis::Analyst;
use super::api::{Phase, Service, Serving};
use super::canary::{self, Canary, Observed, Side};
use super::checkpoint;
use super::history::{History, Revision};
use super::model::Images;
use super::settings::Settings;
use crate::operation;
use crate::serving::planned::Plan;
use crate::workload::deployment::{SCALED_TO_ZERO, deployments};
use crate::workload::{PodSpec, children, claim};

pub const SUSPENDED: &str = "Suspended";

pub fn plan(
    name: &str,
    mut pod: PodSpec,
    service: &Service,
    serving: &Serving,
    settings: &Settings,
    context: &Context<'_>,
) -> Result<Plan, Problem> {
    let (Serving { spec, status }, resource) = (serving, context.resource());
    let mut plan = Plan::default();
    pod.fit_for_deployment();
    let pod = pod.finish(&mut plan, "Deployment");
    let deployments = context.children(&deployments().metadata())?;
    let templates = (deployments.iter()).map(|live| (&*live.meta, live.annotation(TEMPLATE)));
    let images = Images::new(&settings.model_image, templates);
    let mut workload = Workload::new(service, spec, images)?;
    let route = Route::new(spec, service, context)?;
    let [stable, canary] = &Pair::read(name, context)?;
    let analysis = spec.canary.as_ref().and_then(|it| it.analysis.as_ref());
    let analyst = analysis.map(|analysis| {
        let (prometheus, services) = (settings.prometheus.as_ref(), [name, &canary.name]);
        Analyst::new(analysis, prometheus, resource.namespace(), services)
    });
    let analyst = analyst.transpose()?;
    let history = History::read(kind::DEPLOYMENT, spec, context, &mut plan)?;

    // After a change of name, the Deployment under the old one still has the stable template.
    let running = [name, &status.r#ref]
        .into_iter()
        .find_map(|name| deployments.iter().find(|it| it.name() == name));
    let stable_template = match &running {
        Some(live) => live
            .annotation(TEMPLATE)
            .or(history.latest().map(Revision::fingerprint)),
        None => history
            .latest()
            .filter(|latest| latest.data.template.is_some())
            .map(Revision::fingerprint),
    };
    let is_known = |template: &str| {
        deployments
            .iter()
            .any(|deployment| deployment.annotation(TEMPLATE) == Some(template))
            || status.has_tried(template)
            || history.get(template).is_some()
    };
    let wanted = Template::choose(
        pod,
        (service, spec),
        (stable_template, is_known),
        context,
        &mut plan,
    );

    if stable.deployment.is_none() {
        let has_canary = canary.children().next().is_some();
        let waiting = checkpoint::await_stable(
            (kind::DEPLOYMENT, name),
            &wanted.fingerprint,
            has_canary,
            serving,
            context,
        );
        if let Some(waiting) = waiting.or_else(|| scale::await_deployment(name, serving, context)) {
            return Ok(waiting);
        }
        if spec.canary.is_some()
            && running.is_some()
            && stable_template != Some(&wanted.fingerprint)
        {
            let cause = "cannot change while the template awaits its canary, or has failed it";
            return Err(Problem::invalid("spec.name", cause));
        }
    }

    let replicas = scale::Replicas::new(serving, stable.deployment.as_ref())?;
    let is_promoting = (status.canary.as_ref()).is_some_and(|it| it.phase == Phase::Promoting);
    let (health, stable_side) = match is_promoting && spec.max_extra_pods().is_some() {
        true => pair::excuse_wait_for_room(stable.assess(context)),
        false => stable.assess(context),
    };
    let stable_side = match stable_side {
        // A Deployment that has lost its template annotation is repaired, and starts no canary.
        Some(side) => Some(Side {
            template: stable_template.unwrap_or(&wanted.fingerprint).to_owned(),
            ..side
        }),
        None => stable_template
            .filter(|_| running.is_none())
            .map(Side::missing),
    };
    let (traffic, conflict) = (
        Traffic::observe(name, serving, context, &mut plan),
        route.as_ref().and_then(Route::conflict),
    );
    let observed = Observed {
        wanted: &wanted.fingerprint,
        previous: stable_side
            .as_ref()
            .and_then(|stable| history.previous(&stable.template)),
        is_stable_down: !stable
            .deployment
            .as_ref()
            .is_some_and(|live| live.has_available_pod()),
        stable: stable_side,
        canary: canary.assess(context).1,
        routed: traffic.routed().filter(|_| conflict.is_none()),
        is_withdrawn: traffic.is_withdrawn(),
        has_leftovers: status
            .canary
            .as_ref()
            .is_some_and(|it| canary.has_leftovers(&it.template, context)),
        replicas: replicas.wanted,
    };
    let desired = canary::advance(serving, &observed, analyst.as_ref(), context, &mut plan);
    if let Some(at_a_time) = desired.replaces_in_place {
        workload.replace_in_place(at_a_time);
    }
    plan.health = match spec.suspend {
        true => Health::ready(SUSPENDED, "spec.suspend is true, so no pod runs"),
        false => overall_health(
            desired.health_or(health.clone()),
            health,
            conflict.or(traffic.acceptance.problem.clone()),
        ),
    };
    let copy =
        |template: &str| template::copy(&stable.deployment.as_ref()?.meta, template, context);
    history.record(
        (&observed, &desired),
        &wanted.to_stored(),
        copy,
        context,
        &mut plan,
    );

    let (labels, canary_labels) = labels::choose(
        [stable, canary],
        &wanted.fingerprint,
        serving,
        context,
        &mut plan,
    )?;
    plan.status.selector = Field::Set(labels.as_selector());
    let stored = stable_template
        .filter(|_| !desired.updates_stable)
        .and_then(|it| repair_from(history.get(it)?, stable));
    let template = if desired.updates_stable {
        Some(&wanted)
    } else {
        stored.as_ref()
    };
    replicas.set(template.is_some(), &mut plan);
    match template {
        Some(template) => {
            plan.apply(workload.deployment(stable, &labels, template, replicas.applied))
        }
        None => stable
            .deployment
            .iter()
            .for_each(|live| plan.keep(&live.meta)),
    }
    if let Some(autoscaling) = &spec.autoscaling {
        plan.apply(scale::autoscaler(
            name,
            autoscaling,
            status.canary.as_ref().map(|rollout| rollout.replicas),
        ));
    }
    workload
        .disruption_budget(stable, &labels)
        .into_iter()
        .for_each(|budget| plan.apply(budget));
    plan_canary(
        desired.canary,
        (canary, canary_labels),
        (&workload, &wanted),
        context,
        &mut plan,
    );

    // Whatever served before goes on until the Deployment can: a bare pod, a Knative Service, children of another name.
    let has_taken_over = stable.deployment.as_ref().is_some_and(|live| {
        live.has_available_pod() || replicas.wanted == 0 || workload.stops_old_pods_first()
    });
    let kept_port = plan_service(
        [stable, canary],
        (&workload, &labels),
        has_taken_over,
        desired.updates_stable,
        context,
        &mut plan,
    );

    let url = route
        .as_ref()
        .and_then(|route| route.url(context))
        .unwrap_or_else(|| workload.url(name, resource));
    plan.status.url = traffic.confirm(url, serving).into();
    match route {
        // A route finds its Service by name, and must not open a way to someone else's.
        Some(route) if stable.service.is_some() => {
            route.publish(name, kept_port, &canary.name, &desired, &mut plan)
        }
        Some(_) if !context.is_taken(kind::SERVICE, resource.namespace(), name) => {
            plan.keep_part(route::PART)
        }
        _ => {}
    }
    Ok(plan)
}

/// Picks the health to report. `rollout` is the canary's health if there is a canary, and else the stable side's.
fn overall_health(rollout: Health, stable: Health, route: Option<Problem>) -> Health {
    // A fault of the stable pods matters more than the state of a canary.
    if stable.problem().is_some_and(Problem::is_warning) {
        return stable;
    }
    let rollout = if rollout.reason() == SCALED_TO_ZERO {
        Health::ready(SCALED_TO_ZERO, rollout.message())
    } else {
        rollout
    };
    match (rollout.problem(), route) {
        // The short wait after each change to a route matters less than whatever else is under way.
        (Some(problem), Some(route))
            if problem.is_warning() || route.reason == reason::PROGRESSING =>
        {
            rollout
        }
        (_, route) => route.map_or(rollout, Health::from),
    }
}

/// The stable template while the spec holds another. To apply a copy would take over the fields of others and the
/// server's defaults, so a copy serves only to make the Deployment again.
fn repair_from(revision: &Revision, stable: &Pair) -> Option<Template> {
    let stored = revision
        .data
        .template
        .as_ref()
        .filter(|_| !revision.data.is_copy || stable.deployment.is_none())?;
    Some(Template::from_stored(stored, revision.fingerprint()))
}

/// Plans the stable Service, and the end of whatever served before. Returns the Service's first port if its ports stay
/// as they are, for the sake of pods that keep their template.
fn plan_service(
    [stable, canary]: [&Pair; 2],
    (workload, labels): (&Workload<'_>, &Labels),
    has_taken_over: bool,
    updates_stable: bool,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Option<u16> {
    // Knative has a Service of its own under this name, which has to go before ours can come.
    let knative = children::owned(&children::of(kind::KNATIVE_SERVICE), &stable.name, context);
    match &knative {
        _ if !has_taken_over => keep_predecessors([stable, canary], context, plan),
        Some(old) => plan.delete(&old.meta),
        None => {}
    }
    let kept_service = stable.service.as_ref().filter(|_| !updates_stable);
    let kept_port = kept_service.and_then(|live| workload.outdated_port(live));
    match kept_service.filter(|_| kept_port.is_some()) {
        Some(live) => {
            plan.keep(&live.meta);
            plan.patch(&live.meta, &json!({"spec": {"selector": labels.pods}}));
        }
        None if knative.is_none() || has_taken_over => plan.apply(workload.service(stable, labels)),
        None => {}
    }
    kept_port
}

fn plan_canary(
    order: Canary,
    (canary, labels): (&Pair, Option<Labels>),
    (workload, template): (&Workload<'_>, &Template),
    context: &Context<'_>,
    plan: &mut Plan,
) {
    match (order, labels) {
        (Canary::Absent, _) => {}
        (Canary::Running(replicas), Some(labels)) => {
            match claim::conflict(
                &canary.name,
                |found| canary.has_made(found),
                operation::claimants,
                context,
            ) {
                Some(conflict) => plan.health = conflict.into(),
                None => {
                    plan.apply(workload.deployment(canary, &labels, template, Some(replicas)));
                    plan.apply(workload.service(canary, &labels));
                }
            }
        }
        _ => canary.children().for_each(|child| plan.keep(child)),
    }
    if let (Canary::Resized(replicas), Some(live)) = (order, &canary.deployment) {
        plan.patch(&live.meta, &json!({"spec": {"replicas": replicas}}));
    }
}

fn keep_predecessors(pairs: [&Pair; 2], context: &Context<'_>, plan: &mut Plan) {
    let others = [kind::POD, kind::KNATIVE_SERVICE];
    let kinds = others
        .into_iter()
        .chain([kind::DEPLOYMENT])
        .chain(claim::ACCESSORIES);
    for child in kinds.flat_map(|kind| children::all(&children::of(kind), context)) {
        if others.contains(&child.meta.kind) || pairs.iter().all(|pair| pair.name != child.name()) {
            plan.keep(&child.meta);
        }
    }
}
