//! Where a live route sends the traffic, and whether its gateway follows it.

use std::sync::Arc;

use flotilla_core::shapes::json::{count, items, text};
use flotilla_core::{Context, Object, Plan, Problem, kind};
use serde_json::{Value, json};

use super::route::WEIGHT;
use crate::workload::children;

/// Unknown while two routes disagree, as when one kind replaces the other.
pub fn canary_weight(name: &str, context: &Context<'_>) -> Option<i32> {
    let routes = [kind::HTTP_ROUTE, kind::VIRTUAL_SERVICE].into_iter().flat_map(|kind| children::all(kind, context));
    let mut weights = routes.filter(|route| route.name() == name).map(|route| route.annotation(WEIGHT)?.parse().ok());
    let first = weights.next().unwrap_or(Some(0));
    first.filter(|_| weights.all(|other| other == first))
}

/// Sends all of a route's traffic to its first backend, the stable one, and changes nothing else.
pub fn withdraw_canary(route: &Object, plan: &mut Plan) {
    let (rules, backends) = if route.kind == kind::HTTP_ROUTE { ("rules", "backendRefs") } else { ("http", "route") };
    let mut rule = route.body()["spec"][rules][0].clone();
    if let Some(Value::Object(mut stable)) = rule[backends].get(0).cloned() {
        stable.insert("weight".into(), 100.into());
        rule[backends] = json!([stable]);
        plan.edit(route, &json!({"metadata": {"annotations": {WEIGHT: "0"}}, "spec": {rules: [rule]}}));
    }
}

pub fn with_canary(context: &Context<'_>) -> Vec<Arc<Object>> {
    let routes = [kind::HTTP_ROUTE, kind::VIRTUAL_SERVICE].into_iter().flat_map(|kind| children::all(kind, context));
    routes.filter(|route| route.annotation(WEIGHT).is_some_and(|weight| weight != "0")).collect()
}

/// What a Gateway has against the route. One that says nothing is taken to agree.
pub fn refusal(name: &str, context: &Context<'_>) -> Option<Problem> {
    let route = children::owned(kind::HTTP_ROUTE, name, context)?;
    let body = route.body();
    let refused =
        items(&body["status"]["parents"]).flat_map(|parent| items(&parent["conditions"])).find(|condition| {
            ["Accepted", "ResolvedRefs"].contains(&text(&condition["type"]))
                && condition["status"] == "False"
                && count(&condition["observedGeneration"]) == route.generation
        })?;
    let message = format!("HTTPRoute {name}: {}: {}", text(&refused["reason"]), text(&refused["message"]));
    Some(Problem::waiting("RouteNotAccepted", message))
}
