//! What a decision changes of the labels and taints that decide which driver a node runs.

use std::collections::BTreeMap;

use super::Input;
use super::model::Decision;
use crate::driver::{ASSIGNED, DriverKind, DriverNode, FENCED, Labelling, OWNER, marks, taints};

/// `None` if they stay as they are.
pub fn placement(
    input: &Input<'_>,
    node: &DriverNode,
    decision: &Decision,
) -> Option<marks::Placement> {
    let (object, is_fenced) = (&node.object, decision.record.fence.is_some());
    let mut labels = BTreeMap::new();
    for kind in DriverKind::ALL
        .into_iter()
        .filter(|kind| kind.is_on(object))
    {
        let value = match kind == node.kind {
            true if is_fenced => Some(FENCED),
            true if node.is_on && !decision.moves => Some("true"),
            true => node.is_wanted.then_some("true"),
            false if kind == node.role.kind || !input.is_valid || !input.has_workloads => continue,
            false if node.pods.drivers.contains_key(&kind) => continue,
            false => None,
        };
        labels.insert(kind.deploy_label(), value);
    }
    let is_assigned = node.label().is_some() || input.layout(node.kind).labelling == Labelling::Set;
    let assignment = if decision.moves {
        input.destination(node).0.filter(|_| is_assigned)
    } else {
        input.label_of(node)
    };
    labels.insert(ASSIGNED, assignment);
    if input.is_valid {
        let source = assignment.or(node.current.as_deref().filter(|_| !decision.moves));
        labels.insert(OWNER, input.owner_of(node, source));
    }
    labels.retain(|key, value| object.label(key) != *value);

    let taints = (node.taints.iter().any(taints::is_fence) != is_fenced)
        .then(|| marks::taints(&node.taints, is_fenced));
    let labels: BTreeMap<_, _> = labels
        .into_iter()
        .map(|(key, value)| (key, value.map(str::to_owned)))
        .collect();
    (!labels.is_empty() || taints.is_some()).then_some(marks::Placement { labels, taints })
}
