//! The labels by which the operands' DaemonSets select a node. Each node is planned by itself.

pub mod facts;
#[cfg(test)]
mod tests;

use flotilla_core::status::timestamp;
use flotilla_core::{Context, Declaration, Object, Plan, Planner, Problem, Watch, kind};
use jiff::{SignedDuration, Timestamp};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use self::facts::{DEPLOY_DRIVER, GPU_PRESENT, Workload};
use crate::api::{ALL_DISABLED, CLUSTER_POLICY, ClusterPolicy, Spec, active_policy};
use crate::policy::{pools, support};
use crate::upgrade::marks;

pub const DEPLOY: &str = "nvidia.com/gpu.deploy.";
const MIG_CONFIG: &str = "nvidia.com/mig.config";
/// Tells the driver's init container to leave evicting pods to the controller.
const UPGRADE_ENABLED: &str = "nvidia.com/gpu-driver-upgrade-enabled";
/// When the node was first seen without its PCI label. It is kept there so that the grace outlasts a restart.
const LABEL_LOST_AT: &str = "flotilla.dev/gpu-label-lost-at";

const CONTAINER: &[&str] = &[
    "client",
    "container-toolkit",
    "dcgm",
    "dcgm-exporter",
    "device-plugin",
    "driver",
    "gpu-feature-discovery",
    "node-status-exporter",
    "operator-validator",
];
const PASSTHROUGH: &[&str] = &["cc-manager", "client", "kata-manager", "sandbox-validator", "vfio-manager"];
const VGPU: &[&str] =
    &["cc-manager", "client", KUBEVIRT_PLUGIN, "sandbox-validator", "vgpu-device-manager", "vgpu-manager"];
const KUBEVIRT_PLUGIN: &str = "sandbox-device-plugin";
const KATA_PLUGIN: &str = "kata-sandbox-device-plugin";
const MIG_MANAGER: &str = "mig-manager";
/// Those of upstream's other APIs. We only remove them.
const OTHERS: &[&str] = &["dcgm-dra", "dcgm-exporter-dra", "dra-driver", "dra-validator"];

pub struct NodePlanner {
    pub grace: SignedDuration,
}

impl Planner for NodePlanner {
    type Resource = IgnoredAny;

    fn declare(&self) -> Declaration {
        let inputs =
            [Watch::fields(CLUSTER_POLICY, &["spec"]), Watch::fields(kind::DAEMON_SET, &["spec.template", "status"])];
        inputs.into_iter().chain(support::watches()).fold(Declaration::tending(facts::watch()), Declaration::input)
    }

    fn plan(&self, _: &IgnoredAny, context: &Context<'_>) -> Result<Plan, Problem> {
        let node = context.resource();
        let mut plan = Plan::default();
        // Whatever is wrong with the policy is in its own status, and not worth an Event on every node.
        let spec = match active_policy(context) {
            Ok(None) if marks::is_left_cordoned(node) => {
                // Its policy was deleted in mid-upgrade. A driver that is still there was orphaned or restored, and the
                // next policy goes on with the upgrade.
                if !context.list(kind::DAEMON_SET)?.iter().any(|daemon_set| pools::is_driver(daemon_set)) {
                    plan.edit(node, &marks::release());
                }
                return Ok(plan);
            }
            Ok(Some(policy)) if !policy.is_paused() => policy.decode().ok().map(|ClusterPolicy { spec, .. }| spec),
            _ => None,
        };
        let Some(spec) = spec.filter(|spec| support::check(spec, &Default::default(), context).is_ok()) else {
            return Ok(plan);
        };

        let mut metadata = json!({"annotations": {LABEL_LOST_AT: null}});
        if facts::has_gpu_hardware(node) {
            let mut labels = gpu_labels(node, &spec);
            let gets_driver = labels[DEPLOY_DRIVER] == "true";
            if gets_driver && node.label(DEPLOY_DRIVER) != Some("true") && awaits_narrowing(node, &spec, context)? {
                labels[DEPLOY_DRIVER] = json!(node.label(DEPLOY_DRIVER));
            } else if gets_driver && spec.upgrades_drivers() && node.label(marks::STATE).is_none() {
                // Here it costs no write of its own. If the node's driver is outdated, the upgrade sees that anyway.
                labels[marks::STATE] = marks::DONE.into();
            }
            metadata["labels"] = labels;
            metadata["annotations"][UPGRADE_ENABLED] = json!(spec.upgrades_drivers().then_some("true"));
        } else if let Some((lost_at, until)) = self.grace_of(node, context.now()) {
            metadata["annotations"][LABEL_LOST_AT] = timestamp(lost_at).into();
            plan.wake_at(until);
            if facts::declines_operands(node) {
                metadata["labels"] = without_operands();
            }
        } else {
            metadata["labels"] = without_operands();
            if facts::is_gpu_node(node) {
                metadata["labels"][GPU_PRESENT] = "false".into();
            }
        }
        plan.edit(node, &json!({"metadata": metadata}));
        Ok(plan)
    }
}

impl NodePlanner {
    /// When a GPU node's grace began and when it ends, while it lasts. NFD can miss a device for a moment, and that
    /// must not unload a driver.
    fn grace_of(&self, node: &Object, now: Timestamp) -> Option<(Timestamp, Timestamp)> {
        let lost_at = node.annotation(LABEL_LOST_AT).and_then(|time| time.parse().ok()).unwrap_or(now);
        let until = lost_at.checked_add(self.grace).ok()?;
        (facts::is_gpu_node(node) && now < until).then_some((lost_at, until))
    }
}

/// A merge patch that removes every label which selects an operand.
fn without_operands() -> Value {
    let managed = [CONTAINER, PASSTHROUGH, VGPU, &[KATA_PLUGIN, MIG_MANAGER], OTHERS].into_iter().flatten();
    managed.map(|operand| (format!("{DEPLOY}{operand}"), Value::Null)).collect()
}

fn gpu_labels(node: &Object, spec: &Spec) -> Value {
    let mut labels = without_operands();
    labels[GPU_PRESENT] = "true".into();
    let set = |key: &str| node.label(key).filter(|value| !value.is_empty());
    let is_mig_capable = facts::is_mig_capable(node);
    let mig = &spec.mig_manager;
    if is_mig_capable
        && set(MIG_CONFIG).is_none()
        && mig.operand.enabled != Some(false)
        && mig.config.as_ref().is_some_and(|config| config.default == ALL_DISABLED)
    {
        labels[MIG_CONFIG] = ALL_DISABLED.into();
    }
    if facts::declines_operands(node) {
        return labels;
    }

    let workload = Workload::of(node, spec);
    let operands = match workload {
        Workload::Container => CONTAINER.to_vec(),
        Workload::Passthrough => {
            [PASSTHROUGH, &[if spec.uses_kata() { KATA_PLUGIN } else { KUBEVIRT_PLUGIN }]].concat()
        }
        Workload::Vgpu => VGPU.to_vec(),
    };
    // Any value that is there stays: users write `false`, and operands such things as `paused-for-driver-upgrade`.
    for key in operands.iter().map(|operand| format!("{DEPLOY}{operand}")) {
        labels[&key] = set(&key).unwrap_or("true").into();
    }
    if workload == Workload::Container {
        let key = format!("{DEPLOY}{MIG_MANAGER}");
        labels[&key] = json!(node.label(&key).or(is_mig_capable.then_some("true")));
    }
    labels
}

/// Whether the driver's label would bring this node the driver for another OS. Only a node that lacks the label asks,
/// so the others are not planned again whenever a DaemonSet changes.
fn awaits_narrowing(node: &Object, spec: &Spec, context: &Context<'_>) -> Result<bool, Problem> {
    Ok(spec.has_driver()
        && context.list(kind::DAEMON_SET)?.iter().any(|daemon_set| pools::would_misplace(daemon_set, node)))
}
