//! Plans the Service of an ExternalService, the addresses behind it, and the routes to it.

mod active;
mod backend_state;
mod children;
mod cluster_ranges;
mod guard;
mod notes;
mod observed;
mod planner;
mod pool;
mod probing;
mod report;
mod routes;
mod service;
mod sizes;
mod slices;
mod states;
mod survey;
#[cfg(test)]
mod tests;
mod views;

pub use self::guard::Rules;
pub use self::planner::ExternalServicePlanner;
pub use self::probing::Environment;
pub use self::survey::{Finding, Survey};
