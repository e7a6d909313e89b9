//! A GPUCluster's health, and upstream's words for it.

use flotilla_core::status::Outcome;
use flotilla_core::{Class, Health, Problem};
use serde::Serialize;

use super::deletion::DRAINING;
use crate::api::BasicStatus;
use crate::plan::PlannedStatus;
use crate::stack::status::convention::{self, FAILED, NOT_READY, Wording, sync_failed};
use crate::stack::status::{self, StateReport};

pub const IGNORED: &str = "PrerequisiteNotMet";

pub fn health(reports: &[StateReport], awaits_labels: bool) -> Health {
    let obstacles = || {
        reports
            .iter()
            .filter_map(|it| Some((it.name, it.obstacle()?)))
    };
    if let Some((state, failure)) = obstacles().find(|(_, problem)| problem.is_warning()) {
        return Problem::new(
            failure.class,
            failure.reason,
            sync_failed(state, &failure.message),
        )
        .into();
    }
    match obstacles().next() {
        Some((state, first)) => Problem::new(
            first.class,
            first.reason,
            format!("{state}: {}", first.message),
        )
        .into(),
        None if awaits_labels => Problem::new(
            Class::Progressing,
            status::NOT_READY,
            "GPU nodes are being labelled",
        )
        .into(),
        None => convention::reconciled(),
    }
}

pub fn status(planned: PlannedStatus, outcome: &Outcome<'_>, namespace: &str) -> impl Serialize {
    // Upstream's CRD refuses the state `ignored`. Ours is known by the default that it gives this field.
    let previous = outcome.previous::<BasicStatus>();
    let ignored = match previous.is_ok_and(|it| it.observed_generation.is_some()) {
        true => "ignored",
        false => NOT_READY,
    };
    convention::status(
        planned,
        outcome,
        Some(namespace),
        move |problem, failed_state| {
            let cause = problem.message.clone();
            let (state, reason, message) = match (problem.reason, failed_state) {
                (_, Some(state)) if problem.is_warning() => {
                    (NOT_READY, FAILED, sync_failed(state, &cause))
                }
                (IGNORED, _) => (ignored, IGNORED, cause),
                (DRAINING, _) => (NOT_READY, DRAINING, cause),
                _ if problem.is_warning() => (NOT_READY, FAILED, cause),
                _ => (
                    NOT_READY,
                    status::NOT_READY,
                    format!("Waiting for operand pods to be ready; {cause}"),
                ),
            };
            Wording {
                state,
                reason,
                message,
            }
        },
    )
}
