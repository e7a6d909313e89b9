//! No driver ends or changes under a job, whatever happens around its upgrade.

use std::time::Duration;

use flotilla_core::kind;
use flotilla_core::shapes::json::{fields, text};
use flotilla_e2e::{eventually, holds_for, sandbox};
use serde_json::{Value, json};

use crate::rig::{DRIVER, node};
use crate::training::Training;
use crate::{NAMESPACE, wait_for_state};

const NONE: [&str; 0] = [];

fn two_systems() -> [Value; 3] {
    [
        node("a", "24.04", "6"),
        node("b", "22.04", "5"),
        node("idle", "22.04", "5"),
    ]
}

fn one_system() -> [Value; 2] {
    [node("a", "24.04", "6"), node("b", "24.04", "6")]
}

fn wait_for_budget(fleet: &Training, node: &str) {
    fleet.wait_for_message(&format!(
        "{node} waits for PodDisruptionBudget default/{node}"
    ));
}

#[test]
fn from_a_digest_to_a_tag_each_node_of_two_systems_has_its_turn() {
    sandbox::test(|| {
        let fleet = Training::start(
            two_systems(),
            json!({"driver": {"version": format!("sha256:{}", "0".repeat(64))}}),
        );
        let budgets = ["a", "b"].map(|node| fleet.protected_job(node, json!({})));
        let before = fleet.drivers();

        fleet.set_driver(json!({"version": "2"}));
        fleet.wait_for_driver("idle", "2-ubuntu22.04");
        assert_eq!(
            ["a", "b"].map(|node| fleet.drivers().remove(node)),
            ["a", "b"].map(|node| before.get(node).cloned())
        );

        budgets.iter().for_each(|budget| budget.delete());
        wait_for_state(&fleet.policy, "ready");
        assert_eq!(
            fleet.tags(),
            ["2-ubuntu24.04", "2-ubuntu22.04", "2-ubuntu22.04"]
        );
        assert_eq!(fleet.started_under_jobs(), NONE);
    });
}

#[test]
fn an_abandoned_switch_to_precompiled_drivers_reaches_no_further_node() {
    sandbox::test(|| {
        let fleet = Training::start(one_system(), json!({}));
        fleet.protected_job("b", json!({}));
        fleet.set_driver(json!({"usePrecompiled": true}));
        fleet.wait_for_driver("a", "1-6-ubuntu24.04");
        fleet.protected_job("a", json!({}));
        fleet.set_driver(json!({"usePrecompiled": false}));
        wait_for_budget(&fleet, "a");
        fleet.wait_for_step("b", "upgrade-done");

        fleet.set_driver(json!({"resources": {"limits": {"cpu": "1"}}}));
        let started = eventually("a driver to start", || {
            fleet.started_under_jobs().pop().ok_or("none")
        });
        assert_eq!(started, "b 1-ubuntu24.04");
        assert_eq!(fleet.tags(), ["1-6-ubuntu24.04", "1-ubuntu24.04"]);
    });
}

#[test]
fn no_node_gets_a_second_driver_whatever_labels_its_pods_have() {
    sandbox::test(|| {
        let fleet = Training::start(
            one_system(),
            json!({"daemonsets": {"labels": {"app.kubernetes.io/component": "gpu"}}}),
        );
        fleet.protected_job("b", json!({}));
        let before = fleet.drivers();
        fleet.set_driver(json!({"usePrecompiled": true}));
        fleet.wait_for_driver("a", "1-6-ubuntu24.04");
        wait_for_budget(&fleet, "b");
        assert_eq!(
            (&fleet.drivers()["b"], fleet.drivers()["a"].len()),
            (&before["b"], 1)
        );
    });
}

#[test]
fn every_driver_outlasts_nfds_labels_and_the_policy_says_that_they_are_gone() {
    sandbox::test(|| {
        let nodes = two_systems();
        let fleet = Training::start(nodes.clone(), json!({}));
        let set_labels = |are_there: bool, nodes: &[Value]| {
            for node in nodes {
                let own = fields(&node["metadata"]["labels"])
                    .filter(|(key, _)| key.starts_with("feature.node."));
                let labels: Value = own
                    .map(|(key, value)| (key, are_there.then(|| value.clone())))
                    .collect();
                fleet
                    .node(text(&node["metadata"]["name"]))
                    .patch(json!({"metadata": {"labels": labels}}));
            }
        };
        for is_precompiled in [false, true] {
            fleet.set_driver(json!({"usePrecompiled": is_precompiled}));
            wait_for_state(&fleet.policy, "ready");
            let before = fleet.drivers();
            // The grace is 0 s, so this is longer. The first node is the only one of its OS.
            set_labels(false, &nodes[..1]);
            fleet.wait_for_message("no driver can be chosen for a: ");
            set_labels(false, &nodes);
            holds_for(Duration::from_secs(3), || {
                assert_eq!(fleet.drivers(), before)
            });
            fleet.wait_for_message("NFD's labels");
            set_labels(true, &nodes);
            wait_for_state(&fleet.policy, "ready");
            assert_eq!(fleet.drivers(), before);
        }
    });
}

#[test]
fn a_gpu_in_an_init_container_or_by_the_runtime_class_counts_and_a_job_that_would_return_fails_its_node()
 {
    sandbox::test(|| {
        let fleet = Training::start(
            ["init", "class", "tolerant"].map(|name| node(name, "24.04", "6")),
            json!({}),
        );
        let plain = json!([{"name": "a", "image": "a"}]);
        let init =
            json!([{"name": "i", "image": "a", "resources": {"limits": {"nvidia.com/gpu": 1}}}]);
        let seeing = json!([{"name": "a", "image": "a", "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}]);
        fleet.protected_job("init", json!({"initContainers": init, "containers": plain}));
        fleet.protected_job(
            "class",
            json!({"runtimeClassName": "nvidia", "containers": seeing}),
        );
        fleet.job(
            "tolerant",
            json!({"tolerations": [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]}),
        );
        let before = fleet.drivers();

        fleet.set_driver(json!({"version": "2"}));
        ["init", "class"]
            .iter()
            .for_each(|node| wait_for_budget(&fleet, node));
        fleet.wait_for_message("cannot be evicted: it tolerates the cordon");
        assert_eq!(fleet.drivers(), before);
        assert!(
            fleet
                .controller
                .writes()
                .iter()
                .all(|write| !write.uri.contains("/eviction"))
        );
    });
}

#[test]
fn a_node_that_is_uncordoned_while_its_driver_ends_gets_no_driver_under_a_job() {
    sandbox::test(|| {
        let fleet = Training::start(one_system(), json!({}));
        let job = fleet.job("a", json!({}));
        ["a", "b"]
            .iter()
            .for_each(|node| fleet.slow_down(node, true));
        fleet.set_driver(json!({"version": "2"}));
        ["a", "b"]
            .iter()
            .for_each(|node| fleet.wait_for_driver_to_end(node));

        // The controller can do nothing meanwhile. One job waits for the scheduler, and the other needs none.
        let pause = |is_paused: bool| {
            fleet
                .policy
                .patch(json!({"metadata": {"annotations": {"flotilla.dev/paused": is_paused.then_some("true")}}}))
        };
        pause(true);
        fleet.wait_for_message("nothing is written");
        fleet
            .node("a")
            .patch(json!({"spec": {"unschedulable": null}}));
        let intruder = fleet.gpu_pod("b", json!({}));
        ["a", "b"]
            .iter()
            .for_each(|node| fleet.slow_down(node, false));
        eventually("the old drivers to go", || {
            fleet
                .tags()
                .into_iter()
                .find(|tag| tag.starts_with('1'))
                .map_or(Ok(()), Err)
        });
        holds_for(Duration::from_secs(2), || {
            assert_eq!(
                (fleet.tags(), &job.get()["status"]["readyReplicas"]),
                (vec![], &Value::Null)
            )
        });

        pause(false);
        fleet.wait_for_message("b failed: pod default/on-b cannot be evicted");
        intruder.delete();
        wait_for_state(&fleet.policy, "ready");
        job.wait("to run again", |now| now["status"]["readyReplicas"] == 1);
        assert_eq!(
            (fleet.tags(), fleet.started_under_jobs()),
            (vec!["2-ubuntu24.04".to_owned(); 2], vec![])
        );
    });
}

#[test]
fn a_node_that_is_down_holds_no_other_back_and_is_emptied_when_it_returns() {
    sandbox::test(|| {
        let fleet = Training::start(one_system(), json!({}));
        let budget = fleet.protected_job("a", json!({}));
        let set_ready = |status: &str| {
            fleet
                .node("a")
                .set_status(json!({"conditions": [{"type": "Ready", "status": status}]}))
        };
        fleet.slow_down("a", true);
        fleet.set_driver(json!({"resources": {"limits": {"cpu": "1"}}}));
        fleet.wait_for_driver_to_end("a");
        set_ready("Unknown");
        let long_ago = json!({"flotilla.dev/upgrade-step-start-time": "1000"});
        fleet
            .node("a")
            .patch(json!({"metadata": {"annotations": long_ago}}));

        fleet.set_driver(json!({"version": "2"}));
        fleet.wait_for_driver("b", "2-ubuntu24.04");
        set_ready("True");
        fleet.slow_down("a", false);
        wait_for_budget(&fleet, "a");
        holds_for(Duration::from_secs(2), || {
            assert_eq!(fleet.drivers().get("a"), None)
        });
        budget.delete();
        wait_for_state(&fleet.policy, "ready");
        assert_eq!(
            (fleet.tags(), fleet.started_under_jobs()),
            (vec!["2-ubuntu24.04".to_owned(); 2], vec![])
        );
    });
}

#[test]
fn a_mistake_in_the_policy_or_a_config_map_that_is_made_again_costs_no_job() {
    sandbox::test(|| {
        let fleet = Training::start([node("a", "24.04", "6")], json!({}));
        let metadata = json!({"name": "roots", "namespace": NAMESPACE});
        let roots = |data: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        let config_map = fleet.cluster.create(&roots(json!({"ca.crt": "pem"})));
        fleet.set_driver(json!({"certConfig": {"name": "roots"}}));
        wait_for_state(&fleet.policy, "ready");
        fleet.job("a", json!({}));
        let jobs = || {
            Vec::from_iter(
                fleet
                    .cluster
                    .list(kind::POD, "default")
                    .into_iter()
                    .map(|mut it| it["metadata"].take()),
            )
        };
        let (before, driver) = (jobs(), fleet.drivers());

        config_map.delete();
        fleet.cluster.create(&roots(json!({})));
        fleet.wait_for_message("ConfigMap roots has other keys");
        holds_for(Duration::from_secs(2), || {
            assert_eq!((jobs(), fleet.drivers()), (before.clone(), driver.clone()))
        });
        config_map.patch(json!({"data": {"ca.crt": "pem"}}));
        wait_for_state(&fleet.policy, "ready");

        let set_class = |class: Option<&str>| {
            fleet
                .policy
                .patch(json!({"spec": {"daemonsets": {"priorityClassName": class}}}))
        };
        set_class(Some("mistyped"));
        eventually("the driver to go", || {
            fleet.pods(DRIVER).remove("a").map_or(Ok(()), Err)
        });
        set_class(None);
        fleet.wait_for_driver("a", "1-ubuntu24.04");
        assert_eq!(jobs(), before);
    });
}

#[test]
fn an_evictions_timeout_does_not_run_through_a_pause() {
    sandbox::test(|| {
        let upgrades = json!({"podDeletion": {"timeoutSeconds": 600}});
        let fleet = Training::start(
            [node("a", "24.04", "6")],
            json!({"driver": {"upgradePolicy": upgrades}}),
        );
        let budget = fleet.protected_job("a", json!({}));
        fleet.set_driver(json!({"version": "2"}));
        wait_for_budget(&fleet, "a");
        fleet
            .policy
            .patch(json!({"metadata": {"annotations": {"flotilla.dev/paused": "true"}}}));
        fleet.wait_for_message("nothing is written");
        // As if the pause had lasted for years.
        fleet.node("a").patch(
            json!({"metadata": {"annotations": {"flotilla.dev/upgrade-step-start-time": "1000"}}}),
        );
        fleet
            .policy
            .patch(json!({"metadata": {"annotations": {"flotilla.dev/paused": null}}}));
        fleet.wait_for_message("a waits for PodDisruptionBudget default/a to allow the eviction");
        budget.delete();
        wait_for_state(&fleet.policy, "ready");
    });
}
