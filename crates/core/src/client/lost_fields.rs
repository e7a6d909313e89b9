//! Fields of ours that have lost their owner, and that an apply would therefore never remove.
//!
//! With its analysis on, istiod writes a status with an empty spec. The API server keeps the spec, but takes it from
//! every manager that wrote it as another version. Applying as istiod's version ends that, and wins back the fields
//! that we still set. This module finds those that we no longer set.

use serde_json::{Value, json};

use crate::k8s::shapes::json::items;
use crate::k8s::{Kind, Object, is_our_apply, kind, marks};
use crate::reconcile::Desired;

/// The lists in a spec that a plan may set and later drop. Any other field without an owner may be a user's, and stays.
fn droppable(kind: &Kind) -> &'static [&'static str] {
    match kind {
        _ if kind == kind::VIRTUAL_SERVICE => &["gateways", "http", "tcp"],
        _ if kind == kind::SERVICE_ENTRY => &["addresses", "endpoints"],
        _ => &[],
    }
}

/// Whether `live` was last written as an older version, by us or by the operator that we replace.
pub(super) fn are_possible(desired: &Desired, live: &Object) -> bool {
    !droppable(desired.id.kind).is_empty()
        && (live.managed.applied.is_none() || live.managed.is_applied_as_fallback)
}

/// The lists that `live` has, `desired` lacks, and nobody else owns.
fn stale(desired: &Desired, live: &Value) -> Vec<&'static str> {
    let wanted = desired.object();
    let is_foreign = |list: &str| {
        let mut others =
            items(&live["metadata"]["managedFields"]).filter(|entry| !is_our_apply(entry));
        others.any(|entry| {
            entry["fieldsV1"]["f:spec"]
                .get(format!("f:{list}"))
                .is_some()
        })
    };
    let is_stale = |list: &&str| {
        live["spec"][list].is_array() && wanted["spec"][list].is_null() && !is_foreign(list)
    };
    droppable(desired.id.kind)
        .iter()
        .copied()
        .filter(is_stale)
        .collect()
}

/// `managedFields` in which we own the stale lists, so that our next apply removes them. `None` if there are none.
pub(super) fn reclaimed(desired: &Desired, live: &Value) -> Option<Value> {
    let stale = Some(stale(desired, live)).filter(|stale| !stale.is_empty())?;
    let (mut ours, others): (Vec<Value>, Vec<Value>) = items(&live["metadata"]["managedFields"])
        .cloned()
        .partition(is_our_apply);
    let mut ours = ours.pop().unwrap_or_else(
        || json!({"manager": marks::FIELD_MANAGER, "operation": "Apply", "fieldsType": "FieldsV1"}),
    );
    // Under its old version the entry could lose them again before the apply.
    ours["apiVersion"] = desired.id.kind.at(desired.version).api_version().into();
    for list in stale {
        ours["fieldsV1"]["f:spec"][format!("f:{list}")] = json!({});
    }
    Some(others.into_iter().chain([ours]).collect())
}

/// Removes the stale lists of `live` from the result of a dry run, which cannot take them back first.
pub(super) fn remove(desired: &Desired, live: &Value, applied: &mut Value) {
    for list in stale(desired, live) {
        json_patch::merge(applied, &json!({"spec": {list: null}}));
    }
}
