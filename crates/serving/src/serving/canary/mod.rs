//! The canary, which both backends share. A backend passes in the [`Observed`] state, and gets the [`Desired`] one.
//!
//! Its state is in the status, which is written after the children. So a step that gives the canary more is only
//! recorded here, and taken by the next plan: whenever the controller stops, no step has run ahead of the record.

mod events;
mod machine;
mod state;
#[cfg(test)]
mod tests;

use flotilla_core::{Context, Problem};
use serde_json::{Value, json};

use self::machine::{Machine, PROMOTE};
pub use self::state::{Canary, Desired, Observed, Side};
use super::api::{Phase, Rejection, Rollout, Serving};
use super::checkpoint::{CHECKPOINT, Checkpoint};
use crate::serving::planned::Plan;

/// Takes one step, and records it in `plan`.
pub fn advance(
    serving: &Serving,
    observed: &Observed<'_>,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Desired {
    let Serving { spec, status } = serving;
    let (resource, steps) = (context.resource(), spec.steps());
    let checkpoint = Checkpoint::of(resource);
    // Until it has first served there is no traffic to protect, and a broken first template must be easy to replace.
    let has_served = status.status == "True"
        || status.canary.is_some()
        || !status.rejected_templates.is_empty()
        || checkpoint.is_some()
        // A restored workload has no status for a moment, and may well have served.
        || observed.stable.as_ref().is_some_and(|stable| stable.is_available || status.is_blank());
    let is_proven = observed.previous == Some(observed.wanted)
        || observed
            .stable
            .as_ref()
            .is_some_and(|it| it.template == observed.wanted);
    let is_guarded = !steps.is_empty() && !is_proven;
    // The stable side that the template in the spec has to be tried against, if any.
    let baseline = observed
        .stable
        .as_ref()
        .filter(|_| is_guarded && has_served);
    let mut machine = Machine {
        spec,
        observed,
        now: context.now(),
        is_promoted: resource
            .annotation(PROMOTE)
            .is_some_and(|value| value != "false"),
        // A revert clears the rejections, so that a template which failed by chance can be released again.
        rejections: if is_guarded {
            status.rejected_templates.clone()
        } else {
            Vec::new()
        },
        desired: Desired {
            updates_stable: baseline.is_none(),
            canary: Canary::Absent,
            weight: 0,
            health: None,
        },
        plan,
    };
    let begun = baseline
        .filter(|_| machine.rejection().is_none())
        .map(|stable| {
            let (step, weight) = observed
                .resumed_step(steps)
                .filter(|_| status.is_blank())
                .unwrap_or((1, 0));
            Rollout {
                step,
                weight,
                template: observed.wanted.to_owned(),
                previous: stable.template.clone(),
                since: Some(context.now()),
                ..Rollout::default()
            }
        });
    let stored = status
        .canary
        .clone()
        .or(begun)
        .filter(|_| observed.replicas > 0);

    let mut annotations =
        json!({CHECKPOINT: Checkpoint::value(baseline.map(|stable| &*stable.template), status)});
    // The annotation counts once, and one that is left over must not promote a later canary.
    let is_spent = |rollout: &Rollout| rollout.promoted || rollout.phase == Phase::Withdrawing;
    if machine.is_promoted && !steps.is_empty() && stored.as_ref().is_none_or(is_spent) {
        annotations[PROMOTE] = Value::Null;
    }
    // The checkpoint is patched once for each change of the status, even across restarts, so the Event is sent with it.
    let patch = json!({"metadata": {"annotations": annotations}});
    let announced = checkpoint.and_then(|checkpoint| checkpoint.rollout);
    let stable = observed.stable.as_ref().map(|stable| &*stable.template);
    match status
        .canary
        .as_ref()
        .and_then(|rollout| events::notice(announced.as_ref(), rollout, stable, steps.len()))
    {
        Some(notice) => machine.plan.patch_with_event(resource, &patch, notice),
        None => machine.plan.patch(resource, &patch),
    }

    let next = stored.and_then(|rollout| machine.next(rollout));
    if let Some(Rejection { cause, .. }) = machine.rejection().filter(|_| baseline.is_some()) {
        let message = format!(
            "the canary was rolled back, and spec.template is not tried again until it is changed or reverted: {cause}"
        );
        machine.desired.health = Some(Problem::terminal("CanaryRolledBack", message));
    }
    let Machine {
        rejections,
        desired,
        ..
    } = machine;
    plan.status.canary = next.into();
    plan.status.rejected_templates = (!rejections.is_empty()).then_some(rejections).into();
    desired
}
