//! Plans without writing to a cluster, for `render`, `diff` and tests.

mod edits;
mod forecast;
mod inputs;
mod inspected;
mod manifest;
mod members;
mod memory_writer;
mod overlay;
mod preview;
mod simulation;
#[cfg(test)]
mod tests;

pub(crate) use self::edits::Edit;
pub(crate) use self::forecast::Forecast;
pub(crate) use self::inspected::inspected_cache;
pub(crate) use self::manifest::Manifest;
pub(crate) use self::overlay::PLACEHOLDER_UID;
pub use self::preview::Preview;
pub(crate) use self::simulation::Simulation;
