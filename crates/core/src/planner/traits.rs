//! The trait that a controller implements.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::context::Context;
use super::declaration::Declaration;
use super::plan::Plan;
use super::status;
use super::status::Outcome;
use crate::k8s::{Health, Key, Problem};

/// The logic of a controller. `plan` and `status` are pure.
pub trait Planner: Send + Sync + 'static {
    /// The resource's fields beside `metadata`, which is in [`Context::resource`].
    type Resource: DeserializeOwned;

    fn declare(&self) -> Declaration;

    /// Says what should be true. After an error nothing is written but the status, so what runs keeps running.
    fn plan(&self, resource: &Self::Resource, context: &Context<'_>) -> Result<Plan, Problem>;

    /// Turns the outcome of a pass into a merge patch for the status. Override it only for an API that has a
    /// convention of its own. It also runs for a resource that could not be decoded.
    fn status(&self, outcome: &Outcome<'_>) -> Value {
        status::standard(outcome)
    }

    /// Tells how a pass ended, or with `None` that the resource is gone, for the series in [`Declaration::metrics`].
    fn record(&self, _resource: &Key, _health: Option<&Health>) {}
}
