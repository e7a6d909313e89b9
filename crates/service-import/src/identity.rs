//! The controller's name, which is also in the label that marks an object as ours.

pub const NAME: &str = "service-import";
