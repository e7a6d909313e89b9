//! Cases recorded from the operators that we replace. They are other projects' data, and so not in the repository:
//! `FLOTILLA_REFERENCE_DIR` names a folder with `cases/` and `crds/`. Tests that need it are marked `#[ignore]`.

use std::fs;
use std::path::PathBuf;

use flotilla_core::shapes::json::text;
use serde_json::Value;

use crate::{Api, documents, eventually};

const VARIABLE: &str = "FLOTILLA_REFERENCE_DIR";
/// In a recorded object, this matches any script, as our scripts need not have the recorded text.
const WILDCARD: &str = "<described in the contract>";

pub struct Case {
    pub name: String,
    pub input: Vec<Value>,
    pub expected: Value,
}

pub(crate) fn folder() -> Option<PathBuf> {
    std::env::var_os(VARIABLE)
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from)
}

fn path(relative: &str) -> PathBuf {
    folder()
        .unwrap_or_else(|| panic!("this test needs {VARIABLE}"))
        .join(relative)
}

pub fn read(relative: &str) -> String {
    fs::read_to_string(path(relative))
        .unwrap_or_else(|error| panic!("cannot read {relative} in {VARIABLE}: {error}"))
}

pub fn case(controller: &str, name: &str) -> Case {
    let file = |file| read(&format!("cases/{controller}/{name}/{file}"));
    Case {
        name: name.to_owned(),
        input: documents(&file("input.yaml")),
        expected: serde_json::from_str(&file("expected.json")).expect("JSON"),
    }
}

/// Every case of a controller whose name starts with `prefix`.
pub fn cases(controller: &str, prefix: &str) -> Vec<Case> {
    let entries = fs::read_dir(path(&format!("cases/{controller}")))
        .expect("a folder of cases")
        .flatten();
    let mut names: Vec<String> = entries
        .filter(|entry| entry.path().is_dir())
        .map(|entry| entry.file_name().to_string_lossy().into())
        .collect();
    names.retain(|name| name.starts_with(prefix));
    names.sort();
    assert!(!names.is_empty(), "no cases for {controller}");
    names.iter().map(|name| case(controller, name)).collect()
}

/// Waits until the object that `expected` names has all that it says.
#[track_caller]
pub fn wait_for_superset(api: &Api, expected: &Value) {
    let object = api.place_of(expected);
    eventually(
        &format!(
            "{} {} as recorded",
            text(&expected["kind"]),
            text(&expected["metadata"]["name"])
        ),
        || check_subset(expected, &object.find().ok_or("no such object")?),
    );
}

/// Objects may have further fields. Lists must agree in length and order. What is empty equals what is absent.
pub fn check_subset(expected: &Value, actual: &Value) -> Result<(), String> {
    match (expected, actual) {
        (Value::Object(fields), Value::Object(_) | Value::Null) => {
            fields.iter().try_for_each(|(name, field)| {
                check_subset(field, &actual[name]).map_err(|rest| format!(".{name}{rest}"))
            })
        }
        (Value::Array(wanted), Value::Null) if wanted.is_empty() => Ok(()),
        (Value::Array(wanted), Value::Array(found)) if wanted.len() == found.len() => wanted
            .iter()
            .zip(found)
            .enumerate()
            .try_for_each(|(index, (wanted, found))| {
                check_subset(wanted, found).map_err(|rest| format!("[{index}]{rest}"))
            }),
        (Value::String(wanted), Value::String(found))
            if wanted == WILDCARD && !found.is_empty() =>
        {
            Ok(())
        }
        _ if expected == actual => Ok(()),
        _ => Err(format!(" should be {expected}, but is {actual}")),
    }
}
