//! How many stable pods there are, and who decides.

use flotilla_core::{Child, Context, Problem, kind};
use serde_json::json;

use crate::serving::api::{Autoscaling, Serving};
use crate::serving::check::at_least;
use crate::serving::planned::Plan;
use crate::workload::children;
use crate::workload::deployment::Deployment;

/// Annotation on a suspended Deployment: the count to go back to.
const RESUME_WITH: &str = "flotilla.dev/resume-with";
/// How long to wait for a restored Deployment. It is short, as nothing serves meanwhile.
const AWAIT_SECONDS: i64 = 30;

/// The plan of a Serving that Velero has restored before its Deployment. A new Deployment would scale the restored pods
/// down, and roll those whose template another tool had added to.
pub fn await_deployment(name: &str, serving: &Serving, context: &Context<'_>) -> Option<Plan> {
    let is_restored = serving.status.is_blank()
        && context
            .resource()
            .labels()
            .any(|(key, _)| key.starts_with(children::VELERO));
    children::await_restore(
        kind::DEPLOYMENT,
        name,
        AWAIT_SECONDS,
        "a new one could replace its pods",
        context,
    )
    .filter(|_| is_restored)
}

pub struct Replicas<'a> {
    live: Option<&'a Deployment>,
    pub wanted: i64,
    /// The count in our apply. With `None` the field is left to others.
    pub applied: Option<i64>,
    resume_with: Option<i64>,
}

impl<'a> Replicas<'a> {
    pub fn new(
        Serving { spec, status }: &Serving,
        live: Option<&'a Deployment>,
    ) -> Result<Self, Problem> {
        let least = spec
            .autoscaling
            .as_ref()
            .map(|autoscaling| autoscaling.min_replicas.unwrap_or(1));
        at_least("spec.autoscaling.minReplicas", least, 1)?;
        let pinned = spec.replicas.filter(|_| least.is_none()).map(i64::from);
        let noted = live.and_then(|live| live.annotation(RESUME_WITH)?.parse().ok());
        // A Deployment that is deleted during a canary returns with its count, or the canary would shrink with it.
        let former = status
            .canary
            .as_ref()
            .map(|rollout| rollout.replicas)
            .filter(|count| live.is_none() && *count > 0);
        // An apply that let go of the field would reset it to 1, so we repeat its value until someone takes it from us.
        let is_ours = live.map_or(
            least.is_some() || spec.suspend || former.is_some(),
            |live| live.meta.has_applied("spec.replicas"),
        );
        // An autoscaler never leaves zero by itself, so a zero of our own making must not last.
        let present = live
            .map(|live| live.replicas())
            .filter(|count| *count > 0 || !is_ours);
        let running = pinned
            .or(noted)
            .or(present)
            .or(former)
            .unwrap_or(least.unwrap_or(1).into());
        let wanted = if spec.suspend { 0 } else { running };
        let applied = (pinned.is_some() || is_ours).then_some(wanted);
        Ok(Self {
            live,
            wanted,
            applied,
            resume_with: spec.suspend.then_some(running),
        })
    }

    /// Patches the count if the apply does not set it. The count and [`RESUME_WITH`] change in one write.
    pub fn set(&self, is_applied: bool, plan: &mut Plan) {
        let Some(live) = self.live else { return };
        let note = self.resume_with.map(|count| count.to_string());
        let is_left_to_us = !is_applied || self.applied.is_none();
        if (is_left_to_us && live.replicas() != self.wanted)
            || live.annotation(RESUME_WITH) != note.as_deref()
        {
            plan.patch(
                &live.meta,
                &json!({"metadata": {"annotations": {RESUME_WITH: note}}, "spec": {"replicas": self.wanted}}),
            );
        }
    }
}

/// `floor` keeps the stable side from shrinking while a canary has its traffic, which may come back at any moment.
pub fn autoscaler(name: &str, settings: &Autoscaling, floor: Option<i64>) -> Child {
    let least = i64::from(settings.min_replicas.unwrap_or(1))
        .max(floor.unwrap_or(0))
        .min(settings.max_replicas.into());
    let spec = json!({
        "scaleTargetRef": {"apiVersion": kind::DEPLOYMENT.api_version(), "kind": kind::DEPLOYMENT.name, "name": name},
        "minReplicas": least,
        "maxReplicas": settings.max_replicas,
        "metrics": (!settings.metrics.is_empty()).then_some(&settings.metrics),
    });
    Child::new(
        kind::AUTOSCALER,
        json!({"metadata": {"name": name}, "spec": spec}),
    )
    .part("autoscaler")
}
