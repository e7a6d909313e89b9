//! Resources and children that come back without owners and without status, in either order.

use std::collections::BTreeSet;

use flotilla_core::shapes::json::text;
use flotilla_core::{Kind, kind};
use flotilla_e2e::{Backup, Handle, History, REPLICA_SET, eventually, merged, output_of};
use serde_json::{Value, json};

use crate::canary::{promote, set_image, wait_for_canary};
use crate::jobs::wait_for_state;
use crate::knative::reconcile;
use crate::pods::{self, TestEnv, image_of};
use crate::polyaxon::{ENV, Polyaxon, submission};
use crate::serving::{subject, wait_for_verdict};
use crate::{BINARY, OPERATION, SERVING};

pub fn uids(env: &TestEnv, kinds: &[&Kind]) -> BTreeSet<String> {
    let living = kinds.iter().flat_map(|kind| env.list(kind, "default"));
    let living = living.filter(|object| object["metadata"]["deletionTimestamp"].is_null());
    living
        .map(|object| {
            format!(
                "{} {} {}",
                object["kind"], object["metadata"]["name"], object["metadata"]["uid"]
            )
        })
        .collect()
}

fn without_defaults(backup: Backup) -> Backup {
    backup.only(|object| object["metadata"]["name"] != "kubernetes")
}

/// Deletes the resources, and waits until the garbage collector has removed all the rest.
pub fn wipe(env: &TestEnv, resources: &Kind, rest: &[&Kind]) {
    for resource in env.list(resources, "default") {
        let resource = env.place_of(&resource);
        resource.patch(json!({"metadata": {"finalizers": null}}));
        resource.delete();
    }
    eventually("everything to go", || {
        let left = without_defaults(Backup::take(env, rest, "default")).objects;
        left.first()
            .map_or(Ok(()), |object| Err(object["metadata"]["name"].clone()))
    });
}

fn orphan(env: &TestEnv, kind: &str, resource: &Handle) {
    let name = resource.get()["metadata"]["name"].take();
    output_of(env.kubectl().args([
        "delete",
        kind,
        text(&name),
        "--cascade=orphan",
        "--wait=false",
    ]));
    resource.wait_to_go();
}

#[test]
fn no_job_runs_twice_and_none_lends_its_result_to_another_run() {
    TestEnv::test(&[], |env| {
        let polyaxon = Polyaxon::start();
        let mut controller = env.launch(BINARY).env(ENV).start();
        let manifest =
            |name: &str, patch| submission(name, "batchJobSpec", &format!("manual-{name}"), patch);
        let silent = json!({"metadata": {"annotations": null}, "syncStatuses": false});
        let [done, older, running] =
            ["done", "older", "running"].map(|name| env.create(&manifest(name, json!({}))));
        let silent = env.create(&manifest("silent", silent));
        for (name, code) in [("done", 0), ("older", 0), ("silent", 1)] {
            pods::exit(&env.pod(&format!("manual-{name}")), code, "Ended");
        }
        let story = ["Starting", "Succeeded", "logs", "notify Succeeded"];
        ["done", "older"]
            .into_iter()
            .for_each(|name| polyaxon.wait_for(name, &story));
        wait_for_state(&silent, "Failed", "BackoffLimitExceeded");
        controller.wait_until_quiet();

        let [mut operations, jobs] =
            [OPERATION, kind::JOB].map(|kind| Backup::take(env, &[kind], "default"));
        // The release before this one kept only the list of what was reported.
        let by_older_release = operations
            .objects
            .iter_mut()
            .find(|it| it["metadata"]["name"] == "older")
            .unwrap();
        by_older_release["metadata"]["annotations"]
            .as_object_mut()
            .unwrap()
            .remove("flotilla.dev/run");
        controller.crash_and_restart(|| wipe(env, OPERATION, &[kind::JOB, kind::POD]));
        jobs.only(|job| job["metadata"]["name"] == "done")
            .restore(env);
        operations.restore(env);
        for operation in [&done, &older] {
            wait_for_state(operation, "Succeeded", "OperatorController");
        }
        wait_for_state(&silent, "Failed", "BackoffLimitExceeded");
        wait_for_state(&running, "Warning", "AwaitingRestore");
        assert_eq!(jobs.restore(env).len(), 3, "the controller has made a Job");
        let restored = uids(env, &[kind::JOB]);
        for name in ["done", "older", "silent"] {
            env.object(kind::JOB, "default", name)
                .wait("to be adopted and suspended", |now| {
                    now["metadata"]["ownerReferences"][0]["name"] == name
                        && now["spec"]["suspend"] == true
                });
        }
        pods::run(&env.pod("manual-running"));
        wait_for_state(&running, "Running", "OperatorController");
        ["done", "older"]
            .into_iter()
            .for_each(|name| assert_eq!(polyaxon.story(name), story));

        let pod = env.pod("manual-running");
        orphan(env, "operations", &running);
        env.create(&manifest("running", json!({})));
        wait_for_state(&running, "Running", "OperatorController");
        pods::exit(&pod, 0, "Completed");
        wait_for_state(&running, "Succeeded", "OperatorController");
        assert!(!polyaxon.story("running").contains(&"Stopped".to_owned()));
        assert_eq!(uids(env, &[kind::JOB]), restored);

        // A saved manifest, annotations and all, is used for another run while the old Job is still there.
        controller.wait_until_quiet();
        let saved = Backup {
            objects: vec![running.get()],
        };
        orphan(env, "operations", &running);
        let relabelled = json!({"metadata": {"labels": {"app.kubernetes.io/instance": "next"}}});
        Backup {
            objects: vec![merged(saved.objects[0].clone(), &relabelled)],
        }
        .restore(env);
        wait_for_state(&running, "Warning", "NameConflict");
        env.object(kind::JOB, "default", "running").delete();
        polyaxon.wait_for("next", &["Warning", "Starting"]);
    });
}

#[test]
fn servings_and_notebooks_go_on_where_they_were() {
    TestEnv::test(&[kind::HTTP_ROUTE, kind::KNATIVE_SERVICE], |env| {
        let controller = env.launch(BINARY).start();
        let create = |name: &str, spec: Value| {
            let template = json!({"template": {"containers": [{"name": "server", "image": "1"}]}});
            subject().create(env, name, &json!({"spec": merged(template, &spec)}))
        };
        let steps = json!([{"weight": 10, "seconds": 0}, {"weight": 60}]);
        let guarded = json!({"replicas": 2, "drainSeconds": 1, "route": {"parentRefs": [{"name": "public"}]}, "canary": {"steps": steps}});
        let [trial, failed] = ["trial", "failed"].map(|name| create(name, guarded.clone()));
        let scaled = create("scaled", json!({"autoscaling": {"maxReplicas": 5}}));
        let [suspended, idle] = ["suspended", "idle"].map(|name| create(name, json!({})));
        let revised = create(
            "revised",
            json!({"knative": {}, "canary": {"steps": [{"weight": 20}]}}),
        );
        let notebook = env.create(&submission(
            "notebook",
            "serviceSpec",
            "a",
            json!({"syncStatuses": false}),
        ));
        let knative = env.object(kind::KNATIVE_SERVICE, "default", "revised");
        reconcile(&knative, "1", 100, "rev-1", None);
        for serving in [&trial, &failed, &scaled, &suspended, &idle, &revised] {
            wait_for_verdict(serving, "True", "Available");
        }
        for (name, count) in [("scaled", "3"), ("suspended", "2"), ("idle", "0")] {
            output_of(
                env.kubectl()
                    .args(["scale", "deployment", name, "--replicas", count]),
            );
        }
        suspended.wait("to have two pods", |now| {
            now["status"]["readyReplicas"] == 2
        });
        suspended.patch(json!({"spec": {"suspend": true}}));
        [&trial, &revised]
            .into_iter()
            .for_each(|serving| set_image(serving, "2"));
        reconcile(&knative, "2", 0, "rev-2", None);
        set_image(&failed, "manual");
        pods::crash_loop(&env.pod("manual"), 1);

        let settle = || {
            reconcile(&knative, "2", 20, "rev-2", None);
            wait_for_canary(&revised, Some(("Holding", 20)));
            wait_for_canary(&trial, Some(("Holding", 60)));
            for (serving, reason) in [
                (&failed, "CanaryRolledBack"),
                (&suspended, "Suspended"),
                (&idle, "ScaledToZero"),
            ] {
                serving.wait(reason, |now| {
                    now["status"]["conditions"][0]["reason"] == reason
                        && now["status"]["canary"].is_null()
                });
            }
            scaled.wait("to have three pods", |now| {
                now["status"]["readyReplicas"] == 3
            });
            wait_for_state(&notebook, "Running", "OperatorController");
            env.object(kind::DEPLOYMENT, "default", "failed-canary")
                .wait_to_go();
            eventually("ten pods", || {
                Some(env.list(kind::POD, "").len())
                    .filter(|count| *count != 10)
                    .map_or(Ok(()), Err)
            });
        };
        settle();
        let children = [
            kind::POD,
            REPLICA_SET,
            kind::DEPLOYMENT,
            kind::SERVICE,
            kind::CONTROLLER_REVISION,
            kind::AUTOSCALER,
            kind::HTTP_ROUTE,
            kind::KNATIVE_SERVICE,
        ];
        for resources_come_first in [false, true] {
            controller.wait_until_quiet();
            let resources = Backup::take(env, &[SERVING, OPERATION], "default");
            let rest = without_defaults(Backup::take(env, &children, "default"));
            wipe(env, SERVING, &[]);
            wipe(env, OPERATION, &children);
            let (history, restored) = env.undisturbed(|| {
                resources.only(|_| resources_come_first).restore(env);
                for serving in [&trial, &failed, &scaled, &suspended, &idle, &revised]
                    .iter()
                    .filter(|_| resources_come_first)
                {
                    wait_for_verdict(serving, "Unknown", "AwaitingRestore");
                }
                controller.wait_until_quiet();
                rest.restore(env);
                (
                    History::record(env, &[kind::DEPLOYMENT]),
                    uids(env, &children),
                )
            });
            resources.restore(env);
            reconcile(&knative, "2", 0, "rev-2", None);
            settle();
            assert_eq!(uids(env, &children), restored);
            history.replay(|deployments| {
                let mut stable = deployments
                    .iter()
                    .filter(|it| ["trial", "failed"].contains(&text(&it["metadata"]["name"])));
                stable
                    .all(|it| image_of(&it["spec"]["template"]) == "1")
                    .then_some(())
                    .ok_or("promoted".to_owned())
            });
        }

        let before = uids(env, &children);
        orphan(env, "servings", &trial);
        create(
            "trial",
            merged(
                guarded,
                &json!({"template": {"containers": [{"name": "server", "image": "2"}]}}),
            ),
        );
        settle();
        assert_eq!(uids(env, &children), before);
        suspended.patch(json!({"spec": {"suspend": false}}));
        suspended.wait("to get its two pods back", |now| {
            now["status"]["readyReplicas"] == 2
        });
        promote(&trial);
        wait_for_canary(&trial, None);

        // The stored templates came back too, so the way back takes no step.
        set_image(&trial, "1");
        let stable = env.object(kind::DEPLOYMENT, "default", "trial");
        stable.wait("to go back", |now| {
            image_of(&now["spec"]["template"]) == "1"
        });
    });
}
