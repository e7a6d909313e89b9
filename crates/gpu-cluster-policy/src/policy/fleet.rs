//! The GPU nodes, as far as they decide what is deployed.

use std::collections::BTreeSet;
use std::sync::Arc;

use flotilla_core::{Object, Problem};

use crate::api::{Spec, given};
use crate::driver::{DriverKind, DriverSet};
use crate::facts::{self, KERNEL, Os, Runtime, Workload};
use crate::runtime::choose_runtime;
use crate::views::{DaemonSet, Node};

/// More nodes would not fit in a condition's message.
const MAX_NAMED: usize = 5;

pub struct Fleet {
    pub has_nfd_labels: bool,
    /// Some node has a GPU and not yet the labels for it.
    pub awaits_labels: bool,
    /// The oldest first. A node counts from before it is labelled, so that its driver is in place by then.
    pub nodes: Vec<GpuNode>,
    pub runtime: Runtime,
}

pub struct GpuNode {
    pub object: Arc<Object>,
    pub os: Option<Os>,
    pub workload: Workload,
    /// The driver that it runs, or will once it is labelled or resumed.
    pub driver: Option<DriverKind>,
    /// Its container runtime, if the toolkit is made for another.
    other_runtime: Option<Runtime>,
}

impl GpuNode {
    pub fn kernel(&self) -> Option<&str> {
        given(self.object.label(KERNEL)?)
    }
}

impl Fleet {
    pub fn survey(all: &[Node], spec: &Spec, daemon_sets: &[DaemonSet]) -> Self {
        let has_gpu =
            |node: &&Node| facts::is_gpu_node(&node.meta) || facts::has_gpu_hardware(&node.meta);
        let with_gpu: Vec<&Node> = all.iter().filter(has_gpu).collect();
        let runtime_to_set_up =
            |node: &Node| Runtime::of(node).filter(|_| facts::takes_toolkit(&node.meta, spec));
        let mut runtimes: BTreeSet<Runtime> = with_gpu
            .iter()
            .copied()
            .filter_map(runtime_to_set_up)
            .collect();
        let is_mixed = runtimes.len() > 1;
        if runtimes.is_empty() {
            runtimes.extend(with_gpu.iter().filter_map(|node| Runtime::of(node)));
        }
        let runtime = choose_runtime(&runtimes, daemon_sets);

        let describe = |cached: &Node| {
            let node = &cached.meta;
            let other_runtime = is_mixed
                .then(|| runtime_to_set_up(cached))
                .flatten()
                .filter(|it| *it != runtime);
            let takes = |kind: &DriverKind| {
                facts::accepts(node, kind.deploy_label())
                    && (other_runtime.is_none() || kind.is_on(node))
            };
            GpuNode {
                object: node.clone(),
                os: facts::os(node),
                workload: Workload::of(node, spec),
                driver: Some(DriverKind::for_node(node, spec)).filter(takes),
                other_runtime,
            }
        };
        let mut nodes: Vec<GpuNode> = with_gpu.into_iter().map(describe).collect();
        nodes.sort_by_key(|node| node.object.created);

        let is_unlabelled = |GpuNode { object, driver, .. }: &GpuNode| {
            !facts::is_gpu_node(object)
                || (facts::has_gpu_hardware(object)
                    && driver.is_some_and(|it| object.label(it.deploy_label()).is_none()))
        };
        Self {
            has_nfd_labels: all.iter().any(|node| facts::has_nfd_labels(&node.meta)),
            awaits_labels: nodes.iter().any(is_unlabelled),
            runtime,
            nodes,
        }
    }

    /// The one OS to build for: that of `live` while a node for this driver has it, and else the oldest such node's.
    pub fn os_for(&self, driver: DriverKind, live: Option<&DriverSet>) -> Option<&Os> {
        let mut systems: Vec<&Os> = self.systems(driver.workload()).collect();
        if systems.is_empty() {
            systems.extend(self.nodes.iter().filter_map(|node| node.os.as_ref()));
        }
        systems
            .iter()
            .find(|os| live.is_some_and(|live| live.is_built_for(os)))
            .or(systems.first())
            .copied()
    }

    /// Names the nodes that get no operands, as the toolkit would set up a runtime that they do not have.
    pub fn left_out(&self) -> Option<Problem> {
        let describe = |node: &GpuNode| {
            Some(format!(
                "{} ({})",
                node.object.name(),
                node.other_runtime?.name()
            ))
        };
        let nodes: Vec<String> = self.nodes.iter().filter_map(describe).collect();
        let message = format!(
            "the toolkit is made for the container runtime {}, so these nodes are left out: {}; set their runtime up by \
             hand and label them {}=false, or label them nvidia.com/gpu.deploy.operands=false",
            self.runtime.name(),
            listed(&Vec::from_iter(nodes.iter().map(String::as_str))),
            facts::DEPLOY_TOOLKIT,
        );
        (!nodes.is_empty()).then(|| Problem::waiting("MixedFleet", message))
    }

    fn systems(&self, workload: Workload) -> impl Iterator<Item = &Os> {
        self.nodes
            .iter()
            .filter(move |node| node.workload == workload)
            .filter_map(|node| node.os.as_ref())
    }
}

pub fn listed(nodes: &[&str]) -> String {
    match nodes.split_at_checked(MAX_NAMED) {
        Some((named, rest)) if !rest.is_empty() => {
            format!("{} and {} more", named.join(", "), rest.len())
        }
        _ => nodes.join(", "),
    }
}

pub fn no_os_labels() -> Problem {
    Problem::waiting(
        "NodeLabelsMissing",
        "no GPU node has NFD's labels system-os_release.ID and VERSION_ID",
    )
}
