use flotilla_core::kind;
use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::conformance::{Edit, Subject};
use flotilla_e2e::{Handle, Kubelet, conformance_tests, eventually, sandbox, yaml};
use serde_json::{Value, json};

use crate::{BINARY, OPERATION};

pub fn subject() -> Subject {
    let mut children = crate::workload_edits();
    children.push(Edit {
        kind: kind::VIRTUAL_SERVICE,
        namespace: "default",
        name: "good",
        patch: json!({"spec": {"gateways": ["other/gateway"]}}),
    });
    Subject {
        binary: BINARY,
        kind: OPERATION,
        env: &[("FLOTILLA_OPERATION_ROUTES", "true")],
        needs: &[kind::VIRTUAL_SERVICE],
        prepare: |cluster| Box::new(cluster.create(&Kubelet::node("worker"))),
        resource: yaml(include_str!("../../../../examples/operation.yaml")),
        children,
        stranger: crate::strangers_service(),
        spoilers: vec![
            (
                json!({"serviceSpec": {"template": {"spec": {"containers": []}}}}),
                "serviceSpec.template.spec.containers",
            ),
            (
                json!({"serviceSpec": {"replicas": 1_i64 << 40}}),
                "serviceSpec.replicas",
            ),
            (
                json!({"serviceSpec": {"ports": [70_000]}}),
                "70000 is not a port",
            ),
        ],
        inputs: Vec::new(),
        explains_in_status: true,
    }
}

// These show that its Service is repaired, that a stranger's is left alone, and that others' marks survive.
conformance_tests!(subject());

/// Returns the last entry.
#[track_caller]
pub fn wait_for_history(operation: &Handle, expected: &[&str]) -> Value {
    let types = |now: &Value| {
        items(&now["status"]["conditions"])
            .map(|entry| text(&entry["type"]).to_owned())
            .collect::<Vec<_>>()
    };
    operation.wait(&format!("to have the history {expected:?}"), |now| {
        types(now) == expected
    })["status"]["conditions"][expected.len() - 1]
        .take()
}

#[test]
fn the_route_is_opt_in_follows_the_service_and_is_not_made_once_done() {
    sandbox::test(|| {
        let subject = subject();
        let stage = subject.stage();
        let cluster = &stage.cluster;
        let operation = subject.create(cluster, "run", &json!({}));
        let route = cluster.object(kind::VIRTUAL_SERVICE, "default", "run");
        let wait_for_destination = |host: &str, port: u16| {
            let destination = json!({"host": format!("{host}.default.svc.cluster.local"), "port": {"number": port}});
            route.wait("to lead to the Service", |now| {
                now["spec"]["http"][0]["route"][0]["destination"] == destination
            })
        };

        let controller = subject.start(cluster);
        wait_for_history(&operation, &["Starting", "Running"]);
        assert_eq!(
            wait_for_destination("run", 8888)["spec"]["http"][0]["match"][0]["uri"]["prefix"],
            "/default/run/"
        );
        controller.stop();
        let controller = cluster.launch(BINARY).start();
        route.wait_to_go();
        controller.stop();

        let controller = cluster.launch(BINARY).args(&["--operation-routes"]).start();
        operation.patch(json!({"serviceSpec": {"isExternal": true, "ports": [9999]}}));
        wait_for_destination("run-ext", 9999);
        cluster.object(kind::SERVICE, "default", "run").wait_to_go();
        operation.patch(json!({"serviceSpec": {"isExternal": false}}));
        wait_for_destination("run", 9999);
        cluster
            .object(kind::SERVICE, "default", "run-ext")
            .wait_to_go();

        operation.patch(json!({"termination": {"ttlSecondsAfterFinished": 3600}}));
        operation.set_status(json!({"conditions": [{"type": "Stopped", "status": "True"}]}));
        operation.wait("to get a completion time", |now| {
            now["status"]["completionTime"].is_string()
        });
        route.delete();
        controller.wait_until_quiet();
        assert_eq!(route.find(), None);
        assert!(
            cluster
                .object(kind::DEPLOYMENT, "default", "run")
                .find()
                .is_some()
        );
    });
}

#[test]
fn a_refused_route_is_a_warning_and_blocks_nothing_else() {
    sandbox::test(|| {
        let subject = subject();
        let stage = subject.stage();
        let cluster = &stage.cluster;
        let rule = json!({"apiGroups": ["networking.istio.io"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["virtualservices"]});
        let binding = cluster.deny(
            "no-routes",
            &rule,
            &json!({"expression": "false", "message": "no routes here"}),
        );
        eventually("the policy to come into force", || {
            let trial = json!({"apiVersion": kind::VIRTUAL_SERVICE.api_version(), "kind": "VirtualService", "metadata": {"generateName": "trial-"}, "spec": {}});
            let answer = cluster.request(
                "POST",
                &kind::VIRTUAL_SERVICE.collection_path("default"),
                Some(&trial),
            );
            answer
                .is_err_and(|error| error.to_string().contains("no routes here"))
                .then_some(())
                .ok_or("not refused")
        });

        let controller = subject.start(cluster);
        let operation = subject.create(cluster, "run", &json!({}));
        cluster
            .object(kind::DEPLOYMENT, "default", "run")
            .wait("to be available", |now| {
                now["status"]["availableReplicas"] == 1
            });
        controller.wait_for_metric(
            "flotilla_api_requests_total",
            &["code=\"422\""],
            |refusals| refusals >= 3.0,
        );
        let warning = wait_for_history(&operation, &["Starting", "Warning"]);
        assert_eq!(warning["reason"], "OperatorCreateVirtualService");
        assert!(text(&warning["message"]).contains("no routes here"));

        binding.delete();
        wait_for_history(&operation, &["Starting", "Warning", "Running"]);
    });
}
