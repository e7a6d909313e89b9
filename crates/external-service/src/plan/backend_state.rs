//! The names, states and reasons that the status gives a backend, and that a later pass reads back.

use std::fmt;
use std::net::{AddrParseError, IpAddr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::api::BackendStatus;
use crate::probe::{ProbeResult, Readiness};

pub const NOT_PROBED_YET: &str = "not probed yet";
pub const NOT_RESOLVED_YET: &str = "not resolved yet";
/// The reason in the status of an address that waits for the guard.
pub const NOT_CHECKED_YET: &str =
    "not checked yet, as the cluster's own address ranges cannot be read";
/// The start of the reason of a backend that keeps its state, and of one that has never had a verdict.
const NO_VERDICT: &str = "no verdict: ";
const NO_VERDICT_YET: &str = "no verdict yet: ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Ready,
    NotReady,
    Standby,
    OtherRole,
    Conflict,
    Draining,
    Refused,
}

impl State {
    pub const ALL: [Self; 7] = [
        Self::Ready,
        Self::NotReady,
        Self::Standby,
        Self::OtherRole,
        Self::Conflict,
        Self::Draining,
        Self::Refused,
    ];

    pub fn name(self) -> &'static str {
        [
            "Ready",
            "NotReady",
            "Standby",
            "OtherRole",
            "Conflict",
            "Draining",
            "Refused",
        ][self as usize]
    }

    pub fn of(entry: &BackendStatus) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|state| state.name() == entry.state)
    }
}

/// The reason in the status of a backend with this result.
pub fn reason_for(result: &ProbeResult) -> Option<String> {
    match (&result.readiness, &result.no_verdict) {
        (Readiness::Pending, Some(cause)) => Some(format!("{NO_VERDICT_YET}{cause}")),
        (_, Some(cause)) => Some(format!("{NO_VERDICT}{cause}")),
        (Readiness::Pending, _) => Some(NOT_PROBED_YET.to_owned()),
        (Readiness::Ready, _) => None,
        (Readiness::OtherRole(cause) | Readiness::Failing(cause), _) => {
            cause.as_deref().map(str::to_owned)
        }
    }
}

/// The result that an entry of the status was written from, if it is of a backend that is probed.
pub fn result_in(entry: &BackendStatus) -> Option<ProbeResult> {
    let reason = entry.reason.as_deref();
    let after = |start| reason.and_then(|reason| reason.strip_prefix(start));
    let no_verdict = after(NO_VERDICT).or(after(NO_VERDICT_YET));
    let cause = reason.filter(|_| no_verdict.is_none()).map(Into::into);
    let readiness = match (State::of(entry), reason) {
        (Some(State::Refused), _) | (_, Some(NOT_CHECKED_YET)) => return None,
        _ if reason == Some(NOT_PROBED_YET) || after(NO_VERDICT_YET).is_some() => {
            Readiness::Pending
        }
        (Some(State::OtherRole), _) => Readiness::OtherRole(cause),
        (state, _) if cause.is_none() && state != Some(State::NotReady) => Readiness::Ready,
        _ => Readiness::Failing(cause),
    };
    Some(ProbeResult {
        readiness,
        no_verdict: no_verdict.map(Into::into),
        ..ProbeResult::default()
    })
}

/// A backend as it is written down: `ADDRESS`, or `ADDRESS:PORT` if it has a port of its own. So a change of `targetPort`
/// makes no backend a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct BackendId {
    pub address: IpAddr,
    pub port: Option<u16>,
}

impl BackendId {
    pub fn of(entry: &BackendStatus) -> Option<Self> {
        Some(Self {
            address: entry.address.parse().ok()?,
            port: entry.port,
        })
    }

    pub fn at(self, target_port: u16) -> SocketAddr {
        SocketAddr::new(
            self.address.to_canonical(),
            self.port.unwrap_or(target_port),
        )
    }
}

impl fmt::Display for BackendId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => SocketAddr::new(self.address, port).fmt(f),
            None => self.address.fmt(f),
        }
    }
}

impl FromStr for BackendId {
    type Err = AddrParseError;

    fn from_str(text: &str) -> Result<Self, AddrParseError> {
        let (address, port) = match text.parse::<SocketAddr>() {
            Ok(both) => (both.ip(), Some(both.port())),
            Err(_) => (text.parse()?, None),
        };
        Ok(Self { address, port })
    }
}

impl TryFrom<String> for BackendId {
    type Error = AddrParseError;

    fn try_from(text: String) -> Result<Self, AddrParseError> {
        text.parse()
    }
}

impl From<BackendId> for String {
    fn from(id: BackendId) -> Self {
        id.to_string()
    }
}
