//! Servings and Operations with real containers, a real kubelet's messages for their faults, and real traffic.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::time::Duration;

use flotilla_core::kind;
use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::{
    Cluster, Handle, History, crds, eventually, http_get, merged, output_of, sandbox,
};
use serde_json::{Value, json};

use crate::servers::{container, server, serving};
use crate::{cluster, helm_install};

const MAX_REQUESTS: usize = 5000;

#[test]
fn updates_lose_no_request_and_failures_are_named() {
    sandbox::test(|| {
        let cluster = cluster(&[crds::third_party(kind::HTTP_ROUTE)]);
        helm_install(
            &cluster,
            &json!({"serving": {"enabled": true, "kinds": ["serving", "operation"]}}),
            &[],
        );
        let model = serving(
            &cluster,
            "model",
            json!({"spec": {"replicas": 2, "template": server("old")}}),
        );
        an_update_loses_no_request(&cluster, &model);
        let history = History::record(&cluster, &[kind::HTTP_ROUTE]);
        let canary = json!({"progressDeadlineSeconds": 10, "route": {"parentRefs": [{"name": "public"}]}, "canary": {"steps": [{"weight": 50}]}});
        let mut never_ready = server("broken");
        never_ready["containers"][0]["readinessProbe"]["tcpSocket"]["port"] = 1.into();
        model.patch(json!({"spec": merged(canary, &json!({"template": never_ready}))}));

        each_fault_of_a_serving_is_named(&cluster);
        jobs_end_in_each_way(&cluster);

        assert_eq!(
            model.wait_for_condition("Stalled", "True")["reason"],
            "CanaryRolledBack"
        );
        cluster
            .object(kind::DEPLOYMENT, "default", "model-canary")
            .wait_to_go();
        history.replay(|routes| {
            let backends = &routes[0]["spec"]["rules"][0]["backendRefs"];
            items(backends)
                .all(|backend| backend["name"] == "model")
                .then_some(())
                .ok_or(backends.to_string())
        });
    });
}

fn an_update_loses_no_request(cluster: &Cluster, model: &Handle) {
    model.wait("to have both pods", |now| {
        now["status"]["readyReplicas"] == 2
    });
    let address = format!(
        "{}:80",
        text(&cluster.object(kind::SERVICE, "default", "model").get()["spec"]["clusterIP"])
    );
    let ask = || http_get(&address, "/").map_or_else(|error| error, |(_, body)| body);
    // A connection that starts before kube-proxy has its rule is never translated, and would hang for minutes.
    eventually("kube-proxy to know the Service", || {
        TcpStream::connect_timeout(&address.parse().unwrap(), Duration::from_secs(1))
    });

    let mut answers = BTreeMap::<String, usize>::new();
    std::thread::scope(|scope| {
        let update = scope.spawn(|| {
            model.patch(json!({"spec": {"template": server("new")}}));
            eventually("the old pods to go", || {
                let pods = cluster.list(kind::POD, "default");
                pods.iter()
                    .all(|pod| pod["spec"].to_string().contains("echo -n new"))
                    .then_some(())
                    .ok_or("one is left")
            });
        });
        for _ in (0..MAX_REQUESTS).take_while(|_| !update.is_finished()) {
            *answers.entry(ask()).or_default() += 1;
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    assert_eq!(
        Vec::from_iter(answers.keys()),
        ["new", "old"],
        "{answers:?}"
    );
}

fn each_fault_of_a_serving_is_named(cluster: &Cluster) {
    cluster.namespace("full");
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none", "namespace": "full"}, "spec": {"hard": {"pods": "0"}}});
    cluster
        .create(&quota)
        .wait("to be counted", |now| now["status"]["used"].is_object());
    cluster
        .object(kind::SERVICE_ACCOUNT, "full", "default")
        .wait_to_exist();

    let with = |fields: Value| json!({"containers": [merged(container("sleep 1000"), &fields)]});
    let secret = json!({"volumes": [{"name": "key", "secret": {"secretName": "absent"}}]});
    let mut crashing = server("");
    crashing["containers"][0]["command"][2] = "exit 3".into();
    let cases = [
        (
            "default",
            "crash",
            crashing,
            &["CrashLoopBackOff", "container main", "exit code 3"][..],
        ),
        (
            "default",
            "image",
            with(json!({"image": "localhost/absent:1"})),
            &["ImagePullBackOff", "localhost/absent:1"],
        ),
        (
            "default",
            "init",
            merged(
                with(json!({})),
                &json!({"initContainers": [merged(container("exit 4"), &json!({"name": "first"}))]}),
            ),
            &["init container first", "exit code 4"],
        ),
        (
            "default",
            "secret",
            merged(
                with(json!({"volumeMounts": [{"name": "key", "mountPath": "/key"}]})),
                &secret,
            ),
            &["FailedMount", "\"absent\" not found"],
        ),
        (
            "default",
            "gpu",
            with(json!({"resources": {"limits": {"nvidia.com/gpu": 1}}})),
            &["Unschedulable", "Insufficient nvidia.com/gpu"],
        ),
        (
            "full",
            "quota",
            with(json!({})),
            &["ReplicaFailure", "exceeded quota: none"],
        ),
    ];
    for (namespace, name, template, _) in &cases {
        serving(
            cluster,
            name,
            json!({"metadata": {"namespace": namespace}, "spec": {"template": template}}),
        );
    }
    for (namespace, name, _, phrases) in cases {
        eventually(&format!("kubectl get to show {phrases:?}"), || {
            let shown = output_of(cluster.kubectl().args([
                "get",
                "servings",
                "--namespace",
                namespace,
                name,
            ]));
            (shown.contains("Unknown") && phrases.iter().all(|phrase| shown.contains(phrase)))
                .then_some(())
                .ok_or(shown)
        });
    }
}

fn jobs_end_in_each_way(cluster: &Cluster) {
    let cases = [
        ("succeeds", "exit 0", None, &["Succeeded"][..]),
        (
            "fails",
            "echo -n no data >/dev/termination-log; exit 7",
            None,
            &["Failed", "exit code 7 (Error): no data"],
        ),
        (
            "overruns",
            "sleep 1000",
            Some(5),
            &["Failed", "DeadlineExceeded"],
        ),
    ];
    for (name, script, deadline, _) in cases {
        cluster.create(&json!({
            "apiVersion": "core.polyaxon.com/v1",
            "kind": "Operation",
            "metadata": {"name": name},
            "termination": {"ttlSecondsAfterFinished": 3600, "activeDeadlineSeconds": deadline},
            "batchJobSpec": {"template": {"spec": {"terminationGracePeriodSeconds": 1, "containers": [container(script)]}}},
        }));
    }
    for (name, .., phrases) in cases {
        eventually(&format!("kubectl get to show {phrases:?}"), || {
            let shown = output_of(cluster.kubectl().args(["get", "operations", name]));
            phrases
                .iter()
                .all(|phrase| shown.contains(phrase))
                .then_some(())
                .ok_or(shown)
        });
    }
    eventually("the pod that overran to go", || {
        let mut pods = cluster.list(kind::POD, "default").into_iter();
        pods.find(|pod| text(&pod["metadata"]["name"]).starts_with("overruns"))
            .map_or(Ok(()), Err)
    });
}
