//! Whether a DaemonSet has rolled out and, if its pods are being refused, why.

use std::ops::Add;

use flotilla_core::{Class, Context, Problem, Source, kind};
use serde::{Deserialize, Serialize};

use crate::plan::Pods;
use crate::views::DaemonSet;

pub const PODS_NOT_READY: &str = "PodsNotReady";

/// How far a state is. The default is that of one without pods.
#[derive(Default)]
pub struct Rollout {
    pub pods: Option<Pods>,
    /// Why it is not ready.
    pub obstacle: Option<Problem>,
}

impl Pods {
    pub fn of(daemon_set: &DaemonSet) -> Self {
        let status = &daemon_set.status;
        Self {
            desired: status.desired_number_scheduled,
            ready: status.number_available,
            updated: status.updated_number_scheduled,
        }
    }

    pub fn shortfall(self) -> Problem {
        let Self {
            desired,
            ready,
            updated,
        } = self;
        let message = match ready.min(updated) < desired {
            true => format!("of {desired} pods, {updated} are up to date and {ready} are ready"),
            false => "its pods are being counted".to_owned(),
        };
        Problem::new(Class::Progressing, PODS_NOT_READY, message)
    }
}

impl Add for Pods {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            desired: self.desired + other.desired,
            ready: self.ready + other.ready,
            updated: self.updated + other.updated,
        }
    }
}

/// Judges by the status counts, which also cover an OnDelete DaemonSet, so its pods need no watch.
pub fn of(daemon_set: Option<&DaemonSet>, context: &Context<'_>) -> Rollout {
    let pods = daemon_set.map(Pods::of).unwrap_or_default();
    let is_complete =
        daemon_set.is_some_and(is_observed) && pods.ready.min(pods.updated) >= pods.desired;
    let refusal = daemon_set.and_then(|daemon_set| check_admission(daemon_set, context).err());
    Rollout {
        pods: Some(pods),
        obstacle: refusal.or_else(|| (!is_complete).then(|| pods.shortfall())),
    }
}

/// Whether its controller has acted on its latest spec.
pub fn is_observed(daemon_set: &DaemonSet) -> bool {
    daemon_set.status.has_observed(daemon_set.meta.generation)
}

/// A DaemonSet has no condition for pods that Pod Security or a quota refuses. Only its Events tell.
pub fn check_admission(daemon_set: &DaemonSet, context: &Context<'_>) -> Result<(), Problem> {
    let status = &daemon_set.status;
    if status.current_number_scheduled >= status.desired_number_scheduled {
        return Ok(());
    }
    let events = context
        .optional(|| context.list(&refusals(daemon_set.namespace())))
        .value;
    let own = events
        .iter()
        .filter(|event| event.involved_object.uid == *daemon_set.meta.uid);
    let Some(latest) = own.max_by_key(|event| event.meta.created()) else {
        return Ok(());
    };
    // The start of the message names a pod, and so differs with every attempt.
    let message = latest.message.as_str();
    let cause = message
        .split_once("is forbidden: ")
        .map_or(message, |(_, cause)| cause);
    // The rest of that message lists, at length, all that a GPU operand has to do.
    let cause = match cause
        .split_once(": ")
        .filter(|_| cause.starts_with("violates PodSecurity"))
    {
        Some((verdict, _)) => format!(
            "{verdict}; label the namespace {} with pod-security.kubernetes.io/enforce=privileged",
            daemon_set.namespace()
        ),
        None => cause.to_owned(),
    };
    Err(Problem::waiting(
        "PodsRefused",
        format!(
            "the pods of DaemonSet {} are refused: {cause}",
            daemon_set.name()
        ),
    ))
}

/// The Events that tell of a pod which a DaemonSet could not create.
fn refusals(namespace: &str) -> Source<EventView> {
    Source::new(kind::EVENT)
        .only_in(namespace)
        .field_selector("reason=FailedCreate,involvedObject.kind=DaemonSet")
        .optional()
        .skipping_unreadable()
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct EventView {
    involved_object: InvolvedObject,
    message: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct InvolvedObject {
    uid: String,
}
