//! What both APIs share: a pod's spec, the Deployment over it, and whose a child or a name is.

pub mod children;
pub mod claim;
pub mod deployment;
pub mod limits;
mod pod_spec;

pub use flotilla_core::diagnosis;
use jiff::{SignedDuration, Timestamp};

pub use self::pod_spec::PodSpec;

/// A time that is too far off to name is as good as never.
pub fn after(start: Timestamp, seconds: i64) -> Timestamp {
    start
        .checked_add(SignedDuration::from_secs(seconds.max(0)))
        .unwrap_or(Timestamp::MAX)
}
