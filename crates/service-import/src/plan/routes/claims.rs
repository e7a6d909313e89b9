//! The hosts that an import is routed for. An egress gateway serves every namespace, so there each host has one holder.

use std::collections::BTreeSet;
use std::sync::Arc;

use flotilla_core::{Context, Key, Object, Plan, Problem, kind, names};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{CONTROL_NAMESPACE, SERVICE_IMPORT};
use crate::plan::endpoints::{host_fault, plain};
use crate::plan::faults::first_of;
use crate::plan::import::Import;
use crate::plan::limits::MAX_ALIASES;
use crate::plan::mode::{Gateway, expanded};
use crate::plan::naming;
use crate::plan::stored::is_at_gateway;
use crate::plan::stored::views::{Binding, EntryPort, ImportNames, ServiceEntry, spec_of};

pub const HOST_CONFLICT: &str = "HostConflict";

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
        if !seen.insert(plain(&full)) {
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

/// A host is for the import that it is named after. Any other stays with the import that has a route for it, or else
/// anyone with an old import could take it by an edit. One that nobody routes is for the oldest.
fn other_holder(
    gateway: &Gateway,
    host: &str,
    context: &Context<'_>,
) -> Result<Option<Key>, Problem> {
    let (import, claim) = (context.resource(), &claim(&gateway.reference(), host));
    if let Some(namesake) = namesake(&gateway.reference(), host, context)? {
        return Ok((namesake != import.key).then_some(namesake));
    }
    let (own, others): (Vec<_>, Vec<_>) = context
        .find(kind::VIRTUAL_SERVICE, claim)?
        .into_iter()
        .partition(|route| route.owner_key() == Some(&import.key));
    for (route, owner) in others
        .iter()
        .filter_map(|route| Some((route, route.owner_key()?)))
    {
        let is_stronger = match (
            own.first(),
            context.get(SERVICE_IMPORT, &owner.namespace, &owner.name)?,
        ) {
            (None, _) => true,
            (Some(_), Some(rival)) => seniority(&rival) < seniority(import),
            // Another instance serves that import, and sees no more of ours than the route.
            (Some(own), None) => seniority(route) < seniority(own),
        };
        if is_stronger {
            return Ok(Some(owner.clone()));
        }
    }
    if !own.is_empty() {
        return Ok(None);
    }
    let is_senior = |rival: &Arc<Object>| !rival.deleting && seniority(rival) < seniority(import);
    let claimants = context.find(SERVICE_IMPORT, claim)?.into_iter();
    Ok(claimants
        .filter(is_senior)
        .min_by_key(|rival| seniority(rival))
        .map(|rival| rival.key.clone()))
}

/// The import that a host is named after, as in `NAME.NAMESPACE.svc.…`, if it asks for that host on the gateway. If
/// another instance serves that import, its route tells.
fn namesake(gateway: &str, host: &str, context: &Context<'_>) -> Result<Option<Key>, Problem> {
    let (claim, host) = (&claim(gateway, host), plain(host));
    let [name, namespace, "svc", _, ..] = host.split('.').collect::<Vec<_>>()[..] else {
        return Ok(None);
    };
    let key = Key::new(namespace, name);
    let asks = context
        .find(SERVICE_IMPORT, claim)?
        .iter()
        .any(|import| import.key == key && !import.deleting);
    let routes = context
        .find(kind::VIRTUAL_SERVICE, claim)?
        .iter()
        .any(|route| route.owner_key() == Some(&key));
    Ok((asks || routes).then_some(key))
}

/// A paused import gives up no host, and the gateway follows the older of two routes.
fn paused_holder(
    gateway: &Gateway,
    host: &str,
    context: &Context<'_>,
) -> Result<Option<Key>, Problem> {
    for route in context.find(kind::VIRTUAL_SERVICE, &claim(&gateway.reference(), host))? {
        if let Some(owner) = route
            .owner_key()
            .filter(|owner| **owner != context.resource().key)
            && context
                .get(SERVICE_IMPORT, &owner.namespace, &owner.name)?
                .is_some_and(|import| import.is_paused())
        {
            return Ok(Some(owner.clone()));
        }
    }
    Ok(None)
}

/// Takes the hosts of their namesakes out of a gateway's route that the plan leaves as it is, as an invalid import's does.
pub fn yield_to_namesakes(context: &Context<'_>, plan: &mut Plan) -> Result<(), Problem> {
    let import = context.resource();
    let applied: Vec<Key> = plan
        .manifests(kind::VIRTUAL_SERVICE)
        .iter()
        .map(|it| Key::of(&it["metadata"]))
        .collect();
    let routes = context
        .optional(|| context.children(kind::VIRTUAL_SERVICE))
        .value;
    for route in routes
        .iter()
        .filter(|route| is_at_gateway(route, import) && !applied.contains(&route.key))
    {
        let Binding { hosts, gateways } = spec_of(route);
        let mut left = hosts.clone();
        for (gateway, host) in gateways
            .iter()
            .flat_map(|gateway| hosts.iter().map(move |host| (gateway, host)))
        {
            if namesake(gateway, host, context)?.is_some_and(|namesake| namesake != import.key) {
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
    let (import, claim) = (&context.resource().key, &claim(&gateway.reference(), host));
    Ok(context
        .find(SERVICE_IMPORT, claim)?
        .iter()
        .any(|other| other.key != *import)
        || context
            .find(kind::VIRTUAL_SERVICE, claim)?
            .iter()
            .any(|route| route.owner_key() != Some(import)))
}

/// Whether `hosts` has this one, in any spelling.
pub fn includes(hosts: &[String], host: &str) -> bool {
    hosts.iter().any(|other| plain(other) == plain(host))
}

/// Istio merges the entries of one host, so in the gateways' namespace an entry may not say otherwise than that of the
/// import which the host is named after, or else than an earlier one. Returns the import that it would contradict.
pub fn contradicted(entry: &Value, context: &Context<'_>) -> Result<Option<Key>, Problem> {
    let import = &context.resource().key;
    let ours = ServiceEntry::deserialize(&entry["spec"]).unwrap_or_default();
    let host = plain(ours.host());
    let is_namesake =
        |Key { namespace, name }: &Key| host.contains(&format!(".{name}.{namespace}.svc."));
    if is_namesake(import) {
        return Ok(None);
    }
    let entries = context.find(kind::SERVICE_ENTRY, &host)?;
    let own = entries
        .iter()
        .filter(|entry| entry.owner_key() == Some(import))
        .map(|entry| seniority(entry))
        .min();
    let contradicts = |other: &Object| {
        let theirs: ServiceEntry = spec_of(other);
        let leads_elsewhere = |port: &EntryPort| {
            ours.ports.iter().any(|own| {
                own.number == port.number && ours.target_of(own) != theirs.target_of(port)
            })
        };
        theirs.ports.iter().any(leads_elsewhere)
            || theirs.endpoints.iter().any(|endpoint| {
                ours.endpoints
                    .iter()
                    .all(|own| own.address != endpoint.address)
            })
    };
    let is_stronger = |other: &Object| {
        other.owner_key().is_some_and(is_namesake)
            || own.as_ref().is_none_or(|own| seniority(other) < *own)
    };
    Ok(entries
        .iter()
        .find(|other| is_stronger(other) && contradicts(other))
        .and_then(|other| other.owner_key().cloned()))
}

pub fn of_entry(entry: &Object) -> Vec<String> {
    let hosts = if entry.namespace() == CONTROL_NAMESPACE {
        spec_of::<ServiceEntry>(entry).hosts
    } else {
        Vec::new()
    };
    hosts
        .iter()
        .map(|host| plain(host))
        .chain(naming::import_of(entry).as_ref().map(naming::term))
        .collect()
}

fn seniority(object: &Object) -> impl Ord + use<> {
    (object.created, object.key.clone())
}

/// What an import would claim if its slice had an egress gateway.
pub fn of_import(import: &Object) -> Vec<String> {
    let ImportNames {
        slice,
        dns_name,
        aliases,
    } = spec_of(import);
    // Such a slice can have no gateway, and each claim would repeat its name.
    if slice.len() > names::MAX_LABEL {
        return Vec::new();
    }
    let gateway = Gateway::of(&slice).reference();
    let hosts = [&dns_name, import.name()]
        .into_iter()
        .chain(aliases.iter().take(MAX_ALIASES).map(String::as_str));
    hosts
        .map(|host| claim(&gateway, &expanded(host, import.namespace())))
        .collect()
}

/// Routes in other namespaces do not count, as their users can write them.
pub fn of_route(route: &Object) -> Vec<String> {
    if route.namespace() != CONTROL_NAMESPACE {
        return Vec::new();
    }
    let Binding { hosts, gateways } = spec_of(route);
    gateways
        .iter()
        .flat_map(|gateway| hosts.iter().map(|host| claim(gateway, host)))
        .collect()
}

fn claim(gateway: &str, host: &str) -> String {
    format!("{gateway}/{}", plain(host))
}
