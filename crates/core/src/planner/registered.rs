//! A planner without its types, and guarded against its panics.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::Value;

use super::context::Context;
use super::declaration::Declaration;
use super::plan::{AnyPlan, AnyStatus};
use super::status::Outcome;
use super::traits::Planner;
use crate::k8s::{Health, Key, Kind, Problem, reason};

/// A [`Planner`] without its types, so that the engine is compiled once.
trait Untyped: Send + Sync {
    fn plan(&self, context: &Context<'_>) -> Result<AnyPlan, Problem>;
    fn status(&self, planned: &AnyStatus, outcome: &Outcome<'_>) -> serde_json::Result<Value>;
}

impl<P: Planner> Untyped for P {
    fn plan(&self, context: &Context<'_>) -> Result<AnyPlan, Problem> {
        let resource = context.resource();
        // A planner that holds finalizers must be able to release them, so it gets the fields that could be parsed.
        let readable = || {
            resource
                .deleting
                .then(|| serde_json::from_value(resource.body()).ok())
                .flatten()
        };
        let resource = resource
            .decode()
            .or_else(|problem| readable().ok_or(problem))?;
        Ok(Planner::plan(self, &resource, context)?.map_status(AnyStatus::new))
    }

    fn status(&self, planned: &AnyStatus, outcome: &Outcome<'_>) -> serde_json::Result<Value> {
        serde_json::to_value(Planner::status(self, planned.typed(), outcome))
    }
}

/// A planner as the engine holds it. A panic in it becomes a problem of the one resource that caused it.
pub struct Registered {
    pub(crate) declaration: Declaration,
    planner: Box<dyn Untyped>,
}

impl Registered {
    pub fn new(planner: impl Planner) -> Self {
        Self {
            declaration: planner.declare(),
            planner: Box::new(planner),
        }
    }

    pub(crate) fn plan(&self, context: &Context<'_>) -> Result<AnyPlan, Problem> {
        let plan = guarded(|| self.planner.plan(context))?;
        let mut plan = context.deferred.take().map_or(plan, Err)?;
        if !plan.finalizers.is_empty() && !self.declaration.holds_finalizers {
            // No plan would run during a deletion, so the finalizer would never come off.
            let message = "the planner sets a finalizer without declaring that it holds any";
            return Err(Problem::terminal(reason::INTERNAL_ERROR, message));
        }
        plan.edit_finalizers(context.resource());
        plan.children
            .iter()
            .for_each(|child| context.note_orphan(child.id(context.resource())));
        plan.avoided = context.avoided.take();
        Ok(plan)
    }

    pub(crate) fn status(
        &self,
        planned: &AnyStatus,
        outcome: &Outcome<'_>,
    ) -> Result<Value, Problem> {
        guarded(|| self.planner.status(planned, outcome))?
            .map_err(|error| Problem::terminal(reason::INTERNAL_ERROR, error.to_string()))
    }

    /// Tells the controller's metrics how a pass ended, or with `None` that the resource is gone.
    pub(crate) fn record(&self, resource: &Key, health: Option<&Health>) {
        if let Some(metrics) = &self.declaration.metrics {
            metrics.reconciled(resource, health);
        }
    }
}

fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, Problem> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| {
        Problem::terminal(
            reason::INTERNAL_ERROR,
            "the controller has a bug that this resource triggers; its log has the details",
        )
    })
}

/// Finds the planner of `kind`.
pub(crate) fn planner_of<'a>(planners: &'a [Registered], kind: &Kind) -> Option<&'a Registered> {
    planners
        .iter()
        .find(|planner| planner.declaration.kind() == kind)
}
