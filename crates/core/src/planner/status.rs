//! The outcome of a pass, and the standard way to write it down: kstatus' conditions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::k8s::shapes::json::{condition, items, text};
use crate::k8s::{Class, Health, Kind, Object, Problem};

/// A write that did not go through.
#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: &'static Kind,
    pub part: &'static str,
    pub problem: Problem,
}

/// Something that a plan has found to be so, beside its health, for [`crate::Planner::status`] to write down.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: &'static str,
    pub reason: String,
    pub message: String,
}

/// The result of a pass, after the API server has accepted or refused its writes.
pub struct Outcome<'a> {
    pub resource: &'a Object,
    /// The stored status.
    pub previous: &'a Value,
    /// The plan's own view, unless a failure says worse.
    pub health: &'a Health,
    /// The gravest first.
    pub failures: &'a [Failure],
    /// What the plan reported. Empty if there was no plan.
    pub fields: &'a Map<String, Value>,
    pub findings: &'a [Finding],
    pub now: Timestamp,
}

impl Outcome<'_> {
    /// The time of the pass.
    pub fn time(&self) -> String {
        timestamp(self.now)
    }

    /// A condition whose time moves only when its status does.
    pub fn condition(&self, kind: &str, status: &str, reason: &str, message: &str) -> Value {
        let unchanged = condition(self.previous, kind).filter(|stored| stored["status"] == status);
        let since = unchanged.and_then(|stored| stored["lastTransitionTime"].as_str());
        json!({
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message,
            "lastTransitionTime": since.map_or_else(|| self.time(), str::to_owned),
            "observedGeneration": self.resource.generation,
        })
    }

    /// `Ready`, and `Reconciling` or `Stalled` while one holds.
    pub fn standard_conditions(&self) -> Vec<Value> {
        let with = |kind, status| {
            self.condition(kind, status, self.health.reason(), self.health.message())
        };
        match self.health.problem().map(|problem| problem.class) {
            None => vec![with("Ready", "True")],
            Some(Class::Terminal) => vec![with("Ready", "False"), with("Stalled", "True")],
            Some(_) => vec![with("Ready", "False"), with("Reconciling", "True")],
        }
    }

    /// The plan's fields, `observedGeneration` and `conditions`, followed by the conditions that others have added.
    pub fn with_conditions(&self, mut conditions: Vec<Value>) -> Value {
        let is_ours = |kind: &str| {
            ["Reconciling", "Stalled"].contains(&kind)
                || conditions.iter().any(|ours| ours["type"] == kind)
        };
        let others: Vec<Value> = items(&self.previous["conditions"])
            .filter(|stored| !is_ours(text(&stored["type"])))
            .cloned()
            .collect();
        conditions.extend(others);
        let mut status = Value::Object(self.fields.clone());
        status["observedGeneration"] = self.resource.generation.into();
        status["conditions"] = conditions.into();
        status
    }
}

/// A time in the form that the API stores.
pub fn timestamp(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

pub fn standard(outcome: &Outcome<'_>) -> Value {
    outcome.with_conditions(outcome.standard_conditions())
}

/// The fields that [`standard`] writes, for a resource's schema.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Standard {
    /// The generation of the resource that this status describes, or -1 until the controller has seen it.
    #[schemars(extend("default" = -1))]
    pub observed_generation: i64,
    /// Ready says whether it is working. While it is not, Reconciling or Stalled says whether someone has to act.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect that this condition describes.
    pub r#type: String,
    /// True, False or Unknown.
    pub status: String,
    /// The cause, in one word.
    pub reason: Option<String>,
    /// The cause, for people.
    pub message: Option<String>,
    /// When the status last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: Option<String>,
    /// The generation of the resource that this condition describes.
    pub observed_generation: Option<i64>,
}
