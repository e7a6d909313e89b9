//! The ways in which a probe does not pass. A cause holds our own words and perhaps an error code, and nothing else that
//! the backend sent.

pub const CLOSED: &str = "the connection closed before an answer";

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The backend failed.
    Backend(String),
    /// The server is healthy, and has another role than the one that passes.
    OtherRole(&'static str),
    /// The server is full or refuses the probe's account, which says nothing about its other clients.
    NoVerdict(String),
    /// The controller could not carry out the probe, so the backend is not judged.
    Ours,
}

impl Failure {
    pub fn no_verdict(cause: &str) -> Self {
        Self::NoVerdict(cause.to_owned())
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Backend(cause)
    }
}

impl From<&str> for Failure {
    fn from(cause: &str) -> Self {
        Self::Backend(cause.to_owned())
    }
}
