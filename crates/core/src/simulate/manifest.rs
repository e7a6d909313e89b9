//! An object from a file.

use std::sync::Arc;

use serde_json::Value;

use crate::k8s::Id;

/// An object from a file, of a kind that some planner serves or reads. It is held as text, and decoded when needed.
pub(crate) struct Manifest {
    pub id: Id,
    /// The file, for messages.
    pub source: Arc<str>,
    /// Whether it is one of the resources that the controller serves.
    pub is_served: bool,
    pub json: Box<str>,
}

impl Manifest {
    pub fn decode(&self) -> Value {
        // The text was written from a value that had been parsed.
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}
