//! Fixtures for the planner's tests, and snapshots of whole plans.

mod draining;
mod endpoints;
mod existing_service;
mod gateway_rule;
mod generated;
mod hosts;
mod limits;
mod odd_objects;
mod ports;
mod restores;
mod status;
mod support;
mod switching;
mod traffic;

use flotilla_core::shapes::json::{count, items};
use flotilla_core::{Key, names, reason};
use flotilla_e2e::{documents, merged};
use serde_json::{Value, json};

use super::*;
use crate::api::SLICE;

type Preview = flotilla_core::Preview<ImportPlanner>;

fn example(index: usize) -> Value {
    documents(include_str!("../../../../../examples/service-import.yaml")).remove(index)
}

fn import(patch: Value) -> Value {
    merged(
        merged(example(1), &json!({"metadata": {"uid": "ledger"}})),
        &patch,
    )
}

fn slice(gateways: Value) -> Value {
    merged(
        example(0),
        &json!({"status": {"sliceConfig": {"externalGatewayConfig": gateways}}}),
    )
}

fn preview(gateways: Value) -> Preview {
    Preview::new(ImportPlanner::default()).with([slice(gateways)])
}

fn egress() -> Value {
    json!({"egress": {"enabled": true}})
}

const GATEWAY: &str = "kubeslice-system/blue-istio-egressgateway";

/// The children that a plan applies, as the cluster would hold them.
fn objects(plan: &Plan) -> Vec<Value> {
    let kinds = [
        kind::SERVICE,
        kind::SERVICE_ENTRY,
        kind::DESTINATION_RULE,
        kind::VIRTUAL_SERVICE,
    ];
    let typed = |kind: &'static flotilla_core::Kind| {
        let base = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": {"namespace": "default"}});
        plan.manifests(kind)
            .into_iter()
            .map(move |manifest| merged(base.clone(), manifest))
    };
    kinds.into_iter().flat_map(typed).collect()
}

/// Someone else's Service, at `NAMESPACE/NAME`.
fn service(place: &str, ports: Value) -> Value {
    let (namespace, name) = place.split_once('/').unwrap();
    let spec = json!({"clusterIP": "10.96.0.7", "ports": ports});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

fn warnings(plan: &Plan) -> String {
    items(&plan.describe()["warnings"])
        .map(Value::to_string)
        .collect()
}

fn endpoint(name: &str) -> Value {
    json!({"name": name, "clusterId": "east", "dnsName": format!("{name}.slice.local"), "ip": "10.77.2.10", "port": 8080})
}

fn several_ports() -> Value {
    let ports = json!([
        {"name": "http", "containerPort": 8080},
        {"name": "grpc-admin", "containerPort": 9090},
        {"containerPort": 5432},
        {"name": "dns", "containerPort": 53, "protocol": "UDP"},
    ]);
    let aliases = [
        "ledger.example.com",
        "ledger.default.svc.cluster.local",
        "not a host",
    ];
    import(
        json!({"spec": {"ports": ports, "aliases": aliases}, "status": {"endpoints": [endpoint("a")]}}),
    )
}

#[test]
fn direct_with_several_ports_and_aliases() {
    insta::assert_yaml_snapshot!(
        preview(json!({}))
            .plan(&several_ports())
            .unwrap()
            .describe()
    );
}

#[test]
fn egress_with_several_ports_and_aliases() {
    insta::assert_yaml_snapshot!(preview(egress()).plan(&several_ports()).unwrap().describe());
}

fn planned(patch: Value) -> Plan {
    preview(json!({})).plan(&import(patch)).unwrap()
}

fn with_endpoints(count: usize) -> Value {
    json!({"status": {"endpoints": (0..count).map(|n| endpoint(&format!("pod-{n}"))).collect::<Vec<_>>()}})
}

fn failover() -> Value {
    json!({"metadata": {"annotations": {"flotilla.dev/routing": "failover"}}})
}

#[test]
fn failover_through_the_gateway() {
    let endpoints = [
        endpoint("a"),
        merged(
            endpoint("b"),
            &json!({"clusterId": "west", "ip": "10.77.1.1", "port": 0}),
        ),
    ];
    let import = merged(
        merged(several_ports(), &failover()),
        &json!({"status": {"endpoints": endpoints}}),
    );
    insta::assert_yaml_snapshot!(preview(egress()).plan(&import).unwrap().describe());
}
