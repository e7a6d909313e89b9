//! Which endpoints are routed to, and with which share of the traffic.

use super::*;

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
