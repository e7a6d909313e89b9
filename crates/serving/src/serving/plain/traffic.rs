//! Where the live routes send the traffic.

use std::sync::Arc;

use flotilla_core::{Context, Object, Plan, Problem, kind};
use serde_json::{Value, json};

use super::acceptance::{self, Acceptance};
use super::pair::is_canarys;
use super::route::WEIGHT;
use crate::serving::api::Serving;
use crate::workload::{children, deployment};

pub struct Traffic {
    /// The canary's weight in the route. It is unknown while two routes disagree, as when one kind replaces the other.
    weight: Option<i32>,
    pub acceptance: Acceptance,
}

impl Traffic {
    pub fn observe(name: &str, serving: &Serving, context: &Context<'_>, plan: &mut Plan) -> Self {
        let mut weights = routes(context)
            .filter(|route| route.name() == name)
            .map(|route| weight_in(&route));
        let first = weights.next().unwrap_or(Some(0));
        let weight = first.filter(|_| weights.all(|other| other == first));
        let Some(given) = &serving.spec.route else {
            plan.set_status("route", Value::Null);
            return Self {
                weight,
                acceptance: Acceptance::default(),
            };
        };
        let kind = if given.parent_refs.is_empty() {
            kind::VIRTUAL_SERVICE
        } else {
            kind::HTTP_ROUTE
        };
        let route = children::owned(kind, name, context);
        Self {
            weight,
            acceptance: Acceptance::of(route.as_deref(), serving, context, plan),
        }
    }

    /// The canary's weight, while the gateway follows it.
    pub fn routed(&self) -> Option<i32> {
        self.weight.filter(|_| self.acceptance.problem.is_none())
    }

    /// A route that no gateway follows sends the canary nothing either, and must not keep it for ever.
    pub fn is_withdrawn(&self) -> bool {
        self.weight == Some(0) && !self.acceptance.lags
    }

    /// An HTTPRoute that nobody accepts has no URL. One that clients already use lasts while a change is on its way.
    pub fn confirm(&self, url: String, Serving { spec, status }: &Serving) -> Option<String> {
        let needs_gateway = spec
            .route
            .as_ref()
            .is_some_and(|route| !route.parent_refs.is_empty());
        let lasts = self.acceptance.is_settling() && url == status.url;
        (!needs_gateway || self.acceptance.is_followed || lasts).then_some(url)
    }
}

/// Whether each side that gets requests has a pod for them.
pub fn reaches_ready_pods(has_bare_pod: bool, context: &Context<'_>) -> Result<bool, Problem> {
    let [has_stable, has_canary] = available_sides(context)?;
    let has_stable = has_stable || has_bare_pod;
    let is_served = |route: Arc<Object>| match weight_in(&route).unwrap_or(0) {
        0 => has_stable,
        100 if route.kind != kind::HTTP_ROUTE || acceptance::is_accepted(&route) => has_canary,
        _ => has_stable && has_canary,
    };
    Ok(routes(context)
        .map(is_served)
        .reduce(|one, other| one && other)
        .unwrap_or(has_stable))
}

/// While the spec, or the route that it asks for, is refused, a side that cannot answer still loses its traffic.
pub fn bypass_dead_side(
    is_spec_refused: bool,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Result<(), Problem> {
    for route in routes(context).filter(|route| weight_in(route).is_some_and(|weight| weight > 0)) {
        match available_sides(context)? {
            [_, false] => shift(&route, 0, plan),
            [false, true] if is_spec_refused => shift(&route, 100, plan),
            _ => {}
        }
    }
    Ok(())
}

/// Whether the stable side has a ready pod, and whether the canary has.
fn available_sides(context: &Context<'_>) -> Result<[bool; 2], Problem> {
    let mut deployments = context.children(kind::DEPLOYMENT)?;
    deployments.retain(|deployment| deployment::has_available_pod(deployment));
    Ok([false, true].map(|is_canary| {
        deployments
            .iter()
            .any(|deployment| is_canarys(deployment) == is_canary)
    }))
}

/// Gives a route's second backend, the canary, this weight, and changes nothing else.
fn shift(route: &Object, weight: i32, plan: &mut Plan) {
    let (rules, backends) = if route.kind == kind::HTTP_ROUTE {
        ("rules", "backendRefs")
    } else {
        ("http", "route")
    };
    let mut rule = route.body()["spec"][rules][0].take();
    let Some(backends) = rule.get_mut(backends).and_then(Value::as_array_mut) else {
        return;
    };
    backends.truncate(if weight == 0 { 1 } else { 2 });
    for (backend, share) in backends
        .iter_mut()
        .filter_map(Value::as_object_mut)
        .zip([100 - weight, weight])
    {
        backend.insert("weight".into(), share.into());
    }
    plan.patch(route, &json!({"metadata": {"annotations": {WEIGHT: weight.to_string()}}, "spec": {rules: [rule]}}));
}

fn routes(context: &Context<'_>) -> impl Iterator<Item = Arc<Object>> {
    [kind::HTTP_ROUTE, kind::VIRTUAL_SERVICE]
        .map(|kind| children::all(kind, context))
        .into_iter()
        .flatten()
}

fn weight_in(route: &Object) -> Option<i32> {
    route.annotation(WEIGHT)?.parse().ok()
}
