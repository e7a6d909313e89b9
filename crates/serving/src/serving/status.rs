//! A Serving's status answers three questions. `Available` says whether anything serves, and `Ready` whether the latest
//! spec does. `status.status` is the verdict on which Overseer's pipeline ends a step or fails permanently, so it stays
//! `Unknown` through any fault that can heal, and never changes once it is given.

use flotilla_core::reason::{CHILD_INVALID, INVALID_SPEC};
use flotilla_core::status::{Field, Outcome};
use flotilla_core::{Context, Health, Problem, kind};
use serde::{Deserialize, Serialize};

use super::api::Serving;
use super::planned::{Available, Plan, PlannedStatus};
use super::{knative, plain};
use crate::workload::deployment::{DEADLINE_EXCEEDED, Deployment, SCALED_TO_ZERO, deployments};
use crate::workload::{after, children};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
enum Verdict {
    True,
    False,
    #[default]
    Unknown,
}

impl Verdict {
    fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

/// The verdict alone, so that it is kept even if another field of the stored status is unreadable.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    status: Verdict,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Completed {
    #[serde(flatten)]
    planned: PlannedStatus,
    status: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    completion_time: Option<String>,
}

/// Reports how many pods there are, and whether anything takes requests.
pub fn observe(context: &Context<'_>, plan: &mut Plan) -> Result<(), Problem> {
    let deployments = context.children(&deployments())?;
    let total = |count: fn(&Deployment) -> i64| deployments.iter().map(count).reduce(|a, b| a + b);
    plan.status.replicas = total(|it| it.status.replicas).into();
    plan.status.ready_replicas = total(|it| it.status.ready_replicas).into();
    if deployments.is_empty() {
        plan.status.selector = Field::Removed;
    }

    let has_pod = plain::reaches_ready_pods(context)?;
    plan.status.available = Some(if is_idle(&plan.health) {
        Available::NoPodWanted
    } else if knative::serves(context) {
        Available::RevisionReady
    } else if has_pod && !context.children(&children::of(kind::SERVICE))?.is_empty() {
        Available::PodReady
    } else {
        Available::NoPodReady
    });
    Ok(())
}

/// Applies the progress deadline to a workload that the API server refuses, and that so has no deadline of its own. A
/// refusal gives no verdict before then, as admission may yet accept the workload.
pub fn check_refusal_deadline(
    name: &str,
    Serving { spec, status }: &Serving,
    context: &Context<'_>,
    plan: &mut Plan,
) {
    let kind = if spec.knative.is_some() {
        kind::KNATIVE_SERVICE
    } else {
        kind::DEPLOYMENT
    };
    if !context.is_refused(kind, context.resource().namespace(), name) {
        return;
    }
    let unready = status
        .standard
        .conditions
        .iter()
        .find(|it| it.r#type == "Ready" && it.status == "False");
    let times = [
        status.start_time.as_ref(),
        unready.and_then(|it| it.last_transition_time.as_ref()),
    ];
    let [started, unready] = times.map(|time| {
        time.and_then(|time| time.parse().ok())
            .unwrap_or(context.now())
    });
    match after(started.max(unready), spec.deadline()) {
        end if context.now() < end => plan.requeue_at(end),
        _ => plan.status.is_refused_past_deadline = true,
    }
}

/// Whether the Serving has no pod because its spec asks for none.
fn is_idle(health: &Health) -> bool {
    [plain::SUSPENDED, SCALED_TO_ZERO].contains(&health.reason())
}

/// Adds the conditions and the verdict to the planned status.
pub fn complete(planned: PlannedStatus, outcome: &Outcome<'_>) -> impl Serialize + use<> {
    let mut conditions = outcome.standard_conditions();
    conditions.extend(
        planned
            .available
            .map(|it| outcome.condition("Available", it.status(), it.reason(), it.message())),
    );

    let mut status = outcome.previous::<Stored>().unwrap_or_default().status;
    let mut completion_time = None;
    // Once there is a verdict, the stored condition `Succeeded` stays as it is.
    if status == Verdict::Unknown {
        status = verdict(&planned, outcome);
        completion_time = (status != Verdict::Unknown).then(|| outcome.time());
        let (reason, message) = match planned.available {
            Some(available) if status == Verdict::True && outcome.health.problem().is_some() => {
                (available.reason(), available.message())
            }
            _ => (outcome.health.reason(), outcome.health.message()),
        };
        conditions.push(outcome.condition("Succeeded", status.as_str(), reason, message));
    }
    outcome.with_conditions(
        Completed {
            planned,
            status,
            completion_time,
        },
        conditions,
    )
}

fn verdict(planned: &PlannedStatus, outcome: &Outcome<'_>) -> Verdict {
    let has_pod = planned.available == Some(Available::PodReady) && outcome.failures.is_empty();
    match outcome.health.problem() {
        None if is_idle(outcome.health) => Verdict::Unknown,
        None => Verdict::True,
        Some(problem) if [INVALID_SPEC, CHILD_INVALID].contains(&problem.reason) => Verdict::False,
        Some(_) if has_pod => Verdict::True,
        Some(problem) if problem.reason == DEADLINE_EXCEEDED => Verdict::False,
        Some(_) if planned.is_refused_past_deadline => Verdict::False,
        Some(_) => Verdict::Unknown,
    }
}
