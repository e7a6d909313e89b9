//! `activeBackends: One`: which single backend takes traffic. Nothing here reads a cluster.

mod choice;
mod record;
#[cfg(test)]
mod tests;

pub use self::choice::{ACTIVATE, Activation, Candidate, Choice, Obstacle, Selection};
pub use self::record::Record;
