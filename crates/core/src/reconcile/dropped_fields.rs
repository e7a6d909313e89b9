//! The pod fields that a child was written without, as the cluster does not know them. An annotation lists them.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::k8s::{Object, Problem, marks, reason};

pub(super) fn dropped_from(child: &Object) -> BTreeSet<String> {
    child
        .annotation(marks::DROPPED)
        .and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default()
}

pub(super) fn note(child: &Object) -> Option<Problem> {
    let paths = Vec::from_iter(dropped_from(child));
    (!paths.is_empty()).then(|| {
        let message = format!(
            "left out of {}, as the cluster does not know it: {}",
            child.id(),
            paths.join(", ")
        );
        Problem::waiting(reason::UNKNOWN_FIELD, message)
    })
}

/// Removes the fields at these paths, and returns those that were there. A key may hold dots, so paths are compared
/// and not parsed.
pub(crate) fn remove(object: &mut Value, paths: &BTreeSet<String>) -> Vec<String> {
    fn walk(value: &mut Value, at: &str, paths: &BTreeSet<String>, removed: &mut Vec<String>) {
        if !paths.iter().any(|path| path.starts_with(at)) {
            return;
        }
        match value {
            Value::Object(fields) => fields.retain(|name, field| {
                let path = if at.is_empty() {
                    name.clone()
                } else {
                    format!("{at}.{name}")
                };
                let is_unknown = paths.contains(&path);
                if is_unknown {
                    removed.push(path)
                } else {
                    walk(field, &path, paths, removed)
                }
                !is_unknown
            }),
            Value::Array(list) => {
                for (index, item) in list.iter_mut().enumerate() {
                    walk(item, &format!("{at}[{index}]"), paths, removed);
                }
            }
            _ => {}
        }
    }
    let mut removed = Vec::new();
    walk(object, "", paths, &mut removed);
    removed
}
