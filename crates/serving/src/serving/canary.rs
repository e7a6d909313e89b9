//! The canary, as a state machine that both backends share.
//!
//! Its state is in the status, which is written after the children. So a move that gives the canary more is only
//! recorded here, and made by the next plan: whenever the controller stops, nothing has run ahead of the record.

use flotilla_core::{Class, Context, Health, Plan, Problem};
use jiff::Timestamp;
use serde_json::json;

use super::api::{Phase, Rejection, Rollout, Serving, Step};
use super::checkpoint::{CHECKPOINT, Checkpoint};
use crate::workload::after;

const PROMOTE: &str = "flotilla.dev/promote";
/// Time for proxies to follow a changed route. Nothing tells us when they have.
const SETTLE_SECONDS: i32 = 3;
const FINAL_STEP: Step = Step { weight: 100, seconds: Some(SETTLE_SECONDS) };
const MAX_REJECTIONS: usize = 10;

/// The pods of one template.
#[derive(Clone, Debug, Default)]
pub struct Side {
    pub template: String,
    /// How many are ready, once they are all of that template and enough.
    pub ready: Option<i64>,
    /// It can take a request.
    pub is_available: bool,
    /// Why it is not ready, where there is a cause.
    pub trouble: Option<Problem>,
    pub crash: Option<Problem>,
}

/// What a backend sees.
pub struct Scene<'a> {
    /// The template in the spec.
    pub wanted: &'a str,
    pub stable: Option<Side>,
    pub canary: Option<Side>,
    /// The canary's weight in the route, if that is known.
    pub routed: Option<i32>,
    /// How many pods the stable side is to have.
    pub replicas: i64,
}

impl Scene<'_> {
    /// The first step with the weight that a canary of the wanted template already has, and that weight. A Serving that
    /// is made again over its orphaned children goes on from there.
    fn resumed_step(&self, steps: &[Step]) -> Option<(i32, i32)> {
        let is_wanted = self.canary.as_ref()?.template == self.wanted;
        let weight = self.routed.filter(|weight| is_wanted && *weight > 0)?;
        (1..).zip(steps).find(|(_, step)| step.weight == weight).map(|(number, _)| (number, weight))
    }
}

/// What a backend is to do.
#[derive(Debug, PartialEq)]
pub struct Orders {
    /// The stable side gets the template in the spec. Otherwise it keeps its own.
    pub updates_stable: bool,
    pub canary: Canary,
    pub weight: i32,
    /// In place of the stable side's health.
    pub health: Option<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Canary {
    Absent,
    Kept,
    /// With the template in the spec, and this many pods.
    Running(i64),
}

impl Orders {
    pub fn health_or(&self, stable: Health) -> Health {
        self.health.clone().map_or(stable, Health::from)
    }
}

/// Takes one step, and records it in `plan`.
pub fn advance(serving: &Serving, scene: &Scene<'_>, context: &Context<'_>, plan: &mut Plan) -> Orders {
    let Serving { spec, status } = serving;
    let steps = spec.canary.as_ref().map_or(&[][..], |canary| &canary.steps);
    // Until it has first served there is no traffic to protect, and a broken first template must be easy to replace.
    let has_served = status.status == "True"
        || status.canary.is_some()
        || !status.rejected_templates.is_empty()
        || Checkpoint::of(context.resource()).is_some()
        // A restored workload has no status for a moment, and may well have served.
        || scene.stable.as_ref().is_some_and(|stable| stable.is_available || status.is_blank());
    let is_guarded = !steps.is_empty() && has_served;
    let rival = scene.stable.as_ref().filter(|stable| is_guarded && stable.template != scene.wanted);
    let mut machine = Machine {
        scene,
        steps,
        deadline: spec.deadline(),
        now: context.now(),
        is_promoted: context.resource().annotation(PROMOTE).is_some_and(|value| value != "false"),
        rejections: if steps.is_empty() { Vec::new() } else { status.rejected_templates.clone() },
        orders: Orders { updates_stable: rival.is_none(), canary: Canary::Absent, weight: 0, health: None },
        plan,
    };
    let begun = rival.filter(|_| machine.rejection().is_none()).map(|stable| {
        let (step, weight) = scene.resumed_step(steps).filter(|_| status.is_blank()).unwrap_or((1, 0));
        Rollout {
            step,
            weight,
            template: scene.wanted.to_owned(),
            previous: stable.template.clone(),
            since: Some(context.now()),
            ..Rollout::default()
        }
    });
    let stored = status.canary.clone().or(begun).filter(|_| scene.replicas > 0);
    let checkpoint = Checkpoint::value(rival.map(|stable| &*stable.template), status);
    let mut annotations = json!({CHECKPOINT: checkpoint});
    // The annotation counts once, and one that is left over must not hurry a later canary.
    let is_spent = |rollout: &Rollout| rollout.promoted || rollout.phase == Phase::Withdrawing;
    if machine.is_promoted && !steps.is_empty() && stored.as_ref().is_none_or(is_spent) {
        annotations[PROMOTE] = serde_json::Value::Null;
    }
    machine.plan.edit(context.resource(), &json!({"metadata": {"annotations": annotations}}));

    let next = stored.and_then(|rollout| machine.next(rollout));
    if let Some(Rejection { cause, .. }) = machine.rejection().filter(|_| rival.is_some()) {
        let message =
            format!("the canary was rolled back, and spec.template is not tried again until it changes: {cause}");
        machine.orders.health = Some(Problem::terminal("CanaryRolledBack", message));
    }
    let Machine { rejections, orders, .. } = machine;
    plan.report("canary", json!(next));
    plan.report("rejectedTemplates", json!((!rejections.is_empty()).then_some(rejections)));
    orders
}

struct Machine<'a> {
    scene: &'a Scene<'a>,
    steps: &'a [Step],
    deadline: i64,
    now: Timestamp,
    is_promoted: bool,
    rejections: Vec<Rejection>,
    orders: Orders,
    plan: &'a mut Plan,
}

impl<'a> Machine<'a> {
    fn next(&mut self, rollout: Rollout) -> Option<Rollout> {
        self.orders.canary = Canary::Kept;
        let canary = self.scene.canary.as_ref().filter(|canary| canary.template == rollout.template);
        let weight = if canary.is_some_and(|canary| canary.is_available) { rollout.weight } else { 0 };
        let is_wanted = rollout.template == self.scene.wanted;
        match rollout.phase {
            Phase::Withdrawing => self.withdraw(rollout),
            Phase::Promoting => Some(self.promote(rollout, weight)),
            // The old template went with its workload, so there is nothing to go back to.
            _ if is_wanted && self.scene.stable.is_none() => {
                Some(self.promote(rollout.enter(Phase::Promoting), weight))
            }
            _ if !is_wanted || self.orders.updates_stable => Some(self.leave(rollout)),
            _ => Some(self.try_out(Rollout { weight, ..rollout }, canary)),
        }
    }

    fn try_out(&mut self, mut rollout: Rollout, canary: Option<&'a Side>) -> Rollout {
        if let Some(crash) = canary.and_then(|canary| canary.crash.as_ref()) {
            return self.reject(rollout, crash.to_string());
        }
        let step = usize::try_from(rollout.step).ok().and_then(|step| self.steps.get(step.checked_sub(1)?));
        let step = step.copied().unwrap_or(FINAL_STEP);
        // As the stable side's load falls its autoscaler would shrink it, and the canary must not follow.
        rollout.replicas = rollout.replicas.max(self.scene.replicas);
        let share = i64::from(step.weight.max(rollout.weight));
        let size = (rollout.replicas.saturating_mul(share).saturating_add(99) / 100).max(1);
        (self.orders.canary, self.orders.weight) = (Canary::Running(size), rollout.weight);

        let holds = rollout.weight == step.weight && canary.is_some_and(|canary| canary.is_available);
        match rollout.phase {
            Phase::Holding if holds => self.hold(rollout, step),
            Phase::Holding => self.prepare(rollout.enter(Phase::Preparing), step, size, canary),
            _ => self.prepare(rollout, step, size, canary),
        }
    }

    fn prepare(&mut self, mut rollout: Rollout, step: Step, size: i64, canary: Option<&Side>) -> Rollout {
        self.say(&rollout, &format!("waiting for the canary to be ready for {}% of the traffic", step.weight));
        if canary.is_some_and(|canary| canary.is_available && canary.ready.is_some_and(|ready| ready >= size)) {
            return Rollout { weight: step.weight, ..rollout.enter(Phase::Holding) };
        }
        let trouble = canary.and_then(|canary| canary.trouble.as_ref());
        if self.has_lasted(&mut rollout, self.deadline) {
            let cause = trouble.map(|trouble| format!(": {trouble}")).unwrap_or_default();
            return self.reject(rollout, format!("it was not ready within the deadline of {} s{cause}", self.deadline));
        }
        if let Some(Problem { reason, message, .. }) = trouble {
            self.orders.health = Some(Problem::waiting(reason, format!("the canary is not ready: {message}")));
        }
        rollout
    }

    fn hold(&mut self, mut rollout: Rollout, step: Step) -> Rollout {
        let share = format!("the canary has {}% of the traffic", step.weight);
        self.say(&rollout, &share);
        if rollout.since.is_none() && self.scene.routed != Some(step.weight) {
            return rollout;
        }
        let is_over = match step.seconds {
            Some(seconds) => self.has_lasted(&mut rollout, seconds.into()),
            None => {
                let message =
                    format!("step {}: {share}; annotate the Serving with {PROMOTE}=true to go on", rollout.step);
                self.orders.health = Some(Problem::new(Class::Progressing, "AwaitingPromotion", message));
                let was_promoted = rollout.promoted;
                rollout.promoted |= self.is_promoted;
                was_promoted && !self.is_promoted
            }
        };
        match usize::try_from(rollout.step) {
            _ if !is_over => rollout,
            Ok(step) if step <= self.steps.len() => {
                Rollout { step: rollout.step + 1, promoted: false, ..rollout.enter(Phase::Preparing) }
            }
            _ => rollout.enter(Phase::Promoting),
        }
    }

    /// The canary carries the traffic while the stable side changes over.
    fn promote(&mut self, rollout: Rollout, weight: i32) -> Rollout {
        let (wanted, stable) = (self.scene.wanted, self.scene.stable.as_ref());
        let trouble = stable.and_then(|stable| stable.trouble.clone());
        let crash = self.scene.canary.as_ref().and_then(|canary| canary.crash.clone());
        // A third template has to wait for a canary of its own, unless it is the only way out.
        let is_stuck = stable.is_some_and(|stable| !stable.is_available)
            && trouble.as_ref().is_some_and(|trouble| trouble.class == Class::Terminal);
        self.orders.updates_stable |= wanted == rollout.template || wanted == rollout.previous || is_stuck;
        self.orders.weight = weight;
        self.say(&rollout, "the canary has the traffic while the stable pods are replaced");
        self.orders.health = trouble.or(crash).or(self.orders.health.take());
        let is_done = stable.is_some_and(|stable| match self.orders.updates_stable {
            true => stable.template == wanted && stable.ready.is_some(),
            false => stable.is_available,
        });
        if is_done { self.leave(rollout) } else { rollout }
    }

    fn reject(&mut self, rollout: Rollout, cause: String) -> Rollout {
        self.rejections.insert(0, Rejection { template: rollout.template.clone(), cause });
        self.rejections.truncate(MAX_REJECTIONS);
        self.leave(rollout)
    }

    fn leave(&mut self, rollout: Rollout) -> Rollout {
        (self.orders.canary, self.orders.weight) = (Canary::Kept, 0);
        self.say(&rollout, "the traffic is returning to the stable pods");
        Rollout { weight: 0, ..rollout.enter(Phase::Withdrawing) }
    }

    /// The canary outlasts its traffic, so that no request finds it gone.
    fn withdraw(&mut self, mut rollout: Rollout) -> Option<Rollout> {
        self.say(&rollout, "the traffic is returning to the stable pods");
        let is_drained = self.scene.routed == Some(0) && self.has_lasted(&mut rollout, SETTLE_SECONDS.into());
        (!is_drained).then_some(rollout)
    }

    /// Starts the phase's clock, if it is not running yet.
    fn has_lasted(&mut self, rollout: &mut Rollout, seconds: i64) -> bool {
        let end = after(*rollout.since.get_or_insert(self.now), seconds);
        if self.now < end {
            self.plan.wake_at(end);
        }
        self.now >= end
    }

    fn say(&mut self, rollout: &Rollout, what: &str) {
        self.orders.health =
            Some(Problem::new(Class::Progressing, "CanaryProgressing", format!("step {}: {what}", rollout.step)));
    }

    fn rejection(&self) -> Option<&Rejection> {
        self.rejections.iter().find(|rejection| rejection.template == self.scene.wanted)
    }
}

impl Rollout {
    fn enter(self, phase: Phase) -> Self {
        Self { phase, since: None, ..self }
    }
}
