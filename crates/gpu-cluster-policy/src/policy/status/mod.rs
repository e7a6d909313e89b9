//! A ClusterPolicy's status, in upstream's convention: `state`, and the conditions `Ready` and `Error`. We add `states`.

pub mod images;
pub mod metrics;

use flotilla_core::status::Outcome;
use flotilla_core::{Class, Health, Problem, reason};
use serde::Serialize;

use crate::plan::PlannedStatus;
use crate::stack::fleet::Fleet;
use crate::stack::rollout::PODS_NOT_READY;
use crate::stack::status::convention::{self, FAILED, RECONCILED, Wording};
use crate::stack::status::{NOT_READY, StateReport, WRONG_NAMESPACE};

pub const IGNORED: &str = "Ignored";
pub const NFD_LABELS_MISSING: &str = "NFDLabelsMissing";
/// How many pods in trouble the message names. `status.states` names one for every state.
const MAX_CAUSES: usize = 3;
const STATE_FAILED: &str = "Failed to reconcile";

pub fn health(fleet: &Fleet, reports: &[StateReport]) -> Health {
    let obstacles = || {
        reports
            .iter()
            .filter_map(|report| Some((report.name, report.obstacle()?)))
    };
    if let Some((_, listing)) = obstacles().find(|(_, problem)| problem.class == Class::Stale) {
        return listing.clone().into();
    }
    let failures = || obstacles().filter(|(_, problem)| problem.is_warning());
    if let Some((_, gravest)) = failures().rev().max_by_key(|(_, problem)| problem.class) {
        let messages = by_message(failures())
            .map(|(states, message)| state_failed(&states.join(", "), message));
        let messages: Vec<String> = messages.collect();
        return Problem::new(gravest.class, gravest.reason, messages.join("; ")).into();
    }

    let not_ready = |reason, cause: &str| {
        Problem::new(
            Class::Progressing,
            reason,
            format!("ClusterPolicy is not ready; {cause}"),
        )
        .into()
    };
    let states: Vec<&str> = obstacles().map(|(state, _)| state).collect();
    let listed = format!("states not ready: [{}]", states.join(" "));
    let causes = || obstacles().filter(|(_, problem)| problem.reason != PODS_NOT_READY);
    if let Some((_, first)) = causes().next() {
        let messages: Vec<&str> = by_message(causes())
            .take(MAX_CAUSES)
            .map(|(_, message)| message)
            .collect();
        not_ready(first.reason, &format!("{listed}; {}", messages.join("; ")))
    } else if fleet.awaits_labels {
        not_ready(NOT_READY, "GPU nodes are being labelled")
    } else if !fleet.has_nfd_labels {
        Health::ready(NFD_LABELS_MISSING, "No NFD labels found")
    } else if fleet.nodes.is_empty() {
        Health::ready(
            "NoGPUNodes",
            "No GPU node found, watching for new nodes to join the cluster.",
        )
    } else if let Some((state, first)) = obstacles().next() {
        not_ready(NOT_READY, &format!("{listed}; {state}: {}", first.message))
    } else {
        Health::ready(
            RECONCILED,
            "ClusterPolicy is ready as all resources have been successfully reconciled",
        )
    }
}

/// Each message once, with the states that have it. For example, three operands read the device plugin's ConfigMap.
fn by_message<'a>(
    obstacles: impl Iterator<Item = (&'a str, &'a Problem)>,
) -> impl Iterator<Item = (Vec<&'a str>, &'a str)> {
    let mut groups: Vec<(Vec<&str>, &str)> = Vec::new();
    for (state, problem) in obstacles {
        match groups
            .iter_mut()
            .find(|(_, message)| *message == problem.message)
        {
            Some((states, _)) => states.push(state),
            None => groups.push((vec![state], &problem.message)),
        }
    }
    groups.into_iter()
}

/// Whether the policy was refused whole, before any state was planned.
pub fn is_refusal(problem: &Problem) -> bool {
    [reason::INVALID_SPEC, reason::UNSUPPORTED, WRONG_NAMESPACE].contains(&problem.reason)
        && !problem.message.starts_with(STATE_FAILED)
}

fn state_failed(state: &str, cause: &str) -> String {
    format!("{STATE_FAILED} {state}: {cause}")
}

pub fn status(planned: PlannedStatus, outcome: &Outcome<'_>, namespace: &str) -> impl Serialize {
    convention::status(
        planned,
        outcome,
        Some(namespace),
        |problem, failed_state| {
            let (state, reason) = match problem.reason {
                IGNORED => ("ignored", IGNORED),
                _ if problem.is_warning() => (convention::NOT_READY, FAILED),
                _ => (convention::NOT_READY, NOT_READY),
            };
            let message = failed_state.map_or_else(
                || problem.message.clone(),
                |state| state_failed(state, &problem.message),
            );
            Wording {
                state,
                reason,
                message,
            }
        },
    )
}
