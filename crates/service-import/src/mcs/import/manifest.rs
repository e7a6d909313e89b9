//! Our copies of the sources' slices. There is one for each, so a pod's change writes one.

use std::collections::BTreeSet;

use flotilla_core::{Cached, Child, Context, kind};
use serde_json::{Value, json};

use super::service::Derived;
use super::slices::{LAST_RESORT, SERVICE_PORTS, Slice};
use super::status::Plan;
use crate::mcs::views::{Endpoint, Port, SERVICE_NAME, SOURCE_CLUSTER};

pub const PART: &str = "endpoints";

pub fn plan(
    slices: &[Slice<'_>],
    stored: &[Cached],
    derived: &Derived<'_>,
    context: &Context<'_>,
    plan: &mut Plan,
) {
    let import = context.resource();
    for slice in slices {
        let manifest = manifest(slice, import.name(), derived);
        let child = Child::new(kind::ENDPOINT_SLICE, manifest).part(PART);
        plan.apply(child.without_blocking_owner());
    }
    // One source's refused slice holds back the pruning, and must not keep another's dead endpoints in use.
    let is_refused =
        |it: &Slice<'_>| context.is_refused(kind::ENDPOINT_SLICE, import.namespace(), &it.name);
    if slices.iter().any(is_refused) {
        let wanted: BTreeSet<&str> = slices.iter().map(|slice| slice.name.as_str()).collect();
        for copy in stored.iter().filter(|copy| !wanted.contains(copy.name())) {
            plan.delete(&copy.meta);
        }
    }
}

fn manifest(slice: &Slice<'_>, import: &str, derived: &Derived<'_>) -> Value {
    let port = |(port, target): &(&Port, u16)| json!({"name": port.name, "protocol": port.protocol, "appProtocol": port.app_protocol, "port": target});
    let endpoint = |endpoint: &Endpoint| {
        let hinted = endpoint
            .zone
            .as_ref()
            .filter(|_| derived.spec.traffic_distribution.is_some());
        json!({
            "addresses": endpoint.addresses,
            "conditions": endpoint.conditions,
            "zone": endpoint.zone,
            // Without hints kube-proxy ignores the Service's trafficDistribution.
            "hints": hinted.map(|zone| json!({"forZones": [{"name": zone}]})),
            "hostname": endpoint.hostname.as_ref().filter(|_| derived.spec.is_headless()),
            // kube-proxy would take a peer's node for one of ours that has the same name.
            "nodeName": endpoint.node_name.as_ref().filter(|_| slice.source.is_local()),
        })
    };
    let numbers = Vec::from_iter(slice.ports.iter().map(|(port, _)| port.port.to_string()));
    json!({
        "metadata": {
            "name": slice.name,
            "labels": {
                SERVICE_NAME: import,
                SOURCE_CLUSTER: slice.source.cluster,
                "kubernetes.io/service-name": derived.name,
                "endpointslice.kubernetes.io/managed-by": "service-import.flotilla.dev",
            },
            "annotations": {
                SERVICE_PORTS: numbers.join(","),
                LAST_RESORT: slice.is_last_resort.then_some("true"),
            },
        },
        "addressType": slice.family,
        "ports": Value::from_iter(slice.ports.iter().map(port)),
        "endpoints": Value::from_iter(slice.endpoints.iter().map(endpoint)),
    })
}
