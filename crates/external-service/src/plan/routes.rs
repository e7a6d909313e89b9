//! Builds the Ingress, or the Gateway API routes, for the hosts of a spec.

use std::collections::BTreeMap;

use flotilla_core::{Child, Object, Problem, kind, marks, names};
use serde_json::{Value, json};

use super::service::labels;
use super::sizes;
use crate::api::{Host, HttpRoute, Ingress, Spec};
use crate::limits;

/// What the Gateway API's CRD allows.
const MATCHES_PER_RULE: usize = 64;
const MATCHES_PER_ROUTE: usize = 128;

pub fn children(resource: &Object, spec: &Spec, port: u16) -> Result<Vec<Child>, Problem> {
    sizes::check_routes(resource, spec)?;
    let tidy = |Host { host, path }: &Host| Host {
        host: host.trim().to_ascii_lowercase(),
        path: path.clone(),
    };
    let hosts: Vec<Host> = spec.hosts.iter().map(tidy).collect();
    hosts
        .iter()
        .enumerate()
        .try_for_each(|(index, host)| check(index, host))?;
    match (&spec.ingress, &spec.http_route) {
        _ if hosts.is_empty() => Ok(Vec::new()),
        (Some(_), Some(_)) => Err(Problem::invalid(
            "spec.httpRoute",
            "set either ingress or httpRoute",
        )),
        (_, Some(route)) if route.parent_refs.is_empty() => Err(Problem::invalid(
            "spec.httpRoute.parentRefs",
            "name at least one Gateway",
        )),
        (_, Some(route)) => http_routes(resource, &hosts, route, port),
        (settings, None) => Ok(vec![ingress(
            resource,
            &hosts,
            settings.as_ref().unwrap_or(&Ingress::default()),
            port,
        )]),
    }
}

fn check(index: usize, Host { host, path }: &Host) -> Result<(), Problem> {
    if !host.is_empty() && !names::is_route_host(host) {
        return Err(Problem::invalid(
            &format!("spec.hosts[{index}].host"),
            format_args!("{host:?} is not a DNS name"),
        ));
    }
    if !path.is_empty() && !path.starts_with('/') {
        return Err(Problem::invalid(
            &format!("spec.hosts[{index}].path"),
            format_args!("{path:?} must start with a slash"),
        ));
    }
    Ok(())
}

/// The resource's annotations are how users configure their ingress controller.
fn annotations(resource: &Object) -> BTreeMap<&str, &str> {
    resource
        .annotations()
        .filter(|(key, _)| !marks::is_bookkeeping(key))
        .collect()
}

fn metadata(resource: &Object, name: &str) -> Value {
    json!({"name": name, "labels": labels(resource.name()), "annotations": annotations(resource)})
}

fn ingress(resource: &Object, hosts: &[Host], settings: &Ingress, port: u16) -> Child {
    let rule = |Host { host, path }: &Host| {
        json!({
            "host": (!host.is_empty()).then_some(host),
            "http": {"paths": [{
                "path": (!path.is_empty()).then_some(path),
                // The only type that allows an empty path, and regular expressions.
                "pathType": "ImplementationSpecific",
                "backend": {"service": {"name": resource.name(), "port": {"number": port}}},
            }]},
        })
    };
    let spec = json!({
        "ingressClassName": settings.class_name.as_ref().filter(|class| !class.is_empty()),
        "tls": (!settings.tls.is_empty()).then_some(&settings.tls),
        "rules": hosts.iter().map(rule).collect::<Vec<_>>(),
    });
    Child::new(
        kind::INGRESS,
        json!({"metadata": metadata(resource, resource.name()), "spec": spec}),
    )
}

/// Builds at least one route for each host, because every rule of a route applies to all of its host names.
fn http_routes(
    resource: &Object,
    hosts: &[Host],
    settings: &HttpRoute,
    port: u16,
) -> Result<Vec<Child>, Problem> {
    let mut paths = BTreeMap::<&str, Vec<&str>>::new();
    for Host { host, path } in hosts {
        paths
            .entry(host)
            .or_default()
            .push(if path.is_empty() { "/" } else { path });
    }
    let routes: Vec<_> = paths
        .iter()
        .flat_map(|(host, paths)| {
            paths
                .chunks(MATCHES_PER_ROUTE)
                .enumerate()
                .map(move |route| (*host, route))
        })
        .collect();
    let (field, parents) = ("spec.httpRoute.parentRefs", &settings.parent_refs);
    let unit = |what: &str| format!("{what} in {} HTTPRoutes", routes.len());
    limits::check(
        field,
        routes.len() * parents.len(),
        &unit("entries"),
        limits::COPIED_PARENT_REFS,
    )?;
    limits::check(
        field,
        routes.len() * json!(parents).to_string().len(),
        &unit("bytes"),
        limits::COPIED_BYTES,
    )?;
    let annotations = routes.len() * limits::bytes_of(annotations(resource));
    limits::check(
        "metadata.annotations",
        annotations,
        &unit("bytes"),
        limits::COPIED_BYTES,
    )?;

    let rule = |paths: &[&str]| {
        let matches = paths
            .iter()
            .map(|path| json!({"path": {"type": "PathPrefix", "value": path}}));
        json!({"matches": Value::from_iter(matches), "backendRefs": [{"name": resource.name(), "port": port}]})
    };
    let route = |(host, (index, paths)): (&str, (usize, &[&str]))| {
        let spec = json!({
            "parentRefs": parents,
            "hostnames": (!host.is_empty()).then_some([host]),
            "rules": Value::from_iter(paths.chunks(MATCHES_PER_RULE).map(rule)),
        });
        let overflow = if index == 0 {
            String::new()
        } else {
            format!("/{index}")
        };
        let name = names::hashed(
            resource.name(),
            &format!("{}/{host}{overflow}", resource.name()),
        );
        Child::new(
            kind::HTTP_ROUTE,
            json!({"metadata": metadata(resource, &name), "spec": spec}),
        )
    };
    Ok(routes.into_iter().map(route).collect())
}
