//! How the one active backend reaches the slice and the status. The rules of the choice have tests of their own.

use flotilla_core::kind;
use flotilla_e2e::merged;
use serde_json::{Value, json};

use super::{child, empty_cluster, preview, published, shop, slices_of, status};

/// Without a probe every backend passes.
fn one(backends: Value, patch: Value) -> Value {
    let spec =
        json!({"activeBackends": "One", "ips": null, "backends": backends, "readinessProbe": null});
    merged(shop(json!({"spec": spec})), &patch)
}

#[test]
fn a_move_changes_the_address_and_the_port_of_the_one_slice_and_is_told_once_it_is_stored() {
    let backends = |drain| json!([{"address": "192.0.2.2", "drain": drain}, {"address": "192.0.2.1", "port": 5433}]);
    let first = preview().plan(&one(backends(false), json!({}))).unwrap();
    assert_eq!(published(&first), ["shop-ipv4 192.0.2.2:8080*"]);

    let drained = one(
        backends(true),
        json!({"status": {"activeBackend": "192.0.2.2"}}),
    );
    let moving = preview().with(slices_of(&first)).plan(&drained).unwrap();
    assert_eq!(published(&moving), ["shop-ipv4 192.0.2.1:5433*"]);
    assert_eq!(moving.describe()["announcements"], Value::Null);

    let moved = preview()
        .with(slices_of(&moving))
        .plan(&drained)
        .unwrap()
        .describe();
    assert_eq!(moved["status"]["activeBackend"], "192.0.2.1:5433");
    assert_eq!(
        moved["announcements"],
        json!([
            "ActiveBackendMoved: new connections go to 192.0.2.1:5433, and no longer to 192.0.2.2"
        ])
    );
}

#[test]
fn the_status_is_written_at_once_only_when_it_names_a_new_active_backend() {
    let plan = |slices: &[Value], is_first_drained: bool, in_status: Option<&str>| {
        let first = json!({"address": "192.0.2.1", "drain": is_first_drained});
        let resource = one(
            json!([first, {"address": "192.0.2.2"}]),
            json!({"status": {"activeBackend": in_status}}),
        );
        preview().with(slices.to_vec()).plan(&resource).unwrap()
    };
    let (first, second) = (Some("192.0.2.1"), Some("192.0.2.2"));
    let on_first = slices_of(&plan(&[], false, None));
    let on_second = slices_of(&plan(&on_first, true, first));
    for (step, plan, reported, is_at_once) in [
        ("choosing", plan(&[], false, None), None, false),
        ("chosen", plan(&on_first, false, None), first, true),
        ("at rest", plan(&on_first, false, first), first, false),
        ("moving", plan(&on_first, true, first), first, false),
        ("moved", plan(&on_second, true, first), second, true),
        (
            "at rest again",
            plan(&on_second, true, second),
            second,
            false,
        ),
    ] {
        let plan = plan.describe();
        assert_eq!(plan["status"]["activeBackend"].as_str(), reported, "{step}");
        assert_eq!(
            plan["reportsAtOnce"].as_bool(),
            is_at_once.then_some(true),
            "{step}"
        );
    }
}

#[test]
fn the_choice_outlasts_a_new_target_port_a_refused_edit_and_the_loss_of_the_slice_or_of_every_backend()
 {
    let both = json!([{"address": "192.0.2.1"}, {"address": "192.0.2.2"}]);
    let chosen = preview().plan(&one(json!([both[1]]), json!({}))).unwrap();
    let emptied = preview()
        .with(slices_of(&chosen))
        .plan(&one(json!([]), json!({})))
        .unwrap();
    for (slices, patch, port) in [
        (slices_of(&chosen), json!({"spec": {"port": 81}}), 81),
        (
            slices_of(&chosen),
            json!({"spec": {"port": 0, "activeBackends": "All"}}),
            8080,
        ),
        (
            Vec::new(),
            json!({"status": {"activeBackend": "192.0.2.2"}}),
            8080,
        ),
        (slices_of(&emptied), json!({}), 8080),
    ] {
        let plan = preview()
            .with(slices)
            .plan(&one(both.clone(), patch.clone()))
            .unwrap();
        let mut ready = published(&plan);
        ready.retain(|line| line.ends_with('*'));
        assert_eq!(ready, [format!("shop-ipv4 192.0.2.2:{port}*")], "{patch}");
    }
}

#[test]
fn only_the_services_first_family_counts_and_other_slices_go_before_the_write() {
    let service = child(
        kind::SERVICE,
        json!({"spec": {"clusterIP": "None", "ipFamilies": ["IPv6", "IPv4"]}}),
    );
    let backends = json!([{"address": "192.0.2.1"}, {"address": "2001:db8::1"}]);
    let all = one(backends.clone(), json!({"spec": {"activeBackends": "All"}}));
    let before = slices_of(&preview().plan(&all).unwrap());
    let plan = empty_cluster()
        .with([service])
        .with(before)
        .plan(&one(backends, json!({})))
        .unwrap();
    assert_eq!(published(&plan), ["shop-ipv6 2001:db8::1:8080*"]);
    assert_eq!(
        plan.describe()["actions"],
        json!([{"delete": "EndpointSlice default/shop-ipv4"}])
    );
}

#[test]
fn a_request_is_removed_only_after_its_move_or_when_it_is_refused() {
    let asking = |address: &str| {
        let annotations = json!({"flotilla.dev/activate": address});
        one(
            json!([{"address": "192.0.2.1"}, {"address": "192.0.2.2"}]),
            json!({"metadata": {"annotations": annotations}}),
        )
    };
    let removes = |slices, address| {
        let plan = preview().with(slices).plan(&asking(address)).unwrap();
        (
            plan.describe()["actions"].to_string().contains("activate"),
            plan,
        )
    };
    let (is_removed, moving) = removes(Vec::new(), "192.0.2.2");
    assert!(!is_removed && published(&moving)[1].ends_with('*'));
    assert!(removes(slices_of(&moving), "192.0.2.2").0);
    assert!(removes(Vec::new(), "192.0.2.3").0);
}

#[test]
fn a_second_primary_gets_its_warning_after_a_minute() {
    let stored = merged(
        status(&["192.0.2.1 Ready", "192.0.2.2 Conflict"]),
        &json!({"activeBackend": "192.0.2.1"}),
    );
    let patch =
        json!({"spec": {"readinessProbe": {"redis": {"role": "primary"}}}, "status": stored});
    let resource = one(
        json!([{"address": "192.0.2.1"}, {"address": "192.0.2.2"}]),
        patch,
    );
    let at = |time: &str| {
        preview()
            .at(time.parse().unwrap())
            .plan(&resource)
            .unwrap()
            .describe()
    };
    let (early, late) = (at("1970-01-01T00:00:59Z"), at("1970-01-01T00:01:00Z"));
    assert_eq!(
        (&early["warnings"], &early["requeueAt"]),
        (&Value::Null, &json!("1970-01-01T00:01:00Z"))
    );
    let warnings = late["warnings"].to_string();
    assert!(
        warnings.contains("Conflict: ") && warnings.contains("192.0.2.2"),
        "{warnings}"
    );
}

#[test]
fn failing_open_is_refused_with_one_backend_and_with_a_primary_and_is_not_done() {
    let down = status(&["10.77.1.10 NotReady down", "10.77.1.11 NotReady down"]);
    for spec in [
        json!({"failOpen": true, "activeBackends": "One"}),
        json!({"failOpen": true, "readinessProbe": {"httpGet": null, "redis": {"role": "primary"}}}),
    ] {
        let plan = preview()
            .plan(&shop(json!({"spec": spec, "status": down})))
            .unwrap();
        assert!(plan.health.message().starts_with("spec.failOpen: "));
        assert!(!published(&plan).concat().contains('*'));
    }
}
