//! The GPU nodes, as far as they decide what is deployed.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use flotilla_core::{Object, Problem};

use crate::api::{Spec, given};
use crate::driver::{Cohort, DriverKind, DriverSet, MAX_NAMED};
use crate::facts::{self, KERNEL, Os, Runtime, Workload};
use crate::runtime::choose_runtime;
use crate::views::DaemonSet;

pub struct Fleet {
    pub has_nfd_labels: bool,
    /// Some node has a GPU and not yet the labels for it.
    pub awaits_labels: bool,
    /// One for each cohort, that with the oldest node first. A node counts from before it is labelled, so that its driver
    /// is in place by then.
    pub nodes: Vec<GpuNode>,
    pub runtime: Runtime,
}

pub struct GpuNode {
    pub object: Arc<Object>,
    pub cohort: Rc<Cohort>,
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
    pub fn survey(all: &[Rc<Cohort>], spec: &Spec, daemon_sets: &[DaemonSet]) -> Self {
        let has_gpu = |it: &&Rc<Cohort>| {
            facts::is_gpu_node(it.object()) || facts::has_gpu_hardware(it.object())
        };
        let mut with_gpu: Vec<&Rc<Cohort>> = all.iter().filter(has_gpu).collect();
        with_gpu.sort_by_key(|it| (it.oldest().created(), it.oldest().name()));
        let runtime_to_set_up = |it: &Rc<Cohort>| {
            Runtime::of(it.node()).filter(|_| facts::takes_toolkit(it.object(), spec))
        };
        let mut runtimes: BTreeSet<Runtime> = with_gpu
            .iter()
            .copied()
            .filter_map(runtime_to_set_up)
            .collect();
        let is_mixed = runtimes.len() > 1;
        if runtimes.is_empty() {
            runtimes.extend(with_gpu.iter().filter_map(|it| Runtime::of(it.node())));
        }
        let runtime = choose_runtime(&runtimes, daemon_sets);

        let describe = |cohort: &Rc<Cohort>| {
            let node = cohort.object();
            let other_runtime = is_mixed
                .then(|| runtime_to_set_up(cohort))
                .flatten()
                .filter(|it| *it != runtime);
            let takes = |kind: &DriverKind| {
                facts::accepts(node, kind.deploy_label())
                    && (other_runtime.is_none() || kind.is_on(node))
            };
            GpuNode {
                object: node.clone(),
                cohort: cohort.clone(),
                os: facts::os(node),
                workload: Workload::of(node, spec),
                driver: Some(DriverKind::for_node(node, spec)).filter(takes),
                other_runtime,
            }
        };
        let nodes: Vec<GpuNode> = with_gpu.into_iter().map(describe).collect();

        let is_unlabelled = |GpuNode { object, driver, .. }: &GpuNode| {
            !facts::is_gpu_node(object)
                || (facts::has_gpu_hardware(object)
                    && driver.is_some_and(|it| object.label(it.deploy_label()).is_none()))
        };
        Self {
            has_nfd_labels: all.iter().any(|it| facts::has_nfd_labels(it.object())),
            awaits_labels: nodes.iter().any(is_unlabelled),
            runtime,
            nodes,
        }
    }

    /// The number of GPU nodes.
    pub fn size(&self) -> usize {
        self.nodes.iter().map(|node| node.cohort.size()).sum()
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
        let (mut nodes, mut count) = (Vec::new(), 0);
        for GpuNode {
            cohort,
            other_runtime,
            ..
        } in &self.nodes
        {
            if let Some(runtime) = other_runtime {
                nodes.extend(
                    cohort
                        .names()
                        .map(|name| format!("{name} ({})", runtime.name())),
                );
                count += cohort.size();
            }
        }
        nodes.sort();
        let message = format!(
            "the toolkit is made for the container runtime {}, so these nodes are left out: {}; set their runtime up by \
             hand and label them {}=false, or label them nvidia.com/gpu.deploy.operands=false",
            self.runtime.name(),
            first_of(count, &Vec::from_iter(nodes.iter().map(String::as_str))),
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

pub fn listed(names: &[&str]) -> String {
    first_of(names.len(), names)
}

/// Lists the nodes of some cohorts, if there are any.
pub fn listed_nodes<'a>(cohorts: impl IntoIterator<Item = &'a Rc<Cohort>>) -> Option<String> {
    let (mut names, mut count) = (Vec::new(), 0);
    for cohort in cohorts {
        names.extend(cohort.names());
        count += cohort.size();
    }
    names.sort_unstable();
    (count > 0).then(|| first_of(count, &names))
}

/// `names` are the first of `count`.
fn first_of(count: usize, names: &[&str]) -> String {
    let named = &names[..names.len().min(MAX_NAMED)];
    match count - named.len() {
        0 => named.join(", "),
        rest => format!("{} and {rest} more", named.join(", ")),
    }
}

pub fn no_os_labels() -> Problem {
    Problem::waiting(
        "NodeLabelsMissing",
        "no GPU node has NFD's labels system-os_release.ID and VERSION_ID",
    )
}
