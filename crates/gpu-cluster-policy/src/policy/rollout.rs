//! Whether a DaemonSet has rolled out and, if its pods are being refused, why.

use std::ops::Add;

use flotilla_core::shapes::json::{count, text};
use flotilla_core::{Class, Context, Object, Problem, Watch, kind};

pub const PODS_NOT_READY: &str = "PodsNotReady";

/// How far a state is. The default is that of one without pods.
#[derive(Default)]
pub struct Rollout {
    pub pods: Option<Pods>,
    /// Why it is not ready.
    pub obstacle: Option<Problem>,
}

#[derive(Clone, Copy, Default)]
pub struct Pods {
    pub desired: i64,
    pub ready: i64,
    pub updated: i64,
}

impl Pods {
    pub fn of(daemon_set: &Object) -> Self {
        let status = daemon_set.body()["status"].take();
        let [desired, ready, updated] = [
            "desiredNumberScheduled",
            "numberAvailable",
            "updatedNumberScheduled",
        ]
        .map(|field| count(&status[field]));
        Self {
            desired,
            ready,
            updated,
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

/// The counts cover an OnDelete DaemonSet too, so its pods need no watch.
pub fn of(daemon_set: Option<&Object>, context: &Context<'_>) -> Rollout {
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
pub fn is_observed(daemon_set: &Object) -> bool {
    daemon_set.is_observed_in(&daemon_set.body()["status"])
}

/// A DaemonSet has no condition for pods that Pod Security or a quota refuses. Only its Events tell.
pub fn check_admission(daemon_set: &Object, context: &Context<'_>) -> Result<(), Problem> {
    let status = &daemon_set.body()["status"];
    if count(&status["currentNumberScheduled"]) >= count(&status["desiredNumberScheduled"]) {
        return Ok(());
    }
    let refusals = Watch::fields(kind::EVENT, &["involvedObject.uid", "message"])
        .only_in(daemon_set.namespace())
        .field_selector("reason=FailedCreate,involvedObject.kind=DaemonSet")
        .optional();
    let events = context.optional(|| context.watch(refusals)).value;
    let own = events
        .iter()
        .filter(|event| event.body()["involvedObject"]["uid"] == *daemon_set.uid);
    let Some(latest) = own
        .max_by_key(|event| event.created)
        .map(|event| event.body())
    else {
        return Ok(());
    };
    // What comes before names a pod, and so differs with every attempt.
    let message = text(&latest["message"]);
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
