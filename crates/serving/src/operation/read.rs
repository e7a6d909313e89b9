//! Decodes an Operation and checks its size.

use flotilla_core::shapes::json::fields;
use flotilla_core::{Object, Problem};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::api::{Operation, Status};
use super::template;
use crate::workload::limits;

const MAX_LABELS: usize = 256;
/// A Deployment holds them twice, and Kubernetes allows it 256 KiB.
const MAX_ANNOTATION_BYTES: usize = 120 << 10;

/// Only what the calls to Polyaxon need, for an Operation that cannot be decoded as a whole and is being deleted.
/// Without its history no call can be made.
pub fn for_last_calls(body: &Value) -> Option<Operation> {
    fn or_default<T: DeserializeOwned + Default>(field: &Value) -> T {
        T::deserialize(field).unwrap_or_default()
    }
    Some(Operation {
        collect_logs: or_default(&body["collectLogs"]),
        sync_statuses: or_default(&body["syncStatuses"]),
        notifications: or_default(&body["notifications"]),
        status: Option::<Status>::deserialize(&body["status"])
            .ok()?
            .unwrap_or_default(),
        ..Operation::default()
    })
}

pub fn check_limits(body: &Value, resource: &Object) -> Result<(), Problem> {
    limits::at_most(
        "metadata.labels",
        resource.labels().count(),
        MAX_LABELS,
        "entries",
    )?;
    let annotations = json!(template::annotations(resource)).to_string();
    limits::at_most(
        "metadata.annotations",
        annotations.len(),
        MAX_ANNOTATION_BYTES,
        "bytes",
    )?;
    fields(body)
        .filter(|(name, _)| *name != "status")
        .try_for_each(|(name, field)| limits::check(name, field))
}
