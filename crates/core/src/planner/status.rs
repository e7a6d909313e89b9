//! The outcome of a pass, and the standard way to write it down: kstatus' conditions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::k8s::shapes::json::{condition, items, text};
use crate::k8s::{Class, Health, Kind, Object, Problem};

/// A field of a status that a plan may leave as it is. Give it `#[serde(skip_serializing_if = "Field::is_unchanged")]`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Field<T> {
    #[default]
    Unchanged,
    Removed,
    Set(T),
}

impl<T> Field<T> {
    pub fn is_unchanged(&self) -> bool {
        matches!(self, Self::Unchanged)
    }
}

/// `None` removes the field.
impl<T> From<Option<T>> for Field<T> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Removed, Self::Set)
    }
}

impl<T: Serialize> Serialize for Field<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Set(value) => value.serialize(serializer),
            Self::Removed => serializer.serialize_none(),
            Self::Unchanged => Err(serde::ser::Error::custom(
                "a Field needs skip_serializing_if = \"Field::is_unchanged\"",
            )),
        }
    }
}

/// A write that did not go through.
#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: &'static Kind,
    pub part: &'static str,
    pub problem: Problem,
}

/// The result of a pass, after the API server has accepted or refused its writes.
pub struct Outcome<'a> {
    pub resource: &'a Object,
    /// The stored status.
    pub(crate) previous: &'a Value,
    /// The plan's own view, unless a failure says worse.
    pub health: &'a Health,
    /// The gravest first.
    pub failures: &'a [Failure],
    pub now: Timestamp,
}

impl Outcome<'_> {
    /// The time of the pass.
    pub fn time(&self) -> String {
        timestamp(self.now)
    }

    /// The stored status as a type. The error names the field that does not fit.
    pub fn previous<T: DeserializeOwned + Default>(&self) -> Result<T, Problem> {
        serde_path_to_error::deserialize(self.previous)
            .map(Option::unwrap_or_default)
            .map_err(|error| Problem::invalid(&format!("status.{}", error.path()), error.inner()))
    }

    /// A condition whose time moves only when its status does.
    pub fn condition(&self, kind: &str, status: &str, reason: &str, message: &str) -> Condition {
        let unchanged = condition(self.previous, kind).filter(|stored| stored["status"] == status);
        let since = unchanged.and_then(|stored| stored["lastTransitionTime"].as_str());
        Condition {
            r#type: kind.to_owned(),
            status: status.to_owned(),
            reason: Some(reason.to_owned()),
            message: Some(message.to_owned()),
            last_transition_time: Some(since.map_or_else(|| self.time(), str::to_owned)),
            observed_generation: Some(self.resource.generation),
        }
    }

    /// `Ready`, and `Reconciling` or `Stalled` while one holds.
    pub fn standard_conditions(&self) -> Vec<Condition> {
        let with = |kind, status| {
            self.condition(kind, status, self.health.reason(), self.health.message())
        };
        match self.health.problem().map(|problem| problem.class) {
            None => vec![with("Ready", "True")],
            Some(Class::Terminal) => vec![with("Ready", "False"), with("Stalled", "True")],
            Some(_) => vec![with("Ready", "False"), with("Reconciling", "True")],
        }
    }

    /// Adds `observedGeneration` and `conditions` to `fields`. Stored conditions of other types stay as they are.
    pub fn with_conditions<S: Serialize>(
        &self,
        fields: S,
        conditions: Vec<Condition>,
    ) -> impl Serialize + use<S> {
        let is_ours = |kind: &str| {
            ["Reconciling", "Stalled"].contains(&kind)
                || conditions.iter().any(|ours| ours.r#type == kind)
        };
        let others = items(&self.previous["conditions"])
            .filter(|stored| !is_ours(text(&stored["type"])))
            .cloned();
        let ours = conditions.iter().map(|ours| serde_json::json!(ours));
        WithConditions {
            fields,
            observed_generation: self.resource.generation,
            conditions: ours.chain(others).collect(),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WithConditions<S> {
    #[serde(flatten)]
    fields: S,
    observed_generation: i64,
    conditions: Vec<Value>,
}

/// A time in the form that the API stores.
pub fn timestamp(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// The fields that [`Outcome::with_conditions`] adds, for a resource's schema.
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

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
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
