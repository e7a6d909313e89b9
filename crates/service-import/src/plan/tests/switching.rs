//! Make, wait, move the route, wait, delete.

use flotilla_e2e::istio::{self, Mesh, Proxy};

use super::timeline::{State, Timeline, WAITS};
use super::*;

fn pods(names: &[&str]) -> Value {
    let pod = |name: &&str| {
        merged(
            endpoint(name),
            &json!({"ip": format!("10.77.2.{}", name.as_bytes()[0]), "port": 0}),
        )
    };
    json!({"status": {"endpoints": names.iter().map(pod).collect::<Value>()}})
}

fn routing(routing: &str) -> Value {
    json!({"metadata": {"annotations": {"flotilla.dev/routing": routing}}})
}

fn reached(objects: &State, url: &str) -> Vec<String> {
    let mesh = Mesh::new(objects.values())
        .with_gateway(GATEWAY)
        .with_gateway("kubeslice-system/red-istio-egressgateway");
    mesh.send(Proxy::Sidecar("default"), url)
        .backends()
        .into_iter()
        .map(str::to_owned)
        .collect()
}

/// Ends the switch. No request may fail although the objects of one kind and namespace reach the proxies sooner or later
/// than the rest, by less than the first wait. The objects must end as a new import's would.
#[track_caller]
fn assert_no_gap(timeline: &mut Timeline, url: &str) {
    timeline.run_for(60);
    let history = &timeline.history;
    let ends = history[1..]
        .iter()
        .map(|(second, _)| *second)
        .chain([i64::MAX]);
    let spans: Vec<_> = history
        .iter()
        .zip(ends)
        .map(|((start, state), end)| (*start, end, state))
        .collect();
    for (start, end, state) in &spans {
        let istio_objects: Vec<&Value> = state
            .values()
            .filter(|object| object["kind"] != "Service")
            .collect();
        istio_objects
            .iter()
            .for_each(|object| istio::admit(object).unwrap());
        let is_near = |other_start: i64, other_end: i64| {
            (other_start - end).max(start - other_end) < WAITS.switch.as_secs()
        };
        for (_, _, other) in spans.iter().filter(|(start, end, _)| is_near(*start, *end)) {
            for group in state
                .keys()
                .chain(other.keys())
                .filter_map(|place| place.split_inclusive('/').next())
            {
                let mut seen = (*state).clone();
                seen.retain(|place, _| !place.starts_with(group));
                seen.extend(
                    timeline
                        .inputs
                        .iter()
                        .map(|input| (input.to_string(), input.clone())),
                );
                seen.extend(
                    (*other)
                        .clone()
                        .into_iter()
                        .filter(|(place, _)| place.starts_with(group)),
                );
                assert!(
                    !reached(&seen, url).is_empty(),
                    "{group} is out of step at {start}: {:#?}",
                    timeline.changes()
                );
            }
        }
    }
    assert_eq!(
        timeline.objects,
        Timeline::among(timeline.inputs.clone(), timeline.import.clone()).objects
    );
}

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
fn a_switch_that_is_taken_back_deletes_nothing_that_is_used_and_starts_afresh_next_time() {
    let mut timeline = Timeline::new(json!({}), import(pods(&["a"])));
    for (way, seconds) in [("failover", 10), ("weighted", 5), ("failover", 0)] {
        timeline.patch(&routing(way));
        timeline.run_for(seconds);
    }
    assert_no_gap(&mut timeline, "http://ledger:8080");
    assert_eq!(
        timeline.changes().last().unwrap(),
        "32: -ServiceEntry default/a-east"
    );
}

#[test]
fn an_entry_keeps_an_old_port_until_it_is_drained_and_still_follows_its_pod() {
    for gateways in [json!({}), egress()] {
        let mut timeline = Timeline::new(gateways, import(pods(&["a"])));
        timeline.patch(&json!({"spec": {"ports": [{"name": "http", "containerPort": 9090}]}}));
        timeline.run_for(10);
        timeline
            .patch(&json!({"status": {"endpoints": [merged(endpoint("a"), &json!({"port": 0}))]}}));
        let ports = |timeline: &mut Timeline, seconds| {
            timeline.run_for(seconds);
            assert_eq!(
                reached(&timeline.objects, "http://ledger:9090"),
                ["10.77.2.10:9090"]
            );
            let entry = timeline
                .objects
                .values()
                .find(|object| object["kind"] == "ServiceEntry")
                .unwrap();
            items(&entry["spec"]["ports"])
                .map(|port| count(&port["number"]))
                .collect::<Vec<_>>()
        };
        assert_eq!(
            [ports(&mut timeline, 6), ports(&mut timeline, 1)],
            [vec![9090, 8080], vec![9090]]
        );
    }
}

#[test]
fn what_would_take_traffic_without_a_route_goes_at_once() {
    let mut timeline = Timeline::new(json!({}), import(merged(pods(&["a"]), &failover())));
    timeline.patch(&pods(&[]));
    timeline.run_for(0);
    assert_eq!(
        Vec::from_iter(timeline.objects.keys()),
        ["Service default/ledger"]
    );
}

#[test]
fn a_clock_from_the_far_future_is_started_again() {
    let mut timeline = Timeline::new(json!({}), import(pods(&["a", "b"])));
    timeline.patch(&pods(&["a"]));
    timeline.run_for(1);
    let entry = timeline
        .objects
        .get_mut("ServiceEntry default/b-east")
        .unwrap();
    entry["metadata"]["annotations"][waits::UNUSED_SINCE] = "2999-01-01T00:00:00Z".into();
    timeline.run_for(60);
    assert_eq!(
        timeline.changes().last().unwrap(),
        "16: -ServiceEntry default/b-east"
    );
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

#[test]
fn a_pool_that_the_route_is_about_to_leave_loses_a_withdrawn_endpoint_at_once() {
    let ways = [
        (json!({}), "weighted"),
        (json!({}), "failover"),
        (egress(), "weighted"),
        (egress(), "failover"),
    ];
    for (from, (to, way)) in [json!({}), egress()]
        .iter()
        .flat_map(|from| ways.iter().map(move |to| (from, to)))
    {
        for (left, address) in [("a", "10.77.2.97:8080"), ("c", "10.77.2.99:8080")] {
            let mut timeline =
                Timeline::new(from.clone(), import(merged(pods(&["a", "b"]), &failover())));
            timeline.set_gateways(to.clone());
            timeline.patch(&routing(way));
            timeline.run_for(1);
            timeline.patch(&pods(&[left]));
            timeline.run_for(0);
            assert_eq!(
                reached(&timeline.objects, "http://ledger:8080"),
                [address],
                "{from} to {to} {way}"
            );
            timeline.run_for(60);
            assert_eq!(
                timeline.objects,
                Timeline::among(timeline.inputs.clone(), timeline.import.clone()).objects
            );
        }
    }
}

#[test]
fn an_entry_that_the_route_is_about_to_leave_follows_its_pod_to_a_new_address() {
    for (from, to, way) in [
        (json!({}), egress(), "weighted"),
        (egress(), json!({}), "weighted"),
        (json!({}), json!({}), "failover"),
    ] {
        let mut timeline = Timeline::new(from, import(pods(&["a"])));
        timeline.set_gateways(to);
        timeline.patch(&routing(way));
        timeline
            .patch(&json!({"status": {"endpoints": [merged(endpoint("a"), &json!({"port": 0}))]}}));
        timeline.run_for(0);
        assert_eq!(
            reached(&timeline.objects, "http://ledger:8080"),
            ["10.77.2.10:8080"]
        );
        assert_no_gap(&mut timeline, "http://ledger:8080");
    }
}
