use flotilla_core::kind;
use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::recorded::{self, check_subset, wait_for_superset};
use flotilla_e2e::{Handle, crds, eventually, merged, sandbox};
use serde_json::{Value, json};

use crate::jobs::{PYTORCH_JOB, wait_for_state};
use crate::pods::{self, TestEnv};
use crate::polyaxon::{ENV, Polyaxon};
use crate::{BINARY, OPERATION, SERVING};

fn replay(own_crds: Vec<Value>) {
    let cluster = TestEnv::under(own_crds, &[kind::KNATIVE_SERVICE, PYTORCH_JOB]);
    ["apps", "polyaxon"]
        .into_iter()
        .for_each(|namespace| cluster.namespace(namespace));
    cluster.create(
        &json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "runner", "namespace": "apps"}}),
    );
    let storage = json!({"storage": "1Gi"});
    let volume = json!({"capacity": storage, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/artifacts"}});
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "artifacts"}, "spec": volume});
    cluster.create(&volume).wait("to be available", |now| {
        now["status"]["phase"] == "Available"
    });
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": storage}});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "artifacts", "namespace": "polyaxon"}, "spec": claim});
    cluster
        .create(&claim)
        .wait("to be bound", |now| now["status"]["phase"] == "Bound");
    let polyaxon = Polyaxon::start();
    let _controller = cluster.launch(BINARY).env(ENV).start();

    for recorded::Case {
        name,
        input,
        expected,
    } in recorded::cases("serving", "")
    {
        let resource = cluster.create(&input[0]);
        finish_job(&cluster, &resource, &expected["children"][0]);
        eventually(&format!("the end of {name}"), || {
            let now = resource.get();
            check_subset(&expected["status"], &now["status"])?;
            check_subset(
                expected.get("finalizers").unwrap_or(&json!([])),
                &now["metadata"]["finalizers"],
            )?;
            let run = text(&now["metadata"]["labels"]["app.kubernetes.io/instance"]);
            check_subset(
                expected.get("polyaxonCalls").unwrap_or(&json!([])),
                &calls(&polyaxon, run),
            )
        });
        for child in items(&expected["children"]) {
            if child["kind"] == "Pod" {
                // We run a Deployment, so its pod is what has to agree with upstream's bare one.
                let pods = cluster.list(kind::POD, text(&child["metadata"]["namespace"]));
                assert_eq!(
                    check_subset(&child["metadata"]["labels"], &pods[0]["metadata"]["labels"]),
                    Ok(())
                );
                assert_eq!(
                    check_subset(
                        &child["spec"],
                        &without_token_volume(pods[0]["spec"].clone())
                    ),
                    Ok(())
                );
            } else {
                let no_ttl = json!({"spec": {"ttlSecondsAfterFinished": null, "runPolicy": {"ttlSecondsAfterFinished": null}}});
                wait_for_superset(&cluster, &merged(child.clone(), &no_ttl));
            }
        }
        let uid = &resource.get()["metadata"]["uid"];
        let all = [
            kind::DEPLOYMENT,
            kind::SERVICE,
            kind::KNATIVE_SERVICE,
            kind::JOB,
            PYTORCH_JOB,
        ]
        .into_iter()
        .flat_map(|kind| cluster.list(kind, ""));
        assert_eq!(
            all.filter(|child| child["metadata"]["ownerReferences"][0]["uid"] == *uid)
                .count(),
            items(&expected["children"]).count(),
            "{name}"
        );
    }
}

/// Takes a job through the steps that were recorded.
fn finish_job(cluster: &TestEnv, operation: &Handle, child: &Value) {
    let wait_until_running = || wait_for_state(operation, "Running", "OperatorController");
    if child["kind"] == "Job" {
        wait_until_running();
        pods::exit(
            &cluster.pod(pods::image_of(&child["spec"]["template"])),
            0,
            "Completed",
        );
    } else if child["kind"] == PYTORCH_JOB.name {
        let (job, mut conditions) = (cluster.place_of(child), Vec::new());
        job.wait_to_exist();
        for state in ["Created", "Running", "Succeeded"] {
            conditions.push(json!({"type": state, "status": "True"}));
            job.set_status(json!({"conditions": conditions, "replicaStatuses": {}}));
            if state != "Succeeded" {
                wait_until_running();
            }
        }
    }
}

/// In the form of the recording, which has no headers and no times. So those are checked here.
fn calls(polyaxon: &Polyaxon, run: &str) -> Value {
    let describe = |call: &flotilla_e2e::Received| {
        let body: Value = serde_json::from_str(&call.body).unwrap_or_default();
        let (token, role) = match call.path().ends_with("/logs") {
            true => ("InternalToken internal-secret", "X-POLYAXON-INTERNAL"),
            false => ("Token user-secret", "X-POLYAXON-SERVICE"),
        };
        assert!(call.head.starts_with("POST "));
        assert_eq!(
            [call.header("Authorization"), call.header(role)],
            [Some(token), Some("operator")]
        );
        for time in ["last_update_time", "last_transition_time"] {
            assert!(
                call.body.is_empty()
                    || text(&body["condition"][time])
                        .parse::<jiff::Timestamp>()
                        .is_ok(),
                "{body}"
            );
        }
        json!({"path": call.path(), "body": body})
    };
    polyaxon.accepted(run).iter().map(describe).collect()
}

fn without_token_volume(mut pod: Value) -> Value {
    let is_own = |item: &Value| !text(&item["name"]).starts_with("kube-api-access-");
    pod["volumes"].as_array_mut().unwrap().retain(is_own);
    pod["containers"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|container| {
            container["volumeMounts"]
                .as_array_mut()
                .unwrap()
                .retain(is_own)
        });
    pod
}

#[test]
#[ignore = "needs FLOTILLA_REFERENCE_DIR"]
fn cases_hold_under_our_crds() {
    sandbox::test(|| replay(crds::ours(BINARY)));
}

#[test]
#[ignore = "needs FLOTILLA_REFERENCE_DIR"]
fn cases_hold_under_upstreams_crds() {
    sandbox::test(|| replay(vec![crds::real(SERVING), crds::real(OPERATION)]));
}
