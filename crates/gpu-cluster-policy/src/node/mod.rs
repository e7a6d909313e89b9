//! The labels by which the operands' DaemonSets select a node. Each node is planned by itself.
//!
//! A driver's label is only ever added here. To take it off would end the driver, and that is the upgrade's business,
//! unless a person has switched the node's operands off.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use flotilla_core::status::timestamp;
use flotilla_core::{Cached, Context, Declaration, Object, Plan, Planner, Problem};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::api::{ALL_DISABLED, ClusterPolicy, Spec, active_policy, policies};
use crate::driver::{ASSIGNED, DriverKind, DriverSet, marks};
use crate::facts::{self, DEPLOY, DEPLOY_TOOLKIT, GPU_PRESENT, LABEL_LOST_AT, Runtime, Workload};
use crate::runtime::choose_runtime;
use crate::support;
use crate::views::{NodeView, daemon_sets, nodes};

const MIG_CONFIG: &str = "nvidia.com/mig.config";
/// Tells the driver's init container to leave evicting pods to the controller.
const UPGRADE_ENABLED: &str = "nvidia.com/gpu-driver-upgrade-enabled";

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
const PASSTHROUGH: &[&str] = &[
    "cc-manager",
    "client",
    "kata-manager",
    "sandbox-validator",
    "vfio-manager",
];
const VGPU: &[&str] = &[
    "cc-manager",
    "client",
    KUBEVIRT_PLUGIN,
    "sandbox-validator",
    "vgpu-device-manager",
    "vgpu-manager",
];
const KUBEVIRT_PLUGIN: &str = "sandbox-device-plugin";
const KATA_PLUGIN: &str = "kata-sandbox-device-plugin";
const MIG_MANAGER: &str = "mig-manager";
/// The operands of upstream's other APIs. We only remove their labels.
const OTHERS: &[&str] = &[
    "dcgm-dra",
    "dcgm-exporter-dra",
    "dra-driver",
    "dra-validator",
];

#[derive(Default)]
pub struct NodePlanner {
    /// The namespace of the operands.
    pub namespace: String,
    pub grace: SignedDuration,
    /// The variables that name an image, which may tell the release.
    pub default_images: BTreeMap<String, String>,
}

impl Planner for NodePlanner {
    type Resource = NodeView;
    type Status = ();

    fn declare(&self) -> Declaration {
        let declaration = Declaration::for_foreign(nodes())
            .watches(policies())
            .watches(daemon_sets().only_in(&self.namespace));
        support::sources()
            .into_iter()
            .fold(declaration, Declaration::watches)
    }

    fn plan(&self, view: &NodeView, context: &Context<'_>) -> Result<Plan, Problem> {
        let node = context.resource();
        let mut plan = Plan::default();
        // Whatever is wrong with the policy is in its own status, and not worth an Event on every node.
        let spec = match active_policy(context) {
            Ok(None) if marks::is_cordoned_or_fenced(node) || node.label(ASSIGNED).is_some() => {
                // Its policy was deleted in mid-upgrade. A driver that is still there was orphaned or restored, and the
                // next policy goes on with the upgrade.
                if context
                    .list(&daemon_sets().metadata())?
                    .iter()
                    .all(|it| DriverKind::of_daemon_set(it.name()).is_none())
                {
                    plan.patch(node, &marks::release(node, view));
                }
                return Ok(plan);
            }
            Ok(Some(policy)) if !policy.is_paused() => {
                policy.decode().ok().map(|ClusterPolicy { spec, .. }| spec)
            }
            _ => None,
        };
        let Some(spec) =
            spec.filter(|spec| support::check(spec, &self.default_images, context).is_ok())
        else {
            return Ok(plan);
        };

        let mut metadata = json!({"annotations": {LABEL_LOST_AT: null}});
        let mut labels = if facts::declines_operands(node) {
            without_operands(node)
        } else {
            json!({})
        };
        if facts::has_gpu_hardware(node) {
            labels = gpu_labels(node, view, &spec, context)?;
            metadata["annotations"][UPGRADE_ENABLED] =
                json!(spec.upgrades_drivers().then_some("true"));
        } else if !facts::has_nfd_labels(node) {
            // Without NFD's labels we cannot tell that the GPU has gone, so the node keeps its operands.
        } else if let Some((lost_at, until)) = self.grace_of(node, context.now()) {
            metadata["annotations"][LABEL_LOST_AT] = timestamp(lost_at).into();
            plan.requeue_at(until);
        } else {
            labels = without_operands(node);
            if facts::is_gpu_node(node) {
                labels[GPU_PRESENT] = "false".into();
            }
        }
        metadata["labels"] = labels;
        plan.patch(node, &json!({"metadata": metadata}));
        Ok(plan)
    }
}

impl NodePlanner {
    /// The start and end of a GPU node's grace period, while it lasts. NFD can miss a device for a moment, and that
    /// must not unload a driver.
    fn grace_of(&self, node: &Object, now: Timestamp) -> Option<(Timestamp, Timestamp)> {
        let lost_at = node
            .annotation(LABEL_LOST_AT)
            .and_then(|time| time.parse().ok())
            .unwrap_or(now);
        let until = lost_at.checked_add(self.grace).ok()?;
        (facts::is_gpu_node(node) && now < until).then_some((lost_at, until))
    }
}

/// A merge patch that removes the labels which select an operand. A value other than `true` is someone's opt-out, and
/// stays.
fn without_operands(node: &Object) -> Value {
    let managed = [
        CONTAINER,
        PASSTHROUGH,
        VGPU,
        &[KATA_PLUGIN, MIG_MANAGER],
        OTHERS,
    ]
    .into_iter()
    .flatten();
    let is_drivers = |key: &str| {
        DriverKind::ALL
            .iter()
            .any(|kind| kind.deploy_label() == key)
    };
    let goes = |key: &String| {
        node.label(key) == Some("true") && (facts::declines_operands(node) || !is_drivers(key))
    };
    managed
        .map(|operand| format!("{DEPLOY}{operand}"))
        .filter(goes)
        .map(|key| (key, Value::Null))
        .collect()
}

fn gpu_labels(
    node: &Object,
    view: &NodeView,
    spec: &Spec,
    context: &Context<'_>,
) -> Result<Value, Problem> {
    let driver = DriverKind::for_node(node, spec);
    // The operands of its former workload stay for as long as their driver does.
    let is_switching = !driver.is_on(node) && DriverKind::ALL.iter().any(|kind| kind.is_on(node));
    if is_switching && !facts::declines_operands(node) {
        return Ok(json!({GPU_PRESENT: "true"}));
    }
    let mut labels = without_operands(node);
    labels[GPU_PRESENT] = "true".into();
    let set = |key: &str| node.label(key).filter(|value| !value.is_empty());
    let is_mig_capable = facts::is_mig_capable(node);
    let mig = &spec.mig_manager;
    if is_mig_capable
        && set(MIG_CONFIG).is_none()
        && mig.operand.enabled != Some(false)
        && mig
            .config
            .as_ref()
            .is_some_and(|config| config.default == ALL_DISABLED)
    {
        labels[MIG_CONFIG] = ALL_DISABLED.into();
    }
    if facts::declines_operands(node) {
        return Ok(labels);
    }
    if has_another_runtime(node, view, spec, context)? {
        let toolkit = node.label(DEPLOY_TOOLKIT).filter(|value| *value != "true");
        return Ok(json!({GPU_PRESENT: "true", DEPLOY_TOOLKIT: toolkit}));
    }

    let workload = Workload::of(node, spec);
    let operands = match workload {
        Workload::Container => CONTAINER.to_vec(),
        Workload::Passthrough => [
            PASSTHROUGH,
            &[if spec.uses_kata() {
                KATA_PLUGIN
            } else {
                KUBEVIRT_PLUGIN
            }],
        ]
        .concat(),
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
    let key = driver.deploy_label();
    if labels[key] == "true"
        && node.label(key) != Some("true")
        && awaits_narrowing(node, driver, spec, context)?
    {
        labels[key] = json!(node.label(key));
    } else if labels[facts::DEPLOY_DRIVER] == "true"
        && spec.upgrades_drivers()
        && node.label(marks::STATE).is_none()
    {
        // Setting the state in this patch saves a write. The upgrade still notices if the driver is outdated.
        labels[marks::STATE] = marks::DONE.into();
    }
    Ok(labels)
}

/// Whether the toolkit is made for another container runtime than the node's. In a fleet with one runtime, this reads
/// nothing that changes.
fn has_another_runtime(
    node: &Object,
    view: &NodeView,
    spec: &Spec,
    context: &Context<'_>,
) -> Result<bool, Problem> {
    let Some(own) = Runtime::of(view).filter(|_| facts::takes_toolkit(node, spec)) else {
        return Ok(false);
    };
    let mut runtimes = BTreeSet::from([own]);
    for other in Runtime::ALL.into_iter().filter(|runtime| *runtime != own) {
        let found = context.find(&nodes().metadata(), runtime_of_gpu_node, other)?;
        if found.iter().any(|it| facts::takes_toolkit(&it.meta, spec)) {
            runtimes.insert(other);
        }
    }
    let daemon_sets = daemon_sets().metadata().ignoring_status();
    Ok(runtimes.len() > 1 && choose_runtime(&runtimes, &context.list(&daemon_sets)?) != own)
}

/// Indexes GPU nodes by their runtime. It decodes the view itself, so that a lookup need not decode each node it finds.
fn runtime_of_gpu_node(node: &Cached) -> Vec<Runtime> {
    let has_gpu = facts::is_gpu_node(&node.meta) || facts::has_gpu_hardware(&node.meta);
    let view = has_gpu.then(|| node.meta.decode().ok()).flatten();
    Vec::from_iter(view.as_ref().and_then(Runtime::of))
}

/// Whether the driver's label would bring this node the driver for another OS. Only a node that lacks the label asks,
/// so the others are not planned again whenever a DaemonSet changes.
fn awaits_narrowing(
    node: &Object,
    driver: DriverKind,
    spec: &Spec,
    context: &Context<'_>,
) -> Result<bool, Problem> {
    if !driver.is_enabled(spec) {
        return Ok(false);
    }
    for listed in context.list(&daemon_sets().metadata())? {
        if DriverKind::of_daemon_set(listed.name()) != Some(driver) {
            continue;
        }
        let found = context.get(&daemon_sets(), listed.namespace(), listed.name())?;
        if found
            .as_ref()
            .and_then(DriverSet::new)
            .is_some_and(|set| set.would_misplace(node))
        {
            return Ok(true);
        }
    }
    Ok(false)
}
