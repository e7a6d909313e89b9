//! A Serving's status has three answers. `Available` says whether anything serves, and `Ready` whether the latest spec
//! does. `status.status` is the verdict on which Overseer's pipeline ends a step, or fails for good, so it waits through
//! anything that can heal and is never taken back.

use flotilla_core::reason::{CHILD_INVALID, INVALID_SPEC};
use flotilla_core::shapes::json::{condition, count, text};
use flotilla_core::status::{Finding, Outcome};
use flotilla_core::{Context, Health, Plan, Problem, kind};
use serde_json::Value;

use super::api::Serving;
use super::{knative, plain};
use crate::workload::after;
use crate::workload::deployment::{DEADLINE_EXCEEDED, SCALED_TO_ZERO};

const AVAILABLE: &str = "Available";
const POD_READY: &str = "PodReady";
const NOT_SERVING: &str = "NotServing";
/// A finding: the workload has been refused until the deadline.
const REFUSED_FOR_GOOD: &str = "RefusedForGood";

pub fn observe(context: &Context<'_>, plan: &mut Plan) -> Result<(), Problem> {
    let deployments: Vec<Value> = context
        .children(kind::DEPLOYMENT)?
        .iter()
        .map(|child| child.body())
        .collect();
    let total = |field: &str| {
        deployments
            .iter()
            .map(|child| count(&child["status"][field]))
            .sum::<i64>()
    };
    let has_pods = !deployments.is_empty();
    plan.set_status("replicas", has_pods.then(|| total("replicas")));
    plan.set_status("readyReplicas", has_pods.then(|| total("readyReplicas")));
    if !has_pods {
        plan.set_status("selector", Value::Null);
    }

    let has_bare_pod = context
        .children(kind::POD)?
        .iter()
        .any(|pod| pod.body()["status"]["conditions"][0]["status"] == "True");
    let has_pod = plain::reaches_ready_pods(has_bare_pod, context)?;
    let (reason, message) = if is_idle(&plan.health) {
        (NOT_SERVING, "no pod is wanted")
    } else if knative::serves(context) {
        ("RevisionReady", "a revision takes requests")
    } else if has_pod && !context.children(kind::SERVICE)?.is_empty() {
        (POD_READY, "at least one pod takes requests")
    } else {
        (NOT_SERVING, "the requests go where no pod is ready")
    };
    plan.findings.push(Finding {
        kind: AVAILABLE,
        reason: reason.into(),
        message: message.into(),
    });
    Ok(())
}

/// Admission may relent, so a refusal is no verdict. But a workload that is never made has no deadline of its own.
pub fn time_refusal(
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
        _ => plan.findings.push(Finding {
            kind: REFUSED_FOR_GOOD,
            reason: String::new(),
            message: String::new(),
        }),
    }
}

/// It is ready, as it is what its spec asks for, and has no pod.
fn is_idle(health: &Health) -> bool {
    [plain::SUSPENDED, SCALED_TO_ZERO].contains(&health.reason())
}

pub fn write(outcome: &Outcome<'_>) -> Value {
    let available = outcome
        .findings
        .iter()
        .find(|finding| finding.kind == AVAILABLE);
    let has_pod =
        available.is_some_and(|finding| finding.reason == POD_READY) && outcome.failures.is_empty();
    let given = Some(text(&outcome.previous["status"]))
        .filter(|verdict| ["True", "False"].contains(verdict));
    let verdict = given.unwrap_or(match outcome.health.problem() {
        None if is_idle(outcome.health) => "Unknown",
        None => "True",
        Some(problem) if [INVALID_SPEC, CHILD_INVALID].contains(&problem.reason) => "False",
        Some(_) if has_pod => "True",
        Some(problem) if problem.reason == DEADLINE_EXCEEDED => "False",
        Some(_)
            if outcome
                .findings
                .iter()
                .any(|finding| finding.kind == REFUSED_FOR_GOOD) =>
        {
            "False"
        }
        Some(_) => "Unknown",
    });

    let mut conditions = outcome.standard_conditions();
    conditions.extend(available.map(
        |Finding {
             kind,
             reason,
             message,
         }| {
            outcome.condition(
                kind,
                if reason == NOT_SERVING {
                    "False"
                } else {
                    "True"
                },
                reason,
                message,
            )
        },
    ));
    let (reason, message) = match available.filter(|_| verdict == "True") {
        Some(finding) if outcome.health.problem().is_some() => {
            (&*finding.reason, &*finding.message)
        }
        _ => (outcome.health.reason(), outcome.health.message()),
    };
    conditions.extend(match given {
        Some(_) => condition(outcome.previous, "Succeeded").cloned(),
        None => Some(outcome.condition("Succeeded", verdict, reason, message)),
    });
    let mut status = outcome.with_conditions(conditions);
    status["status"] = verdict.into();
    if given.is_none() && verdict != "Unknown" {
        status["completionTime"] = outcome.time().into();
    }
    status
}
