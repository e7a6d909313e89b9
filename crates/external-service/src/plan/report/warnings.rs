//! The Warnings about what holds now, and the answer to a request for a move.

use flotilla_core::{Notice, Object};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::health::health;
use super::planned::Plan;
use crate::api::BackendStatus;
use crate::plan::active::{ACTIVATE, Activation};
use crate::plan::backend_state::{BackendId, State};
use crate::plan::observed::Observed;
use crate::plan::states::{Probing, States};

/// Sentinel leaves two primaries for some seconds in each failover.
const CONFLICT_GRACE: SignedDuration = SignedDuration::from_mins(1);

/// `entries` are those of the next status.
pub fn warn(plan: &mut Plan, states: &States, entries: &[BackendStatus], now: Timestamp) {
    let unusable = states.pool.unusable.iter();
    let refused: Vec<String> = unusable
        .filter(|entry| entry.state == State::Refused)
        .map(ToString::to_string)
        .collect();
    if !refused.is_empty() {
        plan.warn("AddressRefused", format!("left out {}", refused.join(", ")));
    }
    if !states.pool.unanswered.is_empty() {
        let names = Vec::from_iter(states.pool.unanswered.iter().cloned()).join(", ");
        plan.warn(
            "DnsUnavailable",
            format!("DNS does not answer for {names}, so any last good addresses stay"),
        );
    }
    if let Some(problem) = &states.unchecked {
        plan.warn(problem.reason, &problem.message);
    }
    if states.is_late {
        plan.warn(
            "ProbesLate",
            "probes run late, as they need more than this resource's share of the controller; raise spec.readinessProbe.periodSeconds or lower its timeoutSeconds",
        );
    }
    if states.is_failing_open {
        plan.warn("FailingOpen", health(states).message());
    }
    let without_verdict = Vec::from_iter(states.backends().filter_map(|backend| {
        let cause = backend.result.no_verdict.as_ref()?;
        Some(format!("{}: {cause}", states.pool.id_of(backend.address)))
    }));
    if !without_verdict.is_empty() {
        let message = format!(
            "probes give no verdict, so these keep their state: {}",
            without_verdict.join("; ")
        );
        plan.warn("NoVerdict", message);
    }
    warn_of_conflicts(plan, entries, now);
}

fn warn_of_conflicts(plan: &mut Plan, entries: &[BackendStatus], now: Timestamp) {
    let mut lasting = Vec::new();
    for entry in entries
        .iter()
        .filter(|it| State::of(it) == Some(State::Conflict))
    {
        let since = entry.since.parse::<Timestamp>().ok();
        match since.and_then(|since| since.checked_add(CONFLICT_GRACE).ok()) {
            Some(due) if now < due => plan.requeue_at(due),
            _ => lasting.extend(BackendId::of(entry).map(String::from)),
        }
    }
    if !lasting.is_empty() {
        let message = format!(
            "a primary that is not the active backend gets no new connections, but keeps those that it has; stop it or make it a replica: {}",
            lasting.join(", ")
        );
        plan.warn("Conflict", message);
    }
}

/// Removes the annotation once the slice has the move, or with a Warning if it cannot be made. Left there, it would move
/// the traffic at some later time that nobody chose.
pub fn answer_request(
    plan: &mut Plan,
    states: &States,
    observed: &Observed<'_>,
    resource: &Object,
) {
    let Some(request) = resource.annotation(ACTIVATE) else {
        return;
    };
    let removal = json!({"metadata": {"annotations": {ACTIVATE: null}}});
    let cause = match states.choice.as_ref().map(|choice| &choice.activation) {
        None => "spec.activeBackends is not One",
        Some(Some(Activation::Granted(backend))) => {
            if observed
                .record
                .as_ref()
                .is_some_and(|record| record.active == Some(*backend))
            {
                plan.patch(resource, &removal);
            }
            return;
        }
        Some(Some(Activation::Refused(cause))) => cause,
        Some(None) if matches!(states.probing, Probing::Frozen) => "no probe can run",
        Some(None) => return,
    };
    let request: String = request.chars().take(64).collect();
    let notice = Notice {
        is_warning: true,
        reason: "ActivationRefused",
        message: format!("{request:?} is not activated, as {cause}"),
    };
    plan.patch_with_event(resource, &removal, notice);
}
