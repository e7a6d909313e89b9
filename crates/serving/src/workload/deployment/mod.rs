//! The health of a Deployment, and the reason when its pods do not run.

mod view;

use flotilla_core::shapes::conditions::Condition;
use flotilla_core::{Class, Context, Health, Problem};

pub use self::view::{Deployment, DeploymentView, LabelSelector, deployments};
use super::diagnosis::{self, Pod};

pub const DEADLINE_EXCEEDED: &str = "ProgressDeadlineExceeded";
pub const SCALED_TO_ZERO: &str = "ScaledToZero";
pub const TOO_FEW_READY: &str = "MinimumReplicasUnavailable";

/// Whether its status describes its latest spec.
pub fn is_observed(deployment: &Deployment) -> bool {
    deployment.status.observed_generation >= deployment.meta.generation
}

/// How many pods are available, once all its pods are of its latest template.
pub fn available_once_updated(deployment: &Deployment) -> Option<i64> {
    let status = &deployment.status;
    let is_updated = is_observed(deployment) && status.replicas == status.updated_replicas;
    is_updated.then_some(status.available_replicas)
}

/// A Deployment's pods. Those that have ended are left out, as an evicted pod stays long after it has been replaced.
pub struct Pods {
    /// Those of the latest template.
    pub current: Vec<Pod>,
    /// The rest, which may be a predecessor's.
    pub old: Vec<Pod>,
}

impl Pods {
    pub fn of(deployment: &Deployment, labelled: Vec<Pod>) -> Self {
        // This message names the latest ReplicaSet, so we need no right to read ReplicaSets.
        let progress = deployment.status.conditions.get("Progressing");
        let progress = progress.map_or("", |progress| &progress.message);
        let is_current = |pod: &Pod| {
            let replica_set = format!(
                "{}-{}",
                deployment.name(),
                pod.meta().label("pod-template-hash").unwrap_or_default()
            );
            pod.meta().controller() == Some(("ReplicaSet", &replica_set))
                && (!progress.contains('"') || progress.contains(&format!("{replica_set:?}")))
        };
        let (current, old) = labelled
            .into_iter()
            .filter(|pod| !pod.has_ended())
            .partition(is_current);
        Self { current, old }
    }
}

/// Whether the pods can say why it is unready. Just after a change, they and its status still describe the old template.
pub fn is_worth_explaining(deployment: &Deployment, health: &Health) -> bool {
    health
        .problem()
        .is_some_and(|problem| problem.reason != SCALED_TO_ZERO)
        && is_observed(deployment)
}

/// Replaces the Deployment's problem with that of its pods, if they have one.
pub fn explain(problem: Problem, pods: &Pods, context: &Context<'_>) -> Problem {
    let pairs = || {
        pods.current
            .iter()
            .flat_map(|new| pods.old.iter().map(move |old| (new, old)))
    };
    let cause = pairs()
        .find_map(|(new, old)| waits_for_device(new, old))
        .or_else(|| diagnosis::trouble(pods.current.iter(), context));
    match cause {
        Some(cause) if problem.class == Class::Terminal => Problem::terminal(
            problem.reason,
            format!("no progress within the deadline: {cause}"),
        ),
        cause => cause.unwrap_or(problem),
    }
}

fn waits_for_device(new: &Pod, old: &Pod) -> Option<Problem> {
    let device = new.waits_for_device_of(old)?;
    let (new, old) = (new.meta().name(), old.meta().name());
    let advice = "free one, or let the old pod go first, as the strategy Recreate does";
    let message = format!(
        "pod {new} is unschedulable for want of {device}, which the old pod {old} holds; {advice}"
    );
    Some(Problem::waiting("WaitingForGpu", message))
}

/// Ready once the latest template is rolled out and enough of its pods are available.
pub fn health(deployment: Option<&Deployment>) -> Health {
    let Some(deployment) = deployment else {
        return Problem::progressing("waiting for the Deployment to be created").into();
    };
    let (name, status) = (deployment.name(), &deployment.status);
    let rolling_out = || {
        Problem::progressing(format!(
            "waiting for the pods of Deployment {name} to become ready"
        ))
        .into()
    };
    if !is_observed(deployment) {
        return rolling_out();
    }
    let conditions = &status.conditions;
    let progress = |reason: &str| {
        conditions
            .get("Progressing")
            .filter(|it| it.reason == reason)
    };
    let failure = conditions.get("ReplicaFailure").filter(|it| it.is_true());
    let quote = |condition: &Condition| format!("Deployment {name}: {}", condition.message);
    if let Some(exceeded) = progress(DEADLINE_EXCEEDED) {
        return Problem::terminal(DEADLINE_EXCEEDED, quote(failure.unwrap_or(exceeded))).into();
    }
    if let Some(failure) = failure {
        return Problem::waiting("ReplicaFailure", quote(failure)).into();
    }

    let wanted = deployment.replicas();
    let (all, updated) = (status.replicas, status.updated_replicas);
    let has_rolled_out = progress("NewReplicaSetAvailable").is_some();
    let is_available = status.available_replicas >= wanted
        || (has_rolled_out && deployment.has_available_pod() && conditions.is_true("Available"));
    if wanted == 0 {
        Problem::new(
            Class::Progressing,
            SCALED_TO_ZERO,
            format!("Deployment {name} has 0 replicas"),
        )
        .into()
    } else if all == updated && is_available {
        Health::ready("Available", format!("Deployment {name} is available"))
    } else if all == updated && updated > 0 && has_rolled_out {
        Problem::waiting(
            TOO_FEW_READY,
            format!("too few pods of Deployment {name} are ready"),
        )
        .into()
    } else {
        rolling_out()
    }
}
