//! Bounds on a resource's lists and texts. What `daemonsets` and `validator` hold is copied into every DaemonSet, so a
//! policy that the API server stores could otherwise take many times the controller's memory.

use std::collections::BTreeMap;
use std::fmt::Display;

use flotilla_core::shapes::json::{fields, items};
use flotilla_core::{Object, Problem};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

const MAX_ENTRIES: usize = 256;
const MAX_TEXT_BYTES: usize = 16 << 10;
/// For one section of the spec, such as `driver`.
const MAX_SECTION_BYTES: usize = 64 << 10;
const MAX_SECTION_VALUES: usize = 1024;

pub fn check(policy: &Object) -> Result<(), Problem> {
    #[derive(Deserialize)]
    struct Sections {
        #[serde(default)]
        spec: BTreeMap<String, Box<RawValue>>,
    }

    let sections = policy.decode::<Sections>()?.spec;
    (sections.iter())
        .try_for_each(|(name, section)| check_section(&format!("spec.{name}"), section))
}

/// Checks a spec that is one section, as an NVIDIADriver's is.
pub fn check_whole(resource: &Object) -> Result<(), Problem> {
    #[derive(Deserialize)]
    struct Whole {
        spec: Option<Box<RawValue>>,
    }

    (resource.decode::<Whole>()?.spec).map_or(Ok(()), |spec| check_section("spec", &spec))
}

fn check_section(path: &str, section: &RawValue) -> Result<(), Problem> {
    // The size comes first, so that no tree is built of a large section.
    check_limit(
        &path,
        section.get().len(),
        MAX_SECTION_BYTES,
        "bytes of JSON",
    )?;
    let section =
        serde_json::from_str(section.get()).map_err(|error| Problem::invalid(path, error))?;
    check_limit(
        &path,
        count_checked(&path, &section)?,
        MAX_SECTION_VALUES,
        "values",
    )
}

/// Checks each list, map and text in `value`, and returns how many values that is, with itself.
fn count_checked(path: &dyn Display, value: &Value) -> Result<usize, Problem> {
    match value {
        Value::String(text) => check_limit(path, text.len(), MAX_TEXT_BYTES, "bytes")?,
        Value::Array(list) => check_limit(path, list.len(), MAX_ENTRIES, "entries")?,
        Value::Object(map) => check_limit(path, map.len(), MAX_ENTRIES, "entries")?,
        _ => {}
    }
    let in_list = items(value)
        .enumerate()
        .map(|(index, item)| count_checked(&format_args!("{path}[{index}]"), item));
    let in_map =
        fields(value).map(|(key, field)| count_checked(&format_args!("{path}.{key}"), field));
    in_list.chain(in_map).chain([Ok(1)]).sum()
}

fn check_limit(path: &dyn Display, count: usize, limit: usize, unit: &str) -> Result<(), Problem> {
    if count <= limit {
        return Ok(());
    }
    Err(Problem::invalid(
        &path.to_string(),
        format_args!("{count} {unit} are more than the limit of {limit}"),
    ))
}
