//! What becomes of the objects that a route no longer needs.

use super::support::gaps::{assert_no_gap, pods, reached, routing};
use super::support::timeline::Timeline;
use super::*;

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
