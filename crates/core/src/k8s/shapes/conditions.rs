//! The conditions in another object's status, for use in views. Times are left out, so a heartbeat wakes nobody.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Conditions(Vec<Condition>);

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl Conditions {
    pub fn get(&self, r#type: &str) -> Option<&Condition> {
        self.iter().find(|condition| condition.r#type == r#type)
    }

    pub fn is_true(&self, r#type: &str) -> bool {
        self.get(r#type).is_some_and(Condition::is_true)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Condition> {
        self.0.iter()
    }
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

/// A list of conditions, of which only the status of `Ready` is kept.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(from = "Vec<State>")]
pub struct Readiness(Vec<State>);

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct State {
    r#type: String,
    status: String,
}

impl From<Vec<State>> for Readiness {
    fn from(mut states: Vec<State>) -> Self {
        states.retain(|state| state.r#type == "Ready");
        Self(states)
    }
}

impl Readiness {
    /// `True`, `False` or `Unknown`, or `None` if there is no such condition yet.
    pub fn status(&self) -> Option<&str> {
        self.0.first().map(|state| state.status.as_str())
    }

    pub fn is_ready(&self) -> bool {
        self.status() == Some("True")
    }
}
