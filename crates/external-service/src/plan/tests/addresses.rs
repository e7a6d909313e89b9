//! Which addresses are published, and in which children.

use flotilla_core::kind;
use flotilla_e2e::merged;
use proptest::prelude::*;
use serde_json::json;

use super::{child, empty_cluster, preview, shop};

#[test]
fn readiness_is_taken_from_upstreams_endpoints_which_never_go_before_our_slice_exists() {
    let endpoints = child(
        kind::ENDPOINTS,
        json!({"subsets": [{"addresses": [{"ip": "10.77.1.11"}]}]}),
    );
    let resource = shop(json!({"spec": {"publishEndpoints": false}}));
    let before = preview().with([endpoints.clone()]).plan(&resource).unwrap();
    let slice = before.manifests(kind::ENDPOINT_SLICE)[0].clone();
    assert_eq!(
        [0, 1].map(|index| slice["endpoints"][index]["conditions"]["ready"].clone()),
        [false, true]
    );
    assert_eq!(before.describe()["kept"], json!(["Endpoints default/shop"]));

    let after = preview()
        .with([endpoints, child(kind::ENDPOINT_SLICE, slice)])
        .plan(&resource)
        .unwrap();
    assert_eq!(
        after.describe()["actions"],
        json!([{"delete": "Endpoints default/shop"}])
    );
}

#[test]
fn an_endpoints_that_was_only_asked_for_goes_when_the_field_is_unset() {
    let asked = preview()
        .plan(&shop(json!({"spec": {"publishEndpoints": true}})))
        .unwrap();
    let made = [kind::ENDPOINT_SLICE, kind::ENDPOINTS].map(|kind| {
        let applied = json!({"metadata": {"annotations": {flotilla_core::marks::HASH: "0"}}});
        child(kind, merged(asked.manifests(kind)[0].clone(), &applied))
    });
    let plan = preview().with(made).plan(&shop(json!({}))).unwrap();
    assert_eq!(
        plan.describe()["actions"],
        json!([{"delete": "Endpoints default/shop"}])
    );
}

#[test]
fn a_resource_that_has_lost_its_status_goes_on_failing_open() {
    let failing = json!(
        ["10.77.1.10", "10.77.1.11"]
            .map(|address| json!({"address": address, "state": "NotReady"}))
    );
    let before = preview()
        .plan(&shop(
            json!({"spec": {"failOpen": true}, "status": {"backends": failing}}),
        ))
        .unwrap();
    let slice = child(
        kind::ENDPOINT_SLICE,
        before.manifests(kind::ENDPOINT_SLICE)[0].clone(),
    );
    let after = preview()
        .with([slice])
        .plan(&shop(json!({"spec": {"failOpen": true}})))
        .unwrap();
    assert_eq!(
        [before.health.reason(), after.health.reason()],
        ["FailingOpen"; 2]
    );
}

#[test]
fn a_pod_range_of_any_size_and_family_is_refused() {
    let ranges = [
        "10.8.0.0/14",
        "10.244.1.0/24",
        "fd00:1::/48",
        "fd00:2:0:7::/64",
    ];
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}, "spec": {"podCIDRs": ranges}});
    let is_refused = |address: &str| {
        let plan = preview()
            .with([node.clone()])
            .plan(&shop(json!({"spec": {"ips": [address]}})))
            .unwrap();
        plan.describe()["status"]["backends"][0]["state"] == "Refused"
    };
    assert_eq!(
        [
            "10.11.0.1",
            "10.244.1.7",
            "fd00:1:0:ff00::1",
            "fd00:2:0:7::1"
        ]
        .map(is_refused),
        [true; 4]
    );
    assert_eq!(
        ["10.12.0.1", "10.244.2.7", "fd00:2:0:8::1"].map(is_refused),
        [false; 3]
    );
}

#[test]
fn the_clusters_own_ranges_are_refused_also_behind_a_name() {
    let services = json!({"apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR", "metadata": {"name": "a"}, "spec": {"cidrs": ["10.96.0.0/16"]}});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}, "spec": {"podCIDRs": ["10.244.1.0/24"]}});
    let status = json!({"backends": [{"address": "10.244.1.7", "name": "db.example.com", "state": "Ready"}]});
    let resource = shop(
        json!({"spec": {"ips": ["10.96.0.1"], "backends": [{"address": "db.example.com"}]}, "status": status}),
    );
    let plan = preview().with([services, node]).plan(&resource).unwrap();
    assert_eq!(
        [0, 1].map(|index| plan.describe()["status"]["backends"][index]["reason"].take()),
        [
            "in the cluster's Pod range",
            "in the cluster's Service range"
        ]
    );
    assert!(plan.manifests(kind::ENDPOINT_SLICE).is_empty());
    assert_eq!(
        preview()
            .without(kind::SERVICE_CIDR)
            .plan(&resource)
            .unwrap()
            .manifests(kind::ENDPOINT_SLICE)
            .len(),
        1
    );
}

#[test]
fn backends_that_the_cluster_ip_cannot_reach_are_named() {
    let service = child(
        kind::SERVICE,
        json!({"spec": {"clusterIP": "10.96.0.9", "ipFamilies": ["IPv4"]}}),
    );
    let warnings = |ip: &str| {
        let resource = shop(json!({"spec": {"ips": [ip], "service": {"type": "ClusterIP"}}}));
        empty_cluster()
            .with([service.clone()])
            .plan(&resource)
            .unwrap()
            .describe()["warnings"]
            .to_string()
    };
    assert_eq!(
        ["192.0.2.1", "2001:db8::1"].map(|ip| warnings(ip).contains("FamilyUnreachable")),
        [false, true]
    );
}

#[test]
fn a_refused_edit_keeps_the_ports_of_the_slice_or_else_of_the_service() {
    let refused = shop(
        json!({"spec": {"port": 0}, "status": {"backends": [{"address": "192.0.2.1", "state": "Ready"}]}}),
    );
    let ports = |live| {
        let plan = empty_cluster().with([live]).plan(&refused).unwrap();
        plan.manifests(kind::ENDPOINT_SLICE)[0]
            .get("ports")
            .cloned()
    };
    let slice = |ports| {
        let endpoints = json!([{"addresses": ["192.0.2.1"]}]);
        child(
            kind::ENDPOINT_SLICE,
            json!({"metadata": {"name": "shop-ipv4"}, "endpoints": endpoints, "ports": ports}),
        )
    };
    let stored = json!([{"name": "", "port": 8080, "protocol": "TCP", "appProtocol": "http"}]);
    assert_eq!(ports(slice(stored.clone())), Some(stored.clone()));
    assert_eq!(ports(slice(json!(null))), None);

    let mapped =
        json!([{"port": 80, "targetPort": 8080, "protocol": "TCP", "appProtocol": "http"}]);
    assert_eq!(
        ports(child(kind::SERVICE, json!({"spec": {"ports": mapped}}))),
        Some(stored)
    );
}

#[test]
fn a_node_that_cannot_be_read_stops_no_plan() {
    let node = |name, ranges| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": {"podCIDRs": ranges}});
    let nodes = [node("a", json!(7)), node("b", json!(["10.244.1.0/24"]))];
    let resource =
        shop(json!({"spec": {"ips": ["192.0.2.1", "10.244.1.7"], "readinessProbe": null}}));
    let plan = preview().with(nodes).plan(&resource).unwrap();
    assert_eq!(plan.health.message(), "1 of 2 backends are ready");
}

proptest! {
    #![proptest_config(flotilla_e2e::seeded())]

    #[test]
    fn the_order_and_repetition_of_addresses_change_no_child(
        (ips, shuffled) in prop::collection::vec("10\\.77\\.[01]\\.[1-9]|2001:db8::[1-9]|\\PC{0,8}", 0..12)
            .prop_flat_map(|ips| (Just(ips.clone()), Just([ips.clone(), ips].concat()).prop_shuffle()))
    ) {
        let plan = |ips| preview().plan(&shop(json!({"spec": {"ips": ips}}))).unwrap().describe();
        prop_assert_eq!(plan(ips), plan(shuffled));
    }
}
