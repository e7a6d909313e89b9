//! Which driver a node has.

use std::rc::Rc;
use std::sync::Arc;

use flotilla_core::{Context, Object, Problem};

use super::pods::{NodePods, Placed};
use super::{ASSIGNED, Cohort, DriverKind, DriverSet, Drivers, PodState, taints};
use crate::facts;
use crate::views::{Node, Taint, Toleration};

/// What a node is to the resource that is being planned.
#[derive(Clone)]
pub struct Role {
    /// The kind of driver for its workload.
    pub kind: DriverKind,
    /// The NVIDIADriver that it is to have.
    pub owner: Option<String>,
    /// This plan takes it through its upgrade. Otherwise it is on its way to another resource, whose plan does.
    pub is_managed: bool,
    /// It belongs to another NVIDIADriver so far, and one of the two allows no eviction.
    pub moves_when_idle: bool,
}

/// A node, which stands for its whole cohort until that is [split](Self::split).
#[derive(Clone)]
pub struct DriverNode {
    pub role: Role,
    pub object: Arc<Object>,
    pub cohort: Rc<Cohort>,
    /// How many nodes it stands for, with itself.
    pub count: usize,
    pub pods: NodePods,
    /// The kind of driver that the node has. While its workload changes, that is the kind for the old workload.
    pub kind: DriverKind,
    /// It has that kind's label, and no person has switched its operands off.
    pub is_on: bool,
    /// It has a GPU or may have, and that kind is the one for its workload.
    pub is_wanted: bool,
    /// The assignment of the DaemonSet that its driver comes from, whether or not that still exists.
    pub current: Option<String>,
    /// That DaemonSet is another resource's.
    pub is_foreign: bool,
    pub taints: Vec<Taint>,
    pub is_unschedulable: bool,
    pub is_ready: bool,
}

impl DriverNode {
    pub fn new(cohort: &Rc<Cohort>, role: Role, drivers: &Drivers) -> Self {
        let pods = drivers.pods_of_cohort(cohort);
        Self {
            count: cohort.size(),
            ..Self::member(cohort, cohort.node(), pods, role, drivers)
        }
    }

    /// The first `limit` nodes of its cohort, of which the last also stands for those that follow.
    pub fn split(
        &self,
        limit: usize,
        drivers: &Drivers,
        context: &Context<'_>,
    ) -> Result<Vec<Self>, Problem> {
        let mut nodes = Vec::new();
        for node in self.cohort.members(limit, context)? {
            let (pods, role) = (drivers.pods_on(node.name(), context)?, self.role.clone());
            nodes.push(Self::member(&self.cohort, &node, pods, role, drivers));
        }
        let rest = self.cohort.size() - nodes.len();
        if let Some(last) = nodes.last_mut() {
            last.count += rest;
        }
        Ok(nodes)
    }

    fn member(
        cohort: &Rc<Cohort>,
        view: &Node,
        pods: NodePods,
        role: Role,
        drivers: &Drivers,
    ) -> Self {
        let object = &view.meta;
        let has_gpu = facts::is_gpu_node(object)
            || facts::has_gpu_hardware(object)
            || !facts::has_nfd_labels(object);
        let wanted = role.kind;
        // If the node has the wanted kind's label, another kind's label counts only while that kind has a pod there.
        let is_outgoing = |kind: &DriverKind| {
            *kind != wanted
                && kind.is_on(object)
                && (!wanted.is_on(object) || pods.drivers.contains_key(kind))
        };
        let kind = DriverKind::fenced_on(object)
            .or(DriverKind::ALL.into_iter().find(is_outgoing))
            .unwrap_or(wanted);
        let mut node = Self {
            object: object.clone(),
            cohort: cohort.clone(),
            count: 1,
            pods,
            kind,
            is_on: kind.is_on(object) && !facts::declines_operands(object),
            is_wanted: has_gpu && kind == wanted && !facts::declines_operands(object),
            role,
            current: None,
            is_foreign: false,
            is_ready: view.is_ready(),
            is_unschedulable: view.spec.unschedulable,
            taints: view.spec.taints.clone(),
        };
        node.current = node.find_daemon_set(drivers);
        node.is_foreign = (node.current.iter()).any(|current| drivers.is_foreign(current, object));
        // A node with neither a GPU nor a DaemonSet has nothing that a pod could be using.
        node.is_on &= has_gpu || node.current.is_some();
        node
    }

    pub fn name(&self) -> &str {
        self.object.name()
    }

    /// The pod of the kind of driver that it has.
    pub fn pod(&self) -> Option<&Placed> {
        self.pods.drivers.get(&self.kind)
    }

    /// Whether it has such a pod that is not ending.
    pub fn has_staying_pod(&self) -> bool {
        (self.pod()).is_some_and(|pod| !matches!(pod.state, PodState::Terminating))
    }

    pub fn has_our_driver(&self) -> bool {
        self.current.is_some() && !self.is_foreign
    }

    pub fn concerns_us(&self) -> bool {
        self.role.is_managed || self.has_our_driver()
    }

    pub fn label(&self) -> Option<&str> {
        self.object.label(ASSIGNED)
    }

    /// Whether a pod with these tolerations would be taken off the node.
    pub fn evicts(&self, tolerations: &[Toleration]) -> bool {
        self.taints
            .iter()
            .any(|taint| taints::evicts(taint, tolerations))
    }

    fn find_daemon_set(&self, drivers: &Drivers) -> Option<String> {
        let pod = self.pod();
        if let Some(pod) = pod.filter(|_| self.has_staying_pod()) {
            return Some(pod.assignment.clone());
        }
        if !self.is_on {
            return None;
        }
        // Such a DaemonSet may have made a pod that we have yet to see.
        let covers = |set: &&DriverSet| {
            !set.is_narrowed() && set.selects(&self.object) && !self.evicts(&set.pod().tolerations)
        };
        let covering = || {
            drivers
                .all_sets(self.kind)
                .filter(covers)
                .min_by_key(|set| set.is_retired())
        };
        let assigned = self
            .label()
            .and_then(|label| drivers.set(label))
            .filter(|set| set.kind == self.kind);
        let live = assigned
            .or_else(covering)
            .map(|set| set.assignment.as_str());
        live.or(self.label())
            .or(pod.map(|pod| pod.assignment.as_str()))
            .map(str::to_owned)
    }
}
