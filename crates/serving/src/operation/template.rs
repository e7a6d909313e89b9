//! The labels and annotations that children inherit from an Operation.

use flotilla_core::shapes::json::{Strings, strings};
use flotilla_core::{Object, marks};

use crate::workload::children::VELERO;

/// Polyaxon puts the run's UUID in it, on the Operation and so on its pods.
pub const INSTANCE: &str = "app.kubernetes.io/instance";

/// Whether a child that has no owner was made for this Operation's run, and not for an earlier one under its name.
pub fn is_same_run(child: &Object, operation: &Object) -> bool {
    child.label(INSTANCE) == operation.label(INSTANCE)
}

pub fn labels(operation: &Object) -> Strings {
    // Velero's labels would change the pod template, and so replace the pods that were restored.
    strings(
        operation
            .labels()
            .filter(|(key, _)| !key.starts_with(VELERO)),
    )
}

pub fn annotations(operation: &Object) -> Strings {
    strings(
        operation
            .annotations()
            .filter(|(key, _)| !marks::is_bookkeeping(key)),
    )
}

/// Returns `None` in place of an empty map.
pub fn merged(base: &Strings, over: &Strings) -> Option<Strings> {
    let all: Strings = base
        .iter()
        .chain(over)
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    (!all.is_empty()).then_some(all)
}
