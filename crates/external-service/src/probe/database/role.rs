//! What a server says of itself, and whether that passes.

use crate::api::Role;
use crate::probe::failure::Failure;
use crate::probe::settings::DatabaseCheck;

#[derive(Debug, PartialEq)]
pub enum ServerRole {
    Primary,
    /// The lag is in seconds. It is `None` if it is unknown, or was not asked for.
    Replica {
        lag: Option<f64>,
    },
    /// It takes no writes because of a setting, and follows no primary.
    ReadOnly,
    /// It asks for a password that we do not have, so it is up.
    AsksForPassword,
}

impl ServerRole {
    pub fn judge(&self, check: &DatabaseCheck) -> Result<(), Failure> {
        let other = |cause| Err(Failure::OtherRole(cause));
        match (self, check.role, check.max_lag_seconds) {
            (Self::AsksForPassword, Role::Any, None) => Ok(()),
            (Self::AsksForPassword, ..) => Err(Failure::no_verdict(
                "the server asks for a password, and the probe has none",
            )),
            (Self::Primary, Role::Replica, _) => other("answers as a primary"),
            (Self::Replica { .. }, Role::Primary, _) => other("answers as a replica"),
            (Self::ReadOnly, Role::Primary | Role::Replica, _) => {
                other("is read-only by a setting")
            }
            (Self::Replica { lag: None }, _, Some(_)) => Err("the lag is unknown".into()),
            // The cause has no figure, which would change with each probe.
            (Self::Replica { lag: Some(lag) }, _, Some(limit)) if *lag > f64::from(limit) => {
                Err(format!("lags by more than {limit} s").into())
            }
            _ => Ok(()),
        }
    }
}

/// Reads a number of seconds.
pub fn seconds(text: &[u8]) -> Option<f64> {
    let seconds: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    seconds.is_finite().then_some(seconds)
}
