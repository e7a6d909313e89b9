//! Names a probe's field in an error.

use flotilla_core::Problem;

pub const FIELD: &str = "spec.readinessProbe";

pub fn invalid(field: &str, cause: impl std::fmt::Display) -> Problem {
    Problem::invalid(&format!("{FIELD}.{field}"), cause)
}
