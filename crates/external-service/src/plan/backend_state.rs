//! The states and reasons that the status gives a backend, and that a later pass reads back.

pub const NOT_PROBED_YET: &str = "not probed yet";
pub const NOT_RESOLVED_YET: &str = "not resolved yet";
/// The reason in the status of an address that waits for the guard.
pub const NOT_CHECKED_YET: &str =
    "not checked yet, as the cluster's own address ranges cannot be read";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Ready,
    NotReady,
    Standby,
    Draining,
    Refused,
}

impl State {
    pub const ALL: [Self; 5] = [
        Self::Ready,
        Self::NotReady,
        Self::Standby,
        Self::Draining,
        Self::Refused,
    ];

    pub fn name(self) -> &'static str {
        ["Ready", "NotReady", "Standby", "Draining", "Refused"][self as usize]
    }
}
