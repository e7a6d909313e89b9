//! Checks a spec against its limits before anything is built from it. A probe's limits are checked with its settings.

use std::collections::BTreeSet;

use flotilla_core::shapes::json::{items, text};
use flotilla_core::{Object, Problem};

use crate::api::{Ingress, Spec, stored};
use crate::limits::{self, bytes_of, check, check_text};

/// The limits on the Service and its backends, and on the spec as a whole.
pub fn check_spec(resource: &Object, spec: &Spec) -> Result<(), Problem> {
    let entries = spec
        .ips
        .iter()
        .chain(spec.backends.iter().map(|backend| &backend.address));
    let distinct: BTreeSet<_> = entries.map(|entry| entry.trim()).collect();
    check(
        backends_field(spec),
        distinct.len(),
        "backends",
        limits::BACKENDS,
    )?;
    check(
        "spec.backends",
        spec.backends.len(),
        "backends",
        limits::BACKENDS,
    )?;
    check("spec.ports", spec.ports.len(), "ports", limits::PORTS)?;
    for (index, port) in spec.ports.iter().enumerate() {
        let protocol = port.app_protocol.as_deref().unwrap_or_default();
        check_text(
            &format!("spec.ports[{index}].appProtocol"),
            protocol,
            limits::APP_PROTOCOL_BYTES,
        )?;
    }
    let (labels, annotations) = (&spec.service.labels, &spec.service.annotations);
    check(
        "spec.service.labels",
        labels.len(),
        "labels",
        limits::MAP_ENTRIES,
    )?;
    check(
        "spec.service.annotations",
        annotations.len(),
        "annotations",
        limits::MAP_ENTRIES,
    )?;
    check(
        "spec.service.annotations",
        bytes_of(annotations),
        "bytes",
        limits::ANNOTATION_BYTES,
    )?;

    check(
        "spec",
        stored::spec_bytes(resource),
        "bytes",
        limits::SPEC_BYTES,
    )
    .map_err(|whole| {
        // If one field is over its own limit, the message names that field instead.
        let probe = crate::probe::check_limits(&spec.readiness_probe);
        check_routes(resource, spec)
            .and(probe)
            .err()
            .unwrap_or(whole)
    })
}

pub fn backends_field(spec: &Spec) -> &'static str {
    if spec.backends.is_empty() {
        "spec.ips"
    } else {
        "spec.backends"
    }
}

pub fn check_routes(resource: &Object, spec: &Spec) -> Result<(), Problem> {
    if spec.hosts.is_empty() {
        return Ok(());
    }
    check("spec.hosts", spec.hosts.len(), "entries", limits::HOSTS)?;
    let path_bytes = if spec.http_route.is_some() {
        limits::ROUTE_PATH_BYTES
    } else {
        limits::INGRESS_PATH_BYTES
    };
    for (index, host) in spec.hosts.iter().enumerate() {
        check_text(
            &format!("spec.hosts[{index}].host"),
            host.host.trim(),
            limits::NAME_BYTES,
        )?;
        check_text(&format!("spec.hosts[{index}].path"), &host.path, path_bytes)?;
    }
    check(
        "metadata.annotations",
        bytes_of(resource.annotations()),
        "bytes",
        limits::ANNOTATION_BYTES,
    )?;
    let parents = spec
        .http_route
        .as_ref()
        .map_or(0, |route| route.parent_refs.len());
    check(
        "spec.httpRoute.parentRefs",
        parents,
        "entries",
        limits::PARENT_REFS,
    )?;
    spec.ingress.as_ref().map_or(Ok(()), check_ingress)
}

fn check_ingress(Ingress { class_name, tls }: &Ingress) -> Result<(), Problem> {
    check_text(
        "spec.ingress.className",
        class_name.as_deref().unwrap_or_default(),
        limits::NAME_BYTES,
    )?;
    check(
        "spec.ingress.tls",
        tls.len(),
        "entries",
        limits::INGRESS_TLS,
    )?;
    // The entries are passed through to the Ingress, so the API server judges a field of the wrong type.
    for (index, entry) in tls.iter().enumerate() {
        let field = |name: &str| format!("spec.ingress.tls[{index}].{name}");
        check_text(
            &field("secretName"),
            entry.0.get("secretName").map_or("", text),
            limits::NAME_BYTES,
        )?;
        let hosts = || entry.0.get("hosts").into_iter().flat_map(items);
        check(&field("hosts"), hosts().count(), "entries", limits::HOSTS)?;
        hosts().try_for_each(|host| check_text(&field("hosts"), text(host), limits::NAME_BYTES))?;
    }
    Ok(())
}
