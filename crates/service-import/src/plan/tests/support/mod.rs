//! Models in which the tests carry plans out and send requests.

pub mod gaps;
pub mod routed;
pub mod timeline;
