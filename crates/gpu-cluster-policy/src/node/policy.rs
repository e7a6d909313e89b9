//! The labels of a GPU node under a ClusterPolicy.

use std::collections::BTreeSet;

use flotilla_core::{Context, Object, Problem};
use serde_json::{Value, json};

use super::operands::{
    CONTAINER, KATA_PLUGIN, KUBEVIRT_PLUGIN, MIG_MANAGER, PASSTHROUGH, VGPU, without_operands,
};
use crate::api::{ALL_DISABLED, Spec};
use crate::driver::{DriverKind, DriverSet};
use crate::facts::{self, DEPLOY, DEPLOY_TOOLKIT, GPU_PRESENT, Runtime, WORKLOAD, Workload};
use crate::runtime::choose_runtime;
use crate::views::{Node, NodeView, daemon_sets, nodes};

pub const MIG_CONFIG: &str = "nvidia.com/mig.config";

pub fn gpu_labels(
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
    for example in context.distinct(&nodes().skipping_unreadable(), toolkit_case)? {
        runtimes
            .extend(Runtime::of(&example).filter(|_| facts::takes_toolkit(&example.meta, spec)));
    }
    let daemon_sets = daemon_sets().metadata().ignoring_status();
    Ok(runtimes.len() > 1 && choose_runtime(&runtimes, &context.list(&daemon_sets)?) != own)
}

/// Indexes the GPU nodes that may take the toolkit, by their runtime and by the label that decides whether they do.
fn toolkit_case(node: &Node) -> Vec<(Option<Runtime>, Option<String>)> {
    let has_gpu = facts::is_gpu_node(&node.meta) || facts::has_gpu_hardware(&node.meta);
    let case = || (Runtime::of(node), node.label(WORKLOAD).map(str::to_owned));
    Vec::from_iter((has_gpu && facts::accepts(&node.meta, DEPLOY_TOOLKIT)).then(case))
}

/// Whether the driver's label would bring this node the driver for another OS, or the policy's in place of an
/// NVIDIADriver's. Only a node that lacks the label asks, so the others are not planned again whenever a DaemonSet changes.
fn awaits_narrowing(
    node: &Object,
    driver: DriverKind,
    spec: &Spec,
    context: &Context<'_>,
) -> Result<bool, Problem> {
    let is_delegated = spec.delegates_drivers() && driver != DriverKind::Vfio;
    if !driver.is_enabled(spec) && !is_delegated {
        return Ok(false);
    }
    for listed in context.list(&daemon_sets().metadata())? {
        if DriverKind::of_policys(listed.name()) != Some(driver) {
            continue;
        }
        let found = context.get(&daemon_sets(), listed.namespace(), listed.name())?;
        if found
            .as_ref()
            .and_then(|it| DriverSet::new(it, node))
            .is_some_and(|set| set.would_misplace(node) || (is_delegated && set.may_be_wide()))
        {
            return Ok(true);
        }
    }
    Ok(false)
}
