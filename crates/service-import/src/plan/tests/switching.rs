//! A switch makes the new destinations, waits, and only then moves the route.

use super::support::gaps::{assert_no_gap, pods, reached, routing};
use super::support::timeline::Timeline;
use super::*;

#[test]
fn no_move_between_modes_and_routings_leaves_a_gap() {
    let ways = [
        (json!({}), "weighted"),
        (json!({}), "failover"),
        (egress(), "weighted"),
        (egress(), "failover"),
    ];
    for (from, to) in ways
        .iter()
        .flat_map(|from| ways.iter().map(move |to| (from, to)))
    {
        let mut timeline = Timeline::new(
            from.0.clone(),
            import(merged(pods(&["a", "b"]), &routing(from.1))),
        );
        timeline.set_gateways(to.0.clone());
        timeline.patch(&routing(to.1));
        assert_no_gap(&mut timeline, "http://ledger:8080");
    }
}

#[test]
fn no_change_of_endpoints_name_or_slice_leaves_a_gap() {
    let renamed = |hosts: [&str; 2], names: [&str; 2]| {
        let mut patch = pods(&hosts);
        (0..2).for_each(|n| patch["status"]["endpoints"][n]["name"] = names[n].into());
        patch
    };
    let patches = [
        pods(&["a"]),
        pods(&["a", "c"]),
        renamed(["a", "moved"], ["a", "b"]),
        renamed(["a", "b"], ["b", "a"]),
        json!({"spec": {"dnsName": "other.example.com"}}),
        json!({"spec": {"slice": "red"}}),
        json!({"spec": {"ports": [{"name": "http", "containerPort": 8080}, {"name": "grpc", "containerPort": 9090}]}}),
    ];
    for (gateways, way) in [json!({}), egress()]
        .iter()
        .flat_map(|it| [(it, "weighted"), (it, "failover")])
    {
        for patch in &patches {
            let mut timeline = Timeline::new(
                gateways.clone(),
                import(merged(pods(&["a", "b"]), &routing(way))),
            );
            timeline.inputs.push(merged(
                timeline.inputs[0].clone(),
                &json!({"metadata": {"name": "red"}}),
            ));
            timeline.patch(patch);
            assert_no_gap(&mut timeline, "http://ledger:8080");
        }
    }
}

#[test]
fn the_gateways_route_is_a_step_of_its_own_and_on_the_way_back_outlasts_the_move() {
    let mut timeline = Timeline::new(json!({}), import(pods(&["a"])));
    timeline.set_gateways(egress());
    timeline.run_for(60);
    timeline.set_gateways(json!({}));
    timeline.run_for(60);
    assert_eq!(
        timeline.changes(),
        [
            "0: +DestinationRule default/ledger-egress",
            "0: +ServiceEntry kubeslice-system/a-east",
            "2: +VirtualService kubeslice-system/ledger-default",
            "4: ~VirtualService default/ledger",
            "19: -ServiceEntry default/a-east",
            "60: +ServiceEntry default/a-east",
            "62: ~VirtualService default/ledger",
            "77: -DestinationRule default/ledger-egress",
            "77: -ServiceEntry kubeslice-system/a-east",
            "77: -VirtualService kubeslice-system/ledger-default",
        ]
    );
}

#[test]
fn a_first_route_waits_for_nothing_nor_does_one_whose_endpoints_are_all_new() {
    for gateways in [json!({}), egress()] {
        let mut timeline = Timeline::new(gateways, import(pods(&[])));
        for (pod, address) in [("a", "10.77.2.97:8080"), ("b", "10.77.2.98:8080")] {
            timeline.patch(&pods(&[pod]));
            timeline.run_for(0);
            assert_eq!(reached(&timeline.objects, "http://ledger:8080"), [address]);
        }
    }
}

#[test]
fn a_withdrawn_endpoint_leaves_at_once_even_while_the_route_waits() {
    for (from, to) in [
        (json!({}), json!({})),
        (json!({}), egress()),
        (egress(), json!({})),
        (egress(), egress()),
    ] {
        for way in ["weighted", "failover"] {
            let mut timeline = Timeline::new(from.clone(), import(pods(&["a", "b"])));
            timeline.set_gateways(to.clone());
            timeline.patch(&merged(pods(&["a", "c"]), &routing(way)));
            timeline.run_for(0);
            assert_eq!(
                reached(&timeline.objects, "http://ledger:8080"),
                ["10.77.2.97:8080"]
            );
            assert_no_gap(&mut timeline, "http://ledger:8080");
        }
    }
}

#[test]
fn a_stream_of_changes_holds_back_no_endpoint_and_piles_nothing_up() {
    let names: Vec<String> = ('a'..='z').map(String::from).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let mut timeline = Timeline::new(json!({}), import(pods(&names[..4])));
    for window in names.windows(4) {
        timeline.patch(&pods(window));
        timeline.run_for(1);
        assert!(reached(&timeline.objects, "http://ledger:8080").len() >= 3);
        assert!(timeline.objects.len() <= 2 + 4 + 15);
    }
}

#[test]
fn the_objects_of_the_first_release_change_in_place_and_each_in_one_write() {
    for gateways in [json!({}), egress()] {
        let mut timeline = Timeline::new(gateways, import(pods(&["a"])));
        timeline.inputs.push(service(
            "default/ledger",
            json!([{"name": "http", "port": 80, "targetPort": 8080}]),
        ));
        timeline.objects.retain(|place, _| {
            place.starts_with("ServiceEntry") || place.starts_with("VirtualService")
        });
        for (place, object) in &mut timeline.objects {
            let former = match place.as_str() {
                "VirtualService default/ledger" => {
                    json!({"http": [{"route": object["spec"]["http"][0]["route"]}]})
                }
                _ if object["kind"] == "ServiceEntry" => {
                    json!({"resolution": "DNS", "endpoints": null})
                }
                _ => json!({}),
            };
            object["spec"] = merged(object["spec"].take(), &former);
        }
        timeline.forget();
        assert_no_gap(&mut timeline, "http://ledger.default.svc.cluster.local");
        let changes = timeline.changes();
        assert!(
            changes
                .iter()
                .all(|change| change.starts_with("0: ") && !change.starts_with("0: -")),
            "{changes:?}"
        );
        assert_eq!(
            changes.iter().filter(|change| change.contains('~')).count(),
            2,
            "{changes:?}"
        );
    }
}
