//! The fields that upstream does not have.

use flotilla_core::kind;
use flotilla_e2e::{Backend, crds, merged};
use serde_json::{Value, json};

use crate::{EXTERNAL_SERVICE, Running, subject, wait_for_states};

#[test]
fn backups_drains_and_failing_open_decide_the_traffic_and_survive_a_restart() {
    Running::test(&[], |mut run| {
        let [primary, backup, _drained] =
            ["10.77.2.1:8080", "10.77.2.2:8080", "10.77.2.3:8080"].map(Backend::http);
        let backends = json!([{"address": "10.77.2.1"}, {"address": "10.77.2.2", "backup": true}, {"address": "10.77.2.3", "drain": true}]);
        let resource = run.create_shop(
            json!({"ips": null, "backends": backends, "failOpen": true, "readinessProbe": {"timeoutSeconds": 5}}),
        );
        for (answers, states, traffic) in [
            ([200, 200], ["Ready", "Standby"], [true, false]),
            ([503, 200], ["NotReady HTTP 503", "Ready"], [false, true]),
            (
                [503, 500],
                ["NotReady HTTP 503", "NotReady HTTP 500"],
                [true, true],
            ),
            ([200, 500], ["Ready", "NotReady HTTP 500"], [true, false]),
        ] {
            primary.answer_status(answers[0]);
            backup.answer_status(answers[1]);
            let now = wait_for_states(
                &resource,
                &[
                    &format!("10.77.2.1 {}", states[0]),
                    &format!("10.77.2.2 {}", states[1]),
                    "10.77.2.3 Draining",
                ],
            );
            run.wait_for(&[
                ("10.77.2.1", traffic[0]),
                ("10.77.2.2", traffic[1]),
                ("10.77.2.3", false),
            ]);
            assert_eq!(
                (
                    now["status"]["failingOpen"] == true,
                    &now["status"]["conditions"][0]["status"]
                ),
                (traffic == [true, true], &json!("True"))
            );

            run.controller.wait_until_quiet();
            run = run.restart();
            run.wait_for_probes("success", 2.0);
            assert_eq!(run.controller.writes(), [], "{states:?}");
        }
        resource.wait_for_event(&["Warning FailingOpen"]);
        assert_eq!(
            run.controller.metric(
                "flotilla_external_service_backends",
                &["name=\"shop\"", "state=\"Draining\""]
            ),
            1.0
        );
    });
}

#[test]
fn the_service_changes_its_type_either_way_unless_the_new_one_is_invalid() {
    Running::test(&[], |run| {
        let resource = run.create_shop(json!({"port": null, "ports": [{"name": "sql", "port": 5432, "targetPort": 6432}], "publishEndpoints": true}));
        let (service, slice) = (run.child(kind::SERVICE), run.child(kind::ENDPOINT_SLICE));
        let uid = service.wait_to_exist()["metadata"]["uid"].take();
        resource.patch(
            json!({"spec": {"service": {"type": "ClusterIP", "labels": {"not a key": ""}}}}),
        );
        resource.wait_for_condition("Stalled", "True");
        assert_eq!(service.get()["metadata"]["uid"], uid);

        for kind in ["ClusterIP", "Headless", "NodePort"] {
            resource.patch(json!({"spec": {"service": {"type": kind, "labels": null}}}));
            service.wait("to change", |now| {
                (now["spec"]["clusterIP"] == "None") == (kind == "Headless")
            });
            let followed = slice.wait("to follow", |now| {
                now["metadata"]["labels"]["service.kubernetes.io/headless"].is_string()
                    == (kind == "Headless")
            });
            assert_eq!(
                followed["ports"],
                json!([{"name": "sql", "port": 6432, "protocol": "TCP"}])
            );
        }
        run.controller.wait_until_quiet();
        assert_eq!(
            run.child(kind::ENDPOINTS).get()["subsets"][0]["addresses"],
            json!([{"ip": "10.77.1.10"}])
        );
        assert_eq!(
            run.list(kind::ENDPOINT_SLICE, "default")
                .iter()
                .filter(|slice| slice["metadata"]["labels"]["app"] == "shop")
                .count(),
            1
        );
        resource.patch(json!({"spec": {"publishEndpoints": false}}));
        run.child(kind::ENDPOINTS).wait_to_go();
    });
}

#[test]
fn routes_replace_the_ingress_once_their_crd_is_there() {
    Running::test(&[], |run| {
        let resource = run.create_shop(
            json!({"ingress": {"className": "nginx", "tls": [{"secretName": "shop"}]}}),
        );
        let ingress = run.child(kind::INGRESS).wait_to_exist();
        assert_eq!(
            (
                &ingress["spec"]["ingressClassName"],
                &ingress["spec"]["tls"][0]["secretName"]
            ),
            (&json!("nginx"), &json!("shop"))
        );
        resource.patch(
            json!({"spec": {"ingress": null, "httpRoute": {"parentRefs": [{"name": "gateway"}]}}}),
        );
        resource.wait_for_event(&["KindMissing", "httproutes"]);
        assert!(run.child(kind::INGRESS).find().is_some());

        let approved = json!({"metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}}});
        run.install(&merged(crds::third_party(kind::HTTP_ROUTE), &approved));
        run.child(kind::INGRESS).wait_to_go();
        assert_eq!(
            run.list(kind::HTTP_ROUTE, "default")[0]["spec"]["hostnames"],
            json!(["shop.example.com"])
        );
        run.controller.wait_until_quiet();
        let run = run.restart();
        run.controller.wait_until_quiet();
        assert_eq!(run.controller.writes(), []);
    });
}

#[test]
fn the_crd_refuses_bad_new_fields_and_keeps_all_that_upstream_stored() {
    Running::test(&[], |run| {
        let create = |spec: Value| {
            let resource = merged(
                subject().resource,
                &json!({"metadata": {"name": null, "generateName": "shop-"}, "spec": spec}),
            );
            run.request(
                "POST",
                &EXTERNAL_SERVICE.collection_path("default"),
                Some(&resource),
            )
        };
        for (spec, field) in [
            (json!({"ports": [{"port": 80}]}), "spec.ports"),
            (
                json!({"port": null, "ports": [{"port": 70_000}]}),
                "spec.ports[0].port",
            ),
            (
                json!({"service": {"type": "headless"}}),
                "spec.service.type",
            ),
            (
                json!({"readinessProbe": {"grpc": {"port": 1}}}),
                "grpc cannot be combined",
            ),
            (
                json!({"backends": vec![json!({"address": "10.77.1.1"}); 1001]}),
                "spec.backends",
            ),
        ] {
            assert!(
                create(spec).unwrap_err().to_string().contains(field),
                "{field}"
            );
        }
        let probe = json!({"httpGet": {"port": "8080", "scheme": "http"}, "tcpSocket": {"port": 0}, "exec": {}, "periodSeconds": 0});
        create(json!({"port": 0, "ips": ["10.77.1.1", "10.77.1.1", "name"], "hosts": [{"host": "", "path": ""}], "readinessProbe": probe})).unwrap();
    });
}

#[test]
fn diff_sees_an_annotation_that_a_file_no_longer_has() {
    Running::test(&[], |run| {
        subject().create(
            &run,
            "shop",
            &json!({"metadata": {"annotations": {"example.com/allow-list": "a"}}}),
        );
        run.child(kind::INGRESS).wait_to_exist();
        let example = flotilla_e2e::fleet::examples().join("external-service.yaml");
        let (diff, _) = run
            .launch(subject().binary)
            .args(&["diff", "-f", example.to_str().unwrap()])
            .run();
        assert!(
            diff.code == 1 && diff.stdout.contains("\n-    example.com/allow-list: a\n"),
            "{diff:?}"
        );
    });
}
