//! A planner without its resource type, and guarded against its panics.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::Value;

use super::context::Context;
use super::declaration::Declaration;
use super::plan::Plan;
use super::status::Outcome;
use super::traits::Planner;
use crate::k8s::{Health, Key, Kind, Problem, reason};

/// A [`Planner`] without its resource type, so that the engine is compiled once.
trait Untyped: Send + Sync {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Problem>;
    fn status(&self, outcome: &Outcome<'_>) -> Value;
    fn record(&self, resource: &Key, health: Option<&Health>);
}

impl<P: Planner> Untyped for P {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Problem> {
        let resource = context.resource();
        // A planner that holds finalizers must be able to release them, so it gets the fields that could be parsed.
        let readable = || {
            resource
                .deleting
                .then(|| serde_json::from_value(resource.body()).ok())
                .flatten()
        };
        Planner::plan(
            self,
            &resource
                .decode()
                .or_else(|problem| readable().ok_or(problem))?,
            context,
        )
    }

    fn status(&self, outcome: &Outcome<'_>) -> Value {
        Planner::status(self, outcome)
    }

    fn record(&self, resource: &Key, health: Option<&Health>) {
        Planner::record(self, resource, health);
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

    pub(crate) fn plan(&self, context: &Context<'_>) -> Result<Plan, Problem> {
        let plan = guarded(|| self.planner.plan(context))?;
        let plan = context.deferred.take().map_or(plan, Err)?;
        plan.children
            .iter()
            .for_each(|child| context.note_orphan(child.id(context.resource())));
        Ok(Plan {
            avoided: context.avoided.take(),
            ..plan
        })
    }

    pub(crate) fn status(&self, outcome: &Outcome<'_>) -> Result<Value, Problem> {
        guarded(|| self.planner.status(outcome))
    }

    pub(crate) fn record(&self, resource: &Key, health: Option<&Health>) {
        self.planner.record(resource, health);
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
