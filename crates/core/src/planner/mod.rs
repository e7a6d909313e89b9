//! All that a controller's author sees. No I/O.

mod call;
mod child;
mod cluster_set;
mod context;
mod declaration;
pub mod diagnosis;
mod finalizers;
mod gauge;
mod metrics;
mod observer;
mod optional;
mod plan;
mod registered;
pub mod status;
#[cfg(test)]
mod tests;
mod traits;

pub use self::call::Call;
pub use self::child::Child;
pub(crate) use self::child::Precondition;
pub use self::cluster_set::{ClusterSet, Export};
pub use self::context::Context;
pub(crate) use self::context::{LastWrite, LastWrites};
pub use self::declaration::Declaration;
pub(crate) use self::declaration::cache_for;
pub(crate) use self::finalizers::Finalizers;
pub use self::gauge::Gauge;
pub(crate) use self::gauge::{Sample, expose};
pub use self::metrics::Metrics;
pub(crate) use self::observer::{Observations, ObserverTask, Spawner};
pub use self::observer::{Observer, Publisher, Subscription, Wake};
pub use self::optional::{Availability, Optional};
pub(crate) use self::plan::{Action, AnyPlan, AnyStatus};
pub use self::plan::{Notice, Plan};
pub use self::registered::Registered;
pub(crate) use self::registered::planner_of;
pub(crate) use self::status::{Failure, Outcome};
pub use self::traits::Planner;
