//! Keeps a route for sidecars from taking the traffic of another namespace's Service.

use std::collections::BTreeSet;

use flotilla_core::shapes::json::text;
use flotilla_core::{Context, Metadata, Plan, Problem, Source, kind};

use super::claim::{Claim, DEFAULT_CLUSTER_DOMAIN, MESH};
use super::view::virtual_services;
use crate::workload::{children, limits};

const FIELD: &str = "spec.route.hosts";
/// Each host that may be a Service of another namespace costs a watch.
const MAX_AMBIGUOUS_HOSTS: usize = 32;

pub fn check(claim: &Claim, context: &Context<'_>) -> Result<(), Problem> {
    if claim.gateways.contains(MESH) {
        let ambiguous = claim
            .hosts
            .iter()
            .filter(|host| as_service(host, &claim.namespace).is_some())
            .count();
        limits::at_most(
            FIELD,
            ambiguous,
            MAX_AMBIGUOUS_HOSTS,
            "names of two labels beside the gateway mesh",
        )?;
    }
    captured_host(claim, context).map_or(Ok(()), |host| {
        let cause = format_args!(
            "on the gateway mesh, {host:?} would take the traffic of another namespace's Service; \
             name a Service of this namespace, or remove mesh from istioGateways"
        );
        Err(Problem::invalid(FIELD, cause))
    })
}

/// Deletes each live route that captures a Service, unless the plan rewrites it. An invalid spec otherwise changes nothing.
pub fn delete_capturing_routes<S>(context: &Context<'_>, plan: &mut Plan<S>) {
    for route in children::all(&virtual_services(), context) {
        let is_rewritten = plan
            .manifests(kind::VIRTUAL_SERVICE)
            .iter()
            .any(|it| text(&it["metadata"]["name"]) == route.name());
        if !is_rewritten && captured_host(&Claim::of(&route), context).is_some() {
            plan.delete(&route.meta);
        }
    }
}

/// The namespaces that may see a route for sidecars. A gateway ignores a route that its own namespace cannot see.
pub fn export_to(claim: &Claim) -> Option<BTreeSet<&str>> {
    let of_gateways = claim
        .gateways
        .iter()
        .filter_map(|gateway| Some(gateway.split_once('/')?.0));
    let others = of_gateways.filter(|namespace| *namespace != claim.namespace);
    claim
        .gateways
        .contains(MESH)
        .then(|| others.chain(["."]).collect())
}

fn captured_host<'a>(claim: &'a Claim, context: &Context<'_>) -> Option<&'a String> {
    let hosts = || claim.hosts.iter().filter(|_| claim.gateways.contains(MESH));
    hosts()
        .find(|host| names_another_namespace(host, &claim.namespace))
        .or_else(|| {
            let ambiguous =
                hosts().filter_map(|host| Some((host, as_service(host, &claim.namespace)?)));
            ambiguous
                .take(MAX_AMBIGUOUS_HOSTS)
                .find(|(_, service)| exists(*service, context))
                .map(|(host, _)| host)
        })
}

/// The label `svc` marks a Service's name under any cluster domain.
fn names_another_namespace(host: &str, namespace: &str) -> bool {
    let labels: Vec<&str> = host.split('.').collect();
    let covers_cluster = host
        .strip_prefix('*')
        .is_some_and(|domain| format!(".{DEFAULT_CLUSTER_DOMAIN}").ends_with(domain));
    let is_foreign = |(at, pair): (usize, &[&str])| {
        pair[1] == "svc" && pair[0] != namespace && (at > 0 || pair[0] == "*")
    };
    covers_cluster || labels.windows(2).enumerate().any(is_foreign)
}

/// `cart.shop` is either a domain, or the Service `cart` in the namespace `shop`.
fn as_service<'a>(host: &'a str, own_namespace: &str) -> Option<(&'a str, &'a str)> {
    host.split_once('.').filter(|(name, namespace)| {
        *name != "*" && !namespace.contains('.') && *namespace != own_namespace
    })
}

fn exists((name, namespace): (&str, &str), context: &Context<'_>) -> bool {
    let service = Source::<Metadata>::new(kind::SERVICE)
        .only_in(namespace)
        .field_selector(format!("metadata.name={name}"));
    !context
        .optional(|| context.list(&service.keys_starting(&[]).optional()))
        .value
        .is_empty()
}
