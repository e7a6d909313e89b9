//! Nodes that every plan would treat alike, so that a plan reads one of them and not the fleet.
//!
//! [`Shape`] must hold all that the plans of a policy, an NVIDIADriver and a GPUCluster read of a node.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use flotilla_core::{Cached, Context, Group, Grouping, Key, Object, Problem};

use super::identity::is_narrowed;
use super::pod_shape::PodShape;
use super::sources::{PodView, Sources};
use super::{DriverKind, FENCED, OWNER, Owners, taints};
use crate::facts;
use crate::views::{DaemonSetView, Node, NodeView, Taint, daemon_sets, nodes};

/// More nodes would not fit in a condition's message.
pub const MAX_NAMED: usize = 5;

/// The starts of the labels and annotations that plans read by name.
const READ: [&str; 9] = [
    facts::DEPLOY,
    facts::GPU_PRESENT,
    facts::WORKLOAD,
    facts::OS_ID,
    facts::OS_VERSION,
    facts::KERNEL,
    OWNER,
    "nvidia.com/gpu-driver-upgrade",
    "flotilla.dev/",
];

/// The further labels that selectors ask for, each with a value that they name.
type Selected = BTreeSet<(String, String)>;

pub struct Cohort {
    /// The first [`MAX_NAMED`] by name, and at least one.
    first: Vec<Node>,
    group: Group<NodeView>,
}

impl Cohort {
    /// The cohorts of nodes that are also alike in their drivers' and validators' pods, ordered by name.
    pub fn with_pods(
        owners: &Owners,
        namespace: &str,
        context: &Context<'_>,
    ) -> Result<Vec<Rc<Self>>, Problem> {
        let sources = Sources::read(namespace, context)?.pods;
        let attach = |grouping: Grouping<NodeView>, pods| grouping.with(pods, on_node);
        let grouping = sources.iter().fold(grouping(owners, context)?, attach);
        Self::read(grouping, context)
    }

    /// For a plan that reads no pods.
    pub fn without_pods(owners: &Owners, context: &Context<'_>) -> Result<Vec<Rc<Self>>, Problem> {
        Self::read(grouping(owners, context)?, context)
    }

    fn read(grouping: Grouping<NodeView>, context: &Context<'_>) -> Result<Vec<Rc<Self>>, Problem> {
        let read = |group| {
            let first = context.members(&group, MAX_NAMED)?;
            Ok(Rc::new(Self { first, group }))
        };
        context.groups(grouping)?.into_iter().map(read).collect()
    }

    /// The first by name, which stands for all.
    pub fn node(&self) -> &Node {
        &self.first[0]
    }

    pub fn object(&self) -> &Arc<Object> {
        &self.node().meta
    }

    /// The name of its first node.
    pub fn name(&self) -> &str {
        self.node().name()
    }

    /// The names of its first [`MAX_NAMED`] nodes.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.first.iter().map(Cached::name)
    }

    pub fn size(&self) -> usize {
        self.group.size
    }

    pub fn oldest(&self) -> &Object {
        &self.group.oldest
    }

    /// Reads its first `limit` nodes.
    pub fn members(&self, limit: usize, context: &Context<'_>) -> Result<Vec<Node>, Problem> {
        context.members(&self.group, limit)
    }
}

/// Every planner comes to the same grouping, so the cache keeps it once.
fn grouping(owners: &Owners, context: &Context<'_>) -> Result<Grouping<NodeView>, Problem> {
    let selectors = owners.iter().flat_map(|owner| owner.selector());
    let mut selected: Selected = selectors.map(|(k, v)| (k.clone(), v.clone())).collect();
    let selects_further = |set: &Cached| Vec::from_iter(selected_by(set).first().map(drop));
    for set in context.find(&daemon_sets().metadata(), selects_further, ())? {
        selected.extend(selected_by(&set));
    }
    Ok(Grouping::new(&nodes(), selected, Shape::of))
}

/// What a driver's DaemonSet selects by, beyond [`READ`]. Only one that upstream made does so, until it is narrowed.
fn selected_by(set: &Cached) -> Selected {
    let view = DriverKind::of_daemon_set(set.name()).and_then(|_| set.meta.decode().ok());
    let pod = view.map(|view: DaemonSetView| view.spec.template.spec);
    let wide = pod.iter().filter(|pod| !is_narrowed(pod));
    wide.flat_map(|pod| pod.selected_labels())
        .filter(|(key, _)| !is_read(key))
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

fn is_read(key: &str) -> bool {
    READ.iter().any(|start| key.starts_with(start))
}

fn on_node(pod: &Cached<PodView>) -> Option<(Key, PodShape)> {
    Some((Key::new("", &pod.spec.node_name), PodShape::of(pod)?))
}

#[derive(Hash)]
struct Shape {
    labels: Vec<(String, String)>,
    annotations: Vec<(String, String)>,
    /// For each selected label that the node has: whether it has the value named, and whether it is fenced. A selector
    /// that names one node by its host name thus parts only that one from the rest.
    selected: Vec<Option<(bool, bool)>>,
    has_nfd_labels: bool,
    has_gpu_hardware: bool,
    /// Only those that can decide something. The autoscaler gives each idle node a soft one, with the time as its value.
    taints: Vec<Taint>,
    is_unschedulable: bool,
    is_ready: bool,
    runtime: Option<facts::Runtime>,
}

impl Shape {
    fn of(node: &Node, selected: &Selected) -> Self {
        let if_read =
            |(key, value): (&str, &str)| is_read(key).then(|| (key.to_owned(), value.to_owned()));
        let compare = |(key, named): &(String, String)| {
            let value = node.label(key)?;
            Some((value == named, value == FENCED))
        };
        let can_decide =
            |taint: &&Taint| taints::is_fence(taint) || taints::prevents_scheduling(taint, &[]);
        let deciding = node.spec.taints.iter().filter(can_decide);
        Self {
            labels: node.meta.labels().filter_map(if_read).collect(),
            annotations: node.meta.annotations().filter_map(if_read).collect(),
            selected: selected.iter().map(compare).collect(),
            has_nfd_labels: facts::has_nfd_labels(&node.meta),
            has_gpu_hardware: facts::has_gpu_hardware(&node.meta),
            taints: deciding.map(Taint::without_time).collect(),
            is_unschedulable: node.spec.unschedulable,
            is_ready: node.is_ready(),
            runtime: facts::Runtime::of(node),
        }
    }
}
