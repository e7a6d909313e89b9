//! Where the live routes send the traffic.

use std::sync::Arc;

use flotilla_core::status::Field;
use flotilla_core::{Context, Object, Problem, kind};
use serde_json::{Value, json};

use super::acceptance::{self, Acceptance};
use super::pair::belongs_to_canary;
use super::route::WEIGHT;
use super::views::{HttpRouteView, bare_pods};
use crate::istio::VirtualServiceView;
use crate::serving::api::Serving;
use crate::serving::planned::Plan;
use crate::workload::deployment::deployments;
use crate::workload::{children, view_or_default};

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
            plan.status.route = Field::Removed;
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
        let route = children::owned(&children::of(kind), name, context).map(|route| route.meta);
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
pub fn reaches_ready_pods(context: &Context<'_>) -> Result<bool, Problem> {
    let has_bare_pod = context
        .children(&bare_pods())?
        .iter()
        .any(|pod| pod.is_ready());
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
    let mut deployments = context.children(&deployments())?;
    deployments.retain(|deployment| deployment.has_available_pod());
    Ok([false, true].map(|is_canary| {
        deployments
            .iter()
            .any(|deployment| belongs_to_canary(&deployment.meta) == is_canary)
    }))
}

/// Gives a route's second backend, the canary, this weight, and changes nothing else.
fn shift(route: &Object, weight: i32, plan: &mut Plan) {
    if let Some(spec) = spec_with_weight(route, weight) {
        plan.patch(
            route,
            &json!({"metadata": {"annotations": {WEIGHT: weight.to_string()}}, "spec": spec}),
        );
    }
}

fn spec_with_weight(route: &Object, weight: i32) -> Option<Value> {
    if route.kind == kind::HTTP_ROUTE {
        let mut rule = view_or_default::<HttpRouteView>(route)
            .spec
            .rules
            .into_iter()
            .next()?;
        rule.backend_refs.as_mut()?.set_canary_weight(weight);
        Some(json!({"rules": [rule]}))
    } else {
        let mut rule = view_or_default::<VirtualServiceView>(route)
            .spec
            .http
            .into_iter()
            .next()?;
        rule.route.as_mut()?.set_canary_weight(weight);
        Some(json!({"http": [rule]}))
    }
}

fn routes(context: &Context<'_>) -> impl Iterator<Item = Arc<Object>> {
    [kind::HTTP_ROUTE, kind::VIRTUAL_SERVICE]
        .map(|kind| children::all(&children::of(kind), context))
        .into_iter()
        .flatten()
        .map(|route| route.meta)
}

fn weight_in(route: &Object) -> Option<i32> {
    route.annotation(WEIGHT)?.parse().ok()
}
