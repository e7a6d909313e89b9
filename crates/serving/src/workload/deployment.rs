//! What a Deployment's status says of the workload in it.

use flotilla_core::shapes::json::{condition, count, text};
use flotilla_core::{Class, Context, Health, Object, Problem, Watch, kind};

use super::diagnosis::{self, Pod};

pub const DEADLINE_EXCEEDED: &str = "ProgressDeadlineExceeded";
pub const SCALED_TO_ZERO: &str = "ScaledToZero";
pub const TOO_FEW_READY: &str = "MinimumReplicasUnavailable";

pub fn watch() -> Watch {
    let kept = [
        "spec.replicas",
        "spec.paused",
        "spec.selector",
        "spec.template.metadata",
        "status",
    ];
    Watch::fields(kind::DEPLOYMENT, &kept)
}

pub fn has_available_pod(deployment: &Object) -> bool {
    count(&deployment.body()["status"]["availableReplicas"]) > 0
}

/// How many pods are available, once all its pods are of its latest template.
pub fn available_once_updated(deployment: &Object) -> Option<i64> {
    let status = &deployment.body()["status"];
    let is_updated =
        deployment.is_observed_in(status) && status["replicas"] == status["updatedReplicas"];
    is_updated.then(|| count(&status["availableReplicas"]))
}

pub fn replicas(deployment: &Object) -> i64 {
    deployment.body()["spec"]["replicas"].as_i64().unwrap_or(1)
}

/// Its pods, without those that have ended: an evicted pod stays around long after it has been replaced.
pub struct Pods {
    /// Those of the latest template.
    pub current: Vec<Pod>,
    /// The rest, which may be a predecessor's.
    pub old: Vec<Pod>,
}

impl Pods {
    pub fn of(deployment: &Object, labelled: Vec<Pod>) -> Self {
        let body = deployment.body();
        // It names the latest ReplicaSet, which spares us the right to read those.
        let progress = condition(&body["status"], "Progressing")
            .map_or("", |progress| text(&progress["message"]));
        let is_current = |pod: &Pod| {
            let replica_set = format!(
                "{}-{}",
                deployment.name(),
                pod.object.label("pod-template-hash").unwrap_or_default()
            );
            pod.object.controller() == Some(("ReplicaSet", &replica_set))
                && (!progress.contains('"') || progress.contains(&format!("{replica_set:?}")))
        };
        let (current, old) = labelled
            .into_iter()
            .filter(|pod| !pod.has_ended())
            .partition(is_current);
        Self { current, old }
    }
}

/// Just after a change, what its status and its pods say is still about the template before.
pub fn is_worth_explaining(deployment: &Object, health: &Health) -> bool {
    health
        .problem()
        .is_some_and(|problem| problem.reason != SCALED_TO_ZERO)
        && deployment.is_observed_in(&deployment.body()["status"])
}

/// Puts the pods' own trouble, if they have any, in the place of what the Deployment says.
pub fn explain(problem: Problem, pods: &Pods, context: &Context<'_>) -> Result<Problem, Problem> {
    let pairs = || {
        pods.current
            .iter()
            .flat_map(|new| pods.old.iter().map(move |old| (new, old)))
    };
    let cause = match pairs().find_map(|(new, old)| waits_for_device(new, old)) {
        None => diagnosis::trouble(pods.current.iter(), context)?,
        found => found,
    };
    Ok(match cause {
        Some(cause) if problem.class == Class::Terminal => Problem::terminal(
            problem.reason,
            format!("no progress within the deadline: {cause}"),
        ),
        cause => cause.unwrap_or(problem),
    })
}

fn waits_for_device(new: &Pod, old: &Pod) -> Option<Problem> {
    let device = new.waits_for_device_of(old)?;
    let (new, old) = (new.object.name(), old.object.name());
    let advice = "free one, or let the old pod go first, as the strategy Recreate does";
    let message = format!(
        "pod {new} is unschedulable for want of {device}, which the old pod {old} holds; {advice}"
    );
    Some(Problem::waiting("WaitingForGpu", message))
}

/// Ready once the latest template is rolled out and enough of its pods are available.
pub fn health(deployment: Option<&Object>) -> Health {
    let Some(deployment) = deployment else {
        return Problem::progressing("waiting for the Deployment to be created").into();
    };
    let (name, body) = (deployment.name(), deployment.body());
    let status = &body["status"];
    let rolling_out = || {
        Problem::progressing(format!(
            "waiting for the pods of Deployment {name} to become ready"
        ))
        .into()
    };
    if !deployment.is_observed_in(status) {
        return rolling_out();
    }
    let holds = |kind, field: &str, value: &str| {
        condition(status, kind).filter(|condition| condition[field] == value)
    };
    let quote = |condition: &serde_json::Value| {
        format!("Deployment {name}: {}", text(&condition["message"]))
    };
    if let Some(exceeded) = holds("Progressing", "reason", DEADLINE_EXCEEDED) {
        return Problem::terminal(
            DEADLINE_EXCEEDED,
            quote(holds("ReplicaFailure", "status", "True").unwrap_or(exceeded)),
        )
        .into();
    }
    if let Some(failure) = holds("ReplicaFailure", "status", "True") {
        return Problem::waiting("ReplicaFailure", quote(failure)).into();
    }

    let wanted = replicas(deployment);
    let [all, updated, available] =
        ["replicas", "updatedReplicas", "availableReplicas"].map(|field| count(&status[field]));
    let has_rolled_out = holds("Progressing", "reason", "NewReplicaSetAvailable").is_some();
    let is_available = available >= wanted
        || (has_rolled_out && available > 0 && holds("Available", "status", "True").is_some());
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
