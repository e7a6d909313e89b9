//! A ClusterPolicy's status, in upstream's convention: `state`, and the conditions `Ready` and `Error`. We add `states`.

pub mod causes;
pub mod metrics;

use flotilla_core::status::Outcome;
use flotilla_core::{Class, Health, Problem, reason};
use serde::Serialize;

use super::fleet::Fleet;
use super::rollout::{PODS_NOT_READY, Rollout};
use crate::plan::{Phase, PlannedStatus, StateEntry};

pub const IGNORED: &str = "Ignored";
pub const WRONG_NAMESPACE: &str = "WrongNamespace";
pub const NFD_LABELS_MISSING: &str = "NFDLabelsMissing";
const NOT_READY: &str = "OperandNotReady";
const FAILED: &str = "ReconcileFailed";
const RECONCILED: &str = "Reconciled";
/// How many pods in trouble the message names. `status.states` names one for every state.
const MAX_CAUSES: usize = 3;
const STATE_FAILED: &str = "Failed to reconcile";

/// How one state is doing.
pub struct StateReport {
    pub name: &'static str,
    /// `None` if it is disabled.
    pub rollout: Option<Rollout>,
}

impl StateReport {
    pub fn entry(&self) -> StateEntry {
        let Some(Rollout { pods, obstacle }) = &self.rollout else {
            return StateEntry::new(self.name, Phase::Disabled, None);
        };
        let mut entry = StateEntry::new(self.name, Phase::Ready, *pods);
        if let Some(problem) = obstacle {
            entry.set_problem(problem);
        }
        entry
    }

    fn obstacle(&self) -> Option<&Problem> {
        self.rollout.as_ref()?.obstacle.as_ref()
    }
}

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

/// The status beside `observedGeneration` and `conditions`.
#[derive(Serialize)]
struct Fields<'a> {
    state: &'static str,
    namespace: &'a str,
    #[serde(flatten)]
    planned: PlannedStatus,
}

pub fn status(
    mut planned: PlannedStatus,
    outcome: &Outcome<'_>,
    namespace: &str,
) -> impl Serialize {
    let (state, conditions) = match outcome.health {
        Health::Ready { reason, message } => {
            // `kubectl get` shows this message, and a policy that serves no node must not look well there.
            let caveat = if *reason == RECONCILED { "" } else { message };
            let error = outcome.condition("Error", "False", "Ready", caveat);
            (
                "ready",
                [outcome.condition("Ready", "True", reason, message), error],
            )
        }
        Health::Unready(problem) => {
            let failure = outcome.failures.first().filter(|failure| {
                failure.problem.reason == problem.reason && !failure.part.is_empty()
            });
            let message = failure.map_or_else(
                || problem.message.clone(),
                |failure| state_failed(failure.part, &problem.message),
            );
            let (state, reason) = match problem.reason {
                IGNORED => ("ignored", IGNORED),
                reason::PAUSED => ("notReady", reason::PAUSED),
                _ if problem.is_warning() => ("notReady", FAILED),
                _ => ("notReady", NOT_READY),
            };
            (
                state,
                [
                    outcome.condition("Ready", "False", "Error", ""),
                    outcome.condition("Error", "True", reason, &message),
                ],
            )
        }
    };
    for entry in planned.states.iter_mut().flatten() {
        if let Some(failure) = outcome.failures.iter().find(|it| it.part == entry.name) {
            entry.set_problem(&failure.problem);
        }
    }
    let fields = Fields {
        state,
        namespace,
        planned,
    };
    outcome.with_conditions(fields, conditions.into())
}
