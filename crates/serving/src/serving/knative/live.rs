//! What a Knative Service's spec and status say of its revisions and their traffic.

use std::sync::Arc;

use flotilla_core::marks::TEMPLATE;
use flotilla_core::status::Condition;
use flotilla_core::{Cached, Context, Health, Object, Problem};
use jiff::Timestamp;

use super::view::{KnativeServiceView, Spec, Status, Target};
use crate::serving::canary::Side;
use crate::serving::model;
use crate::serving::planned::Plan;
use crate::workload::deployment::DEADLINE_EXCEEDED;
use crate::workload::{after, diagnosis, view_or_default};

/// Annotation: the fingerprint of the latest revision's template, while an earlier one is pinned.
pub const LATEST: &str = "flotilla.dev/latest-template";
/// Knative's label on the pods of a revision.
const REVISION_LABEL: &str = "serving.knative.dev/revision";
const NOT_READY: &str = "KnativeNotReady";

/// How far a change from the plain backend has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Handover {
    None,
    /// Our Service still has the name that Knative needs for its own.
    NameHeld,
    NameReleased,
}

/// A Knative Service as the cluster has it.
pub struct Live {
    pub object: Arc<Object>,
    spec: Spec,
    status: Status,
}

impl Live {
    pub fn new(service: Cached) -> Self {
        let object = service.meta;
        let KnativeServiceView { spec, status } = view_or_default(&object);
        Self {
            object,
            spec,
            status,
        }
    }

    pub fn url(&self) -> Option<&str> {
        self.status.url.as_deref()
    }

    /// An older revision can serve while the service is not ready.
    pub fn serves(&self) -> bool {
        let has_traffic = self.status.traffic.iter().any(|target| target.percent > 0);
        self.has_ready_route() || (has_traffic && !self.has_condition("RoutesReady", "False"))
    }

    /// Knative lists a first revision in `status.traffic` before its ingress leads there.
    pub fn has_ready_route(&self) -> bool {
        self.has_condition("Ready", "True") || self.has_condition("RoutesReady", "True")
    }

    /// Knative reports a failure at once, and may well recover from it.
    pub fn health(
        &self,
        handover: Handover,
        deadline: i64,
        now: Timestamp,
        plan: &mut Plan,
    ) -> Option<Health> {
        let (name, ready) = (self.object.name(), self.condition("Ready")?);
        if ready.status == "True" {
            return Some(Health::ready(
                "Available",
                format!("Knative Service {name} is ready"),
            ));
        }
        let progressing = |what: &str| {
            Problem::progressing(format!("waiting for Knative Service {name}: {what}"))
        };
        // Ready carries the route's error, and only ConfigurationsReady has the container's own.
        let configuration = self.configuration()?;
        let cause = if configuration.status == "False" {
            configuration
        } else {
            ready
        };
        let Some(message) = self.failure(cause) else {
            return Some(progressing(reason(ready)).into());
        };
        let (problem, since) = match (reason(cause), handover) {
            ("NotOwned", Handover::NameHeld) => {
                return Some(
                    progressing("the Deployment serves until the first revision is ready").into(),
                );
            }
            ("NotOwned", Handover::NameReleased) => (
                progressing("it has yet to take over the name"),
                configuration,
            ),
            _ => (Problem::waiting(NOT_READY, &message), cause),
        };
        let since = since
            .last_transition_time
            .as_ref()
            .and_then(|time| time.parse().ok())
            .max(self.object.created());
        match since.map(|since| after(since, deadline)) {
            Some(end) if end <= now => {
                return Some(Problem::terminal(DEADLINE_EXCEEDED, message).into());
            }
            end => end.into_iter().for_each(|end| plan.requeue_at(end)),
        }
        Some(problem.into())
    }

    /// Whether the latest template has a ready revision. It is `None` until Knative knows.
    pub fn is_configured(&self) -> Option<bool> {
        self.configuration()
            .filter(|it| it.status != "Unknown")
            .map(|it| it.status == "True")
    }

    pub fn pinned(&self) -> Option<&str> {
        self.object.annotation(LATEST)?;
        self.spec
            .traffic
            .iter()
            .find_map(|target| target.revision_name.as_deref())
    }

    pub fn stable_revision(&self) -> Option<&str> {
        self.pinned()
            .or(self.status.latest_ready_revision_name.as_deref())
    }

    pub fn has_ready_revision_of(&self, template: &str) -> bool {
        self.object.annotation(LATEST) == Some(template)
            && self.has_new_revision()
            && self.is_configured() == Some(true)
    }

    /// Whether Knative refuses the route because the pinned revision has failed or gone.
    pub fn has_lost_pinned_revision(&self) -> bool {
        let routes = self
            .condition("RoutesReady")
            .filter(|routes| routes.status == "False");
        let message = routes
            .filter(|it| reason(it).starts_with("Revision"))
            .and_then(|it| it.message.as_ref());
        message
            .zip(self.pinned())
            .is_some_and(|(message, pinned)| message.contains(pinned))
    }

    pub fn stable(&self, health: &Health) -> Option<Side> {
        self.stable_revision()?;
        Some(Side {
            template: self.object.annotation(TEMPLATE)?.to_owned(),
            ready: health.problem().is_none().then_some(1),
            is_available: self.serves(),
            trouble: health
                .problem()
                .filter(|problem| problem.is_warning())
                .cloned(),
            crash: None,
        })
    }

    /// Each change of weight is a new generation, so only a current failure makes it unavailable.
    pub fn canary(&self, download_failure: Option<Problem>, context: &Context<'_>) -> Option<Side> {
        let template = self.object.annotation(LATEST)?;
        let trouble = self
            .configuration()
            .and_then(|it| self.failure(it))
            .map(|it| Problem::waiting(NOT_READY, it));
        // These are Knative's words for a container that has ended.
        let has_ended = trouble
            .as_ref()
            .is_some_and(|trouble| trouble.message.contains("Container failed with"));
        Some(Side {
            template: template.to_owned(),
            ready: self.has_ready_revision_of(template).then_some(1),
            is_available: self.has_new_revision() && trouble.is_none(),
            crash: trouble
                .clone()
                .filter(|_| has_ended && !self.was_disrupted(context)),
            trouble: download_failure.or(trouble),
        })
    }

    /// The fingerprint of the template in its spec.
    pub fn latest_template(&self) -> Option<&str> {
        let annotation = |key| self.object.annotation(key);
        annotation(LATEST).or(annotation(TEMPLATE))
    }

    /// Why a pod of the latest revision could not fetch its model.
    pub fn download_failure(&self, context: &Context<'_>) -> Option<Problem> {
        // Until Knative has seen this generation, the latest revision is that of an earlier template.
        let pods = self.is_current().then(|| self.latest_pods(context))?;
        pods.iter().find_map(diagnosis::Pod::download_failure)
    }

    /// The canary's weight, while Knative reports the split that the spec asks for.
    pub fn routed(&self) -> Option<i32> {
        let Some(pinned) = self.pinned() else {
            return self.is_current().then_some(0);
        };
        let weight = canary_share(&self.spec.traffic, pinned);
        // Knative fills in the split before its ingress has it.
        let is_programmed = weight == 0
            || self
                .condition("RoutesReady")
                .is_none_or(|routes| routes.status == "True");
        (self.is_current() && is_programmed && canary_share(&self.status.traffic, pinned) == weight)
            .then_some(weight)
    }

    /// Knative keeps the last split while it refuses the route, and only the next template may be able to end that.
    pub fn is_withdrawn(&self) -> bool {
        let is_asked = self
            .pinned()
            .is_some_and(|pinned| canary_share(&self.spec.traffic, pinned) == 0);
        self.routed() == Some(0) || (is_asked && self.has_lost_pinned_revision())
    }

    /// Knative says the same of a crash and of a node's reboot, so the latest revision's pods decide, if they can be seen.
    fn was_disrupted(&self, context: &Context<'_>) -> bool {
        let pods = self.latest_pods(context);
        !pods.is_empty() && pods.iter().all(|pod| pod.crash().is_none())
    }

    fn latest_pods(&self, context: &Context<'_>) -> Vec<diagnosis::Pod> {
        let Some(revision) = &self.status.latest_created_revision_name else {
            return Vec::new();
        };
        let source = diagnosis::pods().label_selector(REVISION_LABEL);
        let pods = diagnosis::read(
            &source,
            self.object.namespace(),
            (REVISION_LABEL, revision),
            context,
        );
        let running = pods.into_iter().filter(|pod| !pod.has_ended());
        running
            .map(|pod| pod.with_downloader(model::CONTAINER))
            .collect()
    }

    /// Whether it has this condition, even if that is about an earlier generation.
    fn has_condition(&self, kind: &str, status: &str) -> bool {
        self.status
            .conditions
            .iter()
            .any(|it| it.r#type == kind && it.status == status)
    }

    fn is_current(&self) -> bool {
        self.status.observed_generation >= self.object.generation
    }

    /// Returns `None` while the status is about an earlier generation.
    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.r#type == kind)
            .filter(|_| self.is_current())
    }

    fn configuration(&self) -> Option<&Condition> {
        self.condition("ConfigurationsReady")
            .or(self.condition("Ready"))
    }

    fn failure(&self, condition: &Condition) -> Option<String> {
        let (name, message) = (
            self.object.name(),
            condition.message.as_deref().unwrap_or_default(),
        );
        (condition.status == "False")
            .then(|| format!("Knative Service {name}: {}: {message}", reason(condition)))
    }

    /// Whether the last revision that Knative made has become ready, and is not the pinned one.
    fn has_new_revision(&self) -> bool {
        let Status {
            latest_ready_revision_name: ready,
            latest_created_revision_name: created,
            ..
        } = &self.status;
        ready.is_some()
            && (ready == created || created.is_none())
            && ready.as_deref() != self.pinned()
    }
}

fn canary_share(traffic: &[Target], pinned: &str) -> i32 {
    let is_canary = |it: &&Target| {
        it.revision_name
            .as_ref()
            .map_or(it.latest_revision, |name| name != pinned)
    };
    traffic
        .iter()
        .filter(is_canary)
        .fold(0, |sum: i32, target| sum.saturating_add(target.percent))
}

fn reason(condition: &Condition) -> &str {
    condition.reason.as_deref().unwrap_or_default()
}
