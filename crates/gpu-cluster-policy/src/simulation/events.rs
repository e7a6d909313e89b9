//! What people do, and what breaks.

use fastrand::Rng;
use flotilla_core::shapes::json::text;
use flotilla_e2e::{Kubelet, merged};
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::cluster::{Cluster, MISTYPED, is_ready};
use super::controller::Controller;
use crate::facts::{KERNEL, OS_VERSION};
use crate::policy::tests::{NAMESPACE, policy};

const NFD: &str = "feature.node.kubernetes.io/";
const PCI: &str = "feature.node.kubernetes.io/pci-10de.present";
const WORKLOAD: &str = "nvidia.com/gpu.workload.config";
const STATE: &str = "nvidia.com/gpu-driver-upgrade-state";
const SWITCHES: [&str; 2] = [
    "nvidia.com/gpu.deploy.driver",
    "nvidia.com/gpu.deploy.operands",
];
const DIGEST: &str = "sha256:0000000000000000000000000000000000000000000000000000000000000000";

#[derive(Clone, Copy)]
pub enum Event {
    /// Sets a field of the policy to another of these values.
    Edit(&'static str, fn() -> Value),
    /// The same for a label of one node.
    Label(&'static str, fn() -> Value),
    OptOut,
    NfdVanishes,
    Cordon,
    NodeDies,
    NodeJoins,
    Certificates,
    Restart,
    TimePasses,
}

/// The first few events replace drivers. A quarter of the sequences have no others, and so revert each other often.
const DRIVER_EDITS: usize = 4;
/// Each with its weight.
const EVENTS: [(usize, Event); 28] = [
    (
        3,
        Event::Edit("spec driver version", || json!(["1", "2", DIGEST])),
    ),
    (
        3,
        Event::Edit("spec driver usePrecompiled", || json!([false, true])),
    ),
    (
        3,
        Event::Edit("spec driver resources limits cpu", || {
            json!(["1", "2", "3"])
        }),
    ),
    (
        2,
        Event::Edit("spec daemonsets labels app.kubernetes.io/component", || {
            json!([null, "gpu"])
        }),
    ),
    (
        2,
        Event::Edit("spec driver enabled", || json!([true, false])),
    ),
    (
        1,
        Event::Edit("spec driver upgradePolicy autoUpgrade", || {
            json!([true, false])
        }),
    ),
    (
        1,
        Event::Edit("spec driver upgradePolicy maxParallelUpgrades", || {
            json!([1, 0, -1])
        }),
    ),
    (
        1,
        Event::Edit("spec driver upgradePolicy drain enable", || {
            json!([false, true])
        }),
    ),
    (
        1,
        Event::Edit("spec driver certConfig name", || {
            json!(["certificates", null, "absent"])
        }),
    ),
    (
        1,
        Event::Edit("spec daemonsets priorityClassName", || {
            json!([null, "high", MISTYPED])
        }),
    ),
    (
        2,
        Event::Edit(
            "spec daemonsets tolerations",
            || json!([[{"key": "dedicated", "operator": "Exists"}], [{"operator": "Exists"}], null]),
        ),
    ),
    (
        2,
        Event::Edit("spec sandboxWorkloads enabled", || json!([false, true])),
    ),
    (
        1,
        Event::Edit("spec vfioManager version", || json!(["1", "2"])),
    ),
    (
        1,
        Event::Edit("spec vfioManager enabled", || json!([true, false])),
    ),
    (
        1,
        Event::Edit("spec vgpuManager version", || json!(["1", "2", DIGEST])),
    ),
    (
        1,
        Event::Edit("metadata annotations flotilla.dev/paused", || {
            json!([null, "true"])
        }),
    ),
    (1, Event::Label(PCI, || json!(["true", null]))),
    (1, Event::Label(OS_VERSION, || json!(["22.04", "24.04"]))),
    (1, Event::Label(KERNEL, || json!(["5", "6"]))),
    (
        1,
        Event::Label(WORKLOAD, || {
            json!(["container", "vm-passthrough", "vm-vgpu"])
        }),
    ),
    (1, Event::OptOut),
    (2, Event::NfdVanishes),
    (2, Event::Cordon),
    (2, Event::NodeDies),
    (1, Event::NodeJoins),
    (1, Event::Certificates),
    (2, Event::Restart),
    (2, Event::TimePasses),
];

impl Event {
    pub fn choose(count: usize, rng: &mut Rng) -> Vec<Self> {
        if rng.u8(..4) == 0 {
            return rng.choose_multiple(EVENTS[..DRIVER_EDITS].iter().map(|(_, event)| *event), 2);
        }
        let weighted = EVENTS
            .iter()
            .flat_map(|(weight, event)| std::iter::repeat_n(*event, *weight));
        rng.choose_multiple(weighted, count)
    }

    /// Returns what happened.
    pub fn happen(
        self,
        cluster: &mut Cluster,
        controller: &mut Controller,
        rng: &mut Rng,
    ) -> String {
        // What befalls a node in mid-upgrade matters most.
        let in_turn = cluster
            .nodes
            .iter()
            .find(|(_, node)| node["spec"]["unschedulable"] == true);
        let name = in_turn
            .filter(|_| rng.bool())
            .or_else(|| rng.choice(&cluster.nodes))
            .unwrap()
            .0
            .clone();
        let node = cluster.nodes.get_mut(&name).unwrap();
        match self {
            Self::Edit(path, values) => format!(
                "{path} = {}",
                change(&mut cluster.policy, path, &values(), rng)
            ),
            Self::Label(key, values) => {
                format!(
                    "{name}: {key} = {}",
                    change(node, &format!("metadata labels {key}"), &values(), rng)
                )
            }
            Self::OptOut => {
                let key = SWITCHES[rng.usize(..2)];
                let is_off = node["metadata"]["labels"][key] != "false";
                set(
                    node,
                    &format!("metadata labels {key}"),
                    json!(is_off.then_some("false")),
                );
                // The jobs there are now that person's business.
                cluster.jobs.retain(|job| job["spec"]["nodeName"] != name);
                cluster.loaded.remove(&name);
                format!(
                    "{name}: {key} is switched {}",
                    if is_off { "off" } else { "on" }
                )
            }
            Self::NfdVanishes if node["hidden"].is_object() => {
                cluster.nodes.values_mut().for_each(restore_nfd);
                "NFD's labels return".into()
            }
            Self::NfdVanishes => {
                let is_all = rng.bool();
                cluster
                    .nodes
                    .iter_mut()
                    .filter(|(it, _)| is_all || **it == name)
                    .for_each(|(_, node)| hide_nfd(node));
                format!(
                    "NFD's labels vanish from {}",
                    if is_all { "every node" } else { &name }
                )
            }
            Self::Cordon => {
                format!(
                    "{name}: cordon = {}",
                    change(node, "spec unschedulable", &json!([true, null]), rng)
                )
            }
            Self::NodeDies => {
                let status = if is_ready(node) { "Unknown" } else { "True" };
                node["status"]["conditions"][0]["status"] = status.into();
                format!("{name}: Ready = {status}")
            }
            Self::NodeJoins => format!("{} joins", join(cluster, true, rng)),
            Self::Certificates => {
                format!(
                    "certificate = {}",
                    change(
                        &mut cluster.certificates,
                        "data ca.crt",
                        &json!(["pem", null]),
                        rng
                    )
                )
            }
            Self::Restart => {
                format!(
                    "the controller is killed after {} writes",
                    controller.writes_left.insert(rng.usize(..6))
                )
            }
            Self::TimePasses => {
                cluster.now += SignedDuration::from_mins(11);
                "11 minutes pass".into()
            }
        }
    }
}

fn set(object: &mut Value, path: &str, value: Value) {
    *object = merged(
        object.take(),
        &path
            .rsplit(' ')
            .fold(value, |inner, step| json!({step: inner})),
    );
}

fn change(object: &mut Value, path: &str, values: &Value, rng: &mut Rng) -> Value {
    let old = path.split(' ').fold(&*object, |parent, step| &parent[step]);
    let others: Vec<&Value> = values
        .as_array()
        .unwrap()
        .iter()
        .filter(|value| *value != old)
        .collect();
    let new = others[rng.usize(..others.len())].clone();
    set(object, path, new.clone());
    new
}

fn hide_nfd(node: &mut Value) {
    let labels = node["metadata"]["labels"].as_object().unwrap().clone();
    for (key, value) in labels.into_iter().filter(|(key, _)| key.starts_with(NFD)) {
        set(node, &format!("metadata labels {key}"), Value::Null);
        node["hidden"][key] = value;
    }
}

fn restore_nfd(node: &mut Value) {
    if node["hidden"].is_object() {
        *node = merged(
            node.clone(),
            &json!({"metadata": {"labels": node["hidden"]}, "hidden": null}),
        );
    }
}

fn join(cluster: &mut Cluster, is_mixed: bool, rng: &mut Rng) -> String {
    let name = format!("n{}", cluster.nodes.len());
    let (version, kernel) = if is_mixed && rng.bool() {
        ("22.04", "5")
    } else {
        ("24.04", "6")
    };
    let workload = ["container", "vm-passthrough", "vm-vgpu"][rng.usize(..3)];
    let labels = json!({OS_VERSION: version, KERNEL: kernel, WORKLOAD: workload, "nvidia.com/gpu.deploy.operator-validator": "false"});
    let taints = (rng.u8(..4) == 0).then(|| json!([{"key": "dedicated", "effect": "NoExecute"}]));
    let patch = json!({"metadata": {"labels": labels}, "spec": {"taints": taints}});
    cluster
        .nodes
        .insert(name.clone(), merged(Kubelet::gpu_node(&name), &patch));
    format!("{name} ({version})")
}

pub fn start(rng: &mut Rng) -> (Cluster, String) {
    let (version, has_machines) = (
        if rng.u8(..4) == 0 { DIGEST } else { "1" },
        rng.u8(..4) == 0,
    );
    let image = |name: &str| json!({"repository": "example.com", "image": name, "version": "1"});
    let manager = |name: &str| {
        merged(
            image(name),
            &json!({"enabled": true, "driverManager": image("manager")}),
        )
    };
    let parallel = rng.u8(..2);
    let mut spec = json!({
        "daemonsets": {"tolerations": [{"key": "dedicated", "operator": "Exists"}]},
        "driver": {
            "version": version,
            "enabled": true,
            "usePrecompiled": false,
            "certConfig": {"name": "certificates"},
            "upgradePolicy": {"maxParallelUpgrades": parallel, "maxUnavailable": "100%", "podDeletion": {"timeoutSeconds": 60}},
        },
        "sandboxWorkloads": {"enabled": has_machines},
        "vfioManager": manager("vfio"),
        "vgpuManager": manager("vgpu"),
    });
    for operand in [
        "toolkit",
        "devicePlugin",
        "dcgmExporter",
        "gfd",
        "migManager",
    ] {
        spec[operand] = json!({"enabled": false});
    }
    let metadata = json!({"name": "certificates", "namespace": NAMESPACE});
    let certificates = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"ca.crt": "pem"}});
    let mut cluster = Cluster {
        policy: policy(spec),
        certificates,
        takes_jobs: true,
        ..Cluster::default()
    };
    let is_mixed = rng.bool();
    let nodes: Vec<String> = (0..3).map(|_| join(&mut cluster, is_mixed, rng)).collect();
    (
        cluster,
        format!(
            "{} with driver {version:.9}, sandbox {has_machines} and maxParallelUpgrades {parallel}",
            nodes.join(", ")
        ),
    )
}

/// Leaves a valid policy, and nodes that are up, labelled and idle.
pub fn mend(cluster: &mut Cluster) {
    let spec = &cluster.policy["spec"];
    let is_precompiled =
        spec["driver"]["usePrecompiled"] == true && spec["driver"]["version"] != DIGEST;
    let upgrades = json!({"autoUpgrade": true, "maxParallelUpgrades": 0});
    let spec = json!({
        "driver": {"usePrecompiled": is_precompiled, "certConfig": {"name": "certificates"}, "upgradePolicy": upgrades},
        "daemonsets": {"priorityClassName": null},
    });
    cluster.policy = merged(
        cluster.policy.take(),
        &json!({"metadata": {"annotations": null}, "spec": spec}),
    );
    (cluster.takes_jobs, cluster.jobs) = (false, Vec::new());
    for node in cluster.nodes.values_mut() {
        restore_nfd(node);
        node["status"]["conditions"][0]["status"] = "True".into();
        if node["metadata"]["annotations"]["flotilla.dev/cordoned"].is_null() {
            set(node, "spec unschedulable", Value::Null);
        }
    }
}

pub fn retry_failed_nodes(cluster: &mut Cluster) {
    for node in cluster
        .nodes
        .values_mut()
        .filter(|node| node["metadata"]["labels"][STATE] == "upgrade-failed")
    {
        node["metadata"]["labels"][STATE] = "upgrade-required".into();
    }
}

/// A part of the image that a node should run in the end, if it should run one.
pub fn wanted_image(spec: &Value, node: &Value) -> Option<String> {
    let labels = &node["metadata"]["labels"];
    let has_machines = spec["sandboxWorkloads"]["enabled"] == true;
    let (section, image) = match text(&labels[WORKLOAD]) {
        "vm-passthrough" if has_machines => ("vfioManager", "vfio"),
        "vm-vgpu" if has_machines => ("vgpuManager", "vgpu"),
        _ => ("driver", "driver"),
    };
    let is_repelled =
        node["spec"]["taints"].is_array() && spec["daemonsets"]["tolerations"].is_null();
    let is_off =
        labels[SWITCHES[1]] == "false" || (section == "driver" && labels[SWITCHES[0]] == "false");
    let (version, os) = (text(&spec[section]["version"]), text(&labels[OS_VERSION]));
    (spec[section]["enabled"] == true && labels[PCI] == "true" && !is_repelled && !is_off).then(
        || match section {
            // In a cluster with virtual machines, these are upgraded by hand.
            "driver" if has_machines => "/driver".to_owned(),
            _ if version == DIGEST => format!("/{image}@{DIGEST}"),
            "vfioManager" => format!("/{image}:{version}"),
            "driver" if spec[section]["usePrecompiled"] == true => {
                format!("/{image}:{version}-{}-ubuntu{os}", text(&labels[KERNEL]))
            }
            _ => format!("/{image}:{version}-ubuntu{os}"),
        },
    )
}
