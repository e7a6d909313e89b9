//! Lenient reading and comparing of untyped objects.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

/// Labels, annotations and their like.
pub type Strings = BTreeMap<String, String>;

pub fn strings<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Strings {
    pairs
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

/// A string, or `""` for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list's items, or none for anything else.
pub fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    value
        .as_array()
        .map(Vec::as_slice)
        .unwrap_or_default()
        .iter()
}

/// The items of `parent`'s field `list`. Unlike indexing, it adds no field that is absent.
pub fn items_mut<'a>(
    parent: &'a mut Value,
    list: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    parent
        .get_mut(list)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}

/// An object's fields, or none for anything else.
pub fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// A whole number, or 0 for anything else: the API omits a count of zero.
pub fn count(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}

/// The condition of this type in a status.
pub fn condition<'a>(status: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&status["conditions"]).find(|condition| condition["type"] == kind)
}

/// The same text as `to_string` gives, without its detour through a formatter. A `Value` always serialises.
pub(crate) fn compact(value: &Value) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Removes every null field, so that a manifest can say "not set" with an `Option`.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(list) => list.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Removes from a merge patch the fields that `current` already agrees with. Returns `None` if nothing is left.
pub(crate) fn effective_patch(current: &Value, patch: &Value) -> Option<Value> {
    let Value::Object(fields) = patch else {
        return (current != patch).then(|| patch.clone());
    };
    let changes: Map<_, _> = fields
        .iter()
        .filter_map(|(key, field)| Some((key.clone(), effective_patch(&current[key], field)?)))
        .collect();
    (!changes.is_empty()).then_some(Value::Object(changes))
}

/// The merge patch that turns `from` into `to`.
pub(crate) fn patch_between(from: &Value, to: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (from, to) else {
        return to.clone();
    };
    let changed = old
        .keys()
        .chain(new.keys())
        .filter(|key| old.get(*key) != new.get(*key));
    changed
        .map(|key| (key.clone(), patch_between(&from[key], &to[key])))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A dependency could switch serde_json to insertion order, and every stored hash would change with it.
    #[test]
    fn fields_are_written_in_the_order_of_their_names() {
        assert_eq!(compact(&json!({"b": 1, "a": 2})), r#"{"a":2,"b":1}"#);
    }

    #[test]
    fn a_patch_keeps_only_what_changes() {
        let current = json!({"labels": {"same": "1", "old": "1", "gone": "1"}, "list": [1]});
        let patch = json!({"labels": {"same": "1", "old": "2", "gone": null, "absent": null}, "list": [1], "none": {"a": null}});
        assert_eq!(
            effective_patch(&current, &patch),
            Some(json!({"labels": {"old": "2", "gone": null}}))
        );
        assert_eq!(effective_patch(&current, &current), None);
    }
}
