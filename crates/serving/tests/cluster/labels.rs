//! Pods from before there was a track, which get it in place so that a canary can share their other label.

use flotilla_core::shapes::json::{fields, items, text};
use flotilla_core::{Kind, kind, names};
use flotilla_e2e::{Backup, Crashing, Handle, History, REPLICA_SET, eventually};
use serde_json::{Value, json};

use crate::canary::{set_image, wait_for_canary};
use crate::pods::{self, TestEnv, image_of};
use crate::restores::{uids, wipe};
use crate::serving::{subject, wait_for_verdict};
use crate::{BINARY, SERVING};

/// A Serving with the children that release 0.1.0 made for it.
fn leave_released_serving(env: &TestEnv) -> Handle {
    let mut pod = json!({"containers": [{"name": "server", "image": "1", "args": ["a && b"]}]});
    let spec = json!({
        "replicas": 2,
        "template": pod,
        "disruptionBudget": {"maxUnavailable": 1},
        "route": {"parentRefs": [{"name": "public"}]},
        "canary": {"steps": [{"weight": 0}]},
    });
    let serving = subject().create(
        env,
        "model",
        &json!({"spec": spec, "status": {"status": "True"}}),
    );
    if !flotilla_e2e::sandbox::predates(30) {
        pod["containers"][0]["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 3}}});
    }
    let owner = json!({"apiVersion": SERVING.api_version(), "kind": "Serving", "name": "model", "uid": serving.get()["metadata"]["uid"], "controller": true});
    let marks =
        json!({"flotilla.dev/hash": "earlier", "flotilla.dev/template": names::fingerprint(&pod)});
    let metadata = json!({"name": "model", "labels": {"flotilla.dev/controller": "serving"}, "annotations": marks, "ownerReferences": [owner]});
    let apply = |kind: &Kind, spec: Value| {
        let object = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata, "spec": spec});
        let path = format!("{}?force=true", kind.path("default", "model"));
        env.named("flotilla")
            .request("PATCH", &path, Some(&object))
            .unwrap();
    };
    let label = json!({"overseer.serving/name": "model"});
    let template = json!({"metadata": {"labels": label}, "spec": pod});
    apply(
        kind::DEPLOYMENT,
        json!({"replicas": 2, "selector": {"matchLabels": label}, "template": template}),
    );
    apply(
        kind::SERVICE,
        json!({"selector": label, "ports": [{"name": "http", "port": 80, "targetPort": 8080}]}),
    );
    apply(
        kind::DISRUPTION_BUDGET,
        json!({"maxUnavailable": 1, "selector": {"matchLabels": label}}),
    );
    env.object(kind::DEPLOYMENT, "default", "model")
        .wait("to run", |now| now["status"]["availableReplicas"] == 2);
    serving
}

/// The pods among the endpoints of a Service.
fn endpoints<'a>(objects: impl Iterator<Item = &'a Value>, service: &str) -> Vec<String> {
    let slices =
        objects.filter(|it| it["metadata"]["labels"]["kubernetes.io/service-name"] == service);
    slices
        .flat_map(|slice| items(&slice["endpoints"]))
        .map(|it| text(&it["targetRef"]["name"]).to_owned())
        .collect()
}

/// The stand-in kubelet gives out no addresses, and a pod without one is no endpoint.
fn publish_pods(env: &TestEnv, service: &str, count: usize) {
    eventually(&format!("{service} to have {count} endpoints"), || {
        for pod in env
            .list(kind::POD, "default")
            .iter()
            .filter(|pod| pod["status"]["podIP"].is_null())
        {
            let [.., high, low] = names::hash(text(&pod["metadata"]["uid"])).to_be_bytes();
            let address = format!("10.244.{high}.{low}");
            env.place_of(pod)
                .set_status(json!({"podIP": address, "podIPs": [{"ip": address}]}));
        }
        let found = endpoints(env.list(kind::ENDPOINT_SLICE, "default").iter(), service);
        if found.len() == count {
            Ok(())
        } else {
            Err(format!("{found:?}"))
        }
    });
}

#[test]
fn running_pods_get_their_track_in_place_before_a_canary_shares_their_label() {
    TestEnv::test(&[kind::HTTP_ROUTE], |env| {
        let serving = leave_released_serving(env);
        publish_pods(env, "model", 2);
        let before = uids(env, &[kind::POD, REPLICA_SET]);
        let history = History::record(
            env,
            &[
                kind::POD,
                kind::ENDPOINT_SLICE,
                kind::DISRUPTION_BUDGET,
                SERVING,
            ],
        );

        // The canary is asked for before the pods have their track, and the controller crashes after every write.
        set_image(&serving, "manual");
        let crashing = Crashing::start(env.launch(BINARY));
        pods::run(&env.pod("manual"));
        wait_for_verdict(&serving, "True", "AwaitingPromotion");
        crashing.stop();
        let mut controller = env.launch(BINARY).start();
        publish_pods(env, "model-canary", 1);
        assert_eq!(
            env.list_selected(kind::POD, "overseer.serving/name=model")
                .len(),
            3
        );
        let mut stable = uids(env, &[kind::POD, REPLICA_SET]);
        stable.retain(|object| !object.contains("canary"));
        assert_eq!(stable, before);
        assert_eq!(
            env.object(kind::DEPLOYMENT, "default", "model").get()["spec"]["paused"],
            Value::Null
        );

        history.replay(|objects| {
            let found = endpoints(objects.iter().copied(), "model");
            if found.len() != 2 || found.iter().any(|pod| pod.contains("canary")) {
                return Err(format!("the stable Service leads to {found:?}"));
            }
            let Some(canary) = objects.iter().find(|it| image_of(it) == "manual") else {
                return Ok(());
            };
            let of_kind = |kind: &Kind| objects.iter().find(|it| it["kind"] == kind.name).unwrap();
            let mut budget =
                fields(&of_kind(kind::DISRUPTION_BUDGET)["spec"]["selector"]["matchLabels"]);
            let is_apart = budget.any(|(key, value)| canary["metadata"]["labels"][key] != *value)
                && text(&of_kind(SERVING)["status"]["selector"])
                    .contains("flotilla.dev/track=stable");
            is_apart
                .then_some(())
                .ok_or("the budget or the scale selects the canary".to_owned())
        });

        // The stable Deployment's selector cannot be narrowed, and must not take the canary's restored ReplicaSet.
        controller.wait_until_quiet();
        let kinds = [
            kind::POD,
            REPLICA_SET,
            kind::CONTROLLER_REVISION,
            kind::DEPLOYMENT,
            kind::SERVICE,
            SERVING,
        ];
        let backup =
            Backup::take(env, &kinds, "default").only(|it| it["metadata"]["name"] != "kubernetes");
        let is_late =
            |it: &Value| it["kind"] == "Deployment" && it["metadata"]["name"] == "model-canary";
        controller.crash_and_restart(|| {
            wipe(env, SERVING, &kinds);
            backup.only(|it| !is_late(it)).restore(env);
            let stable = env.object(kind::DEPLOYMENT, "default", "model");
            stable.wait("to have its own pods alone", |now| {
                now["status"]["availableReplicas"] == 2 && now["status"]["replicas"] == 2
            });
            backup.only(is_late).restore(env);
        });
        let pod = env.pod("manual");
        pods::run(&pod);
        wait_for_canary(&serving, Some(("Holding", 0)));
        assert!(
            pod.get()["metadata"]["labels"]["velero.io/restore-name"].is_string(),
            "the canary's pod was replaced"
        );
    });
}
