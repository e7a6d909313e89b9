//! The hosts that an import is routed for. An egress gateway serves every namespace, so there each host has one holder.

use std::collections::BTreeSet;
use std::sync::Arc;

use flotilla_core::{Context, Key, Object, Plan, Problem, kind, names};
use serde::Deserialize;
use serde_json::Value;

use super::endpoints::{host_fault, plain};
use super::limits::{MAX_ALIASES, first_of};
use super::mode::{Gateway, local_host};
use super::views::{Binding, EntryPort, ImportNames, ServiceEntry, spec_of};
use super::{Import, restore};
use crate::api::{CONTROL_NAMESPACE, SERVICE_IMPORT};

const HOST_CONFLICT: &str = "HostConflict";

pub(super) fn hosts(
    import: &Import<'_>,
    aliases: &[String],
    plan: &mut Plan,
    context: &Context<'_>,
) -> Result<Vec<String>, Problem> {
    let faults: Vec<String> = aliases.iter().filter_map(|alias| host_fault(alias)).collect();
    if !faults.is_empty() {
        plan.warn("AliasSkipped", format!("spec.aliases: {}", first_of(&faults)));
    }
    let own = [("spec.dnsName", import.dns_name), ("metadata.name", import.resource.name())];
    let aliases = aliases.iter().filter(|alias| host_fault(alias).is_none());
    let namespace = import.resource.namespace();

    let (mut hosts, mut seen) = (Vec::new(), BTreeSet::new());
    for (field, host) in own.into_iter().chain(aliases.map(|alias| ("spec.aliases", alias.as_str()))) {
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
            hosts.push(full);
            continue;
        };
        let message =
            format!("{field}: the import {holder} has {full} on {}, so it is not routed for this one", gateway.name);
        if field == "spec.aliases" || plan.health.problem().is_some() {
            plan.warn(HOST_CONFLICT, message);
        } else {
            plan.health = Problem::terminal(HOST_CONFLICT, message).into();
        }
    }
    Ok(hosts)
}

/// A host stays with the import that has a route for it, or else anyone with an old import could take it by an edit.
/// One that nobody routes, as while its import has no endpoints, is for the import that it is named after, or else the oldest.
fn other_holder(gateway: &Gateway, host: &str, context: &Context<'_>) -> Result<Option<Key>, Problem> {
    let (import, claim) = (context.resource(), &claim(&gateway.reference(), host));
    let (own, others): (Vec<_>, Vec<_>) = context
        .find(kind::VIRTUAL_SERVICE, claim)?
        .into_iter()
        .partition(|route| route.owner_key() == Some(&import.key));
    for (route, owner) in others.iter().filter_map(|route| Some((route, route.owner_key()?))) {
        let is_stronger = match (own.first(), context.get(SERVICE_IMPORT, &owner.namespace, &owner.name)?) {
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
    let rank = |claimant: &Object| {
        let stem = format!("{}.{}.svc.", claimant.name(), claimant.namespace());
        (!plain(host).starts_with(&stem), seniority(claimant))
    };
    let is_senior = |rival: &&Arc<Object>| !rival.deleting && rank(rival) < rank(import);
    let claimants = context.find(SERVICE_IMPORT, claim)?;
    Ok(claimants.iter().filter(is_senior).min_by_key(|rival| rank(rival)).map(|rival| rival.key.clone()))
}

/// Istio merges the entries of one host, so in the gateways' namespace a later entry may not say otherwise than another
/// import's. Returns that import.
pub fn contradicted(entry: &Value, context: &Context<'_>) -> Result<Option<Key>, Problem> {
    let import = &context.resource().key;
    let ServiceEntry { hosts, ports } = ServiceEntry::deserialize(&entry["spec"]).unwrap_or_default();
    let entries = context.find(kind::SERVICE_ENTRY, &plain(hosts.first().map_or("", String::as_str)))?;
    let own = entries.iter().filter(|entry| entry.owner_key() == Some(import)).map(|entry| seniority(entry)).min();
    let differs =
        |theirs: &EntryPort| ports.iter().any(|ours| ours.number == theirs.number && ours.target() != theirs.target());
    let contradicts = |other: &Object| spec_of::<ServiceEntry>(other).ports.iter().any(differs);
    let mut earlier = entries.iter().filter(|other| own.as_ref().is_none_or(|own| seniority(other) < *own));
    Ok(earlier.find(|other| contradicts(other)).and_then(|other| other.owner_key().cloned()))
}

pub fn of_entry(entry: &Object) -> Vec<String> {
    let hosts = if entry.namespace() == CONTROL_NAMESPACE { spec_of::<ServiceEntry>(entry).hosts } else { Vec::new() };
    hosts.iter().map(|host| plain(host)).chain(restore::import_of(entry).as_ref().map(restore::term)).collect()
}

fn seniority(object: &Object) -> impl Ord + use<> {
    (object.created, object.key.clone())
}

/// What an import would claim if its slice had an egress gateway.
pub fn of_import(import: &Object) -> Vec<String> {
    let ImportNames { slice, dns_name, aliases } = spec_of(import);
    // Such a slice can have no gateway, and each claim would repeat its name.
    if slice.len() > names::MAX_LABEL {
        return Vec::new();
    }
    let gateway = Gateway::of(&slice).reference();
    let hosts = [&dns_name, import.name()].into_iter().chain(aliases.iter().take(MAX_ALIASES).map(String::as_str));
    hosts.map(|host| claim(&gateway, &expanded(host, import.namespace()))).collect()
}

/// Routes in other namespaces do not count, as their users can write them.
pub fn of_route(route: &Object) -> Vec<String> {
    if route.namespace() != CONTROL_NAMESPACE {
        return Vec::new();
    }
    let Binding { hosts, gateways } = spec_of(route);
    gateways.iter().flat_map(|gateway| hosts.iter().map(|host| claim(gateway, host))).collect()
}

fn claim(gateway: &str, host: &str) -> String {
    format!("{gateway}/{}", plain(host))
}

fn expanded(host: &str, namespace: &str) -> String {
    if host.contains('.') { host.to_owned() } else { local_host(host, namespace) }
}
