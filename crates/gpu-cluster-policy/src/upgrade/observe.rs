//! From a node's objects to what the machine knows of it.

use flotilla_core::Class;

use super::Input;
use super::model::{Driver, Next, Node, UpgradeStrategy};
use super::workloads::Workloads;
use crate::driver::record::Step;
use crate::driver::{
    Drift, DriverKind, DriverNode, DriverPod, DriverSet, Labelling, MAX_HOLD, OWNER, PodState,
    Target, Templates, marks, taints,
};

impl Input<'_> {
    /// The assignment that the node is to have in the end, and whether that was decided.
    pub(super) fn destination<'n>(&'n self, node: &'n DriverNode) -> (Option<&'n str>, bool) {
        match self.layout(node.kind).target(node) {
            _ if !node.is_wanted && self.is_valid => (None, true),
            Target::DaemonSet(assignment) => (Some(assignment), true),
            Target::Nowhere => (None, true),
            Target::Untouched => (node.current.as_deref(), true),
            Target::Undecided => (node.current.as_deref(), false),
        }
    }

    /// The assignment that the node's label is to name, unless it moves.
    pub(super) fn label_of<'n>(&'n self, node: &'n DriverNode) -> Option<&'n str> {
        let layout = self.layout(node.kind);
        let first = || {
            self.destination(node)
                .0
                .filter(|it| node.is_on && !layout.changing.contains_key(*it))
        };
        match layout.labelling {
            // The other resource narrows its DaemonSet once its nodes have their label.
            _ if node.is_foreign => node.current.as_deref(),
            Labelling::Set => node.current.as_deref().or_else(first),
            Labelling::Leave => node.label(),
            Labelling::Remove => None,
        }
    }

    /// The owner that the node's label is to name, while its driver comes from `source`. An NVIDIADriver's DaemonSet
    /// selects by that label too, so it changes only with the assignment.
    pub(super) fn owner_of<'n>(
        &'n self,
        node: &'n DriverNode,
        source: Option<&str>,
    ) -> Option<&'n str> {
        let wanted = node.role.owner.as_deref();
        let Some(source) = source.filter(|it| DriverKind::of_nvidia_drivers(it).is_some()) else {
            return wanted;
        };
        match (
            self.drivers.set(source),
            self.layout(node.kind).target(node),
        ) {
            (Some(set), _) => set.owner(),
            (None, Target::DaemonSet(new)) if new == source => wanted,
            (None, _) => node.object.label(OWNER),
        }
    }

    /// A policy's DaemonSet that would go on selecting the node after it has moved to an NVIDIADriver.
    fn wide_rival(&self, node: &DriverNode) -> Option<&DriverSet> {
        self.drivers
            .all_sets(node.kind)
            .find(|set| !set.is_own && set.owner().is_none() && set.may_be_wide())
    }

    pub(super) fn observe(&self, node: &DriverNode, workloads: &mut Workloads<'_, '_>) -> Node {
        let mut seen = self.observe_without_workloads(node);
        if seen.needs_workloads() && seen.count == 1 {
            match workloads.on(&seen) {
                Ok(pods) => seen.workloads = Ok(pods),
                Err(problem) if problem.class == Class::Stale => {}
                Err(problem) => {
                    seen.workloads = Err(format!("its pods to be listed ({})", problem.message))
                }
            }
        }
        // If upgrades are on, a busy node with a misplaced driver is upgraded as usual and does not wait to be idle.
        let is_upgrading = seen.record.step().is_under_way() && seen.record.step() != Step::Restart;
        if self.is_misplaced(node, &seen.next)
            && !seen.next.is_removal
            && self.is_enabled
            && !self.is_handed_over(node, &seen.next)
            && (seen.is_in_use() || is_upgrading)
        {
            seen.strategy = UpgradeStrategy::Upgrade;
        }
        seen
    }

    pub(super) fn observe_without_workloads(&self, node: &DriverNode) -> Node {
        let object = &node.object;
        let record = marks::read(object, node.is_unschedulable);
        let (destination, is_decided) = self.destination(node);
        let next = self.next(node);
        let is_untouched = *self.layout(node.kind).target(node) == Target::Untouched;
        let driver = match node.pod().map(|pod| &pod.state) {
            _ if !node.is_on => Driver::Unwanted,
            Some(PodState::Present(pod)) if next.is_move => Driver::Present(DriverPod {
                drift: Drift::Driver,
                ..pod.clone()
            }),
            Some(PodState::Present(pod)) if is_untouched => Driver::Present(DriverPod {
                drift: Drift::None,
                ..pod.clone()
            }),
            Some(PodState::Present(pod)) => Driver::Present(pod.clone()),
            Some(PodState::RevisionUnknown) => Driver::RevisionUnknown,
            Some(PodState::Terminating) => Driver::Terminating,
            None if next.is_move || record.fence.is_some() => Driver::Absent,
            None if destination.is_none() && (is_decided || !self.runs[node.kind as usize]) => {
                Driver::Unwanted
            }
            None => Driver::Absent,
        };
        let is_known = self.layout(node.kind).templates != Templates::Unknown;
        let is_removed = next.is_removal;
        let blocker = match node
            .taints
            .iter()
            .find(|taint| taints::prevents_scheduling(taint, &self.tolerations))
        {
            _ if is_removed => None,
            _ if is_known && !is_decided => Some("NFD's labels for its OS and kernel".to_owned()),
            Some(taint) => Some(format!(
                "its taint {} to be removed or tolerated",
                taint.key
            )),
            None => self
                .wide_rival(node)
                .filter(|_| next.is_move)
                .map(|set| format!("the ClusterPolicy to narrow DaemonSet {}", set.name())),
        };
        let is_skipped = object.label(marks::SKIP) == Some("true");
        let is_misplaced = self.is_misplaced(node, &next);
        let is_handed_over = self.is_handed_over(node, &next);
        let rolls = is_handed_over || (node.kind != DriverKind::Gpu && self.rolling.is_some());
        let strategy = if is_removed || is_misplaced {
            UpgradeStrategy::AtOnceWhenIdle
        } else if rolls && is_known && !is_skipped {
            UpgradeStrategy::RollingWhenIdle
        } else {
            UpgradeStrategy::Upgrade
        };
        Node {
            name: node.name().to_owned(),
            count: node.count,
            kind: node.kind,
            is_ready: node.is_ready,
            is_validated: node.pods.is_validated
                || (self.validator).is_none_or(|key| object.label(key) == Some("false")),
            workloads: Err("its pods to be listed".to_owned()),
            is_skipped,
            blocker,
            record,
            driver,
            next,
            strategy,
        }
    }

    /// The DaemonSet that the node's driver comes from, if that still exists.
    fn present(&self, node: &DriverNode) -> Option<&DriverSet> {
        self.drivers.set(node.current.as_deref()?)
    }

    /// The node's OS or kernel has changed, so its driver is replaced whatever the upgrade policy says.
    fn is_misplaced(&self, node: &DriverNode, next: &Next) -> bool {
        next.is_move
            && node.object.label(marks::SKIP) != Some("true")
            && (self.present(node)).is_some_and(|set| !set.suits(&node.object))
    }

    fn is_handed_over(&self, node: &DriverNode, next: &Next) -> bool {
        node.role.moves_when_idle
            && next.is_move
            && self.present(node).is_none_or(|set| set.owner().is_some())
    }

    fn next(&self, node: &DriverNode) -> Next {
        let (layout, present) = (self.layout(node.kind), self.present(node));
        let (destination, _) = self.destination(node);
        let is_outgoing = !node.is_wanted && self.is_valid;
        let current = node.current.as_deref();
        let is_move = node.is_on && (is_outgoing || (current.is_some() && current != destination));
        let is_removal = is_move && destination.is_none();
        // Another resource tells by an annotation that it is holding a change back.
        let foreign_change = present
            .filter(|set| !set.is_own)
            .and_then(|set| set.pending()?.1.checked_add(MAX_HOLD).ok());
        Next {
            is_move,
            is_removal,
            is_settled: is_outgoing
                || (layout.templates != Templates::Changing && self.wide_rival(node).is_none()),
            is_cut_off: current.is_some() && present.is_none_or(DriverSet::is_retired),
            is_orphaned: node.pod().is_some_and(|pod| pod.is_orphan),
            changes_by: current
                .and_then(|current| layout.changing.get(current))
                .copied()
                .or(foreign_change),
            present_digest: present.and_then(|set| set.digest.clone()),
            digest: destination
                .filter(|destination| !layout.changing.contains_key(*destination))
                .and_then(|destination| self.drivers.set(destination)?.digest.clone()),
        }
    }
}
