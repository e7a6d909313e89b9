//! The canary, which both backends share. A backend describes what it sees in a [`Scene`], and gets [`Orders`].
//!
//! Its state is in the status, which is written after the children. So a step that gives the canary more is only
//! recorded here, and taken by the next plan: whenever the controller stops, no step has run ahead of the record.

mod events;
mod machine;
mod scene;
#[cfg(test)]
mod tests;

use flotilla_core::{Context, Plan, Problem};
use serde_json::{Value, json};

use self::machine::{Machine, PROMOTE};
pub use self::scene::{Canary, Orders, Scene, Side};
use super::api::{Phase, Rejection, Rollout, Serving};
use super::checkpoint::{CHECKPOINT, Checkpoint};

/// Takes one step, and records it in `plan`.
pub fn advance(
    serving: &Serving,
    scene: &Scene<'_>,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Orders {
    let Serving { spec, status } = serving;
    let (resource, steps) = (context.resource(), spec.steps());
    let checkpoint = Checkpoint::of(resource);
    // Until it has first served there is no traffic to protect, and a broken first template must be easy to replace.
    let has_served = status.status == "True"
        || status.canary.is_some()
        || !status.rejected_templates.is_empty()
        || checkpoint.is_some()
        // A restored workload has no status for a moment, and may well have served.
        || scene.stable.as_ref().is_some_and(|stable| stable.is_available || status.is_blank());
    let is_proven = scene.previous == Some(scene.wanted)
        || scene
            .stable
            .as_ref()
            .is_some_and(|it| it.template == scene.wanted);
    let is_guarded = !steps.is_empty() && !is_proven;
    let rival = scene.stable.as_ref().filter(|_| is_guarded && has_served);
    let mut machine = Machine {
        spec,
        scene,
        now: context.now(),
        is_promoted: resource
            .annotation(PROMOTE)
            .is_some_and(|value| value != "false"),
        // A revert forgives them, so that a template which failed by chance can be released again.
        rejections: if is_guarded {
            status.rejected_templates.clone()
        } else {
            Vec::new()
        },
        orders: Orders {
            updates_stable: rival.is_none(),
            canary: Canary::Absent,
            weight: 0,
            health: None,
        },
        plan,
    };
    let begun = rival
        .filter(|_| machine.rejection().is_none())
        .map(|stable| {
            let (step, weight) = scene
                .resumed_step(steps)
                .filter(|_| status.is_blank())
                .unwrap_or((1, 0));
            Rollout {
                step,
                weight,
                template: scene.wanted.to_owned(),
                previous: stable.template.clone(),
                since: Some(context.now()),
                ..Rollout::default()
            }
        });
    let stored = status
        .canary
        .clone()
        .or(begun)
        .filter(|_| scene.replicas > 0);

    let mut annotations =
        json!({CHECKPOINT: Checkpoint::value(rival.map(|stable| &*stable.template), status)});
    // The annotation counts once, and one that is left over must not hurry a later canary.
    let is_spent = |rollout: &Rollout| rollout.promoted || rollout.phase == Phase::Withdrawing;
    if machine.is_promoted && !steps.is_empty() && stored.as_ref().is_none_or(is_spent) {
        annotations[PROMOTE] = Value::Null;
    }
    // The checkpoint follows the status once for each change, whatever restarts there are, and so does its Event.
    let patch = json!({"metadata": {"annotations": annotations}});
    let announced = checkpoint.and_then(|checkpoint| checkpoint.rollout);
    let stable = scene.stable.as_ref().map(|stable| &*stable.template);
    match status
        .canary
        .as_ref()
        .and_then(|rollout| events::notice(announced.as_ref(), rollout, stable, steps.len()))
    {
        Some(notice) => machine.plan.patch_with_event(resource, &patch, notice),
        None => machine.plan.patch(resource, &patch),
    }

    let next = stored.and_then(|rollout| machine.next(rollout));
    if let Some(Rejection { cause, .. }) = machine.rejection().filter(|_| rival.is_some()) {
        let message = format!(
            "the canary was rolled back, and spec.template is not tried again until it is changed or reverted: {cause}"
        );
        machine.orders.health = Some(Problem::terminal("CanaryRolledBack", message));
    }
    let Machine {
        rejections, orders, ..
    } = machine;
    plan.set_status("canary", json!(next));
    plan.set_status(
        "rejectedTemplates",
        json!((!rejections.is_empty()).then_some(rejections)),
    );
    orders
}
