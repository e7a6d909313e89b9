//! Bounds on an import's lists and texts, so that each of its objects can be stored and none takes much memory.

use std::fmt::Display;

use flotilla_core::{Object, Problem};

use super::import::Import;
use super::mode::ROUTING;
use super::ports::Port;
use crate::api::{Endpoint, Spec};

pub const MAX_ALIASES: usize = 100;
pub const MAX_PORTS: usize = 100;
const MAX_ENDPOINTS: usize = 1000;
/// This limit also counts the endpoints that are skipped or repeat another.
const MAX_LISTED_ENDPOINTS: usize = 10_000;
/// Four times the longest name that Kubernetes or DNS allows.
const MAX_TEXT_BYTES: usize = 1024;
/// A weighted route names each endpoint once for each port. These two keep it within the 1.5 MiB that etcd stores.
const MAX_DESTINATIONS: usize = 5000;
const MAX_DESTINATION_HOST_BYTES: usize = 1_200_000;
/// The most that Istio's CRD allows, which is one less than a Service does.
const MAX_POOL_PORT_NAME: usize = 62;

/// Checks the import as it was given, before anything quotes or copies a part of it.
pub fn check_given(spec: &Spec, endpoints: &[Endpoint]) -> Result<(), Problem> {
    check_count("spec.ports", spec.ports.len(), MAX_PORTS)?;
    check_count("status.endpoints", endpoints.len(), MAX_LISTED_ENDPOINTS)?;
    check_text("spec.dnsName", &spec.dns_name)?;
    for (index, alias) in spec.aliases.iter().enumerate() {
        check_text(format_args!("spec.aliases[{index}]"), alias)?;
    }
    for (index, port) in spec.ports.iter().enumerate() {
        let service_protocol = port.service_protocol.as_deref().unwrap_or_default();
        for (field, text) in [
            ("name", &*port.name),
            ("protocol", &port.protocol),
            ("serviceProtocol", service_protocol),
        ] {
            check_text(format_args!("spec.ports[{index}].{field}"), text)?;
        }
    }
    for (
        index,
        Endpoint {
            name,
            ip,
            cluster_id,
            dns_name,
            ..
        },
    ) in endpoints.iter().enumerate()
    {
        for (field, text) in [
            ("name", name),
            ("ip", ip),
            ("clusterId", cluster_id),
            ("dnsName", dns_name),
        ] {
            check_text(format_args!("status.endpoints[{index}].{field}"), text)?;
        }
    }
    Ok(())
}

/// Checks what is to be routed. On a slice without Istio these limits do not apply.
pub(super) fn check_routed(import: &Import<'_>, aliases: &[String]) -> Result<(), Problem> {
    check_count("spec.aliases", aliases.len(), MAX_ALIASES)?;
    check_count("status.endpoints", import.endpoints.len(), MAX_ENDPOINTS)?;
    if !import.is_weighted() {
        // A pool gives each endpoint's own port under the first port's name.
        let has_own_ports = import
            .endpoints
            .iter()
            .any(|endpoint| endpoint.port.is_some());
        let first = import
            .ports
            .iter()
            .find(|port| port.is_first && has_own_ports);
        let length = first.map_or(0, |port| port.name.len());
        return check_count(
            "characters of spec.ports[0].name, with failover",
            length,
            MAX_POOL_PORT_NAME,
        );
    }
    // A port that an existing Service takes for the other kind has two rules.
    let rules =
        |port: &&Port| 1 + usize::from(import.service.access(port, &import.ports).needs_both_kinds);
    let ports = if import.gateway.is_some() {
        import.ports.len()
    } else {
        import.ports.iter().map(rules).sum()
    };
    let endpoints = &import.endpoints;
    check_count(
        "status.endpoints times spec.ports, without failover",
        endpoints.len() * ports,
        MAX_DESTINATIONS,
    )?;
    check_count(
        "bytes of status.endpoints[].dnsName times spec.ports, without failover",
        endpoints
            .iter()
            .map(|endpoint| endpoint.host.len() * ports)
            .sum(),
        MAX_DESTINATION_HOST_BYTES,
    )
}

pub fn check_annotation(import: &Object) -> Result<(), Problem> {
    check_text(
        format_args!("annotation {ROUTING}"),
        import.annotation(ROUTING).unwrap_or_default(),
    )
}

pub fn check_text(field: impl Display, text: &str) -> Result<(), Problem> {
    if text.len() <= MAX_TEXT_BYTES {
        return Ok(());
    }
    let cause = format!(
        "{} bytes are more than the limit of {MAX_TEXT_BYTES}",
        text.len()
    );
    Err(Problem::invalid(&field.to_string(), cause))
}

fn check_count(field: &str, count: usize, limit: usize) -> Result<(), Problem> {
    if count <= limit {
        return Ok(());
    }
    Err(Problem::invalid(
        field,
        format_args!("{count} are more than the limit of {limit}"),
    ))
}
