//! Port numbers, as resources give them and as Services need them.

use std::borrow::Cow;
use std::collections::BTreeSet;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::k8s::Problem;

/// Checks the number in `field`.
pub fn number(field: &str, value: impl Into<i64>) -> Result<u16, Problem> {
    let value = value.into();
    let port = u16::try_from(value).ok().filter(|port| *port > 0);
    port.ok_or_else(|| {
        Problem::invalid(field, format_args!("{value} is not a port: use 1 to 65535"))
    })
}

/// A Service takes no two ports with one name, or with one number and protocol. Each item is those three.
pub fn check_distinct<'a>(
    field: &str,
    ports: impl Iterator<Item = (&'a str, i64, &'a str)>,
) -> Result<(), Problem> {
    let (mut names, mut numbers) = (BTreeSet::new(), BTreeSet::new());
    for (index, (name, number, protocol)) in ports.enumerate() {
        if !names.insert(name) || !numbers.insert((number, protocol)) {
            let cause = "repeats the name or the number of an earlier port";
            return Err(Problem::invalid(&format!("{field}[{index}]"), cause));
        }
    }
    Ok(())
}

/// Kubernetes' `IntOrString`. The number is wide because the API server does not bound it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a whole number or a string")]
pub enum IntOrString {
    Int(i64),
    String(String),
}

impl JsonSchema for IntOrString {
    fn schema_name() -> Cow<'static, str> {
        "IntOrString".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}
