//! The history in the status, and the TTL after its last entry.

use super::*;

#[test]
fn the_history_has_one_entry_for_each_type_and_ends_in_the_present() {
    let rolled_out = json!([{"type": "Progressing", "reason": "NewReplicaSetAvailable"}]);
    let running = json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1, "conditions": rolled_out});
    let mut resource = operation(json!({}));
    for (deployment, expected) in [
        (json!({"replicas": 1, "updatedReplicas": 1}), "Starting"),
        (running.clone(), "Starting Running"),
        (
            json!({"replicas": 2, "updatedReplicas": 1, "availableReplicas": 1}),
            "Starting Running",
        ),
        (
            json!({"replicas": 1, "updatedReplicas": 1, "conditions": rolled_out}),
            "Starting Running Warning",
        ),
        (running, "Starting Warning Running"),
        (json!({}), "Warning Running Starting"),
    ] {
        resource["status"] = after(&resource, deployment).status(&resource).unwrap();
        assert_eq!(
            items(&resource["status"]["conditions"])
                .map(|entry| text(&entry["type"]))
                .collect::<Vec<_>>()
                .join(" "),
            expected
        );
    }
}

#[test]
fn a_run_that_has_ended_is_kept_for_its_ttl() {
    let stopped = json!({"conditions": [{"type": "Stopped", "status": "True"}]});
    let mut resource =
        operation(json!({"termination": {"ttlSecondsAfterFinished": 60}, "status": stopped}));
    resource["status"] = merged(stopped, &preview().status(&resource).unwrap());
    let resource = recorded(resource);
    let plan_at = |second| {
        preview()
            .at(Timestamp::from_second(second).unwrap())
            .plan(&resource)
            .unwrap()
            .describe()
    };
    assert_eq!(
        (&plan_at(59)["actions"], &plan_at(59)["requeueAt"]),
        (&Value::Null, &json!("1970-01-01T00:01:00Z"))
    );
    assert_eq!(
        plan_at(60)["actions"],
        json!([{"delete": "Operation default/notebook"}])
    );
}

#[test]
fn each_transition_has_its_own_time() {
    let mut resource = operation(json!({}));
    resource["status"] = after(&resource, json!({})).status(&resource).unwrap();
    let ready = json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
    let history = after(&resource, ready)
        .at(Timestamp::from_second(5).unwrap())
        .status(&resource)
        .unwrap()["conditions"]
        .take();
    assert_eq!(
        [
            &history[0]["lastTransitionTime"],
            &history[1]["lastTransitionTime"]
        ],
        ["1970-01-01T00:00:00Z", "1970-01-01T00:00:05Z"]
    );
}

#[test]
fn the_warning_names_the_present_cause() {
    let mut resource = operation(json!({"serviceSpec": {"ports": [0]}}));
    resource["status"] = preview().status(&resource).unwrap();
    let resource = merged(
        resource,
        &json!({"serviceSpec": {"ports": [80], "template": {"spec": {"containers": []}}}}),
    );
    let history = preview().status(&resource).unwrap()["conditions"].take();
    assert!(
        history[1].is_null() && text(&history[0]["message"]).contains("containers"),
        "{history}"
    );
}

#[test]
fn an_entry_of_another_writer_is_kept_as_it_is() {
    let entry = json!({"type": "Created", "message": "", "own": 1});
    let resource = operation(json!({"status": {"conditions": [entry]}}));
    let history = after(&resource, json!({})).status(&resource).unwrap()["conditions"].take();
    assert_eq!(
        (&history[0], &history[1]["type"]),
        (&entry, &json!("Starting"))
    );
}
