//! The DestinationRule that lets WebSockets through the egress gateway.

use super::*;

const HOST: &str = "blue-istio-egressgateway.kubeslice-system.svc.cluster.local";

fn rule(namespace: &str, host: &str) -> Value {
    let (kind, metadata) = (
        kind::DESTINATION_RULE,
        json!({"namespace": namespace, "name": "theirs"}),
    );
    json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata, "spec": {"host": host}})
}

#[test]
fn sidecars_keep_the_clients_protocol_on_the_way_to_the_gateway() {
    let plan = preview(egress()).plan(&import(json!({}))).unwrap();
    let policy = json!({"connectionPool": {"http": {"useClientProtocol": true}}});
    let spec = json!({"host": HOST, "exportTo": ["."], "trafficPolicy": policy});
    let metadata = json!({"namespace": "default", "name": "ledger-egress"});
    assert_eq!(
        plan.manifests(kind::DESTINATION_RULE),
        [&json!({"metadata": metadata, "spec": spec})]
    );

    let tcp_only = import(json!({"spec": {"ports": [{"containerPort": 5432}]}}));
    assert!(
        preview(egress())
            .plan(&tcp_only)
            .unwrap()
            .manifests(kind::DESTINATION_RULE)
            .is_empty()
    );
}

#[test]
fn it_is_left_out_where_it_would_displace_another_rule() {
    let ours = json!({"metadata": {"labels": {"flotilla.dev/controller": "service-import"}}});
    for (other, is_in_the_way) in [
        (rule("istio-system", HOST), true),
        (rule("default", &format!("{}.", HOST.to_uppercase())), true),
        (rule("kubeslice-system", "blue-istio-egressgateway"), true),
        (rule("istio-system", "*.local"), true),
        (
            rule("elsewhere", "*.kubeslice-system.svc.cluster.local"),
            true,
        ),
        (rule("istio-system", "*"), true),
        (rule("default", "blue-istio-egressgateway"), false),
        (rule("istio-system", "*.example.com"), false),
        (rule("kubeslice-system", "red-istio-egressgateway"), false),
        (merged(rule("default", HOST), &ours), false),
    ] {
        let plan = preview(egress())
            .with([other.clone()])
            .plan(&import(json!({})))
            .unwrap();
        let is_told = warnings(&plan).contains(&format!(
            "DestinationRule {}/theirs",
            Key::of(&other["metadata"]).namespace
        ));
        let is_left_out = plan.manifests(kind::DESTINATION_RULE).is_empty();
        assert_eq!(
            (is_left_out, is_told, plan.health.reason()),
            (is_in_the_way, is_in_the_way, "Routed"),
            "{other}"
        );
    }
}

#[test]
fn the_rules_for_other_hosts_are_not_read() {
    let read = |rules: usize| {
        let others = (0..rules).map(|index| rule(&format!("team-{index}"), "database"));
        let cluster = preview(egress()).with(others);
        cluster.objects_read(&import(json!({}))).unwrap()
    };
    assert_eq!(read(50), read(0));
}

#[test]
fn an_import_is_routed_without_it_where_the_kind_is_missing_or_cannot_be_listed() {
    let (missing, failing) = (
        preview(egress()).without(kind::DESTINATION_RULE),
        preview(egress()),
    );
    for cluster in [missing, failing.unable_to_list(kind::DESTINATION_RULE)] {
        let plan = cluster.plan(&import(json!({}))).unwrap();
        assert_eq!(
            (
                plan.health.reason(),
                plan.manifests(kind::VIRTUAL_SERVICE).len()
            ),
            ("Routed", 2)
        );
        assert!(
            plan.manifests(kind::DESTINATION_RULE).is_empty()
                && warnings(&plan).contains("WebSockets")
        );
    }
}
