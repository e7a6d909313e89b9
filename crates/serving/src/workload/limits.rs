//! The limits on what a resource may ask for. The CRDs have none, as they must hold whatever upstream's did.
//!
//! An apply stores a record of each field beside the field, in an object of at most 1.5 MiB, and the time that the API
//! server takes to merge a list grows with the square of its length.

use flotilla_core::Problem;
use serde_json::Value;

/// The entries of one list or map.
const MAX_ENTRIES: usize = 1_000;
/// The entries of all lists and maps together.
const MAX_TOTAL_ENTRIES: usize = 20_000;
const MAX_TEXT_BYTES: usize = 256 << 10;
/// All keys and texts together.
pub const MAX_TOTAL_BYTES: usize = 512 << 10;
const MAX_DEPTH: usize = 32;

/// Checks a top-level field of a resource, and all that it holds.
pub fn check(field: &str, value: &Value) -> Result<(), Problem> {
    let mut totals = Totals::default();
    totals
        .add(value, 1)
        .map_err(|excess| Problem::invalid(&format!("{field}{}", excess.path), excess.cause))?;
    at_most(
        field,
        totals.entries,
        MAX_TOTAL_ENTRIES,
        "entries in all its lists and maps",
    )?;
    at_most(field, totals.bytes, MAX_TOTAL_BYTES, "bytes of text")
}

pub fn at_most(field: &str, count: usize, limit: usize, unit: &str) -> Result<(), Problem> {
    within(count, limit, unit).map_err(|excess| Problem::invalid(field, excess.cause))
}

/// A limit that is exceeded. The path is built on the way out, so that a spec within the limits costs no allocation.
struct Excess {
    path: String,
    cause: String,
}

impl Excess {
    fn below(self, step: std::fmt::Arguments<'_>) -> Self {
        Self {
            path: format!("{step}{}", self.path),
            ..self
        }
    }
}

fn within(count: usize, limit: usize, unit: &str) -> Result<(), Excess> {
    if count <= limit {
        return Ok(());
    }
    Err(Excess {
        path: String::new(),
        cause: format!("has {count} {unit}, and the limit is {limit}"),
    })
}

#[derive(Default)]
struct Totals {
    entries: usize,
    bytes: usize,
}

impl Totals {
    fn add(&mut self, value: &Value, depth: usize) -> Result<(), Excess> {
        within(depth, MAX_DEPTH, "levels of nesting")?;
        match value {
            Value::String(text) => {
                within(text.len(), MAX_TEXT_BYTES, "bytes")?;
                self.bytes += text.len();
            }
            Value::Array(list) => {
                within(list.len(), MAX_ENTRIES, "entries")?;
                self.entries += list.len();
                for (index, item) in list.iter().enumerate() {
                    self.add(item, depth + 1)
                        .map_err(|excess| excess.below(format_args!("[{index}]")))?;
                }
            }
            Value::Object(fields) => {
                within(fields.len(), MAX_ENTRIES, "entries")?;
                self.entries += fields.len();
                for (key, field) in fields {
                    self.bytes += key.len();
                    self.add(field, depth + 1)
                        .map_err(|excess| excess.below(format_args!(".{key:.64}")))?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
