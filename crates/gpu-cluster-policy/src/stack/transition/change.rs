//! The next step for one DaemonSet that exists.

use flotilla_core::marks::TEMPLATE;
use flotilla_core::names;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::placement;
use crate::driver::{
    DriverNode, DriverSet, Drivers, Layout, MAX_HOLD, PENDING, Target, digest_of, retirement,
};
use crate::plan::Plan;
use crate::template::normalized;
use crate::views::{self, PodSpec};

/// The DaemonSet controller has a cache of its own, which must have the nodes' labels before it has the selector.
const LABEL_SETTLING: SignedDuration = SignedDuration::from_secs(3);
/// A recreated ConfigMap is often empty for a moment, and a change to its keys would reinstall the driver.
const INPUT_SETTLING: SignedDuration = SignedDuration::from_secs(15);

pub struct Change<'a> {
    pub set: &'a DriverSet,
    /// It is as it should be, and its controller has seen that.
    pub is_made: bool,
    /// Its next pod is to be another driver, or none. That can wait for a node until this time.
    pub changes_by: Option<Timestamp>,
    step: Step,
    /// What no manifest holds: its scheduling gate, and the selector of one that is not wanted.
    patch: Value,
    pending: String,
    /// The change is recorded in the annotation, and is made only after a settling time.
    is_announced: bool,
    requeue_at: Option<Timestamp>,
}

enum Step {
    Apply(Value),
    /// The keys of this ConfigMap have only just changed.
    AwaitInput(String),
    Keep,
    Delete,
}

impl<'a> Change<'a> {
    /// `manifest` is there if it is wanted, and `nodes` are those that have their driver from it.
    pub fn new(
        set: &'a DriverSet,
        manifest: Option<Value>,
        is_divided: bool,
        nodes: &[&DriverNode],
        layout: &Layout,
        drivers: &Drivers,
        now: Timestamp,
    ) -> Self {
        let fingerprint = manifest
            .as_ref()
            .and_then(|it| it["metadata"]["annotations"][TEMPLATE].as_str());
        let is_applied = manifest.is_none() || fingerprint == set.object.annotation(TEMPLATE);
        let is_labelled = nodes
            .iter()
            .all(|node| node.label() == Some(&set.assignment));
        let token = names::fingerprint(&json!([fingerprint, is_labelled || set.is_narrowed()]));
        let pending = set.pending().filter(|(pending, _)| *pending == token);
        let since = pending.map_or(now, |(_, since)| since);
        let after = |wait| since.checked_add(wait).unwrap_or(now);

        let needs_narrowing = is_divided && !set.is_narrowed();
        let is_placed =
            !needs_narrowing || nodes.is_empty() || (is_labelled && now >= after(LABEL_SETTLING));
        // Nodes of which we cannot tell what they should have keep their DaemonSet as it is.
        let has_undecided_nodes = nodes
            .iter()
            .any(|it| it.is_wanted && *layout.target(it) == Target::Undecided);
        let is_retired = manifest.is_none() && (!has_undecided_nodes || set.is_retired());
        let mut change = Self {
            set,
            is_made: is_applied
                && set.is_observed
                && is_divided == set.is_narrowed()
                && is_retired == set.is_retired(),
            changes_by: (is_retired != set.is_retired()).then(|| after(MAX_HOLD)),
            step: Step::Keep,
            patch: if manifest.is_none() && is_placed {
                placement::narrowing(set)
            } else {
                json!({})
            },
            pending: format!("{token} {}", since.as_second()),
            is_announced: needs_narrowing && is_labelled && !nodes.is_empty(),
            requeue_at: (!is_placed && is_labelled).then(|| after(LABEL_SETTLING)),
        };
        if is_placed {
            change.patch["spec"]["template"]["spec"]["schedulingGates"] = retirement(is_retired);
        }
        let Some(mut manifest) = manifest else {
            if !has_undecided_nodes && is_labelled && !drivers.has_pods(set) {
                change.step = Step::Delete;
            }
            return change;
        };

        if !is_applied {
            let template = &manifest["spec"]["template"];
            let planned: PodSpec = views::of_manifest(&template["spec"]);
            if let Some(config_map) = planned.config_map_with_other_keys(set.pod()) {
                change.is_announced = true;
                if now < after(INPUT_SETTLING) {
                    return Self {
                        step: Step::AwaitInput(config_map.to_owned()),
                        requeue_at: Some(after(INPUT_SETTLING)),
                        changes_by: None,
                        patch: json!({}),
                        ..change
                    };
                }
            }
            let keeps_driver = set.digest.is_some() && set.digest.as_deref() == digest_of(&planned);
            if !keeps_driver && normalized(template) != normalized(&set.template().json) {
                change.changes_by = Some(after(MAX_HOLD));
            }
        }
        match (is_placed, is_divided) {
            (false, _) => placement::keep_selection(&mut manifest, set),
            (true, true) => placement::narrow(&mut manifest),
            (true, false) => {}
        }
        placement::keep_tolerations(&mut manifest, set, nodes);
        placement::prevent_rolling(&mut manifest, set, drivers.would_roll(set));
        Self {
            step: Step::Apply(manifest),
            ..change
        }
    }

    pub fn is_wanted(&self) -> bool {
        matches!(self.step, Step::Apply(_) | Step::AwaitInput(_))
    }

    pub fn awaited(&self) -> Option<String> {
        let Step::AwaitInput(config_map) = &self.step else {
            return None;
        };
        let (name, seconds) = (self.set.name(), INPUT_SETTLING.as_secs());
        Some(format!(
            "ConfigMap {config_map} has other keys, and DaemonSet {name} follows once they have stood for {seconds} s"
        ))
    }

    /// Returns the manifest to apply, if any.
    pub fn carry_out(self, is_held: bool, plan: &mut Plan) -> Option<Value> {
        let object = &self.set.object.meta;
        self.awaited()
            .into_iter()
            .for_each(|awaited| plan.diff_note(awaited));
        self.requeue_at
            .into_iter()
            .for_each(|time| plan.requeue_at(time));
        plan.keep(object);
        let (step, mut patch) = if is_held {
            (Step::Keep, json!({}))
        } else {
            (self.step, self.patch)
        };
        if let Step::Delete = step {
            plan.delete(object);
            return None;
        }
        // The mark stays until the change is seen to be made, so that a write that fails does not start the wait anew.
        let is_pending = self.is_announced
            || is_held
            || (self.changes_by.is_some() && object.annotation(PENDING).is_some());
        patch["metadata"]["annotations"][PENDING] = is_pending.then_some(self.pending).into();
        plan.patch(object, &patch);
        if let Step::Apply(manifest) = step {
            Some(manifest)
        } else {
            None
        }
    }
}

pub fn nothing_pending() -> Value {
    json!({"metadata": {"annotations": {PENDING: null}}})
}
