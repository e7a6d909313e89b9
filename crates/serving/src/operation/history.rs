//! An Operation's status: an ordered history with one entry for each type, of which the last is the present state.

use flotilla_core::shapes::json::{items, text};
use flotilla_core::status::{Failure, Finding, Outcome};
use flotilla_core::{Health, Plan, reason};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::{State, Status};
use crate::kinds::OPERATION;

pub const STARTING: &str = "Starting";
pub const RUNNING: &str = "Running";
const WARNING: &str = "Warning";
pub const SUCCEEDED: &str = "Succeeded";
pub const FAILED: &str = "Failed";
pub const STOPPED: &str = "Stopped";
pub const FINAL_STATES: [&str; 3] = [SUCCEEDED, FAILED, STOPPED];
pub const CONTROLLER: &str = "OperatorController";

pub fn is_final(state: &str) -> bool {
    FINAL_STATES.contains(&state)
}

/// Notes that the workload exists. Nothing else gives a `Starting` entry, so that entry proves that a job was made.
pub fn note_started(plan: &mut Plan) {
    plan.findings.push(Finding {
        kind: STARTING,
        reason: CONTROLLER.into(),
        message: "Operation is starting".into(),
    });
}

/// A plan that records a final state, and changes nothing else.
pub fn end(state: &'static str, reason: impl Into<String>, message: impl Into<String>) -> Plan {
    let mut plan = Plan::unchanged(Health::ready("Done", "the operation has ended"));
    plan.findings.push(Finding {
        kind: state,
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

pub fn status(outcome: &Outcome<'_>) -> Value {
    let mut history = History {
        entries: items(&outcome.previous["conditions"]).cloned().collect(),
        now: outcome.time(),
    };
    let mut status = json!({"observedGeneration": outcome.resource.generation});
    if !history.has_ended() && outcome.health.reason() != reason::PAUSED {
        history.advance(outcome);
        status["conditions"] = json!((!history.entries.is_empty()).then_some(&history.entries));
    }
    for (field, is_due) in [("startTime", true), ("completionTime", history.has_ended())] {
        if is_due && outcome.previous[field].is_null() {
            status[field] = outcome.time().into();
        }
    }
    status
}

struct History {
    entries: Vec<Value>,
    now: String,
}

impl History {
    fn has_ended(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| is_final(text(&entry["type"])) && entry["status"] == "True")
    }

    /// Records one state for the pass, so that a lasting warning cannot alternate with `Running`.
    fn advance(&mut self, outcome: &Outcome<'_>) {
        let found =
            |wanted: fn(&str) -> bool| outcome.findings.iter().find(|finding| wanted(finding.kind));
        let is_new = !self.entries.iter().any(|entry| entry["type"] == STARTING);
        if let Some(Finding {
            kind,
            reason,
            message,
        }) = found(|kind| kind == STARTING)
            && (is_new || outcome.health.reason() == STARTING)
        {
            self.record(kind, reason, message);
        }
        let refusal = outcome
            .failures
            .iter()
            .find(|failure| failure.problem.is_warning());
        match (found(is_final), refusal, outcome.health) {
            (
                Some(Finding {
                    kind,
                    reason,
                    message,
                }),
                ..,
            ) => self.record(kind, reason, message),
            // A failed edit of the Operation itself says nothing about the run.
            (_, Some(Failure { kind, .. }), _) if *kind == OPERATION => {}
            (_, Some(Failure { kind, problem, .. }), _) => {
                let kind = kind.name.replace("PyTorch", "Pytorch");
                self.record(WARNING, &format!("OperatorCreate{kind}"), &problem.message);
            }
            (.., Health::Ready { .. }) => self.record(RUNNING, CONTROLLER, "Operation is running"),
            (.., Health::Unready(problem)) if problem.is_warning() => {
                self.record(WARNING, problem.reason, &problem.message)
            }
            (.., Health::Unready(_)) => {}
        }
    }

    /// A new message alone is no new state, but it must not go on naming a cause that has been mended.
    fn record(&mut self, state: &str, reason: &str, message: &str) {
        if let Some(last) = self
            .entries
            .last_mut()
            .filter(|last| last["type"] == state && last["reason"] == reason)
        {
            if last["message"] != message {
                last["message"] = message.into();
                last["lastUpdateTime"] = self.now.as_str().into();
            }
            return;
        }
        self.entries.retain(|entry| entry["type"] != state);
        self.entries.push(json!({
            "type": state,
            "status": "True",
            "reason": reason,
            "message": message,
            "lastUpdateTime": self.now,
            "lastTransitionTime": self.now,
        }));
    }
}
