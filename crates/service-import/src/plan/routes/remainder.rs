//! A stored route without the endpoints that have been withdrawn. This is applied while the route waits for a switch.

use std::collections::BTreeSet;

use serde_json::json;

use super::rules::{Rules, weight};
use crate::plan::import::Import;
use crate::plan::stored::{Stored, StoredRoute};
use crate::views::virtual_service::Rule;

/// Whether the sidecars' route reaches any of the import's endpoints, by itself or through a gateway.
pub fn is_live(import: &Import<'_>, stored: &Stored<'_, '_>) -> bool {
    let Some(route) = stored.route.as_ref().filter(|route| !route.is_edited()) else {
        return false;
    };
    let backend_route = match stored.gateway_in_use() {
        Some(gateway) => stored
            .gateway_route
            .as_ref()
            .filter(|route| route.is_bound_to(&gateway)),
        None => Some(route),
    };
    backend_route.is_some_and(|backend_route| {
        !backend_route.is_edited() && !remaining_hosts(backend_route, import, stored).is_empty()
    })
}

/// Returns the route's remaining rules, or `None` if it has been edited or none of its destinations remains.
pub fn of(route: &StoredRoute, import: &Import<'_>, stored: &Stored<'_, '_>) -> Option<Rules> {
    let lasting = remaining_hosts(route, import, stored);
    if lasting.is_empty() || route.is_edited() {
        return None;
    }
    let list = |rules: &[Rule]| {
        let narrowed = rules.iter().filter_map(|rule| narrowed(rule, &lasting));
        narrowed.map(|rule| json!(rule)).collect()
    };
    Some(Rules {
        http: list(&route.spec.http),
        tcp: list(&route.spec.tcp),
    })
}

/// Returns the rule with its traffic split between those of `hosts` that it has, or `None` if it has none of them.
fn narrowed(rule: &Rule, hosts: &BTreeSet<&str>) -> Option<Rule> {
    let mut rule = rule.clone();
    let targets = rule.route.as_mut()?;
    targets.retain(|target| hosts.contains(target.host()));
    let total = targets.len();
    for (index, target) in targets.iter_mut().enumerate() {
        if target.has_weight() {
            target.weight = weight(index, total).try_into().ok();
        }
    }
    (total > 0).then_some(rule)
}

/// The route's destinations that have an entry and have not been withdrawn. A destination with a weight is one
/// endpoint, and one without is a pool.
fn remaining_hosts<'a>(
    route: &'a StoredRoute,
    import: &Import<'_>,
    stored: &Stored<'_, '_>,
) -> BTreeSet<&'a str> {
    let current: BTreeSet<&str> = import
        .endpoints
        .iter()
        .map(|endpoint| &*endpoint.host)
        .collect();
    let entries = stored
        .entries_in(route.object.namespace())
        .filter(|entry| !entry.served.is_empty());
    let served: BTreeSet<&str> = entries.map(|entry| entry.spec.host()).collect();
    let is_weighted = route.spec.is_weighted();
    let is_current = |host: &str| {
        if is_weighted {
            current.contains(host)
        } else {
            !current.is_empty()
        }
    };
    route
        .spec
        .destinations()
        .map(|(host, _)| host)
        .filter(|host| served.contains(host) && is_current(host))
        .collect()
}
