//! Which probe runs, and with what: the one in the spec or the last good one, and its Secrets.

mod environment;
pub mod last_good;
mod secrets;

pub use self::environment::Environment;
