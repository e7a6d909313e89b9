//! A user's pod spec. It stays untyped, so that fields newer than this build reach the child.

use std::collections::{HashMap, HashSet};

use flotilla_core::shapes::json::{items, items_mut, text};
use flotilla_core::shapes::quantity;
use flotilla_core::{Plan, Problem};
use serde_json::Value;

use super::limits::MAX_TOTAL_BYTES;

/// Linux starts no program with a longer variable.
const MAX_VARIABLE_BYTES: usize = 128 << 10;

pub struct PodSpec {
    pub value: Value,
    /// Where it is in the resource, for messages.
    field: String,
    dropped: Vec<String>,
    had_repeats: bool,
}

impl PodSpec {
    /// Checks as much of its shape as our own edits rely on. The API server checks the rest.
    pub fn new(field: &str, mut value: Value) -> Result<Self, Problem> {
        if items(&value["containers"]).next().is_none() {
            return Err(Problem::invalid(
                &format!("{field}.containers"),
                "a list of at least one container is required",
            ));
        }
        let mut had_repeats = keep_last_of_each(&mut value, "imagePullSecrets", Value::to_string);
        let mut room = MAX_TOTAL_BYTES;
        for list in ["containers", "initContainers"] {
            for (index, container) in items_mut(&mut value, list).enumerate() {
                let is_list_of_objects = |list: &Value| {
                    list.is_null()
                        || list
                            .as_array()
                            .is_some_and(|list| list.iter().all(Value::is_object))
                };
                if !container.is_object() || !is_list_of_objects(&container["ports"]) {
                    return Err(Problem::invalid(
                        &format!("{field}.{list}[{index}]"),
                        "expected an object, whose ports are a list of objects",
                    ));
                }
                quantity::check_resources(
                    &format!("{field}.{list}[{index}].resources"),
                    &container["resources"],
                )?;
                if text(&container["image"]).trim().is_empty() {
                    return Err(Problem::invalid(
                        &format!("{field}.{list}[{index}].image"),
                        "required",
                    ));
                }
                if expand_overridden_variables(container, &mut room).is_none() {
                    return Err(Problem::invalid(
                        &format!("{field}.{list}[{index}].env"),
                        format_args!(
                            "references to repeated variables add more than the limit of {MAX_TOTAL_BYTES} bytes"
                        ),
                    ));
                }
                had_repeats |= normalise(container);
            }
        }
        Ok(Self {
            value,
            field: field.to_owned(),
            dropped: Vec::new(),
            had_repeats,
        })
    }

    /// Whether the server would store something else for it than for the spec as it was given.
    pub fn is_altered(&self) -> bool {
        self.had_repeats || !self.dropped.is_empty()
    }

    /// Drops what only a bare pod may have, and prepares the rest for being edited.
    pub fn fit_for_deployment(&mut self) {
        self.drop_fields(&["activeDeadlineSeconds", "ephemeralContainers"]);
        if self.value["restartPolicy"] != "Always" {
            self.drop_fields(&["restartPolicy"]);
        }
        // The server copies each of these to the other. Unless we own both, an account could never be unset.
        if !text(&self.value["serviceAccountName"]).is_empty() {
            self.value["serviceAccount"] = self.value["serviceAccountName"].clone();
        }
    }

    fn drop_fields(&mut self, names: &[&str]) {
        self.dropped.extend(remove(&mut self.value, names));
    }

    /// Drops what a narrower schema lacks. `allowed` gives the fields of the object at a path such as
    /// `containers.ports`, or nothing for one that is kept whole.
    pub fn drop_all_but(&mut self, allowed: fn(&str) -> Option<&'static str>) {
        trim(&mut self.value, "", "", allowed, &mut self.dropped);
    }

    /// Warns of the fields that were dropped, and returns the rest.
    pub fn finish<S>(self, plan: &mut Plan<S>, child: &str) -> Value {
        if !self.dropped.is_empty() {
            plan.warn(
                "FieldsDropped",
                format!(
                    "{}: a {child} cannot have {}",
                    self.field,
                    self.dropped.join(", ")
                ),
            );
        }
        self.value
    }
}

/// Makes a container fit for server-side apply, which refuses the repeated keys that a plain create accepts. Returns
/// whether it had any.
fn normalise(container: &mut Value) -> bool {
    // Upstream's CRDs default this and ours cannot. Without it, changing the CRD would change the template.
    for port in items_mut(container, "ports").filter(|port| port["protocol"].is_null()) {
        port["protocol"] = "TCP".into();
    }
    let repeats_ports = keep_last_of_each(container, "ports", |port| {
        format!("{}/{}", port["containerPort"], port["protocol"])
    });
    keep_last_of_each(container, "env", |variable| {
        text(&variable["name"]).to_owned()
    }) || repeats_ports
}

/// Only the last of a repeated variable is kept, so references to an earlier one are replaced by its value. Returns
/// `None` if that takes more bytes than there is `room` for.
fn expand_overridden_variables(container: &mut Value, room: &mut usize) -> Option<()> {
    let Some(env) = container.get_mut("env").and_then(Value::as_array_mut) else {
        return Some(());
    };
    let mut latest = HashMap::new();
    let repeats = env
        .iter()
        .enumerate()
        .filter_map(|(at, it)| Some((latest.insert(text(&it["name"]), at)?, at)));
    let mut repeats: Vec<(usize, usize)> = repeats.collect();
    repeats.sort_unstable();
    for (first, again) in repeats {
        let Some(value) = env[first]["value"].as_str().map(str::to_owned) else {
            continue;
        };
        let reference = format!("$({})", text(&env[first]["name"]));
        for user in env[first + 1..=again]
            .iter_mut()
            .filter_map(|variable| variable.get_mut("value"))
        {
            // Nested references could otherwise double a value with every entry.
            let grown = text(user)
                .matches(&reference)
                .count()
                .saturating_mul(value.len());
            if (1..=MAX_VARIABLE_BYTES).contains(&grown) {
                *room = room.checked_sub(grown)?;
                // `$$` is an escaped dollar sign, and starts no reference.
                *user = text(user)
                    .split("$$")
                    .map(|piece| piece.replace(&reference, &value))
                    .collect::<Vec<_>>()
                    .join("$$")
                    .into();
            }
        }
    }
    Some(())
}

fn keep_last_of_each(parent: &mut Value, list: &str, key: impl Fn(&Value) -> String) -> bool {
    let Some(list) = parent.get_mut(list).and_then(Value::as_array_mut) else {
        return false;
    };
    let (mut seen, given) = (HashSet::new(), list.len());
    list.reverse();
    list.retain(|item| seen.insert(key(item)));
    list.reverse();
    list.len() < given
}

fn trim(
    value: &mut Value,
    path: &str,
    shown: &str,
    allowed: fn(&str) -> Option<&'static str>,
    dropped: &mut Vec<String>,
) {
    let below = |parent: &str, name: &str| {
        if parent.is_empty() {
            name.to_owned()
        } else {
            format!("{parent}.{name}")
        }
    };
    match (value, allowed(path)) {
        (Value::Array(list), Some(_)) => {
            for (index, item) in list.iter_mut().enumerate() {
                trim(item, path, &format!("{shown}[{index}]"), allowed, dropped);
            }
        }
        (Value::Object(fields), Some(names)) => fields.retain(|name, field| {
            let is_allowed = names.split_whitespace().any(|allowed| allowed == name);
            if is_allowed {
                trim(
                    field,
                    &below(path, name),
                    &below(shown, name),
                    allowed,
                    dropped,
                );
            } else if has_value(field) {
                dropped.push(below(shown, name));
            }
            is_allowed
        }),
        _ => {}
    }
}

/// Removes these fields, and returns the names of those that had a value.
fn remove(object: &mut Value, names: &[&str]) -> Vec<String> {
    let Some(fields) = object.as_object_mut() else {
        return Vec::new();
    };
    let was_set = |name: &&&str| fields.remove(**name).is_some_and(|value| has_value(&value));
    names
        .iter()
        .filter(was_set)
        .map(|name| (*name).to_owned())
        .collect()
}

fn has_value(value: &Value) -> bool {
    !value.is_null() && value != "" && value != false
}
