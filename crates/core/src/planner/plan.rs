//! What a planner returns: everything that should be true of one resource, as data.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::child::Child;
use super::finalizers::Finalizers;
use super::gauge::{Gauge, Sample};
use super::observer::TaskKey;
use crate::k8s::shapes::json::{drop_nulls, effective_patch};
use crate::k8s::{Health, Id, Kind, Object, Problem};

/// What an Event says.
#[derive(Clone, Debug)]
pub struct Notice {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

/// A write that is not an apply. Each is bound to the very object that the planner saw.
#[derive(Clone, Debug)]
pub(crate) enum Action {
    Edit(Arc<Object>, Value, Option<Notice>),
    Delete(Arc<Object>),
    Evict(Arc<Object>),
}

/// A [`Call`](super::Call) as a plan lists it.
#[derive(Clone, Debug)]
pub(crate) struct PlannedCall {
    pub task: TaskKey,
    pub description: String,
}

/// Any child of the resource that a plan neither applies nor keeps is deleted.
#[derive(Clone, Debug)]
pub struct Plan<S = ()> {
    /// What the resource's health is if the plan's writes are accepted.
    pub health: Health,
    /// See [`Planner::Status`](super::Planner::Status).
    pub status: S,
    pub(crate) children: Vec<Child>,
    pub(crate) kept: BTreeSet<Id>,
    pub(crate) kept_parts: BTreeSet<&'static str>,
    pub(crate) keeps_all: bool,
    /// The places that the planner asked about and found taken. The executor goes on remembering those.
    pub(crate) avoided: BTreeSet<Id>,
    pub(crate) actions: Vec<Action>,
    pub(crate) calls: Vec<PlannedCall>,
    pub(crate) finalizers: Finalizers,
    finalizer_notice: Option<Notice>,
    pub(crate) warnings: Vec<Problem>,
    pub(crate) announcements: Vec<Notice>,
    pub(crate) reports_at_once: bool,
    pub(crate) samples: Vec<Sample>,
    pub(crate) consequences: Vec<String>,
    pub(crate) notes: Vec<String>,
    pub(crate) requeue_at: Option<Timestamp>,
}

/// A plan as the engine holds it, which is the same type for every planner.
pub(crate) type AnyPlan = Plan<AnyStatus>;

/// A planner's status without its type.
#[derive(Clone, Debug, Default)]
pub(crate) struct AnyStatus {
    typed: Option<Arc<dyn Any + Send + Sync>>,
    /// The fields as a merge patch, or null if there are none.
    pub fields: Value,
}

impl AnyStatus {
    pub fn new(status: impl Serialize + Send + Sync + 'static) -> Self {
        Self {
            fields: serde_json::to_value(&status).unwrap_or_default(),
            typed: Some(Arc::new(status)),
        }
    }

    /// Returns what was given to [`Self::new`], or the default if the planner made no plan.
    pub fn typed<S: Clone + Default + 'static>(&self) -> S {
        let typed = self.typed.as_ref().and_then(|typed| typed.downcast_ref());
        typed.cloned().unwrap_or_default()
    }
}

impl<S: Default> Default for Plan<S> {
    fn default() -> Self {
        Self::new(Health::ready("Reconciled", ""))
    }
}

impl<S: Default> Plan<S> {
    pub fn new(health: impl Into<Health>) -> Self {
        Self {
            health: health.into(),
            children: Vec::new(),
            kept: BTreeSet::new(),
            kept_parts: BTreeSet::new(),
            keeps_all: false,
            avoided: BTreeSet::new(),
            actions: Vec::new(),
            calls: Vec::new(),
            finalizers: Finalizers::default(),
            finalizer_notice: None,
            status: S::default(),
            warnings: Vec::new(),
            announcements: Vec::new(),
            reports_at_once: false,
            samples: Vec::new(),
            consequences: Vec::new(),
            notes: Vec::new(),
            requeue_at: None,
        }
    }

    /// A plan that changes nothing, for a resource that cannot be served or needs no more.
    pub fn unchanged(health: impl Into<Health>) -> Self {
        Self {
            keeps_all: true,
            ..Self::new(health)
        }
    }
}

impl<S> Plan<S> {
    pub(crate) fn map_status<T>(self, map: impl FnOnce(S) -> T) -> Plan<T> {
        Plan {
            health: self.health,
            status: map(self.status),
            children: self.children,
            kept: self.kept,
            kept_parts: self.kept_parts,
            keeps_all: self.keeps_all,
            avoided: self.avoided,
            actions: self.actions,
            calls: self.calls,
            finalizers: self.finalizers,
            finalizer_notice: self.finalizer_notice,
            warnings: self.warnings,
            announcements: self.announcements,
            reports_at_once: self.reports_at_once,
            samples: self.samples,
            consequences: self.consequences,
            notes: self.notes,
            requeue_at: self.requeue_at,
        }
    }

    pub fn apply(&mut self, child: Child) {
        self.children.push(child);
    }

    /// Leaves an existing child as it is.
    pub fn keep(&mut self, child: &Object) {
        self.kept.insert(child.id());
    }

    /// Leaves the children of a part as they are, and those that have no part yet, which could belong to it.
    pub fn keep_part(&mut self, part: &'static str) {
        self.kept_parts.insert(part);
    }

    /// Leaves every child that the plan does not apply as it is.
    pub fn keep_all(&mut self) {
        self.keeps_all = true;
    }

    pub(crate) fn keeps(&self, child: &Object) -> bool {
        self.keeps_all || child.is_in_any_of(&self.kept_parts) || self.kept.contains(&child.id())
    }

    /// Merge-patches an object that is not ours, unless it already agrees or has changed since the planner saw it.
    /// Its view must have the fields that the patch names.
    pub fn patch(&mut self, object: &Object, patch: &Value) {
        self.push_edit(object, patch, None);
    }

    /// Patches an object as [`Self::patch`] does, and then publishes an Event on it.
    pub fn patch_with_event(&mut self, object: &Object, patch: &Value, notice: Notice) {
        self.push_edit(object, patch, Some(notice));
    }

    fn push_edit(&mut self, object: &Object, patch: &Value, notice: Option<Notice>) {
        if let Some(changes) = effective_patch(&object.to_value(), patch) {
            self.actions
                .push(Action::Edit(Arc::new(object.clone()), changes, notice));
        }
    }

    /// Says whether the resource is to have a finalizer. The change is one write with the plan's patch of the
    /// resource, and is sent before any child is applied.
    ///
    /// The planner must declare that it [holds finalizers](super::Declaration::holds_finalizers).
    pub fn finalizer(&mut self, name: &'static str, held: bool) {
        self.finalizers.set(name, held);
    }

    /// As [`Self::finalizer`], and publishes an Event once the resource's finalizers have changed.
    pub fn finalizer_with_event(&mut self, name: &'static str, held: bool, notice: Notice) {
        self.finalizer(name, held);
        self.finalizer_notice = Some(notice);
    }

    /// Turns the finalizers into an edit. It joins an existing edit of the resource, as a second would conflict.
    pub(crate) fn edit_finalizers(&mut self, resource: &Object) {
        let Some(change) = self.finalizers.patch_for(resource) else {
            return;
        };
        let notice = self.finalizer_notice.take();
        let existing = self.actions.iter_mut().find(
            |action| matches!(action, Action::Edit(object, ..) if object.id() == resource.id()),
        );
        if let Some(Action::Edit(_, patch, own_notice)) = existing {
            json_patch::merge(patch, &change);
            *own_notice = own_notice.take().or(notice);
        } else {
            self.push_edit(resource, &change, notice);
        }
    }

    /// Deletes an object before anything is applied, as an old child that blocks the new one needs.
    pub fn delete(&mut self, object: &Object) {
        self.actions.push(Action::Delete(Arc::new(object.clone())));
    }

    /// Evicts a pod, within its disruption budget.
    pub fn evict(&mut self, pod: &Arc<Object>) {
        self.actions.push(Action::Evict(pod.clone()));
    }

    pub fn measure(&mut self, gauge: &'static Gauge, labels: &[&str], value: impl TryInto<i64>) {
        self.samples.push(gauge.sample(labels, value));
    }

    /// Says something in a Warning Event, once, without making the resource unready.
    pub fn warn(&mut self, reason: &'static str, message: impl Into<String>) {
        self.warnings.push(Problem::waiting(reason, message));
    }

    /// Publishes an Event once this plan's status is stored. Use it for a difference between that status and the last,
    /// which no later plan sees.
    pub fn announce(&mut self, notice: Notice) {
        self.announcements.push(notice);
    }

    /// Has the status written in this pass, even while urgent passes wait. Use it where a later plan could do harm by
    /// going on from the status that this one replaces.
    pub fn report_at_once(&mut self) {
        self.reports_at_once = true;
    }

    /// Says what will follow from this plan later on. Only `render` and `diff` show it.
    pub fn diff_note(&mut self, consequence: String) {
        self.consequences.push(consequence);
    }

    /// Says something that is no warning. `render` and `diff` print it as a comment.
    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// Plans again at `time`, or at an earlier time already asked for.
    pub fn requeue_at(&mut self, time: Timestamp) {
        self.requeue_at = Some(self.requeue_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// The manifests of its children of one kind, as the planner wrote them.
    pub fn manifests(&self, kind: &Kind) -> Vec<&Value> {
        self.children
            .iter()
            .filter(|child| child.kind == kind)
            .map(|child| &child.manifest)
            .collect()
    }

    /// The whole plan as a document, for people and snapshots to read. What is empty is left out.
    pub fn describe(&self) -> Value
    where
        S: Serialize,
    {
        let status = serde_json::to_value(&self.status).unwrap_or_default();
        let children = self.children.iter().map(|child| {
            let part = (!child.part.is_empty()).then_some(child.part);
            json!({"kind": child.kind.to_string(), "part": part, "stage": (child.stage > 0).then_some(child.stage), "manifest": child.manifest})
        });
        let actions = self.actions.iter().map(|action| match action {
            Action::Edit(object, patch, _) => {
                json!({"edit": object.id().to_string(), "patch": patch.to_string()})
            }
            Action::Delete(object) => json!({"delete": object.id().to_string()}),
            Action::Evict(pod) => json!({"evict": pod.id().to_string()}),
        });
        let parts = self.kept_parts.iter().map(|part| format!("part {part:?}"));
        let kept = self
            .kept
            .iter()
            .map(Id::to_string)
            .chain(parts)
            .chain(self.keeps_all.then(|| "everything".to_owned()));
        let non_empty = |list: Vec<Value>| (!list.is_empty()).then_some(list);
        let mut document = json!({
            "ready": self.health.problem().is_none(),
            "reason": self.health.reason(),
            "message": self.health.message(),
            "status": (status != json!({})).then_some(status),
            "children": non_empty(children.collect()),
            "kept": non_empty(kept.map(Value::from).collect()),
            "actions": non_empty(actions.collect()),
            "calls": non_empty(self.calls.iter().map(|call| call.description.as_str().into()).collect()),
            "warnings": non_empty(self.warnings.iter().map(|warning| warning.to_string().into()).collect()),
            "announcements": non_empty(self.announcements.iter().map(|it| format!("{}: {}", it.reason, it.message).into()).collect()),
            "reportsAtOnce": self.reports_at_once.then_some(true),
            "consequences": (!self.consequences.is_empty()).then_some(&self.consequences),
            "notes": (!self.notes.is_empty()).then_some(&self.notes),
            "requeueAt": self.requeue_at,
        });
        drop_nulls(&mut document);
        document
    }
}
