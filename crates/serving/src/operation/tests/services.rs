//! The children of a service Operation, and how it ends.

use super::*;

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
fn services_with_equal_labels_do_not_select_each_others_pods() {
    let [one, other] = ["one", "other"].map(|name| {
        let resource = operation(json!({"metadata": {"name": name}}));
        preview().plan(&resource).unwrap()
    });
    let pods = &other.manifests(kind::DEPLOYMENT)[0]["spec"]["template"]["metadata"]["labels"];
    let selects = |plan: &Plan| {
        [
            &plan.manifests(kind::DEPLOYMENT)[0]["spec"]["selector"]["matchLabels"],
            &plan.manifests(kind::SERVICE)[0]["spec"]["selector"],
        ]
        .map(|selector| flotilla_e2e::recorded::check_subset(selector, pods).is_ok())
    };
    assert_eq!([selects(&one), selects(&other)], [[false; 2], [true; 2]]);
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
fn the_external_service_is_deleted_even_in_an_invalid_edit() {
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

#[test]
fn only_a_container_that_is_down_counts_its_restarts() {
    let resource = operation(json!({"termination": {"backoffLimit": 1}}));
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "notebook-a", "controller": true});
    let labels = json!({"app.kubernetes.io/instance": "notebook", "flotilla.dev/operation": "notebook", "pod-template-hash": "a"});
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
fn a_service_that_loses_its_spec_loses_its_external_service_and_keeps_its_deadline() {
    let cluster = after(
        &operation(json!({"serviceSpec": {"isExternal": true}})),
        json!({}),
    );
    let overdue = json!({"serviceSpec": null, "termination": {"activeDeadlineSeconds": 5}, "status": {"startTime": "1969-01-01T00:00:00Z"}});
    let plan = cluster.plan(&operation(overdue)).unwrap();
    assert_eq!(
        (
            plan.status.ending.as_ref().unwrap().state,
            &plan.describe()["actions"]
        ),
        (
            "Stopped",
            &json!([{"delete": "Service default/notebook-ext"}])
        )
    );
}
