//! NVIDIADrivers beside a policy, on the real scheduler.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_core::shapes::json::{items, text};
use flotilla_core::{Kind, kind};
use flotilla_e2e::{Handle, History, Kubelet, documents, eventually, fleet, merged, sandbox};
use serde_json::{Value, json};

use crate::rig::{DRIVER, Rig, STATE, node, tag};
use crate::{NAMESPACE, subject, wait_for_state};

pub const NVIDIA_DRIVER: &Kind =
    &Kind::custom("nvidia.com", "v1alpha1", "NVIDIADriver", "nvidiadrivers").cluster_scoped();
pub const OWNER: &str = "nvidia.com/gpu-operator.driver.owner";
const NODES: [&str; 3] = ["a", "b", "c"];

fn is_driver(pod: &Value) -> bool {
    pod["metadata"]["labels"]["app.kubernetes.io/component"] == "nvidia-driver"
}

/// The tag of the driver on each node.
fn tags(rig: &Rig) -> BTreeMap<String, String> {
    let pods = rig.cluster.list(kind::POD, NAMESPACE);
    let placed = |pod: &Value| {
        Some((
            pod["spec"]["nodeName"].as_str()?.to_owned(),
            tag(pod).to_owned(),
        ))
    };
    pods.iter()
        .filter(|pod| is_driver(pod))
        .filter_map(placed)
        .collect()
}

/// Ends the job of each node once that node waits for it, and starts another when the node has the `wanted` version.
fn move_fleet(rig: &Rig, wanted: [&str; 3]) {
    let mut left = BTreeMap::from_iter(NODES.into_iter().zip(wanted));
    while !left.is_empty() {
        let waits = |name: &&str| {
            rig.node(name).get()["metadata"]["labels"][STATE] == "wait-for-jobs-required"
        };
        let name = eventually("a node to wait for its job", || {
            left.keys()
                .copied()
                .find(waits)
                .ok_or_else(|| rig.policy.get()["status"]["conditions"].take())
        });
        rig.cluster
            .object(kind::POD, "default", &format!("on-{name}"))
            .delete();
        let node = rig.wait_for_step(name, "upgrade-done");
        assert!(node["spec"]["unschedulable"].is_null());
        assert_eq!(
            tags(rig)[name],
            format!("{}-ubuntu24.04", left.remove(name).unwrap())
        );
        rig.gpu_pod(name, json!({}));
    }
    wait_for_state(&rig.policy, "ready");
}

fn check_moment(objects: &[&Value]) -> Result<(), String> {
    for name in NODES {
        let pods = || objects.iter().filter(|it| it["spec"]["nodeName"] == name);
        let drivers = Vec::from_iter(pods().filter(|pod| is_driver(pod)));
        let has_job = pods().any(|pod| pod["metadata"]["namespace"] == "default");
        let is_served = drivers
            .iter()
            .any(|it| it["metadata"]["deletionTimestamp"].is_null());
        if drivers.len() > 1 || (has_job && !is_served) {
            return Err(format!(
                "{name} has {} drivers, and a job: {has_job}",
                drivers.len()
            ));
        }
    }
    // These two go to the same resource, which has one slot.
    let is_cordoned = |name: &&str| {
        objects
            .iter()
            .any(|it| it["metadata"]["name"] == **name && it["spec"]["unschedulable"] == true)
    };
    match NODES[..2].iter().all(is_cordoned) {
        true => Err("two nodes are cordoned".into()),
        false => Ok(()),
    }
}

#[test]
fn a_fleet_moves_to_two_nvidia_drivers_and_back_node_by_node_under_running_jobs() {
    sandbox::test(|| {
        let upgrades =
            json!({"maxUnavailable": "100%", "waitForCompletion": {"podSelector": "on"}});
        let rig = Rig::new(NODES.map(|name| node(name, "24.04", "6")), upgrades.clone());
        let cluster = &rig.cluster;
        rig.node("c")
            .patch(json!({"metadata": {"labels": {"pool": "training"}}}));
        let (_kubelet, controller) = (Kubelet::start(cluster), rig.start());
        let drivers: [Handle; 2] = [0, 1].map(|index| {
            let example = fleet::example("advanced/gpu-nvidia-drivers", index);
            let spec = json!({"version": (index + 2).to_string(), "upgradePolicy": upgrades});
            cluster.create(&merged(example, &json!({"spec": spec})))
        });
        for name in NODES {
            rig.wait_for_driver(name, "1-ubuntu24.04");
            rig.gpu_pod(name, json!({}));
        }
        wait_for_state(&rig.policy, "ready");
        wait_for_state(&drivers[0], "disabled");
        let probe = cluster.object(kind::CONFIG_MAP, NAMESPACE, "nvidia-driver-startup-probe");
        let probe_uid = probe.get()["metadata"]["uid"].take();
        let history = History::record(cluster, &[kind::POD, kind::NODE]);

        rig.set_driver(json!({"useNvidiaDriverCRD": true}));
        move_fleet(&rig, ["2", "2", "3"]);
        cluster
            .object(kind::DAEMON_SET, NAMESPACE, DRIVER)
            .wait_to_go();
        assert_eq!(rig.node("c").get()["metadata"]["labels"][OWNER], "training");

        let pool = rig.node("c").get()["metadata"]["labels"]["flotilla.dev/driver"].take();
        let pool = cluster.object(kind::DAEMON_SET, NAMESPACE, text(&pool));
        pool.patch(
            json!({"metadata": {"labels": {"nvidia.com/precompiled": "edited", "theirs": "kept"}}}),
        );
        pool.wait("to be restored", |now| {
            let labels = &now["metadata"]["labels"];
            labels["nvidia.com/precompiled"] == "false" && labels["theirs"] == "kept"
        });
        controller.wait_until_quiet();
        let (diff, _) = cluster
            .launch(subject().binary)
            .env(subject().env)
            .args(&["diff"])
            .run();
        assert_eq!(diff.code, 0, "{diff:?}");

        rig.set_driver(json!({"useNvidiaDriverCRD": false}));
        drivers[1].delete();
        move_fleet(&rig, ["1"; 3]);
        drivers[1].wait_to_go();
        eventually("the drivers' DaemonSets to go", || {
            let mut sets = cluster.list(kind::DAEMON_SET, NAMESPACE).into_iter();
            sets.find(|it| it["metadata"]["ownerReferences"][0]["kind"] == "NVIDIADriver")
                .map_or(Ok(()), Err)
        });
        assert!(rig.node("a").get()["metadata"]["labels"][OWNER].is_null());
        assert_eq!(probe.get()["metadata"]["uid"], probe_uid);
        history.replay(check_moment);
    });
}

#[test]
fn a_policy_is_served_without_the_rights_to_the_other_two_kinds() {
    sandbox::test(|| {
        let rig = Rig::new([node("a", "24.04", "6")], json!({}));
        let (_kubelet, mut controller) = (Kubelet::start(&rig.cluster), rig.start());
        let account = controller.account.client();
        let is_needless = |rule: &Value| {
            let names = [
                "nvidiadrivers",
                "deviceclasses",
                "validatingadmissionpolicies",
                "resourceclaimtemplates",
            ];
            items(&rule["resources"]).any(|it| names.contains(&text(it)))
        };
        controller.crash_and_restart(|| {
            let roles = [kind::CLUSTER_ROLE, kind::ROLE].map(|kind| rig.cluster.list(kind, ""));
            for role in roles
                .iter()
                .flatten()
                .filter(|it| text(&it["metadata"]["name"]).starts_with("controller-"))
            {
                let rules = Vec::from_iter(items(&role["rules"]).filter(|rule| !is_needless(rule)));
                rig.cluster.place_of(role).patch(json!({"rules": rules}));
            }
            eventually("the rights to go", || {
                account
                    .request("GET", &NVIDIA_DRIVER.collection_path(""), None)
                    .err()
                    .ok_or("it may list")
            });
            rig.set_driver(json!({"version": "2"}));
        });
        rig.wait_for_driver("a", "2-ubuntu24.04");
        wait_for_state(&rig.policy, "ready");
        assert_eq!(controller.http("/readyz").unwrap().0, 200);
    });
}

#[test]
fn render_shows_the_daemon_sets_of_a_gpu_cluster_and_its_nvidia_drivers() {
    let mut nodes = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    serde_json::to_writer(&mut nodes, &node("a", "24.04", "6")).unwrap();
    let mut render = std::process::Command::new(subject().binary);
    render.env_clear();
    render.args(["render", "-f"]).arg(nodes.path());
    for example in ["gpu-cluster", "gpu-nvidia-drivers"] {
        render
            .arg("-f")
            .arg(fleet::examples().join(format!("advanced/{example}.yaml")));
    }
    let rendered = documents(&flotilla_e2e::output_of(&mut render));
    let sets = rendered.iter().filter(|it| it["kind"] == "DaemonSet");
    let states = sets.map(|it| text(&it["metadata"]["labels"]["nvidia.com/gpu-operator.state"]));
    assert_eq!(
        Vec::from_iter(BTreeSet::from_iter(states)),
        [
            "state-dcgm-exporter",
            "state-dra-driver",
            "state-dra-validation",
            "state-driver"
        ]
    );
}
