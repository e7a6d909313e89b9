//! A node's taints and a pod's tolerations.

use flotilla_core::shapes::json::text;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Default, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    /// Such as `timeAdded`. A patch replaces the whole list of taints, so it must write these back.
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

impl Taint {
    pub fn no_schedule(key: &str) -> Self {
        Self {
            key: key.to_owned(),
            effect: "NoSchedule".to_owned(),
            ..Self::default()
        }
    }

    /// The fields that a toleration can match.
    pub fn without_time(&self) -> Self {
        Self {
            other_fields: Map::new(),
            ..self.clone()
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    #[serde(deserialize_with = "text_or_empty")]
    key: String,
    #[serde(deserialize_with = "text_or_empty")]
    operator: String,
    #[serde(deserialize_with = "text_or_empty")]
    value: String,
    #[serde(deserialize_with = "text_or_empty")]
    effect: String,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
            && (self.operator == "Exists" || self.value == taint.value.as_deref().unwrap_or(""))
    }
}

/// The CRD does not validate a policy's tolerations. One mistyped field must not void the whole list, as the drivers
/// would then be removed from tainted nodes.
fn text_or_empty<'de, D: Deserializer<'de>>(field: D) -> Result<String, D::Error> {
    Ok(text(&Value::deserialize(field)?).to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::views::of_manifest;

    #[test]
    fn a_taint_is_written_back_with_every_field() {
        let stored = json!({"key": "a", "value": "b", "effect": "NoExecute", "timeAdded": "1970-01-01T00:00:00Z"});
        assert_eq!(json!(Taint::deserialize(&stored).unwrap()), stored);
    }

    #[test]
    fn a_mistyped_toleration_leaves_the_others_in_force() {
        let listed = json!([{"key": "a", "value": true}, {"key": "b", "operator": "Exists"}]);
        let tolerations: Vec<Toleration> = of_manifest(&listed);
        let is_tolerated = |key| {
            tolerations
                .iter()
                .any(|it| it.tolerates(&Taint::no_schedule(key)))
        };
        assert_eq!(["b", "c"].map(is_tolerated), [true, false]);
    }
}
