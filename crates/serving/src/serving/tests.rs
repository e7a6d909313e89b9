use flotilla_core::shapes::json::text;
use flotilla_core::{Kind, Preview};
use flotilla_e2e::{merged, yaml};
use serde_json::json;

use super::*;

pub(super) fn serving(patch: Value) -> Value {
    merged(
        merged(
            yaml(include_str!("../../../../examples/serving.yaml")),
            &json!({"metadata": {"uid": "uid"}}),
        ),
        &patch,
    )
}

pub(super) fn child(kind: &Kind, body: Value) -> Value {
    let owner = json!({"apiVersion": SERVING.api_version(), "kind": "Serving", "name": "classifier", "uid": "uid", "controller": true});
    let metadata = json!({"name": "classifier", "namespace": "default", "generation": 2, "ownerReferences": [owner]});
    merged(
        body,
        &json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata}),
    )
}

fn deployment(status: Value) -> Value {
    let status = merged(
        json!({"observedGeneration": 2, "replicas": 1, "updatedReplicas": 1}),
        &status,
    );
    child(
        kind::DEPLOYMENT,
        json!({"spec": {"replicas": 1}, "status": status}),
    )
}

fn knative(observed: i64, ready: &str, since: &str) -> Value {
    let condition = json!({"type": "Ready", "status": ready, "reason": "RevisionFailed", "lastTransitionTime": since});
    child(
        kind::KNATIVE_SERVICE,
        json!({"status": {"observedGeneration": observed, "conditions": [condition]}}),
    )
}

fn bare_pod_fields() -> Value {
    let container = json!({"name": "a", "image": "a", "tty": true, "fromTheFuture": 1, "env": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]});
    json!({"containers": [container], "restartPolicy": "Never", "serviceAccount": "old", "serviceAccountName": "old"})
}

#[test]
fn plain_backend() {
    let resource =
        serving(json!({"spec": {"serviceAccountName": "", "template": bare_pod_fields()}}));
    insta::assert_yaml_snapshot!(
        Preview::new(ServingPlanner)
            .plan(&resource)
            .unwrap()
            .describe()
    );
}

#[test]
fn an_old_cluster_gets_no_sleep_and_its_upgrade_restarts_no_pod() {
    let planned = |preview: Preview, patch| {
        preview
            .plan(&serving(patch))
            .unwrap()
            .manifests(kind::DEPLOYMENT)[0]
            .clone()
    };
    let sleeps = |deployment: &Value| deployment.to_string().contains("preStop");
    let old = planned(Preview::new(ServingPlanner).on_version(29), json!({}));
    assert!(!sleeps(&old));
    let upgraded = || {
        Preview::new(ServingPlanner)
            .on_version(30)
            .with([child(kind::DEPLOYMENT, old.clone())])
    };
    assert_eq!(
        planned(upgraded(), json!({}))["spec"]["template"],
        old["spec"]["template"]
    );
    assert!(sleeps(&planned(
        upgraded(),
        json!({"spec": {"template": {"hostname": "new"}}})
    )));
}

#[test]
fn an_upgrade_of_the_cluster_starts_no_canary_and_bars_no_new_name() {
    let made_before = |patch| {
        let plan = Preview::new(ServingPlanner)
            .on_version(29)
            .plan(&serving(patch))
            .unwrap();
        child(
            kind::DEPLOYMENT,
            plan.manifests(kind::DEPLOYMENT)[0].clone(),
        )
    };
    let upgraded = |patch| {
        let guarded = json!({
            "spec": {"route": {"istioGateways": ["edge/public"]}, "canary": {"steps": [{"weight": 10}]}},
            "status": {"status": "True", "ref": "classifier"},
        });
        let preview = Preview::new(ServingPlanner)
            .on_version(30)
            .with([made_before(json!({}))]);
        preview.plan(&serving(merged(guarded, &patch))).unwrap()
    };

    let failed = json!({"spec": {"template": {"hostname": "broken"}}});
    let template =
        &made_before(failed.clone())["metadata"]["annotations"][flotilla_core::marks::TEMPLATE];
    let rejected =
        json!({"status": {"rejectedTemplates": [{"template": template, "cause": "it crashed"}]}});
    assert_eq!(
        upgraded(merged(failed, &rejected))
            .health
            .problem()
            .unwrap()
            .reason,
        "CanaryRolledBack"
    );

    let renamed = upgraded(json!({"spec": {"name": "renamed"}}));
    assert_eq!(
        renamed.manifests(kind::DEPLOYMENT)[0]["metadata"]["name"],
        "renamed"
    );
}

#[test]
fn no_pod_starts_beside_a_service_that_would_be_refused() {
    for (ports, field) in [
        (
            json!([{"name": "a", "port": 80}, {"name": "a", "port": 81}]),
            "ports[1]: repeats",
        ),
        (
            json!([{"name": "a", "port": 80}, {"name": "b", "port": 80, "protocol": "TCP"}]),
            "ports[1]: repeats",
        ),
        (
            json!([{"port": 80, "targetPort": 70_000}]),
            "ports[0].targetPort",
        ),
    ] {
        let resource = serving(json!({"spec": {"service": {"ports": ports}}}));
        let plan = Preview::new(ServingPlanner)
            .plan(&resource)
            .unwrap_or_else(Plan::unchanged);
        assert!(
            plan.health.message().contains(field) && plan.manifests(kind::DEPLOYMENT).is_empty(),
            "{plan:?}"
        );
    }
}

#[test]
fn knative_backend() {
    let resource = serving(json!({"spec": {"knative": {}, "template": bare_pod_fields()}}));
    insta::assert_yaml_snapshot!(
        Preview::new(ServingPlanner)
            .plan(&resource)
            .unwrap()
            .describe()
    );
}

#[test]
fn repeated_entries_go_without_changing_what_the_pod_sees() {
    let env = |pairs: &[(&str, &str)]| {
        pairs
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect::<Value>()
    };
    let container = json!({"name": "a", "image": "a", "env": env(&[("A", "1"), ("B", "$(A)$$(A)"), ("A", "$(A):2"), ("C", "$(A)")])});
    let template =
        json!({"containers": [container], "imagePullSecrets": [{"name": "s"}, {"name": "s"}]});
    let plan = Preview::new(ServingPlanner)
        .plan(&serving(json!({"spec": {"template": template}})))
        .unwrap();
    let pod = &plan.manifests(kind::DEPLOYMENT)[0]["spec"]["template"]["spec"];
    assert_eq!(
        pod["containers"][0]["env"],
        env(&[("B", "1$$(A)"), ("A", "1:2"), ("C", "$(A)")])
    );
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "s"}]));
}

#[test]
fn the_verdict_waits_through_all_that_can_heal() {
    let conditions = |condition: Value| json!({"conditions": [condition]});
    // The preview's clock stands at the start of 1970.
    let (recently, long_ago) = ("1969-12-31T23:59:00Z", "1969-12-31T23:50:00Z");
    for (child, verdict) in [
        (deployment(json!({})), "Unknown"),
        (deployment(json!({"availableReplicas": 1})), "True"),
        (
            deployment(json!({"availableReplicas": 1, "observedGeneration": 1})),
            "Unknown",
        ),
        (
            deployment(conditions(
                json!({"type": "ReplicaFailure", "status": "True"}),
            )),
            "Unknown",
        ),
        (
            deployment(conditions(
                json!({"type": "Progressing", "reason": "ProgressDeadlineExceeded"}),
            )),
            "False",
        ),
        (knative(2, "True", recently), "True"),
        (knative(1, "True", recently), "Unknown"),
        (knative(2, "False", recently), "Unknown"),
        (knative(2, "False", long_ago), "False"),
    ] {
        let resource =
            serving(json!({"spec": {"knative": (child["kind"] == "Service").then(|| json!({}))}}));
        let status = Preview::new(ServingPlanner)
            .with([child.clone()])
            .status(&resource)
            .unwrap();
        assert_eq!(
            (&status["status"], status["completionTime"].is_string()),
            (&json!(verdict), verdict != "Unknown"),
            "{child}"
        );
    }
}

#[test]
fn a_verdict_is_kept_while_ready_tells_the_present() {
    let status = Preview::new(ServingPlanner)
        .status(&serving(
            json!({"spec": {"template": null}, "status": {"status": "True"}}),
        ))
        .unwrap();
    assert_eq!(
        (&status["status"], &status["conditions"][0]["status"]),
        (&json!("True"), &json!("False"))
    );
}

#[test]
fn what_cannot_work_is_refused_by_its_field() {
    for (spec, field) in [
        (json!({"name": "../secrets"}), "spec.name"),
        (json!({"template": null}), "spec.template.containers"),
        (
            json!({"template": {"containers": ["text"]}}),
            "spec.template.containers[0]",
        ),
        (
            json!({"template": {"containers": [{"resources": {"limits": {"memory": "1GB"}}}]}}),
            "spec.template.containers[0].resources.limits.memory",
        ),
        (json!({"service": null}), "spec"),
        (
            json!({"canary": {"steps": [{"weight": 10}]}}),
            "spec.canary",
        ),
        (
            json!({"canary": {"steps": []}, "route": {"istioGateways": ["a/b"]}}),
            "spec.canary.steps",
        ),
        (
            json!({"canary": {"steps": [{"weight": 101}]}}),
            "spec.canary.steps[0].weight",
        ),
        (json!({"drainSeconds": -1}), "spec.drainSeconds"),
        (json!({"route": {}}), "spec.route"),
        (
            json!({"route": {"istioGateways": ["a/b"], "hosts": ["a b"]}}),
            "spec.route.hosts",
        ),
        (
            json!({"route": {"istioGateways": ["a/b"], "pathPrefix": "v1"}}),
            "spec.route.pathPrefix",
        ),
        (
            json!({"autoscaling": {"minReplicas": 0, "maxReplicas": 2}}),
            "spec.autoscaling.minReplicas",
        ),
        (
            json!({"autoscaling": {"minReplicas": 3, "maxReplicas": 2}}),
            "spec.autoscaling.maxReplicas",
        ),
        (
            json!({"strategy": {"type": "BlueGreen"}}),
            "spec.strategy.type",
        ),
        (
            json!({"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": "0%"}}}),
            "spec.strategy.rollingUpdate",
        ),
        (
            json!({"service": {"ports": [{"port": 80, "nodePort": 30001}]}}),
            "spec.service.ports[0].nodePort",
        ),
        (json!({"disruptionBudget": {}}), "spec.disruptionBudget"),
        (json!({"knative": {}, "suspend": true}), "spec.suspend"),
        (json!({"knative": {}, "strategy": {}}), "spec.strategy"),
        (
            json!({"knative": {}, "route": {"istioGateways": ["a/b"]}}),
            "spec.route",
        ),
        (
            json!({"knative": {}, "autoscaling": {"maxReplicas": 2, "metrics": [{"type": "External"}]}}),
            "spec.autoscaling.metrics",
        ),
        (json!({"service": {"ports": null}}), "spec.service.ports"),
        (
            json!({"service": {"ports": [{"port": 80}, {"port": 81}]}}),
            "spec.service.ports[0].name",
        ),
    ] {
        let plan = Preview::new(ServingPlanner)
            .plan(&serving(json!({"spec": spec})))
            .unwrap()
            .describe();
        assert!(
            text(&plan["message"]).starts_with(&format!("{field}: ")),
            "{plan}"
        );
        assert_eq!(
            (&plan["children"], &plan["kept"]),
            (&Value::Null, &json!(["everything"]))
        );
    }
}

#[test]
fn every_added_field() {
    let spec = json!({
        "autoscaling": {"minReplicas": 2, "maxReplicas": 8},
        "strategy": {"type": "Recreate"},
        "progressDeadlineSeconds": 1800,
        "disruptionBudget": {"maxUnavailable": 1},
        "route": {"hosts": ["Models.example.com"], "pathPrefix": "/v1", "parentRefs": [{"name": "public"}]},
    });
    let preview = Preview::new(ServingPlanner).with([child(kind::SERVICE, json!({}))]);
    insta::assert_yaml_snapshot!(
        preview
            .plan(&serving(json!({"spec": spec})))
            .unwrap()
            .describe()
    );
}

#[test]
fn an_istio_route_passes_the_webhook_whatever_its_hosts() {
    for hosts in [
        json!([]),
        json!([
            "a.example.com",
            "*.example.com",
            "A.example.com",
            "*.b.example.com"
        ]),
        json!(["*", "a"]),
    ] {
        let resource =
            serving(json!({"spec": {"route": {"hosts": hosts, "istioGateways": ["edge/public"]}}}));
        let plan = Preview::new(ServingPlanner)
            .with([child(kind::SERVICE, json!({}))])
            .plan(&resource)
            .unwrap();
        let route = child(
            kind::VIRTUAL_SERVICE,
            plan.manifests(kind::VIRTUAL_SERVICE)[0].clone(),
        );
        assert_eq!(flotilla_e2e::istio::admit(&route), Ok(()));
    }
}

#[test]
fn autoscaling_becomes_knatives_annotations() {
    let memory = json!({"type": "Resource", "resource": {"name": "memory", "target": {"averageValue": "2Gi"}}});
    let spec = json!({"knative": {}, "progressDeadlineSeconds": 90, "autoscaling": {"maxReplicas": 4, "metrics": [memory]}});
    let plan = Preview::new(ServingPlanner)
        .plan(&serving(json!({"spec": spec})))
        .unwrap();
    assert_eq!(
        plan.manifests(kind::KNATIVE_SERVICE)[0]["spec"]["template"]["metadata"]["annotations"],
        json!({
            "autoscaling.knative.dev/class": "hpa.autoscaling.knative.dev",
            "autoscaling.knative.dev/min-scale": "1",
            "autoscaling.knative.dev/max-scale": "4",
            "autoscaling.knative.dev/metric": "memory",
            "autoscaling.knative.dev/target": "2048",
            "serving.knative.dev/progress-deadline": "90s",
        })
    );
}

fn pod(hash: &str, body: Value) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("classifier-{hash}"), "controller": true});
    let labels = json!({"overseer.serving/name": "classifier", "pod-template-hash": hash});
    let metadata = json!({"name": hash, "namespace": "default", "uid": hash, "labels": labels, "ownerReferences": [owner]});
    merged(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": {"phase": "Pending"}}),
        &body,
    )
}

#[test]
fn the_status_names_the_cause() {
    let container = |list: &str, state: Value, last: Value| {
        let status = json!({"name": "server", "image": "model:2", "state": state, "lastState": {"terminated": last}});
        json!({"status": {list: [status]}})
    };
    let waiting =
        |reason: &str, message: &str| json!({"waiting": {"reason": reason, "message": message}});
    let main = |state, last| container("containerStatuses", state, last);
    let (looping, none) = (waiting("CrashLoopBackOff", "back-off 10s"), Value::Null);
    let exit = |code: u8, reason: &str| json!({"exitCode": code, "reason": reason});
    let unschedulable = |lacks: &str| {
        let message =
            format!("0/1 nodes are available: 1 Insufficient {lacks}. preemption: 0/1 nodes");
        json!({"status": {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "message": message}]}})
    };
    let pull = "ImagePullBackOff: container server of pod new cannot pull model:2 (ErrImagePull): not found";
    let crash = "CrashLoopBackOff: container server of pod new ended with exit code 3 (Error)";

    let progress = json!([{"type": "Progressing", "message": "ReplicaSet \"classifier-new\" is progressing."}]);
    let holder = json!({"spec": {"nodeName": "n", "containers": [{"resources": {"limits": {"nvidia.com/gpu": "1"}}}]}});
    let mount = json!({"type": "Warning", "reason": "FailedMount", "message": "secret \"key\" not found", "involvedObject": {"kind": "Pod", "uid": "new"}});
    let others = [
        deployment(json!({"conditions": progress})),
        pod(
            "old",
            merged(holder, &main(looping.clone(), exit(9, "Error"))),
        ),
        merged(
            mount,
            &json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "e", "namespace": "default"}}),
        ),
    ];
    for (state, expected) in [
        (
            main(waiting("ErrImagePull", "not found"), none.clone()),
            pull,
        ),
        (
            main(
                waiting(
                    "ImagePullBackOff",
                    "Back-off pulling image: ErrImagePull: not found",
                ),
                none.clone(),
            ),
            pull,
        ),
        (main(looping.clone(), exit(3, "Error")), crash),
        (
            main(json!({"terminated": exit(3, "Error")}), none.clone()),
            crash,
        ),
        (main(json!({"running": {}}), exit(3, "Error")), crash),
        (
            main(looping.clone(), exit(137, "OOMKilled")),
            "OOMKilled: container server of pod new ended with exit code 137 (OOMKilled)",
        ),
        (
            container("initContainerStatuses", looping.clone(), exit(1, "Error")),
            "InitContainerFailed: init container server of pod new ended with exit code 1 (Error)",
        ),
        (
            main(
                waiting("CreateContainerConfigError", "no secret"),
                none.clone(),
            ),
            "CreateContainerConfigError: container server of pod new cannot start (CreateContainerConfigError): no secret",
        ),
        (
            json!({"spec": {"nodeName": "n"}}),
            "FailedMount: pod new cannot start: secret \"key\" not found",
        ),
        (
            unschedulable("cpu"),
            "Unschedulable: pod new is unschedulable: 0/1 nodes are available: 1 Insufficient cpu.",
        ),
        (
            unschedulable("nvidia.com/gpu"),
            "WaitingForGpu: pod new is unschedulable for want of nvidia.com/gpu, which the old pod old holds",
        ),
        (
            json!({"status": {"phase": "Failed", "reason": "Evicted"}}),
            "Progressing: ",
        ),
        (
            container(
                "initContainerStatuses",
                json!({"terminated": exit(0, "Completed")}),
                exit(1, "Error"),
            ),
            "Progressing: ",
        ),
    ] {
        let preview = Preview::new(ServingPlanner)
            .with(others.clone())
            .with([pod("new", state)]);
        let problem = preview
            .plan(&serving(json!({})))
            .unwrap()
            .health
            .problem()
            .unwrap()
            .to_string();
        assert!(problem.starts_with(expected), "{problem}");
    }
}

#[test]
fn the_examples_are_planned_without_a_warning() {
    let examples = [
        include_str!("../../../../examples/advanced/serving-gpu.yaml"),
        include_str!("../../../../examples/advanced/serving-canary.yaml"),
    ];
    for example in examples {
        let plan = Preview::new(ServingPlanner)
            .plan(&yaml(example))
            .unwrap()
            .describe();
        assert!(
            plan["warnings"].is_null() && plan["reason"] == "Progressing",
            "{plan:#}"
        );
    }
}

#[test]
fn both_spellings_of_the_account_are_ours_so_that_it_can_be_unset() {
    let plan = Preview::new(ServingPlanner)
        .plan(&serving(json!({"spec": {"serviceAccountName": "own"}})))
        .unwrap();
    let pod = &plan.manifests(kind::DEPLOYMENT)[0]["spec"]["template"]["spec"];
    assert_eq!(
        [&pod["serviceAccount"], &pod["serviceAccountName"]],
        ["own", "own"]
    );
}

#[test]
fn each_limit_names_its_field() {
    let list = |count: usize, item: Value| Value::from(vec![item; count]);
    let text_of = |kibibytes: usize| "a".repeat(kibibytes << 10);
    let hosts: Vec<_> = (0..17)
        .map(|index| format!("host-{index}.example.com"))
        .collect();
    let deep = (0..40).fold(json!(1), |inner, _| json!([inner]));
    let reference = |index| json!({"name": format!("B{index}"), "value": "$(A)"});
    let env = [json!({"name": "A", "value": text_of(100)})]
        .into_iter()
        .chain((0..6).map(reference));
    let env: Value = env.chain([json!({"name": "A"})]).collect();
    for (spec, message) in [
        (
            json!({"service": {"ports": list(1_001, json!({"port": 1}))}}),
            "spec.service.ports: has 1001 entries",
        ),
        (
            json!({"template": {"hostname": text_of(257)}}),
            "spec.template.hostname: has 263168 bytes",
        ),
        (
            json!({"template": {"a": list(3, text_of(200).into())}}),
            "bytes of text, and the limit is 524288",
        ),
        (
            json!({"template": {"a": list(21, list(1_000, json!(1)))}}),
            "and maps, and the limit is 20000",
        ),
        (
            json!({"template": {"a": deep}}),
            "[0]: has 33 levels of nesting",
        ),
        (
            json!({"route": {"parentRefs": [{"name": "a"}], "hosts": hosts}}),
            "spec.route.hosts: has 17 entries",
        ),
        (
            json!({"route": {"parentRefs": list(33, json!({"name": "a"}))}}),
            "spec.route.parentRefs: has 33 entries",
        ),
        (
            json!({"route": {"istioGateways": ["a/b"], "pathPrefix": text_of(2)}}),
            "spec.route.pathPrefix: has 2048",
        ),
        (
            json!({"template": {"containers": [{"image": "a", "env": env}]}}),
            "spec.template.containers[0].env: references",
        ),
    ] {
        let plan = Preview::new(ServingPlanner)
            .plan(&serving(json!({"spec": spec})))
            .unwrap()
            .describe();
        assert!(
            plan["reason"] == "InvalidSpec" && text(&plan["message"]).contains(message),
            "{}",
            plan["message"]
        );
        assert_eq!(
            (&plan["children"], &plan["kept"]),
            (&Value::Null, &json!(["everything"]))
        );
    }
}

#[test]
fn a_name_stays_with_the_bare_pod_that_serves_under_it() {
    let younger = serving(json!({"metadata": {"creationTimestamp": "1970-01-02T00:00:00Z"}}));
    let older = serving(
        json!({"metadata": {"name": "older", "uid": "other", "creationTimestamp": "1970-01-01T00:00:00Z"}}),
    );
    let reasons = |left: &[Value]| {
        [(&older, &younger), (&younger, &older)].map(|(resource, other)| {
            let preview = Preview::new(ServingPlanner)
                .with(left.to_vec())
                .with([other.clone()]);
            preview.plan(resource).unwrap().health.reason()
        })
    };
    let [service, pod] = [kind::SERVICE, kind::POD].map(|kind| child(kind, json!({})));
    assert_eq!(
        reasons(std::slice::from_ref(&service)),
        ["Progressing", "NameConflict"]
    );
    assert_eq!(reasons(&[service, pod]), ["NameConflict", "Progressing"]);
}

#[test]
fn no_name_changes_hands_while_the_workloads_cannot_be_listed() {
    let younger = serving(json!({"metadata": {"creationTimestamp": "1970-01-02T00:00:00Z"}}));
    let older = serving(
        json!({"metadata": {"name": "older", "uid": "other", "creationTimestamp": "1970-01-01T00:00:00Z"}}),
    );
    let deletes = |preview: Preview| {
        let plan = preview
            .with([older.clone(), child(kind::SERVICE, json!({}))])
            .plan(&younger);
        plan.is_ok_and(|plan| plan.describe()["actions"].to_string().contains("delete"))
    };
    assert!(deletes(Preview::new(ServingPlanner)));
    for kind in [kind::DEPLOYMENT, kind::KNATIVE_SERVICE] {
        let blind = || Preview::new(ServingPlanner).unable_to_list(kind);
        assert!(!deletes(blind()), "{kind}");
        let takes = blind()
            .with([younger.clone()])
            .plan(&older)
            .is_ok_and(|plan| !plan.manifests(kind::SERVICE).is_empty());
        assert!(!takes, "{kind}");
    }
}
