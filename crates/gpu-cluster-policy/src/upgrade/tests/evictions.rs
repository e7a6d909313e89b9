//! Which pods count as users of a GPU, and on what terms they are evicted.

use super::*;

#[test]
fn gpu_pods_are_evicted_on_the_policys_terms() {
    let evicting = |terms: Value| {
        let terms = merged(json!({"timeoutSeconds": 0}), &terms);
        Scene::new(json!({"podDeletion": terms}))
            .node("a", "pod-deletion-required", "old", json!({}))
            .workload("cpu", no_gpu())
    };
    assert_eq!(
        evicting(json!({}))
            .workload("ended", json!({"status": {"phase": "Succeeded"}}))
            .moves(),
        ["a: pod-restart-required"]
    );
    for (patch, cause, remedy) in [
        (
            json!({"metadata": {"ownerReferences": null}}),
            "podDeletion.force",
            json!({"force": true}),
        ),
        (
            json!({"spec": {"volumes": [{"emptyDir": {}}]}}),
            "podDeletion.deleteEmptyDir",
            json!({"deleteEmptyDir": true}),
        ),
    ] {
        let refused = evicting(json!({}))
            .workload("fine", json!({}))
            .workload("gpu", patch.clone());
        assert_eq!(refused.moves(), ["a: upgrade-failed"]);
        refused.assert_says(cause);
        assert_eq!(
            evicting(remedy).workload("gpu", patch).moves(),
            ["evict Pod team/gpu"]
        );
    }
    // Without the block, the default of 300 seconds is over.
    let late = Scene::new(json!({}))
        .node("a", "pod-deletion-required", "old", json!({}))
        .workload("gpu", json!({}));
    late.assert_says("eviction: timed out waiting for pod team/gpu to end");
}

#[test]
fn a_claim_for_a_gpu_makes_a_gpu_pod() {
    let moves = |device: Value| {
        let status = json!({"reservedFor": [{"uid": "dra"}], "allocation": {"devices": {"results": [device]}}});
        let claim = json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": "c", "namespace": "team"}, "status": status});
        let scene = Scene::new(json!({"podDeletion": {"timeoutSeconds": 0}})).node(
            "a",
            "pod-deletion-required",
            "old",
            json!({}),
        );
        scene
            .workload(
                "dra",
                merged(
                    no_gpu(),
                    &json!({"spec": {"resourceClaims": [{"name": "c"}]}}),
                ),
            )
            .with(claim)
            .moves()
    };
    assert_eq!(
        moves(json!({"driver": "gpu.nvidia.com"})),
        ["evict Pod team/dra"]
    );
    assert_eq!(
        moves(json!({"driver": "gpu.nvidia.com", "adminAccess": true})),
        ["a: pod-restart-required"]
    );
    assert_eq!(
        moves(json!({"driver": "nic.example.com"})),
        ["a: pod-restart-required"]
    );
    // A claim that cannot be read may hold a GPU.
    assert_eq!(moves(json!({"driver": 1})), ["evict Pod team/dra"]);
}

#[test]
fn a_drain_spares_the_controller_and_stays_within_budgets() {
    let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web", "namespace": "team"},
        "spec": {"selector": {"matchLabels": {"tier": "web"}}}, "status": {"disruptionsAllowed": 1}});
    let plain = |metadata: Value| merged(no_gpu(), &json!({"metadata": metadata}));
    let daemons = json!({"ownerReferences": owned_by("DaemonSet", "agent")});
    let scene = Scene::new(
        json!({"drain": {"enable": true, "podSelector": "app!=other", "timeoutSeconds": 500}}),
    )
    .node("a", "drain-required", "old", json!({}))
    .workload("gpu-operator", plain(json!({"namespace": NAMESPACE})))
    .workload("agent", plain(daemons.clone()))
    .workload("other", no_gpu())
    .workload(
        "spared",
        plain(json!({"labels": {"nvidia.com/gpu-driver-upgrade-drain.skip": "true"}})),
    )
    .workload("web-1", plain(json!({"labels": {"tier": "web"}})))
    .workload("web-2", plain(json!({"labels": {"tier": "web"}})))
    .with(budget);
    assert_eq!(scene.moves(), ["evict Pod team/web-1"]);
    scene.assert_says("a waits for PodDisruptionBudget team/web to allow the eviction of pod team/web-2, until the timeout at 1970-01-01T00:01:40Z");
    scene
        .workload("gpu-agent", json!({"metadata": daemons}))
        .assert_says("pod team/gpu-agent uses a GPU, and a drain would leave it");
}

#[test]
fn jobs_are_awaited_until_the_timeout() {
    let scene = |seconds: u32| {
        let settings =
            json!({"waitForCompletion": {"podSelector": "app=job", "timeoutSeconds": seconds}});
        Scene::new(settings)
            .node("a", "wait-for-jobs-required", "old", json!({}))
            .workload("job", json!({}))
    };
    scene(0).assert_says("a waits for pod team/job to finish");
    assert_eq!(scene(401).plan()["requeueAt"], "1970-01-01T00:00:01Z");
    assert_eq!(scene(400).moves(), ["a: pod-deletion-required"]);
}

#[test]
fn a_pod_counts_as_a_gpu_user_however_it_has_its_gpu_unless_it_is_an_operand() {
    let is_user = |patch: Value| {
        let scene = Scene::new(json!({})).node("a", "pod-restart-required", "old", json!({}));
        let validators = live("DaemonSet", json!({"metadata": {"name": VALIDATOR_APP}}));
        let mut scene = scene.with(validators).workload("pod", no_gpu());
        let pod = merged(scene.objects.pop().unwrap(), &patch);
        match &scene.with(pod).moves()[..] {
            [step] if step == "a: wait-for-jobs-required" => true,
            [step] if step == "a: fence" => false,
            other => panic!("{other:?}"),
        }
    };
    let asking = |resource: &str| json!([{"resources": {"limits": {resource: "1"}}}]);
    let seeing = |class: Option<&str>, devices: &str| {
        let env = json!([{"name": "OTHER", "value": "void"}, {"name": "NVIDIA_VISIBLE_DEVICES", "value": devices}]);
        json!({"spec": {"runtimeClassName": class, "containers": [{"env": env}]}})
    };
    let operand = |kind, name| json!({"metadata": {"namespace": NAMESPACE, "ownerReferences": owned_by(kind, name)}});
    let machine = json!({"labels": {"kubevirt.io": "virt-launcher"}});
    for (patch, expected) in [
        (
            json!({"spec": {"initContainers": asking("nvidia.com/gpu")}}),
            true,
        ),
        (seeing(Some("nvidia"), "all"), true),
        (json!({"spec": {"runtimeClassName": "nvidia-cdi"}}), true),
        (
            json!({"metadata": machine, "spec": {"containers": asking("nvidia.com/GA102GL_A10")}}),
            true,
        ),
        (
            merged(
                seeing(Some("nvidia"), "all"),
                &operand("DaemonSet", "a-users-own"),
            ),
            true,
        ),
        (
            json!({"spec": {"containers": asking("nvidia.com/hostdev")}}),
            false,
        ),
        (seeing(Some("nvidia"), "void"), false),
        (seeing(Some("gvisor"), "all"), false),
        (seeing(None, "all"), false),
        (
            merged(
                seeing(Some("nvidia"), "all"),
                &operand("DaemonSet", VALIDATOR_APP),
            ),
            false,
        ),
        (
            merged(
                seeing(Some("nvidia"), "all"),
                &operand("ClusterPolicy", "cluster-policy"),
            ),
            false,
        ),
    ] {
        assert_eq!(is_user(patch.clone()), expected, "{patch}");
    }
}

#[test]
fn a_pod_that_would_come_back_fails_its_node_before_any_eviction() {
    for (patch, cause) in [
        (
            json!({"spec": {"tolerations": [{"operator": "Exists"}]}}),
            "it tolerates the cordon",
        ),
        (
            json!({"metadata": {"creationTimestamp": "1970-01-01T00:00:00Z"}}),
            "it came to the node in spite of the cordon",
        ),
    ] {
        let scene = Scene::new(json!({"podDeletion": {"timeoutSeconds": 0}}));
        let scene = scene
            .node("a", "pod-deletion-required", "old", json!({}))
            .workload("gpu", patch);
        assert_eq!(scene.moves(), ["a: upgrade-failed"]);
        scene.assert_says(&format!("pod team/gpu cannot be evicted: {cause}"));
    }
}

#[test]
fn an_unreadable_pod_counts_as_a_gpu_job_with_local_data() {
    let scene = |state| {
        Scene::new(json!({}))
            .node("a", state, "old", json!({}))
            .workload("odd", json!({"spec": {"containers": "none"}}))
    };
    let job = json!({"spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": 1}}}], "volumes": [{"emptyDir": {}}]}});
    for state in ["pod-restart-required", "pod-deletion-required"] {
        let with_job = Scene::new(json!({}))
            .node("a", state, "old", json!({}))
            .workload("odd", job.clone());
        let idle = Scene::new(json!({})).node("a", state, "old", json!({}));
        assert_eq!(scene(state).moves(), with_job.moves(), "{state}");
        assert_ne!(scene(state).moves(), idle.moves(), "{state}");
    }
}
