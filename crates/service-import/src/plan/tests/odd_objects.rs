//! Objects with fields that the planner does not know, or of a type that it does not expect.

use super::support::gaps::pods;
use super::support::timeline::Timeline;
use super::*;

const ROUTE: &str = "VirtualService default/ledger";

#[test]
fn a_route_that_waits_for_a_switch_keeps_the_unknown_fields_of_its_rules() {
    let mut timeline = Timeline::new(json!({}), import(pods(&["a", "b"])));
    let rule = &mut timeline.objects.get_mut(ROUTE).unwrap()["spec"]["http"][0];
    rule["timeout"] = "3s".into();
    rule["match"][0]["uri"] = json!({"prefix": "/"});
    rule["route"][0]["headers"] = json!({"request": {"remove": ["x"]}});
    rule["route"][0]["destination"]["subset"] = "v1".into();
    let before = timeline.objects[ROUTE]["spec"].clone();

    timeline.set_gateways(egress());
    timeline.run_for(1);
    assert_eq!(timeline.objects[ROUTE]["spec"], before);
}

#[test]
fn an_entry_that_is_draining_loses_an_unknown_field_of_its_endpoint() {
    let mut timeline = Timeline::new(json!({}), import(pods(&["a"])));
    let place = "ServiceEntry default/a-east";
    timeline.objects.get_mut(place).unwrap()["spec"]["endpoints"][0]["weight"] = 5.into();
    timeline.set_gateways(egress());
    timeline.run_for(0);
    assert_eq!(
        timeline.objects[place]["spec"]["endpoints"],
        json!([{"address": "10.77.2.97"}])
    );
}

#[test]
fn children_whose_specs_do_not_fit_are_repaired() {
    for damage in [
        json!({"hosts": 1, "host": 1}),
        json!({"http": [1], "ports": "none"}),
    ] {
        let mut timeline = Timeline::new(egress(), import(merged(pods(&["a"]), &failover())));
        let intact = timeline.objects.clone();
        for object in timeline.objects.values_mut() {
            object["spec"] = merged(object["spec"].take(), &damage);
        }
        timeline.run_for(0);
        assert_eq!(timeline.objects, intact, "{damage}");
    }
}

#[test]
fn the_odd_objects_of_other_tenants_change_no_plan() {
    let odd = |kind: &flotilla_core::Kind, namespace: &str| {
        json!({
            "apiVersion": kind.api_version(),
            "kind": kind.name,
            "metadata": {"namespace": namespace, "name": "odd"},
            "spec": {"host": [], "hosts": 1, "http": "none", "aliases": 1},
        })
    };
    let kinds = [
        SERVICE_IMPORT,
        kind::VIRTUAL_SERVICE,
        kind::SERVICE_ENTRY,
        kind::DESTINATION_RULE,
    ];
    let others = kinds.map(|kind| [odd(kind, "team"), odd(kind, "kubeslice-system")]);
    let plan = |cluster: Preview| cluster.plan(&import(json!({}))).unwrap().describe();
    assert_eq!(
        plan(preview(egress()).with(others.concat())),
        plan(preview(egress()))
    );
}

#[test]
fn a_field_of_a_slice_that_has_the_wrong_type_counts_as_unset() {
    for (gateways, reason, routes) in [
        (json!({"egress": {"enabled": "true"}}), "Routed", 1),
        (json!({"gatewayType": 1}), "NoIstio", 0),
        (json!("istio"), "NoIstio", 0),
    ] {
        let plan = preview(gateways).plan(&import(json!({}))).unwrap();
        assert_eq!(
            (
                plan.health.reason(),
                plan.manifests(kind::VIRTUAL_SERVICE).len()
            ),
            (reason, routes)
        );
    }
}
