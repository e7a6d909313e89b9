//! Resources as Helm, kubectl and Polyaxon write them.

use flotilla_core::kind;
use flotilla_core::shapes::json::{condition, items, text};
use flotilla_e2e::{merged, output_of, run, sandbox};
use serde_json::{Value, json};

use crate::BINARY;
use crate::jobs::wait_for_state;
use crate::pods::TestEnv;
use crate::polyaxon::submission;
use crate::serving::{subject, wait_for_verdict};

#[test]
fn helm_waits_for_a_serving_that_should_run_and_not_for_one_that_should_not() {
    TestEnv::test(&[], |env| {
        let install = |name: &str, spec: Value, timeout: &str| {
            let chart = sandbox::scratch_dir().join(name);
            std::fs::create_dir_all(chart.join("templates")).unwrap();
            std::fs::write(
                chart.join("Chart.yaml"),
                format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"),
            )
            .unwrap();
            let serving = merged(
                subject().resource,
                &json!({"metadata": {"name": name}, "spec": spec}),
            );
            std::fs::write(chart.join("templates/serving.yaml"), serving.to_string()).unwrap();
            run(env.helm().args(["install", name]).arg(chart).args([
                "--wait",
                "--timeout",
                timeout,
            ]))
        };
        let fails = |name: &str| {
            let ran = install(
                name,
                json!({"template": {"containers": [{"name": "a", "image": "manual"}]}}),
                "3s",
            );
            assert!(ran.code != 0 && ran.stderr.contains("not ready"), "{ran:?}");
        };
        fails("unseen");
        let _controller = env.launch(BINARY).start();
        fails("stuck");
        for (name, spec, reason) in [
            ("suspended", json!({"suspend": true}), "Suspended"),
            ("idle", json!({"replicas": 0}), "ScaledToZero"),
        ] {
            let ran = install(name, spec, "90s");
            assert_eq!(ran.code, 0, "{ran:?}");
            // It has never had a pod, so Overseer's pipeline goes on waiting.
            let status = wait_for_verdict(
                &env.object(crate::SERVING, "default", name),
                "Unknown",
                reason,
            )["status"]
                .take();
            assert_eq!(
                ["Ready", "Available"].map(|it| &condition(&status, it).unwrap()["status"]),
                ["True", "False"]
            );
        }
    });
}

#[test]
fn a_rollback_by_kubectl_is_put_right_and_a_restart_and_a_reloaders_variable_survive() {
    TestEnv::test(&[kind::HTTP_ROUTE], |env| {
        let _controller = env.launch(BINARY).start();
        let pod = |version: &str| {
            let env = json!([{"name": format!("ONLY_IN_{version}"), "value": "1"}]);
            let args = (version == "1").then_some(["--old"]);
            json!({"containers": [merged(json!({"name": "main", "image": version, "env": env}), &json!({"args": args}))]})
        };
        let plain = subject().create(env, "plain", &json!({"spec": {"template": pod("1")}}));
        let canary = json!({"drainSeconds": 1, "route": {"parentRefs": [{"name": "public"}]}, "canary": {"steps": [{"weight": 50, "seconds": 0}]}});
        let guarded = subject().create(
            env,
            "guarded",
            &json!({"spec": merged(canary, &json!({"template": pod("1")}))}),
        );
        let spec = |version| json!({"syncStatuses": false, "serviceSpec": {"template": {"spec": pod(version)}}});
        let notebook = env.create(&submission("notebook", "serviceSpec", "", spec("1")));
        let names = ["plain", "guarded", "notebook"];
        let wait_for = |version: &str, variables: &[&str]| {
            let templates = names.map(|name| {
                let deployment = env.object(kind::DEPLOYMENT, "default", name);
                deployment.wait(
                    &format!("to run version {version} with {variables:?}"),
                    |now| {
                        let main = &now["spec"]["template"]["spec"]["containers"][0];
                        let mut found: Vec<_> = items(&main["env"])
                            .map(|variable| text(&variable["name"]))
                            .collect();
                        found.sort_unstable();
                        (main["image"] == version
                            && main["args"] == pod(version)["containers"][0]["args"]
                            && found == variables)
                            && now["status"]["observedGeneration"] == now["metadata"]["generation"]
                            && now["status"]["replicas"] == now["status"]["updatedReplicas"]
                    },
                )["spec"]["template"]
                    .take()
            });
            for serving in [&plain, &guarded] {
                wait_for_verdict(serving, "True", "Available");
            }
            wait_for_state(&notebook, "Running", "OperatorController");
            templates
        };
        let rollout = |verb: &str| {
            names.iter().for_each(|name| {
                drop(output_of(env.kubectl().args([
                    "rollout",
                    verb,
                    "deployment",
                    name,
                ])))
            });
        };
        wait_for("1", &["ONLY_IN_1"]);
        for serving in [&plain, &guarded] {
            serving.patch(json!({"spec": {"template": pod("2")}}));
        }
        notebook.patch(spec("2"));
        wait_for("2", &["ONLY_IN_2"]);
        rollout("undo");
        wait_for("2", &["ONLY_IN_2"]);

        rollout("restart");
        for name in names {
            let variable = json!({"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": {"name": "RELOADED", "value": "1"}});
            env.named("Reloader")
                .object(kind::DEPLOYMENT, "default", name)
                .patch(json!([variable]));
        }
        // An edit that leaves the template alone makes the controller apply each Deployment again.
        for serving in [&plain, &guarded] {
            serving.patch(json!({"spec": {"replicas": 2}}));
        }
        notebook.patch(json!({"serviceSpec": {"replicas": 2}}));
        for name in names {
            env.object(kind::DEPLOYMENT, "default", name)
                .wait("to be scaled", |now| now["spec"]["replicas"] == 2);
        }
        for template in wait_for("2", &["ONLY_IN_2", "RELOADED"]) {
            assert!(
                template["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"]
                    .is_string(),
                "{template}"
            );
        }
    });
}

#[test]
fn a_pod_field_that_kubernetes_does_not_know_is_dropped_and_named() {
    TestEnv::test(&[], |env| {
        let controller = env.launch(BINARY).start();
        let pod = json!({"affinity": {"nodeAffinity": {"in_snake_case": [{"weight": 1}]}}, "hostname": "kept"});
        let serving = subject().create(env, "model", &json!({"spec": {"template": pod}}));
        let [notebook, job] =
            [("notebook", "serviceSpec"), ("job", "batchJobSpec")].map(|(name, field)| {
                env.create(&submission(
                    name,
                    field,
                    "a",
                    json!({"syncStatuses": false, field: {"template": {"spec": pod}}}),
                ))
            });
        wait_for_verdict(&serving, "True", "Available");
        for operation in [&notebook, &job] {
            wait_for_state(operation, "Running", "OperatorController");
        }
        for resource in [&serving, &notebook, &job] {
            resource.wait_for_event(&["affinity.nodeAffinity.in_snake_case"]);
        }
        let pods = env.list(kind::POD, "default");
        assert_eq!(
            pods.iter()
                .map(|pod| &pod["spec"]["hostname"])
                .collect::<Vec<_>>(),
            ["kept"; 3]
        );

        controller.wait_until_quiet();
        controller.stop();
        let controller = env.launch(BINARY).start();
        controller.wait_until_quiet();
        assert_eq!(controller.writes(), []);
    });
}
