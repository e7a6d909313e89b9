//! The states of a run, and what a plan reports of them.

use flotilla_core::Health;
use jiff::Timestamp;
use serde::Serialize;

use super::api::{State, Status};

pub type Plan = flotilla_core::Plan<Progress>;

pub const STARTING: &str = "Starting";
pub const RUNNING: &str = "Running";
pub const WARNING: &str = "Warning";
pub const SUCCEEDED: &str = "Succeeded";
pub const FAILED: &str = "Failed";
pub const STOPPED: &str = "Stopped";
pub const FINAL_STATES: [&str; 3] = [SUCCEEDED, FAILED, STOPPED];
pub const CONTROLLER: &str = "OperatorController";

pub fn is_final(state: &str) -> bool {
    FINAL_STATES.contains(&state)
}

/// What a plan has learnt of the run. No field is stored as it is: the status turns them into entries of the history.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Progress {
    /// The workload exists. Nothing else gives a `Starting` entry, so that entry proves that a job was made.
    #[serde(skip)]
    pub has_started: bool,
    #[serde(skip)]
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug)]
pub struct Ending {
    /// One of [`FINAL_STATES`].
    pub state: &'static str,
    pub reason: String,
    pub message: String,
}

/// A plan that records a final state, and changes nothing else.
pub fn end(state: &'static str, reason: impl Into<String>, message: impl Into<String>) -> Plan {
    let mut plan = Plan::unchanged(Health::ready("Done", "the operation has ended"));
    plan.status.ending = Some(Ending {
        state,
        reason: reason.into(),
        message: message.into(),
    });
    plan
}

impl Status {
    pub fn ending(&self) -> Option<&State> {
        self.conditions
            .iter()
            .rfind(|entry| is_final(&entry.r#type) && entry.status == "True")
    }

    pub fn has_been(&self, state: &str) -> bool {
        self.conditions.iter().any(|entry| entry.r#type == state)
    }

    pub fn started(&self) -> Option<Timestamp> {
        self.start_time.as_ref()?.parse().ok()
    }

    pub fn completed(&self) -> Option<Timestamp> {
        self.completion_time.as_ref()?.parse().ok()
    }
}
