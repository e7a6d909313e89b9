//! How an import's ports and aliases appear in its objects.

use super::*;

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
