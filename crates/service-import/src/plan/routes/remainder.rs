//! What is left of a stored route without the endpoints that have been withdrawn. A route stays at that while it waits.

use std::collections::BTreeSet;

use flotilla_core::shapes::json::{count, text};
use serde_json::Value;

use super::rules::{Rules, weight};
use crate::plan::import::Import;
use crate::plan::stored::{Stored, StoredRoute};

/// Whether the sidecars' route reaches any of the import's endpoints, by itself or through a gateway.
pub fn is_live(import: &Import<'_>, stored: &Stored<'_, '_>) -> bool {
    let Some(route) = stored.route.as_ref().filter(|route| !route.is_edited()) else {
        return false;
    };
    let picker = match stored.gateway_in_use() {
        Some(gateway) => stored
            .gateway_route
            .as_ref()
            .filter(|route| route.is_bound_to(&gateway)),
        None => Some(route),
    };
    picker.is_some_and(|picker| {
        !picker.is_edited() && !lasting_hosts(picker, import, stored).is_empty()
    })
}

/// `None` if the route leads to no entry that lasts.
pub fn of(route: &StoredRoute, import: &Import<'_>, stored: &Stored<'_, '_>) -> Option<Rules> {
    let lasting = lasting_hosts(route, import, stored);
    if lasting.is_empty() || route.is_edited() {
        return None;
    }
    let mut rules = Rules::of(&route.object);
    for list in [&mut rules.http, &mut rules.tcp] {
        list.retain_mut(|rule| {
            let Some(targets) = rule.get_mut("route").and_then(Value::as_array_mut) else {
                return false;
            };
            targets.retain(|target| lasting.contains(text(&target["destination"]["host"])));
            let total = targets.len();
            for (index, target) in targets
                .iter_mut()
                .enumerate()
                .filter(|(_, it)| count(&it["weight"]) > 0)
            {
                target["weight"] = weight(index, total).into();
            }
            total > 0
        });
    }
    Some(rules)
}

/// A destination with a weight is one endpoint, and one without is a pool.
fn lasting_hosts<'a>(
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
