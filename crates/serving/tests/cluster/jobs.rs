//! Jobs run once, and their result reaches Polyaxon. Kubernetes' own Job controller runs them.

use std::collections::BTreeSet;

use flotilla_core::shapes::json::text;
use flotilla_core::{Kind, kind};
use flotilla_e2e::{Crashing, Handle, History, eventually, merged};
use serde_json::{Value, json};

use crate::BINARY;
use crate::operation::wait_for_history;
use crate::pods::{self, TestEnv};
use crate::polyaxon::{ENV, Polyaxon, submission};

const fn kubeflow(name: &'static str, plural: &'static str) -> Kind {
    Kind::custom("kubeflow.org", "v1", name, plural)
}

pub const PYTORCH_JOB: &Kind = &kubeflow("PyTorchJob", "pytorchjobs");

fn job(env: &TestEnv, name: &str, patch: Value) -> Handle {
    env.create(&submission(
        name,
        "batchJobSpec",
        &format!("manual-{name}"),
        patch,
    ))
}

#[track_caller]
pub fn wait_for_state(operation: &Handle, state: &str, reason: &str) -> String {
    let last = |now: &Value| {
        now["status"]["conditions"]
            .as_array()
            .and_then(|all| all.last().cloned())
            .unwrap_or_default()
    };
    let now = operation.wait(&format!("to be {state} for {reason}"), |now| {
        last(now)["type"] == state && last(now)["reason"] == reason
    });
    text(&last(&now)["message"]).to_owned()
}

#[track_caller]
fn wait_for_no_pods(env: &TestEnv) {
    eventually("the pods to go", || {
        env.list(kind::POD, "")
            .pop()
            .map_or(Ok(()), |pod| Err(pod["metadata"].clone()))
    });
}

#[test]
fn a_crash_after_every_write_and_an_outage_lose_no_result_and_repeat_no_job() {
    TestEnv::test(&[], |env| {
        let (polyaxon, history) = (
            Polyaxon::start(),
            History::record(env, &[kind::JOB, kind::POD]),
        );
        let controller = Crashing::start(env.launch(BINARY).env(ENV));
        let no_ttl = || json!({"termination": null});
        let [good, bad] = ["good", "bad"].map(|name| job(env, name, no_ttl()));
        let [good_pod, bad_pod] = ["manual-good", "manual-bad"].map(|image| env.pod(image));
        pods::run(&good_pod);
        wait_for_history(&good, &["Starting", "Running"]);
        wait_for_history(&bad, &["Starting"]);

        polyaxon.answer(|_| Some(503));
        pods::exit(&good_pod, 0, "Completed");
        pods::exit(&bad_pod, 137, "OOMKilled");
        wait_for_state(&good, "Succeeded", "OperatorController");
        let message = wait_for_state(&bad, "Failed", "BackoffLimitExceeded");
        assert!(
            message.contains("container polyaxon-main")
                && message.contains("exit code 137 (OOMKilled)"),
            "{message}"
        );
        good.wait_for_event(&["CallFailed", "HTTP 503"]);

        // The logs are read from live pods.
        let api = (**env).named("polyaxon");
        polyaxon.answer(move |request| {
            Some(
                if request.path().ends_with("/logs") && api.list(kind::POD, "").is_empty() {
                    400
                } else {
                    200
                },
            )
        });
        for (operation, name, end) in [(good, "good", "Succeeded"), (bad, "bad", "Failed")] {
            operation.wait_to_go();
            let mut story = polyaxon.story(name);
            story.dedup();
            assert!(
                story[0] == "Starting"
                    && story.ends_with(&[end.into(), "logs".into(), format!("notify {end}")]),
                "{story:?}"
            );
        }
        wait_for_no_pods(env);
        assert!(controller.stop() > 15);

        let mut made = BTreeSet::new();
        history.replay(|objects| {
            made.extend(
                objects
                    .iter()
                    .map(|object| text(&object["metadata"]["uid"]).to_owned()),
            );
            objects
                .iter()
                .find(|it| it["spec"]["ttlSecondsAfterFinished"].is_number())
                .map_or(Ok(()), |_| Err("a TTL".into()))
        });
        assert_eq!(made.len(), 4, "two Jobs, and a pod for each");
    });
}

#[test]
fn every_way_of_going_wrong_is_named() {
    TestEnv::test(&[], |env| {
        let polyaxon = Polyaxon::start();
        let controller = env.launch(BINARY).env(ENV).start();
        let late = job(
            env,
            "late",
            json!({"termination": {"activeDeadlineSeconds": 1}}),
        );
        let [edited, lost] = ["edited", "lost"].map(|name| job(env, name, json!({})));
        let invalid = job(
            env,
            "invalid",
            json!({"batchJobSpec": {"template": {"spec": {"containers": []}}}}),
        );
        wait_for_state(&late, "Failed", "DeadlineExceeded");
        wait_for_state(&invalid, "Warning", "InvalidSpec");
        polyaxon.wait_for("invalid", &["Warning"]);

        let pod = env.pod("manual-edited");
        pods::fail_to_pull(&pod);
        assert!(wait_for_state(&edited, "Warning", "ImagePullBackOff").contains("manual-edited"));
        pods::run(&pod);
        polyaxon.wait_for("edited", &["Starting", "Warning", "Running"]);
        edited.patch(json!({"batchJobSpec": {"template": {"spec": {"containers": [{"name": "a", "image": "b"}]}}}}));
        edited.wait_for_event(&["EditIgnored"]);
        pods::exit(&pod, 0, "Completed");
        polyaxon.wait_for(
            "edited",
            &[
                "Starting",
                "Warning",
                "Running",
                "Succeeded",
                "logs",
                "notify Succeeded",
            ],
        );
        let to_jobs = controller
            .writes()
            .into_iter()
            .filter(|write| write.uri.contains("/jobs"));
        assert_eq!(
            to_jobs.map(|write| write.code).collect::<Vec<_>>(),
            [201; 3]
        );

        let misspelt = json!({"template": {"spec": {"containers": [{"name": "a", "image": "a", "comand": ["b"]}]}}});
        let misspelt = job(env, "misspelt", json!({"batchJobSpec": misspelt}));
        misspelt.wait_for_event(&["comand"]);
        let refused =
            json!({"template": {"spec": {"containers": [{"name": "Upper", "image": "a"}]}}});
        let refused = job(env, "refused", json!({"batchJobSpec": refused}));
        assert!(
            wait_for_state(&refused, "Warning", "OperatorCreateJob").contains("containers[0].name")
        );

        let child = env.object(kind::JOB, "default", "lost");
        child.patch(json!({"metadata": {"labels": {"flotilla.dev/controller": null}}}));
        child.wait("to get its label back", |now| {
            now["metadata"]["labels"]["flotilla.dev/controller"].is_string()
        });
        wait_for_history(&lost, &["Starting"]);
        child.delete();
        wait_for_state(&lost, "Failed", "JobMissing");
        assert_eq!(child.find(), None);

        env.namespace("full");
        let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none", "namespace": "full"}, "spec": {"hard": {"pods": "0"}}});
        env.create(&quota)
            .wait("to be counted", |now| now["status"]["used"].is_object());
        env.object(kind::SERVICE_ACCOUNT, "full", "default")
            .wait_to_exist();
        let blocked = job(env, "blocked", json!({"metadata": {"namespace": "full"}}));
        assert!(
            wait_for_state(&blocked, "Warning", "FailedCreate").contains("exceeded quota: none")
        );
    });
}

#[test]
fn a_deleted_run_is_reported_once_leaves_no_pod_and_waits_only_so_long() {
    TestEnv::test(&[], |env| {
        let polyaxon = Polyaxon::start();
        polyaxon.answer(|request| {
            match request
                .path()
                .split('/')
                .find(|step| ["slow", "down", "unknown"].contains(step))
            {
                Some("slow") => None,
                Some("down") => Some(500),
                Some(_) => Some(404),
                None => Some(200),
            }
        });
        let log = flotilla_e2e::sandbox::scratch_dir().join("controller.log");
        let launch = env
            .launch(BINARY)
            .env(ENV)
            .log_to(std::fs::File::create(&log).unwrap());
        let _controller = launch
            .args(&["--polyaxon-patience", "2s", "--log-level", "debug"])
            .start();
        let slow = env.create(&submission(
            "slow",
            "serviceSpec",
            "a",
            json!({"serviceSpec": {"replicas": 0}}),
        ));
        eventually("a call to hang", || {
            (polyaxon.attempts("slow") > 0).then_some(()).ok_or("none")
        });

        let odd = json!({"operation.polyaxon.com/owner": "a/../b?c", "operation.polyaxon.com/project": "é #"});
        let triggers = json!([{"trigger": "Stopped", "connections": ["a"]}, {"trigger": "Failed", "connections": ["b"]}, {"trigger": "Done", "connections": ["c", "a"]}]);
        let running = job(
            env,
            "running",
            json!({"metadata": {"annotations": odd}, "notifications": triggers}),
        );
        let [pending, ended, down, unknown] =
            ["pending", "ended", "down", "unknown"].map(|name| job(env, name, json!({})));
        let notebook = env.create(&submission("notebook", "serviceSpec", "a", json!({})));
        pods::run(&env.pod("manual-running"));
        pods::exit(&env.pod("manual-ended"), 0, "Completed");
        for name in ["running", "notebook"] {
            polyaxon.wait_for(name, &["Starting", "Running"]);
        }
        wait_for_state(&ended, "Succeeded", "OperatorController");
        down.wait_for_event(&["CallFailed", "HTTP 500"]);

        let all = [running, pending, ended, down, unknown, notebook];
        all.iter().for_each(Handle::delete);
        all.iter().for_each(Handle::wait_to_go);
        wait_for_no_pods(env);
        assert_eq!(
            polyaxon.story("running"),
            ["Starting", "Running", "Stopped", "logs", "notify Stopped"]
        );
        assert_eq!(
            polyaxon.story("ended"),
            ["Starting", "Succeeded", "logs", "notify Succeeded"]
        );
        assert!(polyaxon.attempts("unknown") >= 4, "each call is tried");
        let notify = polyaxon.accepted("running").pop().unwrap();
        assert_eq!(
            notify.path(),
            "/streams/v1/default/a%2F..%2Fb%3Fc/%C3%A9%20%23/runs/running/notify"
        );
        assert_eq!(
            serde_json::from_str::<Value>(&notify.body).unwrap()["connections"],
            json!(["a", "c"])
        );
        assert!(
            slow.find().is_some() && !std::fs::read_to_string(log).unwrap().contains("-secret")
        );
    });
}

#[test]
fn each_kubeflow_kind_is_made_and_followed() {
    const KINDS: [(&str, &Kind, &str); 6] = [
        ("tfJobSpec", &kubeflow("TFJob", "tfjobs"), "tfReplicaSpecs"),
        ("pytorchJobSpec", PYTORCH_JOB, "pytorchReplicaSpecs"),
        (
            "paddleJobSpec",
            &kubeflow("PaddleJob", "paddlejobs"),
            "paddleReplicaSpecs",
        ),
        ("mxJobSpec", &kubeflow("MXJob", "mxjobs"), "mxReplicaSpecs"),
        (
            "xgboostJobSpec",
            &kubeflow("XGBoostJob", "xgboostjobs"),
            "xgbReplicaSpecs",
        ),
        (
            "mpiJobSpec",
            &kubeflow("MPIJob", "mpijobs"),
            "mpiReplicaSpecs",
        ),
    ];
    TestEnv::test(&KINDS.map(|(_, kind, _)| kind), |env| {
        let _controller = env.launch(BINARY).start();
        for (field, kind, roles) in KINDS {
            let mut resource = submission(
                kind.plural,
                field,
                "a",
                json!({"syncStatuses": false, "termination": {"activeDeadlineSeconds": 60}}),
            );
            // Older PyTorchJob CRDs lack this setting, which must not keep the job from running.
            resource[field] = json!({"replicaSpecs": {"Worker": merged(resource[field].take(), &json!({"replicas": 2}))}, "nProcPerNode": 2});
            resource[field]["replicaSpecs"]["Worker"]["template"]["spec"]["node_selector"] =
                json!({"pool": "a"});
            let operation = env.create(&resource);
            // The stand-in for a CRD stores any field.
            if flotilla_e2e::crds::third_party(kind) != flotilla_e2e::crds::stand_in(kind) {
                operation.wait_for_event(&["UnknownField", "Worker.template.spec.node_selector"]);
            }
            let child = env.object(kind, "default", kind.plural);
            let spec = child.wait_to_exist()["spec"].take();
            assert_eq!(
                spec["runPolicy"],
                json!({"activeDeadlineSeconds": 60, "backoffLimit": 0})
            );
            assert_eq!(
                spec[roles]["Worker"]["template"]["metadata"]["labels"]["app.kubernetes.io/instance"],
                kind.plural
            );
            for (condition, state, reason) in [
                ("Created", "Running", "OperatorController"),
                ("Restarting", "Warning", "Restarting"),
                ("Failed", "Failed", "Why"),
            ] {
                let conditions = json!([{"type": condition, "status": "True", "reason": "Why", "message": "because"}]);
                child.set_status(json!({"conditions": conditions, "replicaStatuses": {}}));
                wait_for_state(&operation, state, reason);
            }
        }
    });
}
