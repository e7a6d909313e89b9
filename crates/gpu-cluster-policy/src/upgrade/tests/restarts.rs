//! When a driver's pod may restart, and when its node is fenced.

use super::*;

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
    let pod = crate::views::of_manifest(&planned["spec"]["template"]["spec"]);
    let digest = crate::driver::digest_of(&pod);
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
