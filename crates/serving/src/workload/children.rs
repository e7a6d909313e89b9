//! Finds a resource's children, and adopts those that a restore or an orphaning delete has left without an owner.
//!
//! A kind that is missing or forbidden has no objects here. The engine reports that when a plan applies one.

use std::sync::Arc;

use flotilla_core::{Context, Kind, Object, Plan, Problem};

use super::after;

/// The reason of a restored resource whose workload has not been restored yet.
pub const AWAITING_RESTORE: &str = "AwaitingRestore";
/// How long to wait for it where to make it afresh would run what must not run.
pub const RESTORE_SECONDS: i64 = 600;
/// The labels that Velero adds to what it restores start with this.
pub const VELERO: &str = "velero.io/";

pub fn all(kind: &'static Kind, context: &Context<'_>) -> Vec<Arc<Object>> {
    context.optional(|| context.children(kind)).value
}

/// The child of this name. Unlike [`Context::child`], it adopts nothing.
pub fn owned(kind: &'static Kind, name: &str, context: &Context<'_>) -> Option<Arc<Object>> {
    all(kind, context)
        .into_iter()
        .find(|child| child.name() == name)
}

/// The object of this name that has our label, whoever owns it.
pub fn labelled(kind: &'static Kind, name: &str, context: &Context<'_>) -> Option<Arc<Object>> {
    context
        .optional(|| context.get(kind, context.resource().namespace(), name))
        .value
}

/// The child of this name. Servings and Operations put the same label on their children, so one without an owner is
/// adopted only if `was_made_for_resource` agrees.
pub fn adopt(
    kind: &'static Kind,
    name: &str,
    was_made_for_resource: impl Fn(&Object) -> bool,
    context: &Context<'_>,
) -> Option<Arc<Object>> {
    owned(kind, name, context).or_else(|| {
        labelled(kind, name, context)
            .filter(|found| !context.resource().deleting && was_made_for_resource(found))?;
        context.optional(|| context.child(kind, name)).value
    })
}

/// As [`adopt`], but an error if the kind cannot be seen.
pub fn require(
    kind: &'static Kind,
    name: &str,
    was_made_for_resource: impl Fn(&Object) -> bool,
    context: &Context<'_>,
) -> Result<Option<Arc<Object>>, Problem> {
    context.children(kind)?;
    Ok(adopt(kind, name, was_made_for_resource, context))
}

/// A restore can bring a resource before its workload. Returns a plan that waits for that, unless its time is up.
pub fn await_restore(
    kind: &Kind,
    name: &str,
    seconds: i64,
    why: &str,
    context: &Context<'_>,
) -> Option<Plan> {
    let end =
        Some(after(context.resource().created?, seconds)).filter(|end| context.now() < *end)?;
    let message = format!("waiting up to {seconds} s for {kind} {name} to be restored, as {why}");
    let mut plan = Plan::unchanged(Problem::waiting(AWAITING_RESTORE, message));
    plan.requeue_at(end);
    Some(plan)
}
