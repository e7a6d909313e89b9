//! The Knative backend: one Knative Service. A canary is its latest revision, beside an earlier one that is pinned.

mod schema;
mod settings;
mod template;

use std::sync::Arc;

use flotilla_core::marks::TEMPLATE;
use flotilla_core::names::fingerprint;
use flotilla_core::shapes::json::{condition, count, items, text};
use flotilla_core::{Child, Context, Health, Object, Plan, Problem, Watch, kind};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::Serving;
use super::canary::{self, Canary, Scene, Side};
use super::checkpoint;
use crate::workload::deployment::DEADLINE_EXCEEDED;
use crate::workload::{PodSpec, after, children};

/// Annotation: the fingerprint of the latest revision's template, while an earlier one is pinned.
const LATEST: &str = "flotilla.dev/latest-template";
const NOT_READY: &str = "KnativeNotReady";

pub fn watch() -> Watch {
    let kept = [
        "spec.traffic",
        "status.observedGeneration",
        "status.conditions",
        "status.url",
        "status.traffic[].percent",
        "status.latestCreatedRevisionName",
        "status.latestReadyRevisionName",
    ];
    Watch::fields(kind::KNATIVE_SERVICE, &kept)
}

/// An older revision can serve while the service is not ready.
pub fn serves(service: &Object) -> bool {
    let status = &service.body()["status"];
    let is = |kind, value| condition(status, kind).is_some_and(|it| it["status"] == value);
    let has_traffic = items(&status["traffic"]).any(|target| count(&target["percent"]) > 0);
    is("Ready", "True") || is("RoutesReady", "True") || (has_traffic && !is("RoutesReady", "False"))
}

pub fn plan(name: &str, pod: PodSpec, serving: &Serving, context: &Context<'_>) -> Result<Plan, Problem> {
    let mut plan = Plan::default();
    let template = template::build(pod, &serving.spec, |it| is_known(it, serving, context), &mut plan)?;
    let wanted = fingerprint(&template);

    let live = context.child(kind::KNATIVE_SERVICE, name)?.map(|object| Live { body: object.body(), object });
    if live.is_none()
        && let Some(waiting) = checkpoint::await_stable((kind::KNATIVE_SERVICE, name), &wanted, false, serving, context)
    {
        return Ok(waiting);
    }
    let health = live.as_ref().and_then(|live| live.health(serving.spec.deadline(), context.now(), &mut plan));
    let health = health.unwrap_or_else(|| Problem::progressing(format!("waiting for Knative Service {name}")).into());
    let scene = Scene {
        wanted: &wanted,
        stable: live.as_ref().and_then(|live| live.stable(&health)),
        canary: live.as_ref().and_then(Live::canary),
        routed: live.as_ref().map_or(Some(0), Live::routed),
        replicas: 1,
    };
    let orders = canary::advance(serving, &scene, context, &mut plan);
    plan.health = orders.health_or(health);
    plan.report("url", live.as_ref().map(|live| live.body["status"]["url"].clone()));

    let mut apply = |stable: &str, pinned: Option<&str>, weight| {
        let traffic = pinned.map(|revision| split(revision, weight));
        let marks = json!({TEMPLATE: stable, LATEST: pinned.map(|_| &wanted)});
        // Once we have split the traffic we go on saying where it goes. Otherwise that is left to Knative and its users.
        let all_to_latest =
            live.as_ref().filter(|live| live.pinned().is_some() || live.object.has_applied("spec.traffic"));
        let traffic = traffic.or(all_to_latest.map(|_| json!([{"latestRevision": true, "percent": 100}])));
        let spec = json!({"template": template, "traffic": traffic});
        plan.apply(Child::new(
            kind::KNATIVE_SERVICE,
            json!({"metadata": {"name": name, "annotations": marks}, "spec": spec}),
        ));
    };
    match (&live, &scene.stable, orders.canary) {
        (Some(live), Some(stable), Canary::Running(_)) => {
            apply(&stable.template, live.stable_revision(), orders.weight)
        }
        (Some(live), ..) if !orders.updates_stable => {
            plan.keep(&live.object);
            if let Some(revision) = live.pinned() {
                plan.edit(&live.object, &json!({"spec": {"traffic": split(revision, orders.weight)}}));
            }
        }
        // Until this template has a ready revision, "latest" could mean a canary that was given up.
        _ => {
            let pinned = live.as_ref().and_then(|live| live.pinned().filter(|_| !live.has_ready_revision_of(&wanted)));
            apply(&wanted, pinned, 0);
        }
    }

    // Pods of the plain backend outlast the switch, in case it is undone. Its Service cannot: Knative needs the name.
    if !live.is_some_and(|live| serves(&live.object)) {
        for kind in [kind::DEPLOYMENT, kind::POD, kind::KNATIVE_SERVICE] {
            context.children(kind)?.iter().for_each(|old| plan.keep(old));
        }
    }
    Ok(plan)
}

/// Whether a template runs, is on trial or has failed its trial.
fn is_known(template: &str, Serving { status, .. }: &Serving, context: &Context<'_>) -> bool {
    let has_it = |service: &Arc<Object>| [TEMPLATE, LATEST].iter().any(|key| service.annotation(key) == Some(template));
    children::all(kind::KNATIVE_SERVICE, context).iter().any(has_it)
        || status.canary.iter().any(|rollout| rollout.template == template)
        || status.rejected_templates.iter().any(|rejection| rejection.template == template)
}

/// With the fields that Knative's webhook would add, so that what is stored is what we sent.
fn split(stable_revision: &str, weight: i32) -> Value {
    json!([
        {"revisionName": stable_revision, "latestRevision": false, "percent": 100 - weight},
        {"latestRevision": true, "percent": weight},
    ])
}

struct Live {
    object: Arc<Object>,
    body: Value,
}

impl Live {
    fn is_current(&self) -> bool {
        self.object.is_observed_in(&self.body["status"])
    }

    /// Nothing, if it is about an earlier spec.
    fn condition(&self, kind: &str) -> Option<&Value> {
        condition(&self.body["status"], kind).filter(|_| self.is_current())
    }

    /// Knative reports a failure at once, and may well recover from it.
    fn health(&self, deadline: i64, now: Timestamp, plan: &mut Plan) -> Option<Health> {
        let (name, ready) = (self.object.name(), self.condition("Ready")?);
        if ready["status"] == "True" {
            return Some(Health::ready("Available", format!("Knative Service {name} is ready")));
        }
        let Some(message) = self.failure(ready) else {
            return Some(
                Problem::progressing(format!("waiting for Knative Service {name}: {}", text(&ready["reason"]))).into(),
            );
        };
        let since = text(&ready["lastTransitionTime"]).parse::<Timestamp>().ok().max(self.object.created);
        match since.map(|since| after(since, deadline)) {
            Some(end) if end <= now => return Some(Problem::terminal(DEADLINE_EXCEEDED, message).into()),
            end => end.into_iter().for_each(|end| plan.wake_at(end)),
        }
        Some(Problem::waiting(NOT_READY, message).into())
    }

    fn failure(&self, condition: &Value) -> Option<String> {
        let (name, reason, message) = (self.object.name(), text(&condition["reason"]), text(&condition["message"]));
        (condition["status"] == "False").then(|| format!("Knative Service {name}: {reason}: {message}"))
    }

    fn pinned(&self) -> Option<&str> {
        self.object.annotation(LATEST)?;
        items(&self.body["spec"]["traffic"]).find_map(|target| target["revisionName"].as_str())
    }

    fn stable_revision(&self) -> Option<&str> {
        self.pinned().or(self.body["status"]["latestReadyRevisionName"].as_str())
    }

    /// Whether the last revision that Knative made has become ready, and is not the pinned one.
    fn has_new_revision(&self) -> bool {
        let status = &self.body["status"];
        let (ready, created) = (&status["latestReadyRevisionName"], &status["latestCreatedRevisionName"]);
        ready.is_string() && (ready == created || created.is_null()) && ready.as_str() != self.pinned()
    }

    fn configuration(&self) -> Option<&Value> {
        self.condition("ConfigurationsReady").or(self.condition("Ready"))
    }

    fn has_ready_revision_of(&self, template: &str) -> bool {
        self.object.annotation(LATEST) == Some(template)
            && self.has_new_revision()
            && self.configuration().is_some_and(|configuration| configuration["status"] == "True")
    }

    fn stable(&self, health: &Health) -> Option<Side> {
        self.stable_revision()?;
        Some(Side {
            template: self.object.annotation(TEMPLATE)?.to_owned(),
            ready: health.problem().is_none().then_some(1),
            is_available: serves(&self.object),
            trouble: health.problem().filter(|problem| problem.is_warning()).cloned(),
            crash: None,
        })
    }

    /// Each change of weight is a new generation, so only a current failure makes it unavailable.
    fn canary(&self) -> Option<Side> {
        let template = self.object.annotation(LATEST)?;
        let trouble = self.configuration().and_then(|it| self.failure(it)).map(|it| Problem::waiting(NOT_READY, it));
        Some(Side {
            template: template.to_owned(),
            ready: self.has_ready_revision_of(template).then_some(1),
            is_available: self.has_new_revision() && trouble.is_none(),
            // These are Knative's words for a container that has ended.
            crash: trouble.clone().filter(|trouble| trouble.message.contains("Container failed with")),
            trouble,
        })
    }

    fn routed(&self) -> Option<i32> {
        let latest = items(&self.body["spec"]["traffic"]).find(|target| target["latestRevision"] == true);
        let weight = latest.filter(|_| self.pinned().is_some()).map_or(0, |target| count(&target["percent"]));
        i32::try_from(weight).ok().filter(|_| self.is_current())
    }
}
