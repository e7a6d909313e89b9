//! The hosts that an import is routed for. An egress gateway serves every namespace, so there each host has one holder.

pub mod entries;
pub mod index;

use std::collections::BTreeSet;

use flotilla_core::{Context, Key, Problem, kind};
use serde_json::json;

use self::index::{Claim, creation_order, imports};
use super::endpoints::{canonical, host_fault};
use super::faults::first_of;
use super::import::Import;
use super::mode::{Gateway, expanded};
use super::status::Plan;
use super::stored::is_at_gateway;
use crate::views::virtual_service::{Binding, own_routes};

pub const HOST_CONFLICT: &str = "HostConflict";

/// Returns the hosts that the import may route, and reports those that it may not.
pub fn hosts(
    import: &Import<'_>,
    aliases: &[String],
    plan: &mut Plan,
    context: &Context<'_>,
) -> Result<Vec<String>, Problem> {
    let faults: Vec<String> = aliases
        .iter()
        .filter_map(|alias| host_fault(alias))
        .collect();
    if !faults.is_empty() {
        plan.warn(
            "AliasSkipped",
            format!("spec.aliases: {}", first_of(&faults)),
        );
    }
    let own = [
        ("spec.dnsName", import.dns_name),
        ("metadata.name", import.resource.name()),
    ];
    let aliases = aliases.iter().filter(|alias| host_fault(alias).is_none());
    let namespace = import.resource.namespace();

    let (mut hosts, mut seen) = (Vec::new(), BTreeSet::new());
    for (field, host) in own
        .into_iter()
        .chain(aliases.map(|alias| ("spec.aliases", alias.as_str())))
    {
        // Istio refuses a repeated host, and expands a short one before it compares.
        let full = expanded(host, namespace);
        if !seen.insert(canonical(&full)) {
            continue;
        }
        let Some(gateway) = &import.gateway else {
            hosts.push(host.to_owned());
            continue;
        };
        let Some(holder) = other_holder(gateway, &full, context)? else {
            if let Some(paused) =
                paused_holder(gateway, &full, context)?.filter(|_| plan.health.problem().is_none())
            {
                let message = format!(
                    "{field}: the import {paused} is paused, and its route still has {full}"
                );
                plan.health = Problem::waiting(HOST_CONFLICT, message).into();
            }
            hosts.push(full);
            continue;
        };
        let message = format!(
            "{field}: the import {holder} has {full} on {}, so it is not routed for this one",
            gateway.name
        );
        if field == "spec.aliases" || plan.health.problem().is_some() {
            plan.warn(HOST_CONFLICT, message);
        } else {
            plan.health = Problem::terminal(HOST_CONFLICT, message).into();
        }
    }
    Ok(hosts)
}

/// Returns the import that holds `host` on the gateway, unless that is this one or none.
///
/// A host belongs to the import that it is named after. Any other host stays with the import that already routes it, so
/// that nobody can take it by editing an older import. A host that nobody routes goes to the oldest import that asks.
fn other_holder(
    gateway: &Gateway,
    host: &str,
    context: &Context<'_>,
) -> Result<Option<Key>, Problem> {
    let (import, claim) = (context.resource(), Claim::new(&gateway.reference(), host));
    if let Some(named) = named_import(&claim, context)? {
        return Ok((named != import.key).then_some(named));
    }
    let (own, others): (Vec<_>, Vec<_>) = claim
        .routes(context)?
        .into_iter()
        .map(|route| route.meta)
        .partition(|route| route.owner_key() == Some(&import.key));
    for (route, owner) in others
        .iter()
        .filter_map(|route| Some((route, route.owner_key()?)))
    {
        let has_precedence = match (
            own.first(),
            context.get(&imports(), &owner.namespace, &owner.name)?,
        ) {
            (None, _) => true,
            (Some(_), Some(other)) => creation_order(&other.meta) < creation_order(import),
            // Another instance serves that import. It sees only our route, so both instances compare the routes.
            (Some(own), None) => creation_order(route) < creation_order(own),
        };
        if has_precedence {
            return Ok(Some(owner.clone()));
        }
    }
    if !own.is_empty() {
        return Ok(None);
    }
    Ok(claim
        .imports(context)?
        .into_iter()
        .map(|other| other.meta)
        .filter(|other| !other.deleting && creation_order(other) < creation_order(import))
        .min_by_key(|other| creation_order(other))
        .map(|oldest| oldest.key.clone()))
}

/// Returns the import that a host is named after, as in `NAME.NAMESPACE.svc.…`, if it asks for that host on the gateway.
/// An import that another instance serves is known only by its route.
fn named_import(claim: &Claim, context: &Context<'_>) -> Result<Option<Key>, Problem> {
    let [name, namespace, "svc", _, ..] = claim.host().split('.').collect::<Vec<_>>()[..] else {
        return Ok(None);
    };
    let key = Key::new(namespace, name);
    let asks = claim
        .imports(context)?
        .iter()
        .any(|import| import.meta.key == key && !import.meta.deleting);
    let routes = claim
        .routes(context)?
        .iter()
        .any(|route| route.meta.owner_key() == Some(&key));
    Ok((asks || routes).then_some(key))
}

/// Returns a paused import whose route has `host`. That route keeps the host, and the gateway follows the older of two.
fn paused_holder(
    gateway: &Gateway,
    host: &str,
    context: &Context<'_>,
) -> Result<Option<Key>, Problem> {
    for route in Claim::new(&gateway.reference(), host).routes(context)? {
        if let Some(owner) = route
            .meta
            .owner_key()
            .filter(|owner| **owner != context.resource().key)
            && context
                .get(&imports(), &owner.namespace, &owner.name)?
                .is_some_and(|import| import.meta.is_paused())
        {
            return Ok(Some(owner.clone()));
        }
    }
    Ok(None)
}

/// Removes the hosts that are named after other imports from a gateway route that the plan does not apply, such as that
/// of an invalid import.
pub fn release_hosts_of_others(context: &Context<'_>, plan: &mut Plan) -> Result<(), Problem> {
    let import = context.resource();
    let applied: Vec<Key> = plan
        .manifests(kind::VIRTUAL_SERVICE)
        .iter()
        .map(|it| Key::of(&it["metadata"]))
        .collect();
    let routes = context
        .optional(|| context.children(&own_routes().metadata()))
        .value;
    for route in routes
        .iter()
        .map(|route| &route.meta)
        .filter(|route| is_at_gateway(route, import) && !applied.contains(&route.key))
    {
        let Binding { hosts, gateways } = Binding::of(route);
        let mut left = hosts.clone();
        for (gateway, host) in gateways
            .iter()
            .flat_map(|gateway| hosts.iter().map(move |host| (gateway, host)))
        {
            if named_import(&Claim::new(gateway, host), context)?
                .is_some_and(|named| named != import.key)
            {
                left.retain(|other| other != host);
            }
        }
        if left.len() < hosts.len() {
            if left.is_empty() {
                plan.delete(route)
            } else {
                plan.patch(route, &json!({"spec": {"hosts": left}}))
            }
        }
    }
    Ok(())
}

/// Whether any other import asks for a host on the gateway, or routes it there.
pub fn is_wanted_by_another(
    gateway: &Gateway,
    host: &str,
    context: &Context<'_>,
) -> Result<bool, Problem> {
    let (import, claim) = (
        &context.resource().key,
        Claim::new(&gateway.reference(), host),
    );
    Ok(claim
        .imports(context)?
        .iter()
        .any(|other| other.meta.key != *import)
        || claim
            .routes(context)?
            .iter()
            .any(|route| route.meta.owner_key() != Some(import)))
}

/// Whether `hosts` has this one, in any spelling.
pub fn includes(hosts: &[String], host: &str) -> bool {
    hosts
        .iter()
        .any(|other| canonical(other) == canonical(host))
}
