//! Writes that the API server refuses, each dealt with by its cause.

use flotilla_core::shapes::json::text;
use flotilla_core::{kind, marks};
use flotilla_e2e::{crds, eventually, merged, sandbox};
use serde_json::json;

use crate::{cluster, container, launch, puppet, reason_with, service, workload};

#[test]
fn a_child_is_replaced_only_for_an_immutable_field_and_only_by_one_that_will_be_accepted() {
    sandbox::test(|| {
        let cluster = cluster();
        let _controller = launch(&cluster).start();
        let named = |spec| {
            merged(
                service(spec),
                &json!({"manifest": {"metadata": {"name": "immutable-store"}}}),
            )
        };
        let ports = json!({"ports": [{"name": "web", "port": 80}]});
        let resource = puppet(&cluster, "a", json!({}));
        assert_eq!(
            reason_with(&resource, &[named(ports.clone())]),
            "Reconciled"
        );
        let child = cluster.object(kind::SERVICE, "default", "immutable-store");
        let uid = child.get()["metadata"]["uid"].take();

        // Our apply is then refused for a second port of one name, in a message that quotes the Service's.
        child.patch(json!([{"op": "replace", "path": "/spec/ports/0/port", "value": 81}]));
        assert_eq!(
            child.wait("to be repaired", |now| now["spec"]["ports"][0]["port"]
                == 80)["metadata"]["uid"],
            uid
        );

        let headless = named(merged(ports, &json!({"clusterIP": "None"})));
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["services"]});
        for reason in ["Invalid", "Forbidden"] {
            let denial = json!({"expression": "false", "message": format!("denied as {reason}"), "reason": reason});
            let binding = cluster.deny(&reason.to_lowercase(), &rule, &denial);
            eventually("the policy to be in force", || {
                let path = kind::SERVICE.collection_path("default") + "?dryRun=All";
                let answer = format!(
                    "{:?}",
                    cluster.request("POST", &path, Some(&headless["manifest"]))
                );
                answer
                    .contains(text(&denial["message"]))
                    .then_some(())
                    .ok_or(answer)
            });
            resource.patch(json!({"spec": {"children": [headless]}}));
            resource.wait_for_event(&["the old one stays", text(&denial["message"])]);
            assert_eq!(child.get()["metadata"]["uid"], uid);
            assert_eq!(reason_with(&resource, &[named(json!({}))]), "Reconciled");
            binding.delete();
        }
        resource.patch(json!({"spec": {"children": [headless]}}));
        child.wait("to be replaced", |now| now["spec"]["clusterIP"] == "None");
    });
}

#[test]
fn a_child_that_a_crd_refused_is_made_once_that_is_upgraded() {
    sandbox::test(|| {
        let cluster = cluster();
        let (newer, mut older) = (
            crds::stand_in(kind::SERVICE_MONITOR),
            crds::stand_in(kind::SERVICE_MONITOR),
        );
        older["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
            json!({"type": "object", "properties": {"old": {"type": "string"}}});
        let crd = cluster.install(&older);
        let _controller = launch(&cluster).start();
        let monitor = json!({"manifest": {"kind": "ServiceMonitor", "metadata": {"name": "a"}, "spec": {"new": "x"}}});
        let resource = puppet(&cluster, "a", json!({}));
        assert_eq!(reason_with(&resource, &[monitor]), "ChildInvalid");
        crd.patch(json!({"spec": newer["spec"]}));
        resource.wait_for_condition("Ready", "True");
    });
}

#[test]
fn a_pod_field_that_the_cluster_does_not_know_is_dropped_named_and_causes_no_later_write() {
    sandbox::test(|| {
        let cluster = cluster();
        let first = launch(&cluster).start();
        let resource = puppet(&cluster, "a", json!({}));
        let stray =
            json!({"working_dir": "/a", "tty": true, "env": [{"name": "A", "secret": true}]});
        assert_eq!(reason_with(&resource, &[workload(stray)]), "Reconciled");
        resource.wait_for_event(&[
            "Warning UnknownField",
            "containers[0].working_dir",
            "containers[0].env[0].secret",
        ]);
        let deployment = cluster.object(kind::DEPLOYMENT, "default", "a");
        assert_eq!(container(&deployment.get())["tty"], true);
        first.stop();

        let second = launch(&cluster).start();
        second.wait_for_metric("flotilla_resources", &["ready=\"true\""], |ready| {
            ready == 1.0
        });
        assert!(
            second
                .wait_until_quiet()
                .iter()
                .all(|request| !request.is_write())
        );
        assert_eq!(
            reason_with(&resource, &[workload(json!({"stray": 1, "tty": "yes"}))]),
            "ChildInvalid"
        );
        assert_eq!(reason_with(&resource, &[workload(json!({}))]), "Reconciled");
        assert!(deployment.get()["metadata"]["annotations"][marks::DROPPED].is_null());
    });
}
