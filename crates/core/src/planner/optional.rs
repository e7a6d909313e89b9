//! The result of a read that a plan can do without.

use crate::k8s::Problem;

/// What the cache last knew, which is nothing if the kind could never be listed.
#[derive(Debug)]
pub struct Optional<T> {
    pub value: T,
    pub availability: Availability,
    pub(crate) was_listed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Availability {
    Current,
    /// The watch is failing, so objects may be missing from the value.
    Unknown(Problem),
    /// The cluster does not serve the kind.
    Missing,
    /// The watch has been refused for so long that the right counts as not granted.
    Forbidden,
}

impl<T> Optional<T> {
    /// Returns `None` if the kind is missing or forbidden, and an error if the watch is failing and has never worked.
    pub fn last_known(self) -> Result<Option<T>, Problem> {
        match self.availability {
            Availability::Unknown(problem) if !self.was_listed => Err(problem),
            Availability::Current | Availability::Unknown(_) => Ok(Some(self.value)),
            Availability::Missing | Availability::Forbidden => Ok(None),
        }
    }
}
