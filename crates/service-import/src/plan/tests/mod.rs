mod gateway_rule;
mod generated;
mod hosts;
mod limits;
mod restores;
mod switching;
mod timeline;
mod traffic;

use flotilla_core::shapes::json::{count, items};
use flotilla_core::{Key, Preview, names};
use flotilla_e2e::{documents, merged};

use super::*;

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

#[test]
fn modes_without_routes_have_no_children() {
    let unconfigured = merged(example(0), &json!({"status": null}));
    for (preview, reason, status) in [
        (
            Preview::new(ImportPlanner::default()),
            "SliceMissing",
            "PENDING",
        ),
        (
            Preview::new(ImportPlanner::default()).with([unconfigured]),
            "SliceNotConfigured",
            "PENDING",
        ),
        (
            preview(json!({"gatewayType": "envoy", "egress": {"enabled": true}})),
            "NoIstio",
            "READY",
        ),
    ] {
        let plan = preview.plan(&import(json!({}))).unwrap().describe();
        assert_eq!(
            (&plan["reason"], &plan["children"], &plan["kept"]),
            (&json!(reason), &Value::Null, &Value::Null)
        );
        assert_eq!(
            preview.status(&import(json!({}))).unwrap(),
            json!({"importStatus": status, "exposedPorts": "8080/TCP", "availableEndpoints": 2})
        );
    }
}

#[test]
fn an_unknown_slice_is_not_a_missing_one() {
    let plan = Preview::new(ImportPlanner::default())
        .without(SLICE)
        .plan(&import(json!({})))
        .unwrap();
    assert_eq!(
        (plan.health.reason(), &plan.describe()["kept"]),
        (reason::KIND_MISSING, &json!(["everything"]))
    );
}

#[test]
fn https_and_lookalike_names_are_tcp() {
    for name in ["https", "httpbin", "tls-http"] {
        let plan = preview(json!({}))
            .plan(&import(
                json!({"spec": {"ports": [{"name": name, "containerPort": 443}]}}),
            ))
            .unwrap();
        let spec = &plan.manifests(kind::VIRTUAL_SERVICE)[0]["spec"];
        assert!(spec["tcp"].is_array() && spec["http"].is_null(), "{name}");
    }
}

#[test]
fn a_reordered_list_leaves_the_route_as_it_is() {
    let route = |preview: Preview, names: [&str; 3]| {
        let plan = preview
            .plan(&import(
                json!({"status": {"endpoints": names.map(endpoint)}}),
            ))
            .unwrap();
        plan.manifests(kind::VIRTUAL_SERVICE)[0].clone()
    };
    let first = route(preview(json!({})), ["c", "a", "b"]);
    assert_eq!(
        first["spec"]["http"][0]["route"][0],
        json!({"destination": {"host": "c.slice.local", "port": {"number": 8080}}, "weight": 34})
    );
    let owner = json!({"apiVersion": SERVICE_IMPORT.api_version(), "kind": "ServiceImport", "name": "ledger", "uid": "ledger", "controller": true});
    let stored = merged(
        first.clone(),
        &json!({"apiVersion": kind::VIRTUAL_SERVICE.api_version(), "kind": "VirtualService", "metadata": {"ownerReferences": [owner]}}),
    );
    assert_eq!(
        route(preview(json!({})).with([stored]), ["a", "b", "c"]),
        first
    );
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

#[test]
fn the_annotation_overrides_the_flag() {
    let rules = |routing, annotation: Option<&str>| {
        let preview = Preview::new(ImportPlanner {
            routing,
            ..Default::default()
        })
        .with([example(0)]);
        let import =
            import(json!({"metadata": {"annotations": {"flotilla.dev/routing": annotation}}}));
        preview
            .plan(&import)
            .unwrap()
            .manifests(kind::DESTINATION_RULE)
            .len()
    };
    assert_eq!(
        [
            rules(Routing::Failover, None),
            rules(Routing::Failover, Some("weighted"))
        ],
        [1, 0]
    );
    assert_eq!(
        [
            rules(Routing::Weighted, None),
            rules(Routing::Weighted, Some("Failover"))
        ],
        [0, 1]
    );
}

#[test]
fn every_port_has_its_own_rule_and_target() {
    let endpoints =
        json!({"status": {"endpoints": [merged(endpoint("a"), &json!({"port": 18080}))]}});
    let plan = preview(json!({}))
        .plan(&merged(several_ports(), &endpoints))
        .unwrap();
    let ports = items(&plan.manifests(kind::SERVICE_ENTRY)[0]["spec"]["ports"]);
    let targets: Vec<_> = ports
        .map(|port| (count(&port["number"]), port["targetPort"].as_i64()))
        .collect();
    assert_eq!(targets, [(8080, Some(18080)), (9090, None), (5432, None)]);
    let spec = &plan.manifests(kind::VIRTUAL_SERVICE)[0]["spec"];
    for (rule, port) in [
        (&spec["http"][0], 8080),
        (&spec["http"][1], 9090),
        (&spec["tcp"][0], 5432),
    ] {
        assert_eq!(
            [
                &rule["match"][0]["port"],
                &rule["route"][0]["destination"]["port"]["number"]
            ],
            [port; 2]
        );
    }
}

#[test]
fn an_odd_name_is_made_valid_and_a_bad_endpoint_harms_no_other() {
    let odd = [
        json!({"name": null}),
        json!({"name": "p".repeat(250)}),
        json!({"clusterId": "Worker_1"}),
    ];
    let bad = [
        json!({"ip": "nowhere"}),
        json!({"dnsName": "a_b"}),
        json!({"port": -1}),
        json!({"dnsName": "short"}),
    ];
    let endpoints: Vec<Value> = odd
        .iter()
        .chain(&bad)
        .enumerate()
        .map(|(n, patch)| merged(endpoint(&format!("e{n}")), patch))
        .collect();
    let plan = planned(json!({"status": {"endpoints": endpoints}}));
    let entries = plan.manifests(kind::SERVICE_ENTRY);
    assert_eq!(
        entries
            .iter()
            .filter(|entry| entry["metadata"]["name"]
                .as_str()
                .is_some_and(names::is_label))
            .count(),
        3
    );
    let warning = plan.describe()["warnings"].to_string();
    assert!(
        entries.len() == 3
            && ["nowhere", "a_b", "port -1", "short", "4 skipped"]
                .iter()
                .all(|named| warning.contains(named)),
        "{warning}"
    );
}

#[test]
fn an_unnamed_port_has_one_valid_name() {
    let plan = planned(json!({"spec": {"ports": [{"containerPort": 8080}]}}));
    for kind in [kind::SERVICE, kind::SERVICE_ENTRY] {
        assert_eq!(
            plan.manifests(kind)[0]["spec"]["ports"][0]["name"],
            "tcp-8080"
        );
    }
}

#[test]
fn an_import_that_cannot_work_is_an_error_and_keeps_its_routes() {
    let ports: Vec<Value> = (1..=6)
        .map(|number| json!({"containerPort": number}))
        .collect();
    for (patch, cause) in [
        (json!({"spec": {"ports": []}}), "spec.ports: at least one"),
        (json!({"metadata": {"name": "1st"}}), "metadata.name"),
        (json!({"metadata": {"name": "a.b"}}), "metadata.name"),
        (
            json!({"metadata": {"name": "a".repeat(64)}}),
            "metadata.name",
        ),
        (
            json!({"spec": {"dnsName": "other.team.import.flotilla.internal"}}),
            "reserved",
        ),
        (
            json!({"metadata": {"annotations": {"flotilla.dev/routing": "fastest"}}}),
            "neither weighted nor failover",
        ),
        (
            json!({"status": {"endpoints": [merged(endpoint("a"), &json!({"ip": ""}))]}}),
            "none can be used",
        ),
        (
            with_endpoints(1001),
            "status.endpoints: 1001 are more than the limit of 1000",
        ),
        (
            merged(with_endpoints(1000), &json!({"spec": {"ports": ports}})),
            "6000 are more than the limit of 5000",
        ),
    ] {
        let plan = planned(patch.clone());
        assert!(plan.health.message().contains(cause), "{:?}", plan.health);
        assert_eq!(plan.describe()["kept"], json!(["everything"]));
        assert_eq!(
            preview(json!({})).status(&import(patch)).unwrap()["importStatus"],
            "ERROR"
        );
    }
    assert_eq!(
        planned(merged(
            with_endpoints(1000),
            &json!({"metadata": {"name": "a".repeat(63)}})
        ))
        .health
        .reason(),
        "Routed"
    );
}

#[test]
fn what_istio_does_not_proxy_is_only_on_the_service() {
    let ports = ["UDP", "SCTP"].map(|protocol| json!({"containerPort": 53, "protocol": protocol}));
    let plan = planned(json!({"spec": {"ports": ports}}));
    assert_eq!(
        items(&plan.manifests(kind::SERVICE)[0]["spec"]["ports"]).len(),
        2
    );
    assert_eq!(items(&plan.describe()["children"]).len(), 1);
}

#[test]
fn aliases_are_hosts_once_each() {
    let aliases = [
        "ledger.example.com",
        "Ledger.Example.com.",
        "ledger.default.svc.cluster.local",
        "*.example.com",
    ];
    let plan = planned(json!({"spec": {"aliases": aliases}}));
    let hosts = &plan.manifests(kind::VIRTUAL_SERVICE)[0]["spec"]["hosts"];
    assert_eq!(
        *hosts,
        json!([
            "ledger.default.svc.slice.local",
            "ledger",
            "ledger.example.com"
        ])
    );
    assert!(
        plan.describe()["warnings"]
            .to_string()
            .contains("*.example.com")
    );
}

#[test]
fn no_endpoint_has_no_share_or_two() {
    let weights = |patch| -> Vec<i64> {
        let plan = planned(patch);
        items(&plan.manifests(kind::VIRTUAL_SERVICE)[0]["spec"]["http"][0]["route"])
            .map(|to| count(&to["weight"]))
            .collect()
    };
    assert_eq!(weights(with_endpoints(7)), [15, 15, 14, 14, 14, 14, 14]);
    assert_eq!(weights(with_endpoints(101)), [1; 101]);
    assert_eq!(
        weights(json!({"status": {"endpoints": (["a", "b", "a"].map(endpoint))}})),
        [50, 50]
    );
}

#[test]
fn an_import_without_endpoints_says_so() {
    assert!(
        planned(with_endpoints(0)).describe()["warnings"]
            .to_string()
            .contains("NoEndpoints")
    );
}

#[test]
fn an_invalid_import_loses_its_routes_with_its_slice() {
    let plan = Preview::new(ImportPlanner::default())
        .plan(&import(json!({"spec": {"ports": []}})))
        .unwrap();
    assert_eq!(
        (plan.health.reason(), &plan.describe()["kept"]),
        ("SliceMissing", &Value::Null)
    );
}

#[test]
fn a_tcp_pool_says_when_istio_cannot_match_all_its_addresses() {
    let warnings = |count: u16| {
        let at = |n: u16| {
            merged(
                endpoint(&format!("p{n}")),
                &json!({"ip": format!("2001:db8::{n:x}")}),
            )
        };
        let patch = json!({"spec": {"ports": [{"containerPort": 5432}]}, "status": {"endpoints": (0..count).map(at).collect::<Value>()}});
        planned(merged(patch, &failover())).describe()["warnings"].to_string()
    };
    assert_eq!(
        [256, 257].map(|count| warnings(count).contains("TooManyAddresses")),
        [false, true]
    );
}
