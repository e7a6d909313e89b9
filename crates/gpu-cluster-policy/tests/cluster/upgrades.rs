//! Driver upgrades, with the real DaemonSet controller, scheduler and Eviction API.

use std::time::Duration;

use flotilla_core::kind;
use flotilla_e2e::{Kubelet, audit, eventually, holds_for, merged, sandbox, within};
use serde_json::{Value, json};

use crate::rig::{DRIVER, Rig, STATE, VALIDATOR};
use crate::wait_for_state;

fn nodes(names: impl IntoIterator<Item = impl AsRef<str>>) -> impl Iterator<Item = Value> {
    names
        .into_iter()
        .map(|name| Kubelet::gpu_node(name.as_ref()))
}

#[test]
fn twenty_nodes_upgrade_within_the_limits_and_a_budget_holds_one_back() {
    sandbox::test(|| {
        let names: Vec<String> = (0..20).map(|index| format!("gpu-{index:02}")).collect();
        let limits = json!({"autoUpgrade": true, "maxParallelUpgrades": 6, "maxUnavailable": "25%", "podDeletion": {"force": true}});
        let rig = Rig::new(nodes(&names), limits);
        let (_kubelet, controller) = (rig.kubelet(), rig.start());
        wait_for_state(&rig.policy, "ready");
        rig.node("gpu-19")
            .patch(json!({"spec": {"unschedulable": true}}));
        let workloads = ["gpu-00", "gpu-07", "gpu-19"].map(|node| rig.gpu_pod(node, json!({})));
        let bystander = rig.gpu_pod(
            "gpu-07",
            json!({"metadata": {"name": "cpu"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}),
        );
        let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"on": "gpu-00"}}});
        let budget = rig.cluster.create(&json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "training"}, "spec": budget}));
        budget.wait("to count its pod", |now| {
            now["status"]["currentHealthy"] == 1
        });

        assert!(
            rig.diff(json!({"driver": {"version": "2"}}))
                .contains("20 nodes would be upgraded; GPU pods would be evicted from 20 nodes")
        );
        assert!(
            rig.diff(json!({"driver": {"hostNetwork": true}}))
                .contains("20 nodes would be upgraded; no GPU pod would be evicted")
        );
        assert!(
            !rig.diff(json!({"daemonsets": {"tolerations": [{"operator": "Exists"}]}}))
                .contains("upgraded")
        );

        rig.set_driver(json!({"version": "2"}));
        let mut most_cordoned = 0;
        within(
            Duration::from_mins(5),
            "all but one node to be upgraded",
            || {
                most_cordoned = most_cordoned.max(rig.cordoned().len());
                let done = controller
                    .find_metric("gpu_operator_nodes_upgrades_done", &[])
                    .unwrap_or(0.0);
                if done == 19.0 { Ok(()) } else { Err(done) }
            },
        );
        assert_eq!(
            most_cordoned, 5,
            "a quarter of the fleet, with the administrator's node"
        );
        rig.wait_for_message(
            "19 done, 1 in progress, 0 pending, 0 failed; gpu-00 waits for PodDisruptionBudget default/training to allow the eviction of pod default/on-gpu-00, until",
        );
        // It waits on a watch.
        let requests = audit::once_quiet(audit::PACED, || controller.requests());
        holds_for(Duration::from_secs(1), || {
            assert_eq!(controller.requests()[requests.len()..], [])
        });
        assert!(workloads[0].get()["metadata"]["deletionTimestamp"].is_null());

        budget.patch(json!({"spec": {"minAvailable": 0}}));
        wait_for_state(&rig.policy, "ready");
        assert_eq!(
            (rig.tags(), rig.cordoned()),
            (
                vec!["2-ubuntu24.04".to_owned(); 20],
                vec!["gpu-19".to_owned()]
            )
        );
        assert!(workloads.iter().all(|pod| pod.find().is_none()) && bystander.find().is_some());
        rig.node("gpu-00").wait_for_event(&[
            "Normal GPUDriverUpgrade",
            "from uncordon-required to upgrade-done",
        ]);
        let requests = controller.requests();
        let mut pod_lists = requests
            .iter()
            .filter(|request| request.uri.starts_with("/api/v1/pods?"))
            .peekable();
        assert!(
            pod_lists.peek().is_some() && pod_lists.all(|list| list.uri.contains("spec.nodeName"))
        );
        assert!(requests.iter().all(|request| {
            !request.uri.starts_with("/api/v1/namespaces/default/pods/")
                || request.uri.contains("/eviction")
        }));
    });
}

#[test]
fn the_controller_is_killed_in_each_step_and_carries_on() {
    sandbox::test(|| {
        let settings = json!({"autoUpgrade": true, "drain": {"enable": true, "force": true}});
        let rig = Rig::new(nodes(["gpu"]), settings);
        let (_kubelet, mut controller) = (rig.kubelet(), rig.start());
        wait_for_state(&rig.policy, "ready");
        let stop_at = trap(&rig);
        let workload = rig.gpu_pod("gpu", json!({}));

        stop_at("upgrade-required");
        rig.set_driver(json!({"version": "2"}));
        let steps = [
            "upgrade",
            "cordon",
            "wait-for-jobs",
            "pod-deletion",
            "drain",
            "pod-restart",
            "validation",
            "uncordon",
            "no-step",
        ];
        for pair in steps.windows(2) {
            rig.wait_for_step("gpu", &format!("{}-required", pair[0]));
            drop(controller);
            stop_at(&format!("{}-required", pair[1]));
            controller = rig.start();
        }
        wait_for_state(&rig.policy, "ready");
        assert!(
            rig.tags() == ["2-ubuntu24.04"]
                && rig.cordoned().is_empty()
                && workload.find().is_none()
        );

        // A new pod for the same driver evicts nobody.
        let workload = rig.gpu_pod("gpu", json!({"metadata": {"name": "stays"}}));
        rig.set_driver(json!({"hostNetwork": true}));
        wait_for_state(&rig.policy, "ready");
        assert!(
            rig.pods(DRIVER)["gpu"]["spec"]["hostNetwork"] == true && workload.find().is_some()
        );
    });
}

/// Has the API server refuse to move the node `gpu` out of the step that the returned function was last given.
fn trap(rig: &Rig) -> impl Fn(&str) {
    let [old, new] =
        ["oldObject", "object"].map(|side| format!("{side}.metadata.labels['{STATE}']"));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]});
    let expression = format!("{old} == {new} || {old} != oldObject.metadata.labels['trap']");
    let node = rig.node("gpu");
    let stop_at =
        move |step: &str| drop(node.patch(json!({"metadata": {"labels": {"trap": step}}})));
    stop_at("upgrade-done");
    rig.cluster
        .deny("trap", &rule, &json!({"expression": expression}));
    eventually("the trap to be set", || {
        let (path, patch) = (
            kind::NODE.path("", "gpu") + "?dryRun=All&",
            json!({"metadata": {"labels": {STATE: "other"}}}),
        );
        rig.cluster
            .request("PATCH", &path, Some(&patch))
            .err()
            .ok_or("not refused")
    });
    stop_at
}

#[test]
fn nodes_that_upstream_left_in_each_step_are_picked_up() {
    sandbox::test(|| {
        let before_restart = [
            "upgrade-required",
            "cordon-required",
            "wait-for-jobs-required",
            "pod-deletion-required",
            "drain-required",
            "pod-restart-required",
        ];
        let after_restart = ["validation-required", "uncordon-required", "upgrade-failed"];
        let steps = [&before_restart[..], &after_restart].concat();
        let rig = Rig::new(
            nodes(steps.iter().chain(&["was-cordoned"])),
            json!({"autoUpgrade": false, "podDeletion": {"force": true}}),
        );
        let (_kubelet, controller) = (rig.kubelet(), rig.start());
        wait_for_state(&rig.policy, "ready");
        rig.set_driver(json!({"version": "2"}));
        rig.wait_for_message("10 pending, 0 failed; cordon-required, drain-required, pod-deletion-required, pod-restart-required, uncordon-required and 5 more each wait for its driver pod to be deleted by hand");
        controller.stop();

        for step in steps {
            rig.node(step).patch(
                json!({"metadata": {"labels": {STATE: step}}, "spec": {"unschedulable": step != "upgrade-required"}}),
            );
        }
        let annotations =
            json!({"nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable": "true"});
        rig.node("was-cordoned").patch(json!({"metadata": {"labels": {STATE: "drain-required"}, "annotations": annotations}, "spec": {"unschedulable": true}}));
        after_restart
            .iter()
            .for_each(|node| rig.wait_for_driver(node, "1-ubuntu24.04").delete());
        let workloads = before_restart.map(|node| rig.gpu_pod(node, json!({})));
        rig.set_driver(json!({"upgradePolicy": {"autoUpgrade": true}}));

        let _controller = rig.start();
        wait_for_state(&rig.policy, "ready");
        assert_eq!(
            (rig.tags(), rig.cordoned()),
            (
                vec!["2-ubuntu24.04".to_owned(); 10],
                vec!["was-cordoned".to_owned()]
            )
        );
        assert!(workloads.iter().all(|pod| pod.find().is_none()));
        for node in rig.cluster.list(kind::NODE, "") {
            let marks = merged(
                node["metadata"]["annotations"].clone(),
                &json!({"node.alpha.kubernetes.io/ttl": null}),
            );
            assert_eq!(
                (&node["metadata"]["labels"][STATE], marks),
                (
                    &json!("upgrade-done"),
                    json!({"nvidia.com/gpu-driver-upgrade-enabled": "true"})
                )
            );
        }
    });
}

#[test]
fn a_failed_driver_does_not_spread_and_reverting_or_switching_off_releases_the_node() {
    sandbox::test(|| {
        let rig = Rig::new(nodes(["a", "b"]), json!({"autoUpgrade": true}));
        let (_kubelet, controller) = (rig.kubelet(), rig.start());
        wait_for_state(&rig.policy, "ready");
        let untouched = rig.pods(DRIVER)["b"]["metadata"]["uid"].clone();

        rig.hold_back("a", DRIVER, true);
        rig.set_driver(json!({"version": "2"}));
        let crashing = json!({"name": "nvidia-driver-ctr", "image": "", "imageID": "", "ready": false, "restartCount": 11});
        rig.wait_for_driver("a", "2-ubuntu24.04")
            .set_status(json!({"phase": "Running", "containerStatuses": [crashing]}));
        rig.wait_for_message(
            "0 done, 0 in progress, 1 pending, 1 failed; a failed: pod nvidia-driver-daemonset-",
        );
        rig.node("a")
            .wait_for_event(&["Warning GPUDriverUpgrade", "keeps crashing"]);
        drop(controller);
        let controller = rig.start();
        controller.wait_for_metric("gpu_operator_nodes_upgrades_failed", &[], |failed| {
            failed == 1.0
        });
        controller.wait_until_quiet();
        assert_eq!(rig.cordoned(), ["a"]);

        // The node is released by its validator, and by nothing sooner.
        rig.hold_back("a", VALIDATOR, true);
        rig.cluster.place_of(&rig.pods(VALIDATOR)["a"]).delete();
        rig.hold_back("a", DRIVER, false);
        rig.set_driver(json!({"version": "1"}));
        rig.wait_for_message("a waits for its validator pod to be ready, until the timeout at ");
        assert_eq!(rig.cordoned(), ["a"]);
        rig.hold_back("a", VALIDATOR, false);
        wait_for_state(&rig.policy, "ready");
        assert!(rig.cordoned().is_empty());

        rig.hold_back("a", DRIVER, true);
        rig.set_driver(json!({"version": "3"}));
        rig.wait_for_driver("a", "3-ubuntu24.04");
        rig.set_driver(json!({"upgradePolicy": {"autoUpgrade": false}}));
        rig.node("b").wait("to lose its state", |now| {
            now["metadata"]["labels"][STATE].is_null()
        });
        assert_eq!(rig.cordoned(), ["a"]);
        rig.hold_back("a", DRIVER, false);
        rig.node("a").wait("to be released", |now| {
            now["metadata"]["labels"][STATE].is_null() && now["spec"]["unschedulable"].is_null()
        });
        assert_eq!(rig.pods(DRIVER)["b"]["metadata"]["uid"], untouched);
    });
}

#[test]
fn a_template_that_the_api_server_refuses_gives_an_untouched_node_back() {
    sandbox::test(|| {
        let rig = Rig::new(
            nodes(["gpu"]),
            json!({"autoUpgrade": true, "waitForCompletion": {"podSelector": "on"}}),
        );
        let _running = (rig.kubelet(), rig.start());
        wait_for_state(&rig.policy, "ready");
        rig.gpu_pod("gpu", json!({}));
        rig.set_driver(json!({"version": "2"}));
        rig.wait_for_step("gpu", "wait-for-jobs-required");

        rig.set_driver(json!({"resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}}));
        assert_eq!(
            rig.wait_for_step("gpu", "upgrade-required")["spec"]["unschedulable"],
            Value::Null
        );
        rig.wait_for_message("must be less than or equal to cpu limit");
    });
}
