//! From the DaemonSets that a driver has to those that its resource asks for, in steps of which none ends a pod.
//!
//! 1. Each node is labelled with the DaemonSet that it has, and then each DaemonSet selects by that label.
//! 2. The upgrade moves the nodes, one by one. A DaemonSet that is not wanted is retired meanwhile, and goes with its
//!    last pod.
//! 3. If one is left, it selects every node again, and the labels go.

mod change;
mod placement;

use std::collections::BTreeSet;

use flotilla_core::shapes::json::text;
use flotilla_core::{Class, Context, Problem, kind};
use serde_json::Value;

use self::change::Change;
use super::pools::Wanted;
use super::rollout::{self, Rollout};
use crate::driver::{
    DriverKind, DriverNode, DriverSet, Drivers, Labelling, Layout, Target, Templates, assignment,
    taints,
};
use crate::plan::{Plan, Pods};

pub struct Transition<'a> {
    pub layout: Layout,
    /// Why some node gets no driver.
    fault: Option<Problem>,
    /// How many nodes have their driver by our label, or are about to.
    assigned: i64,
    new: Vec<Value>,
    changes: Vec<Change<'a>>,
}

impl<'a> Transition<'a> {
    /// `nodes` are those that have this kind of driver now.
    pub fn new(
        kind: DriverKind,
        Wanted {
            mut manifests,
            mut targets,
            is_divided,
            tolerations,
            fault,
        }: Wanted,
        drivers: &'a Drivers,
        nodes: &[&DriverNode],
        context: &Context<'_>,
    ) -> Self {
        // A node that has another resource's driver keeps it, until it can have ours.
        let own = nodes
            .iter()
            .filter(|it| it.role.is_managed && !it.is_foreign);
        for node in own.filter(|node| node.evicts(&tolerations)) {
            // If only the policy's new tolerations would evict the pod, the upgrade removes it when the node is idle.
            let present = node
                .current
                .as_deref()
                .and_then(|current| drivers.set(current));
            if present.is_none_or(|set| !node.evicts(&set.pod().tolerations)) {
                targets.insert(node.name().to_owned(), Target::Nowhere);
            }
        }
        manifests
            .iter_mut()
            .filter(|_| kind != DriverKind::Gpu)
            .for_each(placement::note_spelling);
        let mut layout = Layout {
            targets,
            ..Layout::default()
        };
        let name = |manifest: &Value| text(&manifest["metadata"]["name"]).to_owned();
        let needs_assignment = |node: &&DriverNode| match (layout.target(node), &node.current) {
            _ if !node.is_on => false,
            _ if node.is_foreign => true,
            _ if !node.is_wanted => node.label().is_some(),
            (_, None) | (Target::Undecided, _) => false,
            (target, Some(current)) => *target != Target::DaemonSet(current.clone()),
        };
        let is_divided = is_divided
            || nodes.iter().any(needs_assignment)
            || drivers.sets(kind).any(|set| {
                manifests
                    .iter()
                    .all(|manifest| name(manifest) != set.name())
            });
        let is_refused = |manifest: &Value| {
            context.is_refused(
                kind::DAEMON_SET,
                text(&manifest["metadata"]["namespace"]),
                &name(manifest),
            )
        };
        let is_refused = manifests.iter().any(is_refused);

        let (mut known, mut new): (Vec<_>, Vec<_>) = manifests
            .into_iter()
            .partition(|manifest| drivers.set(&assignment(&name(manifest))).is_some());
        new.iter_mut()
            .filter(|_| is_divided)
            .for_each(placement::narrow);
        let change = |set: &'a DriverSet| {
            let place = known.iter().position(|it| name(it) == set.name());
            let manifest = place.map(|place| known.remove(place));
            let own = nodes
                .iter()
                .copied()
                .filter(|node| node.current.as_ref() == Some(&set.assignment));
            Change::new(
                set,
                manifest,
                is_divided,
                &own.collect::<Vec<_>>(),
                &layout,
                drivers,
                context.now(),
            )
        };
        let changes: Vec<Change<'a>> = drivers.sets(kind).map(change).collect();

        let is_settled = new.is_empty() && changes.iter().all(|change| change.is_made);
        if !is_settled && is_refused {
            layout.targets.clear();
        } else {
            layout.templates = if is_settled {
                Templates::Settled
            } else {
                Templates::Changing
            };
            let is_wide = drivers
                .sets(kind)
                .all(|set| !set.is_narrowed() && set.is_observed);
            layout.labelling = match (is_divided, is_wide) {
                (true, _) => Labelling::Set,
                (false, true) => Labelling::Remove,
                (false, false) => Labelling::Leave,
            };
        }
        layout.changing = changes
            .iter()
            .filter_map(|it| Some((it.set.assignment.clone(), it.changes_by?)))
            .collect();
        let gets_pod = |node: &&&DriverNode| {
            node.is_on
                && matches!(layout.target(node), Target::DaemonSet(_))
                && node
                    .taints
                    .iter()
                    .all(|taint| !taints::prevents_scheduling(taint, &tolerations))
        };
        let assigned = nodes
            .iter()
            .filter(|_| is_divided)
            .filter(gets_pod)
            .map(|node| node.count as i64)
            .sum();
        Self {
            layout,
            fault,
            assigned,
            new,
            changes,
        }
    }

    /// `upgrade` is why the upgrade is not done, if it is not.
    pub fn rollout(
        &self,
        upgrade: Option<Problem>,
        drivers: &Drivers,
        context: &Context<'_>,
    ) -> Rollout {
        let mut pods = Pods::default();
        let mut is_complete = self.layout.templates == Templates::Settled;
        for set in self.wanted_sets() {
            let counted = Pods::of(&set.object);
            is_complete &= counted.ready >= counted.desired;
            pods = pods
                + Pods {
                    updated: drivers.current_pods(set),
                    ..counted
                };
        }
        // A DaemonSet's status is current for its spec, and may yet lack a node that has only just been labelled.
        is_complete &= pods.desired >= self.assigned;
        let refusal = self
            .wanted_sets()
            .find_map(|set| rollout::check_admission(&set.object, context).err());
        let obstacle = refusal
            .or(self.fault.clone())
            .or(upgrade)
            .or_else(|| self.awaited());
        Rollout {
            pods: Some(pods),
            obstacle: obstacle.or_else(|| (!is_complete).then(|| pods.shortfall())),
        }
    }

    fn wanted_sets(&self) -> impl Iterator<Item = &DriverSet> {
        self.changes
            .iter()
            .filter(|change| change.is_wanted())
            .map(|change| change.set)
    }

    /// Why a change is not made yet, if that takes long enough to tell.
    fn awaited(&self) -> Option<Problem> {
        let message = self.changes.iter().find_map(Change::awaited)?;
        Some(Problem::new(Class::Progressing, "InputSettling", message))
    }

    /// Returns the manifests to apply. `held` are the DaemonSets that must go on making the driver that they make now.
    pub fn carry_out(self, held: &BTreeSet<String>, plan: &mut Plan) -> Vec<Value> {
        let changed = self.changes.into_iter().filter_map(|change| {
            let is_held = held.contains(&change.set.assignment);
            change.carry_out(is_held, plan)
        });
        changed.chain(self.new).collect()
    }

    /// For a DaemonSet of which its resource says nothing for now.
    pub fn leave(set: &DriverSet, plan: &mut Plan) {
        plan.patch(&set.object.meta, &change::nothing_pending());
        plan.keep(&set.object.meta);
    }
}
