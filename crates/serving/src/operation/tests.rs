use flotilla_core::Preview;
use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::{merged, yaml};
use proptest::prelude::*;
use serde_json::json;

use super::*;

fn operation(patch: Value) -> Value {
    merged(
        merged(
            yaml(include_str!("../../../../examples/operation.yaml")),
            &json!({"metadata": {"uid": "uid"}}),
        ),
        &patch,
    )
}

fn preview() -> Preview {
    let variable = |name: &str| match name {
        "ISTIO_PREFIX" => Some("//runs/".to_owned()),
        "ISTIO_TIMEOUT" => Some("2m".to_owned()),
        _ => None,
    };
    Preview::new(OperationPlanner {
        settings: Settings::new(&variable, true, jiff::SignedDuration::from_mins(5)).unwrap(),
    })
}

fn owned(kind: &flotilla_core::Kind, manifest: &Value) -> Value {
    let owner = json!({"apiVersion": OPERATION.api_version(), "kind": "Operation", "name": "notebook", "uid": "uid", "controller": true});
    merged(
        manifest.clone(),
        &json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": {"namespace": "default", "annotations": {"flotilla.dev/hash": "0"}, "ownerReferences": [owner]}}),
    )
}

/// A cluster that holds what the first plan of `resource` made, with the Deployment in this status.
fn after(resource: &Value, status: Value) -> Preview {
    let plan = preview().plan(resource).unwrap();
    let deployment = merged(
        owned(kind::DEPLOYMENT, plan.manifests(kind::DEPLOYMENT)[0]),
        &json!({"status": status}),
    );
    preview().with([
        deployment,
        owned(kind::SERVICE, plan.manifests(kind::SERVICE)[0]),
    ])
}

/// `resource` after the edit by which its first plan writes its annotations.
fn recorded(resource: Value) -> Value {
    let plan = preview().plan(&resource).unwrap().describe();
    merged(
        resource,
        &serde_json::from_str(text(&plan["actions"][0]["patch"])).unwrap(),
    )
}

#[test]
fn an_external_service_with_two_ports_and_a_route() {
    let template =
        json!({"metadata": {"labels": {"own": "label"}, "annotations": {"own": "note"}}});
    let resource = operation(
        json!({"serviceSpec": {"isExternal": true, "ports": [8888, 6006, 8888], "template": template}}),
    );
    insta::assert_yaml_snapshot!(
        after(&resource, json!({}))
            .plan(&resource)
            .unwrap()
            .describe()
    );
}

#[test]
fn labelling_a_live_operation_changes_neither_selector_nor_pods() {
    let cluster = after(
        &operation(json!({"metadata": {"annotations": {"first": "1"}}})),
        json!({}),
    );
    let [before, labelled] = [
        json!({"annotations": {"first": "1"}}),
        json!({"labels": {"new": "1"}, "annotations": {"new": "1"}}),
    ]
    .map(|metadata| {
        cluster
            .plan(&operation(json!({"metadata": metadata})))
            .unwrap()
    });
    for kind in [kind::DEPLOYMENT, kind::SERVICE] {
        assert_eq!(
            labelled.manifests(kind)[0]["spec"],
            before.manifests(kind)[0]["spec"]
        );
        assert_eq!(
            labelled.manifests(kind)[0]["metadata"]["labels"]["new"],
            "1"
        );
    }
}

#[test]
fn an_operation_without_labels_gets_a_selector() {
    let plan = preview()
        .plan(&operation(json!({"metadata": {"labels": null}})))
        .unwrap();
    assert_eq!(
        plan.manifests(kind::SERVICE)[0]["spec"]["selector"],
        json!({"flotilla.dev/operation": "notebook"})
    );
}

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
fn ports_are_named_and_added_once_and_the_templates_marks_are_kept() {
    let container = json!({"name": "a", "image": "a", "ports": [{"containerPort": 80}]});
    let template = json!({"metadata": {"labels": {"own": "label"}, "annotations": {"own": "note"}}, "spec": {"containers": [container]}});
    let plan = preview()
        .plan(&operation(
            json!({"serviceSpec": {"ports": [80, 81], "template": template}}),
        ))
        .unwrap();
    let each = |list: &Value, field: &str| {
        items(list)
            .map(|item| item[field].clone())
            .collect::<Value>()
    };
    assert_eq!(
        each(&plan.manifests(kind::SERVICE)[0]["spec"]["ports"], "name"),
        json!(["port-80", "port-81"])
    );
    let pods = &plan.manifests(kind::DEPLOYMENT)[0]["spec"]["template"];
    assert_eq!(
        each(&pods["spec"]["containers"][0]["ports"], "containerPort"),
        json!([80, 81])
    );
    assert_eq!(
        [
            &pods["metadata"]["labels"]["own"],
            &pods["metadata"]["annotations"]["own"]
        ],
        ["label", "note"]
    );
}

#[test]
fn what_cannot_run_is_a_warning_that_names_the_field() {
    for (patch, reason, field) in [
        (
            json!({"serviceSpec": null}),
            "InvalidSpec",
            "nothing to run",
        ),
        (
            json!({"serviceSpec": {"template": {"spec": null}}}),
            "InvalidSpec",
            "serviceSpec.template.spec.containers",
        ),
        (
            json!({"batchJobSpec": {}}),
            "InvalidSpec",
            "batchJobSpec.template.spec.containers",
        ),
        (
            json!({"serviceSpec": null, "tfJobSpec": {}}),
            "InvalidSpec",
            "tfJobSpec.replicaSpecs",
        ),
        (
            json!({"serviceSpec": null, "rayJobSpec": {}}),
            "Unsupported",
            "rayJobSpec",
        ),
    ] {
        let history = preview().status(&operation(patch.clone())).unwrap()["conditions"].take();
        assert_eq!(
            (&history[0]["type"], &history[0]["reason"]),
            (&json!("Warning"), &json!(reason))
        );
        assert!(text(&history[0]["message"]).contains(field), "{history}");
        assert_eq!(
            preview().plan(&operation(patch)).unwrap().describe()["kept"],
            json!(["everything"])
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
fn both_spellings_of_a_setting_are_passed_on() {
    let roles = json!({"Worker": {"template": operation(json!({}))["serviceSpec"]["template"]}});
    for (field, given, passed) in [
        (
            "pytorchJobSpec",
            json!({"nProcPerNode": 4}),
            json!({"nprocPerNode": "4"}),
        ),
        (
            "pytorchJobSpec",
            json!({"nprocPerNode": "auto"}),
            json!({"nprocPerNode": "auto"}),
        ),
        (
            "mxJobSpec",
            json!({"JobMode": "MXTune"}),
            json!({"jobMode": "MXTune"}),
        ),
        (
            "mxJobSpec",
            json!({"jobMode": "MXTune"}),
            json!({"jobMode": "MXTune"}),
        ),
    ] {
        let resource = operation(
            json!({"serviceSpec": null, field: merged(given, &json!({"replicaSpecs": roles}))}),
        );
        let spec =
            preview().plan(&resource).unwrap().describe()["children"][0]["manifest"]["spec"].take();
        assert_eq!(flotilla_e2e::recorded::check_subset(&passed, &spec), Ok(()));
    }
}

#[test]
fn the_examples_are_planned_without_a_warning() {
    for example in flotilla_e2e::documents(include_str!(
        "../../../../examples/advanced/operation-job.yaml"
    )) {
        let plan = preview().plan(&example).unwrap().describe();
        assert!(
            plan["warnings"].is_null() && items(&plan["children"]).len() == 1,
            "{plan:#}"
        );
    }
}

#[test]
fn a_bad_setting_is_named_and_a_token_is_never_shown() {
    for (name, value) in [
        ("PROXY_API_PORT", "http"),
        ("PROXY_STREAMS_HOST", "user:secret@host"),
        ("AUTH_TOKEN", "secret\nline"),
    ] {
        let variable = |asked: &str| (asked == name).then(|| value.to_owned());
        let error = format!(
            "{:#}",
            Settings::new(&variable, false, jiff::SignedDuration::ZERO)
                .err()
                .unwrap()
        );
        assert!(error.contains(name) && !error.contains("secret"), "{error}");
    }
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
fn the_external_service_closes_even_in_an_invalid_edit() {
    let cluster = after(
        &operation(json!({"serviceSpec": {"isExternal": true}})),
        json!({}),
    );
    let plan = cluster
        .plan(&operation(json!({"serviceSpec": {"ports": [0]}})))
        .unwrap()
        .describe();
    assert_eq!(
        (&plan["reason"], &plan["actions"]),
        (
            &json!("InvalidSpec"),
            &json!([{"delete": "Service default/notebook-ext"}])
        )
    );
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-1..70_000_i64).prop_map(Value::from),
        ".{0,3}".prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 32, 3, |inner| {
        let key = "containers|initContainers|ports|containerPort|protocol|env|name|restartPolicy";
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map(key, inner, 0..3)
                .prop_map(|fields| fields.into_iter().collect()),
        ]
    })
}

proptest! {
    #![proptest_config(flotilla_e2e::seeded())]

    /// The CRD passes a pod spec through unchecked, so it can hold anything.
    #[test]
    fn no_pod_spec_panics_the_planner(container in any_json(), other in any_json()) {
        let container = if container.is_object() { merged(container, &json!({"image": "a"})) } else { container };
        let mut resource = operation(json!({"serviceSpec": {"ports": null}}));
        resource["serviceSpec"]["template"]["spec"] = json!({"containers": [container], "initContainers": other});
        let reason = preview().plan(&resource).map(|plan| plan.health.reason());
        prop_assert!(reason.is_ok_and(|reason| [reason::INVALID_SPEC, reason::PROGRESSING].contains(&reason)));
    }
}

#[test]
fn only_a_container_that_is_down_counts_its_restarts() {
    let resource = operation(json!({"termination": {"backoffLimit": 1}}));
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "notebook-a", "controller": true});
    let labels = json!({"app.kubernetes.io/instance": "notebook", "pod-template-hash": "a"});
    let metadata =
        json!({"name": "p", "namespace": "default", "labels": labels, "ownerReferences": [owner]});
    let container = |restarts: u8, state: Value| json!([{"restartCount": restarts, "state": state, "lastState": {"terminated": {"exitCode": 1}}}]);
    let looping = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    for (init, main, has_failed) in [
        (Value::Null, container(2, looping.clone()), true),
        (Value::Null, container(2, json!({"running": {}})), false),
        (
            container(2, json!({"terminated": {"exitCode": 0}})),
            container(1, looping),
            false,
        ),
    ] {
        let status = json!({"initContainerStatuses": init, "containerStatuses": main});
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": status});
        let status = after(&resource, json!({}))
            .with([pod])
            .status(&resource)
            .unwrap();
        assert_eq!(status["completionTime"].is_string(), has_failed, "{status}");
    }
}

#[test]
fn a_service_that_loses_its_spec_loses_its_door_and_keeps_its_deadline() {
    let cluster = after(
        &operation(json!({"serviceSpec": {"isExternal": true}})),
        json!({}),
    );
    let overdue = json!({"serviceSpec": null, "termination": {"activeDeadlineSeconds": 5}, "status": {"startTime": "1969-01-01T00:00:00Z"}});
    let plan = cluster.plan(&operation(overdue)).unwrap();
    assert_eq!(
        (plan.findings[0].kind, &plan.describe()["actions"]),
        (
            "Stopped",
            &json!([{"delete": "Service default/notebook-ext"}])
        )
    );
}

#[test]
fn a_service_that_we_ended_waits_for_its_logs_call_only_so_long() {
    let stopped = json!([{"type": "Stopped", "status": "True", "reason": "DeadlineExceeded"}]);
    let resource = recorded(operation(json!({
        "metadata": {"finalizers": [finalizers::LOGS_FINALIZER], "annotations": {"operation.polyaxon.com/owner": "a", "operation.polyaxon.com/project": "b"}},
        "collectLogs": true,
        "termination": {"ttlSecondsAfterFinished": 86_400},
        "status": {"conditions": stopped, "completionTime": "1970-01-01T00:00:00Z"},
    })));
    let actions = |second| {
        let cluster =
            after(&operation(json!({})), json!({})).at(Timestamp::from_second(second).unwrap());
        cluster.plan(&resource).unwrap().describe()["actions"].take()
    };
    assert_eq!(
        [actions(299), actions(300)],
        [
            Value::Null,
            json!([{"edit": "Deployment default/notebook", "patch": r#"{"spec":{"replicas":0}}"#}])
        ]
    );
}

#[test]
fn an_adopted_kubeflow_job_loses_its_ttl() {
    let kind = &flotilla_core::Kind::custom("kubeflow.org", "v1", "TFJob", "tfjobs");
    let policy = json!({"backoffLimit": 0, "ttlSecondsAfterFinished": 0});
    let job = owned(
        kind,
        &json!({"metadata": {"name": "notebook"}, "spec": {"runPolicy": policy}}),
    );
    let plan = preview()
        .with([job])
        .plan(&operation(json!({"serviceSpec": null, "tfJobSpec": {}})))
        .unwrap()
        .describe();
    assert!(
        text(&plan["actions"][0]["patch"])
            .contains(r#""runPolicy":{"ttlSecondsAfterFinished":null}"#),
        "{plan}"
    );
}

#[test]
fn an_operation_that_cannot_be_decoded_is_stopped_and_loses_its_finalizers() {
    let metadata = json!({"finalizers": [finalizers::STATUS_FINALIZER, "other"], "deletionTimestamp": "1970-01-01T00:00:00Z"});
    let mut resource =
        operation(json!({"metadata": metadata, "serviceSpec": {"replicas": "many"}}));
    resource["status"] = preview().status(&resource).unwrap();
    assert_eq!(resource["status"]["conditions"][0]["type"], "Stopped");
    assert_eq!(
        recorded(resource.clone())["metadata"]["finalizers"],
        json!(["other"])
    );
    resource["status"]["conditions"] = "unreadable".into();
    assert_eq!(
        recorded(resource)["metadata"]["finalizers"],
        json!(["other"])
    );
}

#[test]
fn a_restored_operation_waits_for_its_job_only_so_long_and_never_makes_it() {
    let batch = json!({"template": operation(json!({}))["serviceSpec"]["template"]});
    let metadata = json!({"creationTimestamp": "1970-01-01T00:00:00Z"});
    let job = operation(json!({"metadata": metadata, "batchJobSpec": batch}));
    let with_status = json!({"status": {"startTime": "1969-01-01T00:00:00Z", "conditions": [{"type": "Running"}]}});
    for trace in [
        json!({"metadata": {"annotations": {record::REPORTED: "starting-0123456789"}}}),
        with_status,
    ] {
        let resource = merged(job.clone(), &trace);
        let reasons = [599, 600].map(|second| {
            let preview = preview().at(Timestamp::from_second(second).unwrap());
            assert!(
                preview
                    .plan(&resource)
                    .unwrap()
                    .manifests(kind::JOB)
                    .is_empty()
            );
            items(&preview.status(&resource).unwrap()["conditions"])
                .next_back()
                .unwrap()["reason"]
                .clone()
        });
        assert_eq!(reasons, ["AwaitingRestore", "JobMissing"]);
    }
}

#[test]
fn an_old_operation_that_is_relabelled_does_not_take_the_run_of_a_younger() {
    let named = |name: &str, id: &str, created: &str| {
        let annotations =
            json!({"operation.polyaxon.com/owner": "a", "operation.polyaxon.com/project": "b"});
        let metadata = json!({"name": name, "creationTimestamp": created, "labels": {template::INSTANCE: id}, "annotations": annotations});
        recorded(operation(
            json!({"metadata": metadata, "syncStatuses": true}),
        ))
    };
    let younger = named("younger", "run", "1970-01-02T00:00:00Z");
    let older = named("older", "own", "1970-01-01T00:00:00Z");
    let older = merged(
        older,
        &json!({"metadata": {"labels": {template::INSTANCE: "run"}}}),
    );
    let is_told = |resource: &Value, other: &Value| {
        let warnings = preview()
            .with([other.clone()])
            .plan(resource)
            .unwrap()
            .describe()["warnings"]
            .to_string();
        warnings.contains("DuplicateRun")
    };
    let had_no_run = merged(
        older.clone(),
        &json!({"metadata": {"annotations": {record::RECORD: null}}}),
    );
    for older in [older, had_no_run] {
        assert_eq!(
            [is_told(&older, &younger), is_told(&younger, &older)],
            [true, false]
        );
    }
}
