//! An NVIDIADriver's health, and upstream's words for it.

use flotilla_core::status::Outcome;
use flotilla_core::{Class, Health, Problem};
use serde::Serialize;

use super::nodes::Nodes;
use super::setup::Setup;
use crate::api::DriverSpec;
use crate::driver::{CONFLICT, DriverNode, marks};
use crate::plan::{Plan, PlannedStatus};
use crate::stack::fleet::listed_nodes;
use crate::stack::keeping::Kept;
use crate::stack::status::convention::{self, FAILED, NOT_READY, RECONCILED, Wording};

const DISABLED: &str = "Disabled";
const DELETING: &str = "Deleting";

pub fn health(setup: &Setup<'_>, nodes: &Nodes, obstacle: Option<&Problem>) -> Health {
    if setup.resource.deleting {
        let mut message = format!(
            "it is being deleted, and these nodes still have its driver: {}",
            listed_nodes(nodes.with_our_driver()).unwrap_or_default()
        );
        message.extend(obstacle.map(|it| format!("; {}", it.message)));
        return Problem::new(Class::Progressing, DELETING, message).into();
    }
    if !setup.surroundings.delegates() {
        return Problem::waiting(
            DISABLED,
            "useNvidiaDriverCRD is not enabled in ClusterPolicy",
        )
        .into();
    }
    (nodes.conflict.as_ref().or(obstacle))
        .map_or_else(convention::reconciled, |it| it.clone().into())
}

/// Upstream accepts these fields and ignores them, so a user may believe that they work.
pub fn warn_of_unused_fields(spec: &DriverSpec, kept: &Kept, plan: &mut Plan) {
    if spec.node_affinity.is_some() {
        plan.warn(
            "FieldIgnored",
            "spec.nodeAffinity has no effect; choose the nodes by spec.nodeSelector",
        );
    }
    if !kept.daemon_sets.is_empty()
        && (spec.liveness_probe.is_some() || spec.readiness_probe.is_some())
    {
        let message = "the pods that were taken over have no spec.livenessProbe or spec.readinessProbe; they get them \
                       with the next edit that changes the pod, which restarts them";
        plan.warn("FieldIgnored", message);
    }
}

/// Such a label may be gone for good, or an edit may have added it to the selector so that these nodes would leave.
pub fn warn_of_unselected_nodes(setup: &Setup<'_>, nodes: &Nodes, plan: &mut Plan) {
    let Some(owner) = setup.owner().filter(|_| !setup.resource.deleting) else {
        return;
    };
    // An upgrade restarts GPU Feature Discovery, whose labels are then expected to be absent.
    let is_kept = |node: &&DriverNode| {
        node.role.is_managed
            && owner.awaits_discovery(&node.object)
            && (node.object.label(marks::STATE)).is_none_or(|state| state == marks::DONE)
    };
    let kept = nodes.all.iter().filter(is_kept).map(|node| &node.cohort);
    if let Some(names) = listed_nodes(kept) {
        let message = format!(
            "these nodes lack a label of feature discovery that spec.nodeSelector names, and keep this driver in case it \
             returns: {names}; to let one go, give it that label with another value"
        );
        plan.warn("SelectedLabelMissing", message);
    }
}

pub fn status(planned: PlannedStatus, outcome: &Outcome<'_>) -> impl Serialize {
    convention::status(planned, outcome, None, |problem, failed_state| {
        let cause = problem.message.clone();
        let (state, reason, message) = match (problem.reason, failed_state) {
            (_, Some(state)) if problem.is_warning() => {
                (NOT_READY, FAILED, convention::sync_failed(state, &cause))
            }
            (DISABLED, _) => ("disabled", RECONCILED, cause),
            (CONFLICT | DELETING, _) => (NOT_READY, problem.reason, cause),
            _ if problem.is_warning() => (NOT_READY, FAILED, cause),
            _ => (
                NOT_READY,
                "DriverNotReady",
                format!("Waiting for driver pod to be ready; {cause}"),
            ),
        };
        Wording {
            state,
            reason,
            message,
        }
    })
}
