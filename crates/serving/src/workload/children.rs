//! Finds a resource's children, and adopts those that a restore or an orphaning delete has left without an owner.
//!
//! A kind that is missing or forbidden has no objects here. The engine reports that when a plan applies one.

use flotilla_core::{Cached, Context, Kind, Plan, Problem, Source};
use serde::de::DeserializeOwned;

use super::after;

/// The reason of a restored resource whose workload has not been restored yet.
pub const AWAITING_RESTORE: &str = "AwaitingRestore";
/// How long to wait for a restored workload when a new one would run something that must not run.
pub const RESTORE_SECONDS: i64 = 600;
/// The labels that Velero adds to what it restores start with this.
pub const VELERO: &str = "velero.io/";

/// The metadata of the children of `kind`, whichever view they are declared with.
pub fn of(kind: &'static Kind) -> Source {
    Source::children(kind)
}

pub fn all<T: DeserializeOwned + 'static>(
    source: &Source<T>,
    context: &Context<'_>,
) -> Vec<Cached<T>> {
    context.optional(|| context.children(source)).value
}

/// The child of this name. Unlike [`Context::child`], it adopts nothing.
pub fn owned<T: DeserializeOwned + 'static>(
    source: &Source<T>,
    name: &str,
    context: &Context<'_>,
) -> Option<Cached<T>> {
    all(source, context)
        .into_iter()
        .find(|child| child.name() == name)
}

/// The object of this name that has our label, whoever owns it.
pub fn labelled<T: DeserializeOwned + 'static>(
    source: &Source<T>,
    name: &str,
    context: &Context<'_>,
) -> Option<Cached<T>> {
    context
        .optional(|| context.get(source, context.resource().namespace(), name))
        .value
}

/// The child of this name. Servings and Operations put the same label on their children, so one without an owner is
/// adopted only if `was_made_for_resource` agrees.
pub fn adopt<T: DeserializeOwned + 'static>(
    source: &Source<T>,
    name: &str,
    was_made_for_resource: impl Fn(&Cached<T>) -> bool,
    context: &Context<'_>,
) -> Option<Cached<T>> {
    owned(source, name, context).or_else(|| {
        labelled(source, name, context)
            .filter(|found| !context.resource().deleting && was_made_for_resource(found))?;
        context.optional(|| context.child(source, name)).value
    })
}

/// As [`adopt`], but fails if the kind cannot be listed.
pub fn require<T: DeserializeOwned + 'static>(
    source: &Source<T>,
    name: &str,
    was_made_for_resource: impl Fn(&Cached<T>) -> bool,
    context: &Context<'_>,
) -> Result<Option<Cached<T>>, Problem> {
    context.children(&of(source.kind()))?;
    Ok(adopt(source, name, was_made_for_resource, context))
}

/// A restore can create a resource before its workload. Returns a plan that waits for the workload, until the resource is
/// `seconds` old.
pub fn await_restore<S: Default>(
    kind: &Kind,
    name: &str,
    seconds: i64,
    why: &str,
    context: &Context<'_>,
) -> Option<Plan<S>> {
    let end =
        Some(after(context.resource().created()?, seconds)).filter(|end| context.now() < *end)?;
    let message = format!("waiting up to {seconds} s for {kind} {name} to be restored, as {why}");
    let mut plan = Plan::unchanged(Problem::waiting(AWAITING_RESTORE, message));
    plan.requeue_at(end);
    Some(plan)
}
