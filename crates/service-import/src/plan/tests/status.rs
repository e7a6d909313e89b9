//! What an import reports and keeps when it gets no routes.

use super::*;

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
fn an_invalid_import_loses_its_routes_with_its_slice() {
    let plan = Preview::new(ImportPlanner::default())
        .plan(&import(json!({"spec": {"ports": []}})))
        .unwrap();
    assert_eq!(
        (plan.health.reason(), &plan.describe()["kept"]),
        ("SliceMissing", &Value::Null)
    );
}
