//! Upstream's form of a status, which all three resources have: `state`, and the conditions `Ready` and `Error`.

use flotilla_core::status::Outcome;
use flotilla_core::{Health, Problem, reason};
use serde::Serialize;

use crate::plan::PlannedStatus;

pub const RECONCILED: &str = "Reconciled";
pub const FAILED: &str = "ReconcileFailed";
pub const NOT_READY: &str = "notReady";

/// How a resource tells of a problem.
pub struct Wording {
    pub state: &'static str,
    pub reason: &'static str,
    pub message: String,
}

/// The health of an NVIDIADriver or a GPUCluster that works.
pub fn reconciled() -> Health {
    Health::ready(
        RECONCILED,
        "All resources have been successfully reconciled",
    )
}

/// The failure of one state of an NVIDIADriver or a GPUCluster.
pub fn sync_failed(state: &str, cause: &str) -> String {
    format!("Error syncing state {state}: {cause}")
}

/// The status beside `observedGeneration` and `conditions`.
#[derive(Serialize)]
struct Fields<'a> {
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    #[serde(flatten)]
    planned: PlannedStatus,
}

/// `word` is given the problem and, if that is a write which failed, the state that the write was for.
pub fn status<'a, W: FnOnce(&Problem, Option<&str>) -> Wording>(
    mut planned: PlannedStatus,
    outcome: &Outcome<'_>,
    namespace: Option<&'a str>,
    word: W,
) -> impl Serialize + use<'a, W> {
    let (state, conditions) = match outcome.health {
        Health::Ready { reason, message } => {
            // `kubectl get` shows this message, and a policy that serves no node must not look well there.
            let caveat = if *reason == RECONCILED { "" } else { message };
            let error = outcome.condition("Error", "False", "Ready", caveat);
            let ready = outcome.condition("Ready", "True", reason, message);
            ("ready", [ready, error])
        }
        Health::Unready(problem) => {
            let failure = outcome.failures.first().filter(|failure| {
                failure.problem.reason == problem.reason && !failure.part.is_empty()
            });
            let wording = match problem.reason {
                reason::PAUSED => Wording {
                    state: NOT_READY,
                    reason: reason::PAUSED,
                    message: problem.message.clone(),
                },
                _ => word(problem, failure.map(|failure| failure.part)),
            };
            let error = outcome.condition("Error", "True", wording.reason, &wording.message);
            let ready = outcome.condition("Ready", "False", "Error", "");
            (wording.state, [ready, error])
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
