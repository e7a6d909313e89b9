use jiff::{SignedDuration, Timestamp};

use super::*;

/// As a restore leaves it: with our marks, and without `managedFields`.
fn restored_entry(name: &str, import: &str, owners: Value) -> Value {
    let labels = json!({"kubeslice-service": import, "kubeslice-service-ns": "default", "flotilla.dev/controller": "preview"});
    json!({
        "apiVersion": kind::SERVICE_ENTRY.api_version(),
        "kind": "ServiceEntry",
        "metadata": {"name": name, "namespace": "default", "labels": labels, "annotations": {"flotilla.dev/hash": "0"}, "ownerReferences": owners},
        "spec": {"hosts": ["a.slice.local"], "ports": [{"number": 8080}]},
    })
}

#[test]
fn adopted_entries_wait_an_hour_for_the_endpoints() {
    let owner = json!({"apiVersion": SERVICE_IMPORT.api_version(), "kind": "ServiceImport", "name": "ledger", "uid": "ledger", "controller": true});
    let import =
        import(json!({"metadata": {"creationTimestamp": Timestamp::UNIX_EPOCH}, "status": null}));
    let plan_after = |minutes| {
        let cluster = preview(json!({})).with([restored_entry("a-east", "ledger", json!([owner]))]);
        cluster
            .at(Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes))
            .plan(&import)
            .unwrap()
            .describe()
    };
    let (waiting, over) = (plan_after(59), plan_after(60));
    assert_eq!(
        (&waiting["reason"], &waiting["requeueAt"]),
        (&json!("AwaitingEndpoints"), &json!("1970-01-01T01:00:00Z"))
    );
    assert!(
        waiting["kept"].is_array() && over["kept"].is_null() && over["ready"] == true,
        "{waiting} {over}"
    );
}

#[test]
fn an_import_does_not_ask_for_the_orphaned_entry_of_another() {
    let cluster = preview(json!({})).with([restored_entry("a-east", "other", Value::Null)]);
    let plan = cluster
        .plan(&import(json!({"status": {"endpoints": [endpoint("a")]}})))
        .unwrap();
    assert!(
        plan.manifests(kind::SERVICE_ENTRY)[0]["metadata"]["name"]
            .as_str()
            .unwrap()
            .starts_with("a-east-")
    );
}
