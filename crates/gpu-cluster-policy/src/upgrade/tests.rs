//! Single steps, from the objects in the cluster to the plan.

use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::merged;
use serde_json::{Value, json};

use crate::driver::FENCED;
use crate::driver::marks::STATE;
use crate::facts::DEPLOY_DRIVER;
use crate::policy::tests::{
    DRIVER_APP, NAMESPACE, VALIDATOR_APP, daemon_set, empty_cluster, gpu_node, live, owned_by,
    policy, preview,
};

/// A fleet whose drivers are of an older version than the policy's.
struct Scene {
    upgrade_policy: Value,
    /// A further edit to `spec.driver`.
    edit: Value,
    objects: Vec<Value>,
}

impl Scene {
    fn new(upgrade_policy: Value) -> Self {
        let made = |driver: Value| {
            daemon_set(
                &preview().plan(&policy(json!({"driver": driver}))).unwrap(),
                DRIVER_APP,
            )
            .unwrap()
        };
        let revision = |(hash, driver): (&str, Value)| {
            let metadata = marks(hash, hash, DRIVER_APP);
            json!({"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": metadata, "data": {"spec": made(driver)["spec"]}})
        };
        let revisions = [
            ("new", json!({})),
            ("old", json!({"version": "1"})),
            ("same-driver", json!({"hostNetwork": true})),
        ];
        let objects = revisions
            .map(revision)
            .into_iter()
            .chain([live("DaemonSet", made(json!({})))])
            .collect();
        Self {
            upgrade_policy: merged(
                json!({"autoUpgrade": true, "maxUnavailable": "100%"}),
                &upgrade_policy,
            ),
            edit: json!({}),
            objects,
        }
    }

    /// A node in `state`, cordoned as upstream would have it, with a healthy driver of `revision`.
    fn node(mut self, name: &str, state: &str, revision: &str, patch: Value) -> Self {
        let clocks = [
            "flotilla.dev/upgrade-step",
            "nvidia.com/gpu-driver-upgrade-validation",
            "nvidia.com/gpu-driver-upgrade-wait-for-pod-completion",
        ];
        // The preview's clock stands at 0, so each step is 400 seconds old.
        let annotations: Value = clocks
            .iter()
            .map(|clock| (format!("{clock}-start-time"), "-400"))
            .collect();
        let is_cordoned = !["upgrade-done", "upgrade-required"].contains(&state);
        let node = json!({"metadata": {"labels": {STATE: state}, "annotations": annotations}, "spec": {"unschedulable": is_cordoned}});
        let status = json!({"phase": "Running", "containerStatuses": [{"ready": true}]});
        let metadata = marks(&format!("driver-{name}"), revision, DRIVER_APP);
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": name}, "status": status});
        self.objects
            .extend([merged(gpu_node(name, node), &patch), pod]);
        self
    }

    /// A ReplicaSet's pod that uses a GPU on the node `a`.
    fn workload(self, name: &str, patch: Value) -> Self {
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": "team", "uid": name, "labels": {"app": name}, "ownerReferences": owned_by("ReplicaSet", "set")},
            "spec": {"nodeName": "a", "containers": [{"resources": {"limits": {"nvidia.com/mig-1g.5gb": 1}}}]},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        self.with(merged(pod, &patch))
    }

    fn with(mut self, object: Value) -> Self {
        self.objects.push(object);
        self
    }

    fn plan(&self) -> Value {
        let policy = policy(
            json!({"driver": merged(json!({"upgradePolicy": self.upgrade_policy}), &self.edit)}),
        );
        empty_cluster()
            .with(self.objects.clone())
            .plan(&policy)
            .unwrap()
            .describe()
    }

    /// Each change of state or of cordon, each eviction and each deletion.
    fn moves(&self) -> Vec<String> {
        let describe = |action: &Value| {
            let Ok(patch) = serde_json::from_str::<Value>(text(&action["patch"])) else {
                return action
                    .as_object()?
                    .iter()
                    .next()
                    .map(|(verb, pod)| format!("{verb} {}", text(pod)));
            };
            let state = patch["metadata"]["labels"]
                .get(STATE)
                .map(|state| state.as_str().unwrap_or("none"));
            let cordon = patch["spec"].get("unschedulable").map(|cordon| {
                if *cordon == true {
                    "cordon"
                } else {
                    "uncordon"
                }
            });
            let fence = patch["metadata"]["labels"]
                .get(DEPLOY_DRIVER)
                .map(|it| if *it == FENCED { "fence" } else { "lift" });
            let change = state
                .into_iter()
                .chain(cordon)
                .chain(fence)
                .collect::<Vec<_>>()
                .join(" ");
            (!change.is_empty() && change != "uncordon")
                .then(|| format!("{}: {change}", text(&action["edit"]).replace("Node ", "")))
        };
        items(&self.plan()["actions"])
            .filter_map(describe)
            .collect()
    }

    #[track_caller]
    fn assert_says(&self, phrase: &str) {
        let plan = self.plan();
        assert!(
            format!(
                "{} {} {}",
                plan["message"], plan["actions"], plan["consequences"]
            )
            .contains(phrase),
            "{}",
            plan["message"]
        );
    }
}

fn marks(name: &str, revision: &str, app: &str) -> Value {
    let labels = json!({"app": app, "controller-revision-hash": revision});
    json!({"name": name, "namespace": NAMESPACE, "labels": labels, "ownerReferences": owned_by("DaemonSet", app)})
}

fn no_gpu() -> Value {
    json!({"spec": {"containers": [{}]}})
}

#[test]
fn failed_cordoned_and_skipped_nodes_and_the_limits() {
    let cordoned = || json!({"spec": {"unschedulable": true}});
    let fleet = |limits| {
        Scene::new(limits)
            .node(
                "a",
                "upgrade-required",
                "old",
                json!({"metadata": {"labels": {crate::driver::marks::SKIP: "true"}}}),
            )
            .node("b", "upgrade-required", "same-driver", json!({}))
            .node("c", "upgrade-required", "old", cordoned())
    };
    assert_eq!(fleet(json!({})).moves(), ["b: pod-restart-required cordon"]);
    assert_eq!(
        fleet(json!({"maxParallelUpgrades": 0, "maxUnavailable": 1})).moves(),
        ["c: cordon-required"]
    );
    fleet(json!({"maxUnavailable": 1})).assert_says("b waits for room under maxUnavailable");
    fleet(json!({}))
        .assert_says("2 nodes would be upgraded; GPU pods would be evicted from 1 node");
    fleet(json!({"maxUnavailable": 0}))
        .assert_says("2 nodes would wait, as the upgrade policy lets none start");
    let with_failure = fleet(json!({})).node("d", "upgrade-failed", "old", json!({}));
    assert_eq!(with_failure.moves(), [""; 0]);
    with_failure
        .assert_says("0 done, 0 in progress, 3 pending, 1 failed; d failed; a waits for its label");
}

#[test]
fn bad_settings_are_named_and_cordon_nothing() {
    for (settings, field) in [
        (json!({"maxUnavailable": "many"}), "maxUnavailable"),
        (json!({"maxUnavailable": -1}), "maxUnavailable"),
        (json!({"maxParallelUpgrades": -1}), "maxParallelUpgrades"),
        (
            json!({"drain": {"podSelector": "a in b"}}),
            "drain.podSelector",
        ),
        (
            json!({"waitForCompletion": {"podSelector": "a: b"}}),
            "waitForCompletion.podSelector",
        ),
    ] {
        let scene = Scene::new(settings)
            .node("a", "pod-deletion-required", "old", json!({}))
            .node("b", "upgrade-required", "old", json!({}));
        assert_eq!(scene.moves(), ["a: upgrade-required uncordon"]);
        scene.assert_says(&format!("spec.driver.upgradePolicy.{field}: "));
    }
}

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
fn only_the_same_driver_restarts_under_a_gpu_pod() {
    let moves = |revision| {
        Scene::new(json!({}))
            .node("a", "pod-restart-required", revision, json!({}))
            .workload("gpu", json!({}))
            .moves()
    };
    assert_eq!(
        moves("same-driver"),
        [format!("delete Pod {NAMESPACE}/driver-a")]
    );
    assert_eq!(moves("old"), ["a: wait-for-jobs-required"]);
    assert_eq!(moves("a-deleted-revision"), ["a: wait-for-jobs-required"]);
}

#[test]
fn a_driver_that_waits_to_load_is_let_go_once_the_node_is_empty() {
    let waiting = || json!({"metadata": {"annotations": {"nvidia.com/gpu-driver-upgrade.driver-wait-for-safe-load": "true"}}});
    let scene = |state| Scene::new(json!({})).node("a", state, "new", waiting());
    assert_eq!(
        scene("upgrade-required").moves(),
        ["a: cordon-required cordon"]
    );
    assert_eq!(scene("validation-required").moves(), ["a: cordon-required"]);
    scene("pod-restart-required").assert_says(r#"safe-load\":null"#);
}

#[test]
fn a_node_that_never_validates_fails_and_stays_failed() {
    let since = json!({"metadata": {"annotations": {"nvidia.com/gpu-driver-upgrade-validation-start-time": "-600"}}});
    assert_eq!(
        Scene::new(json!({}))
            .node("a", "validation-required", "new", json!({}))
            .moves(),
        [""; 0]
    );
    assert_eq!(
        Scene::new(json!({}))
            .node("a", "validation-required", "new", since)
            .moves(),
        ["a: upgrade-failed"]
    );
    assert_eq!(
        Scene::new(json!({}))
            .node("a", "upgrade-failed", "new", json!({}))
            .moves(),
        [""; 0]
    );
}

#[test]
fn switching_upgrades_off_lifts_only_our_cordons() {
    let theirs = json!({"metadata": {"annotations": {"nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable": "true"}}});
    let scene = Scene::new(json!({"autoUpgrade": false}))
        .node("a", "drain-required", "old", json!({}))
        .node("b", "drain-required", "old", theirs);
    assert_eq!(scene.moves(), ["a: none uncordon", "b: none"]);
}

#[test]
fn a_driver_that_could_not_be_replaced_is_left_in_place() {
    let tainted = |state, key| {
        Scene::new(json!({})).node(
            "a",
            state,
            "old",
            json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}),
        )
    };
    assert_eq!(
        tainted("upgrade-required", "nvidia.com/gpu").moves(),
        ["a: cordon-required cordon"]
    );
    assert_eq!(
        tainted("pod-restart-required", "closed").moves(),
        ["a: upgrade-required uncordon"]
    );
    assert_eq!(
        tainted("upgrade-required", "node.kubernetes.io/network-unavailable").moves(),
        [""; 0]
    );
    assert!(tainted("upgrade-required", "closed").plan()["consequences"].is_null());
    tainted("upgrade-required", "closed")
        .assert_says("a waits for its taint closed to be removed or tolerated");
}

fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

fn validator() -> Value {
    let status = json!({"phase": "Running", "containerStatuses": [{"ready": true}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": marks("validator", "", VALIDATOR_APP), "spec": {"nodeName": "a"}, "status": status})
}

/// The node `a` in the middle of a restart that keeps its driver, under a GPU pod. Its new pod has not come.
fn restarting(edit: Value, ready: &str) -> Scene {
    let node = json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}});
    let mut scene = Scene {
        edit,
        ..Scene::new(json!({})).node("a", "pod-restart-required", "same-driver", node)
    };
    scene.objects.pop();
    scene.workload("gpu", json!({}))
}

fn applies_the_driver(scene: &Scene) -> bool {
    items(&scene.plan()["children"])
        .any(|child| child["manifest"]["metadata"]["name"] == DRIVER_APP)
}

#[test]
fn another_driver_waits_for_a_node_that_is_up_and_fences_one_that_is_down() {
    let [up, down] = ["True", "Unknown"].map(|ready| restarting(json!({"version": "2"}), ready));
    assert_eq!((up.moves(), applies_the_driver(&up)), (vec![], false));
    assert_eq!(up.plan()["requeueAt"], "1970-01-01T00:01:00Z");
    assert_eq!(
        (down.moves(), applies_the_driver(&down)),
        (vec!["a: fence".into()], false)
    );
}

#[test]
fn an_edit_that_keeps_the_driver_waits_for_no_node() {
    let scene = restarting(json!({"hostNetwork": true}), "True");
    assert_eq!((scene.moves(), applies_the_driver(&scene)), (vec![], true));
}

#[test]
fn a_fence_is_lifted_for_an_empty_node_or_for_the_driver_that_is_loaded() {
    let fenced = |loaded: Option<&str>| {
        let marks = json!({"labels": {DEPLOY_DRIVER: FENCED}, "annotations": {"flotilla.dev/loaded-driver": loaded}});
        let mut scene = Scene::new(json!({})).node(
            "a",
            "pod-restart-required",
            "old",
            json!({"metadata": marks}),
        );
        scene.objects.pop();
        scene
    };
    let planned = daemon_set(&preview().plan(&policy(json!({}))).unwrap(), DRIVER_APP).unwrap();
    let digest = crate::driver::digest_of(&planned["spec"]["template"]["spec"]);
    assert_eq!(fenced(None).moves(), ["a: lift"]);
    assert_eq!(
        fenced(digest).workload("gpu", json!({})).moves(),
        ["a: lift"]
    );
    assert_eq!(
        fenced(Some("1")).workload("gpu", json!({})).moves(),
        ["a: wait-for-jobs-required"]
    );
}

#[test]
fn a_pod_is_a_user_however_it_has_its_gpu_unless_it_is_an_operand() {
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
fn a_failed_node_under_anothers_cordon_keeps_its_slot_when_told_to_try_again() {
    let failed = merged(
        annotated(json!({"flotilla.dev/upgrade-failure": "driver: it crashes"})),
        &json!({"spec": {"unschedulable": true}}),
    );
    let scene = Scene::new(json!({}))
        .node("a", "upgrade-required", "new", failed)
        .node("b", "upgrade-required", "old", json!({}));
    assert_eq!(scene.moves(), ["a: pod-restart-required"]);
}

#[test]
fn a_request_that_could_not_empty_its_node_is_no_success() {
    let failed = |is_requested: &str| {
        let marks = json!({"flotilla.dev/upgrade-failure": "eviction: no", "nvidia.com/gpu-driver-upgrade-requested": is_requested});
        Scene::new(json!({}))
            .node("a", "upgrade-failed", "new", annotated(marks))
            .with(validator())
            .moves()
    };
    assert_eq!(
        [failed("true"), failed("false")],
        [vec![], vec!["a: uncordon-required"]]
    );
}

#[test]
fn a_policy_that_becomes_unsupported_gives_our_nodes_back() {
    let scene = Scene::new(json!({})).node(
        "a",
        "wait-for-jobs-required",
        "old",
        annotated(json!({"flotilla.dev/cordoned": "true"})),
    );
    let scene = Scene {
        edit: json!({"useNvidiaDriverCRD": true}),
        ..scene
    };
    assert_eq!(scene.moves(), ["a: upgrade-required uncordon"]);
    scene.assert_says("useNvidiaDriverCRD is not supported");
}
