//! What both APIs share: pod specs, Deployments and Services, and the ownership of children and their names.

pub mod backend;
pub mod children;
pub mod claim;
pub mod deployment;
pub mod limits;
mod pod_spec;
pub mod service;

use flotilla_core::Object;
pub use flotilla_core::diagnosis;
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;

pub use self::pod_spec::PodSpec;

/// Adds `seconds` to `start`. The result saturates, so a huge delay never ends.
pub fn after(start: Timestamp, seconds: i64) -> Timestamp {
    start
        .checked_add(SignedDuration::from_secs(seconds.max(0)))
        .unwrap_or(Timestamp::MAX)
}

/// Decodes an object that may hold anything, as a permissive CRD allows. One that does not fit reads as empty, so that
/// it fails no plan and, if it is a child, is repaired.
pub fn view_or_default<T: DeserializeOwned + Default>(object: &Object) -> T {
    object.decode().unwrap_or_default()
}
