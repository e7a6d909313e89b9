//! The trait that a controller implements.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::Context;
use super::declaration::Declaration;
use super::plan::Plan;
use super::status::Outcome;
use crate::k8s::Problem;

/// The logic of a controller. `plan` and `status` are pure.
pub trait Planner: Send + Sync + 'static {
    /// The resource's fields beside `metadata`, which is in [`Context::resource`].
    type Resource: DeserializeOwned;

    /// What a plan reports in the status, or `()` if conditions say it all. It is sent as a merge patch, so `None` removes
    /// a field. The default is used when there is no plan, and should leave every [`Field`](super::status::Field) alone.
    type Status: Clone + Default + Serialize + Send + Sync + 'static;

    fn declare(&self) -> Declaration;

    /// Says what should be true. After an error nothing is written but the status, so what runs keeps running.
    fn plan(
        &self,
        resource: &Self::Resource,
        context: &Context<'_>,
    ) -> Result<Plan<Self::Status>, Problem>;

    /// Completes the planned status with the outcome of the plan's writes. Override it only for an API that has a
    /// convention of its own. It also runs for a resource that could not be decoded.
    fn status(&self, planned: Self::Status, outcome: &Outcome<'_>) -> impl Serialize {
        outcome.with_conditions(planned, outcome.standard_conditions())
    }
}
