//! What is known of the CRD of a custom kind.

use tokio::time::Instant;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum CrdState {
    Unknown,
    Absent,
    /// Holds the CRD's `resourceVersion`, and the time of its last change if that came while we ran.
    Present(String, Option<Instant>),
    /// We cannot watch CRDs, and have to ask discovery instead.
    Hidden,
}
