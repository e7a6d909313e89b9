//! Why pods do not run. Pods and Events are watched only while some workload is unwell, so at rest they cost nothing.
//!
//! A kubelet goes round several states for one fault, and each of them gets the same words here. A cause is so said once.

use std::sync::Arc;

use serde_json::Value;

use crate::shapes::json::{condition, count, items, text};
use crate::{Context, Object, Problem, Watch, kind};

const KEPT: &[&str] = &[
    "spec.nodeName",
    "spec.restartPolicy",
    "spec.containers[].resources.limits",
    "status.phase",
    "status.reason",
    "status.message",
    "status.conditions[].type",
    "status.conditions[].status",
    "status.conditions[].reason",
    "status.conditions[].message",
    "status.initContainerStatuses",
    "status.containerStatuses",
];

/// The reasons for which a kubelet cannot start a container, other than a failed pull.
const START_FAILURES: [&str; 5] = [
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "InvalidImageName",
    "RunContainerError",
];
/// Those for which it cannot prepare the pod. It tells of these only in Events.
const SET_UP_FAILURES: [&str; 3] = [
    "FailedMount",
    "FailedAttachVolume",
    "FailedCreatePodSandBox",
];
/// Events last an hour, and all that a watch selects are held in memory.
const OF_INTEREST: &str = "type=Warning,reason!=FailedScheduling,reason!=Unhealthy,reason!=BackOff";

/// Keeps what a [`Pod`] reads.
pub fn pods() -> Watch {
    Watch::fields(kind::POD, KEPT)
        .keys_starting(&["pod-template-hash", "flotilla.dev/"])
        .optional()
}

/// The pods that have this label, whatever its value.
pub fn pods_with(label: &str) -> Watch {
    pods().grouped_by_label(label)
}

/// Without the right to the watch, there is just less to say.
pub fn read(watch: Watch, group: &str, context: &Context<'_>) -> Result<Vec<Pod>, Problem> {
    let pods = context
        .optional(|| context.watch_group(watch, group))
        .value
        .into_iter()
        .filter(|pod| !pod.deleting);
    Ok(pods.map(Pod::new).collect())
}

/// What is wrong with the first of these pods that is in trouble.
pub fn trouble<'a>(
    pods: impl Iterator<Item = &'a Pod> + Clone,
    context: &Context<'_>,
) -> Result<Option<Problem>, Problem> {
    if let Some(problem) = pods.clone().find_map(Pod::trouble) {
        return Ok(Some(problem));
    }
    for pod in pods.filter(|pod| pod.is_being_set_up()) {
        if let Some((reason, message)) = complaint(&pod.object, &SET_UP_FAILURES, context)? {
            return Ok(Some(Problem::waiting(
                reason,
                format!("pod {} cannot start: {message}", pod.object.name()),
            )));
        }
    }
    Ok(None)
}

/// Why a Job has no pod, such as a quota.
pub fn refusal(job: &Object, context: &Context<'_>) -> Result<Option<Problem>, Problem> {
    Ok(
        complaint(job, &["FailedCreate"], context)?.map(|(reason, message)| {
            // What comes before is the pod's name, which is new with every attempt.
            let cause = message
                .split_once(" is forbidden: ")
                .map_or(&*message, |(_, cause)| cause);
            Problem::waiting(
                reason,
                format!(
                    "the pods of {} {} are refused: {cause}",
                    job.kind,
                    job.name()
                ),
            )
        }),
    )
}

/// The latest Event about `object` with one of these reasons.
fn complaint(
    object: &Object,
    reasons: &[&'static str],
    context: &Context<'_>,
) -> Result<Option<(&'static str, String)>, Problem> {
    let warnings = Watch::fields(kind::EVENT, &["involvedObject.uid", "reason", "message"])
        .only_in(object.namespace())
        .field_selector(format!(
            "involvedObject.kind={},{OF_INTEREST}",
            object.kind.name
        ))
        .grouped_by_field("involvedObject.uid")
        .optional();
    let mut events = context
        .optional(|| context.watch_group(warnings, &object.uid))
        .value;
    events.sort_by_key(|event| event.created);
    Ok(events
        .iter()
        .rev()
        .map(|event| event.body())
        .find_map(|event| {
            Some((
                *reasons.iter().find(|reason| event["reason"] == **reason)?,
                text(&event["message"]).to_owned(),
            ))
        }))
}

pub struct Pod {
    pub object: Arc<Object>,
    body: Value,
}

impl Pod {
    pub fn new(object: Arc<Object>) -> Self {
        Self {
            body: object.body(),
            object,
        }
    }

    pub fn node(&self) -> Option<&str> {
        self.body["spec"]["nodeName"].as_str()
    }

    /// What an unready pod waits for, whether or not anything is wrong.
    pub fn delay(&self) -> Option<String> {
        let name = self.object.name();
        match self
            .containers()
            .find(|container| container.status["ready"] != true)
        {
            Some(container) if container.status["state"]["running"].is_null() => {
                Some(format!("{container} has not started"))
            }
            Some(container) if container.is_init => Some(format!("{container} has not finished")),
            Some(container) => Some(format!("{container} is not ready")),
            None if !self.is_scheduled() => Some(format!("pod {name} is not scheduled")),
            None => (self.phase() != "Running").then(|| format!("pod {name} has not started")),
        }
    }

    pub fn phase(&self) -> &str {
        text(&self.body["status"]["phase"])
    }

    pub fn has_ended(&self) -> bool {
        ["Succeeded", "Failed"].contains(&self.phase())
    }

    /// The failure of a container that is down, and has been restarted more often than this.
    pub fn crash_beyond(&self, restarts: i64) -> Option<Problem> {
        let is_down = |container: &Container<'_>| container.status["state"]["running"].is_null();
        let mut worn = self
            .containers()
            .filter(|container| count(&container.status["restartCount"]) > restarts);
        worn.find_map(|container| container.failure().filter(|_| is_down(&container)))
    }

    /// The failure of a container, even if it has since been started again.
    pub fn crash(&self) -> Option<Problem> {
        self.containers().find_map(|container| container.failure())
    }

    pub fn trouble(&self) -> Option<Problem> {
        let (name, status) = (self.object.name(), &self.body["status"]);
        // The containers of an evicted pod were killed, and their exit codes say nothing of why.
        if self.phase() == "Failed" && status["reason"].is_string() {
            let message = format!(
                "pod {name} failed ({}): {}",
                text(&status["reason"]),
                text(&status["message"])
            );
            return Some(Problem::waiting("PodFailed", message));
        }
        if let Some(cause) = self.scheduling_failure() {
            return Some(Problem::waiting(
                "Unschedulable",
                format!("pod {name} is unschedulable: {cause}"),
            ));
        }
        let unready = || {
            self.containers()
                .filter(|container| container.status["ready"] != true)
        };
        // One that runs again may have been put right, so one that does not is more to the point.
        let stopped =
            || unready().filter(|container| container.status["state"]["running"].is_null());
        (stopped().find_map(|container| container.start_failure().or_else(|| container.failure())))
            .or_else(|| unready().find_map(|container| container.failure()))
    }

    /// A device, such as a GPU, for want of which this pod is not scheduled while `other` has one.
    pub fn waits_for_device_of<'a>(&self, other: &'a Self) -> Option<&'a str> {
        let cause = self.scheduling_failure().filter(|_| other.is_scheduled())?;
        let limits = items(&other.body["spec"]["containers"])
            .filter_map(|has| has["resources"]["limits"].as_object());
        let mut devices = limits
            .flat_map(|limits| limits.keys())
            .filter(|resource| resource.contains('/'));
        devices
            .find(|device| cause.contains(&format!("Insufficient {device}")))
            .map(String::as_str)
    }

    fn scheduling_failure(&self) -> Option<&str> {
        let scheduled = condition(&self.body["status"], "PodScheduled")
            .filter(|it| it["reason"] == "Unschedulable")?;
        // The rest says that no other pod could be preempted, at length.
        let cause = text(&scheduled["message"]).split(" preemption: ").next()?;
        Some(cause.trim_end_matches(" no new claims to deallocate,"))
    }

    fn is_scheduled(&self) -> bool {
        self.node().is_some()
    }

    fn is_being_set_up(&self) -> bool {
        let has_started = |container: Container<'_>| container.status["state"]["waiting"].is_null();
        self.phase() == "Pending" && self.is_scheduled() && !self.containers().any(has_started)
    }

    fn containers(&self) -> impl Iterator<Item = Container<'_>> {
        let of = move |list: &str, is_init| {
            items(&self.body["status"][list]).map(move |status| Container {
                pod: self,
                status,
                is_init,
            })
        };
        of("initContainerStatuses", true).chain(of("containerStatuses", false))
    }
}

struct Container<'a> {
    pod: &'a Pod,
    status: &'a Value,
    is_init: bool,
}

impl Container<'_> {
    fn start_failure(&self) -> Option<Problem> {
        let waiting = &self.status["state"]["waiting"];
        let message = text(&waiting["message"]);
        if waiting["reason"] == "ErrImagePull" || waiting["reason"] == "ImagePullBackOff" {
            let cause = message
                .split_once("ErrImagePull: ")
                .map_or(message, |(_, cause)| cause);
            let reason = if self.is_init {
                "InitContainerImagePullBackOff"
            } else {
                "ImagePullBackOff"
            };
            let image = text(&self.status["image"]);
            return Some(Problem::waiting(
                reason,
                format!("{self} cannot pull {image} (ErrImagePull): {cause}"),
            ));
        }
        let reason = START_FAILURES
            .into_iter()
            .find(|reason| waiting["reason"] == *reason)?;
        Some(Problem::waiting(
            reason,
            format!("{self} cannot start ({reason}): {message}"),
        ))
    }

    fn failure(&self) -> Option<Problem> {
        let policy = self.pod.body["spec"]["restartPolicy"]
            .as_str()
            .unwrap_or("Always");
        let exits = [
            &self.status["state"]["terminated"],
            &self.status["lastState"]["terminated"],
        ];
        let Some(exit) = exits.into_iter().find(|exit| exit.is_object()) else {
            let is_looping = self.status["state"]["waiting"]["reason"] == "CrashLoopBackOff";
            return is_looping
                .then(|| Problem::waiting("CrashLoopBackOff", format!("{self} keeps failing")));
        };
        if policy == "Always" && self.was_disrupted(exit) {
            return None;
        }
        let code = count(&exit["exitCode"]);
        // A server that ends is at fault even if it ends well.
        if code == 0 && (self.is_init || policy != "Always") {
            return None;
        }
        let cause = exit["reason"].as_str().unwrap_or("Error");
        let reason = match cause {
            _ if self.is_init => "InitContainerFailed",
            "OOMKilled" => "OOMKilled",
            _ if policy == "Never" => "ContainerFailed",
            _ => "CrashLoopBackOff",
        };
        let said = Some(text(&exit["message"]).trim()).filter(|said| !said.is_empty());
        let said = said.map(|said| format!(": {said}")).unwrap_or_default();
        Some(Problem::waiting(
            reason,
            format!("{self} ended with exit code {code} ({cause}){said}"),
        ))
    }

    /// Whether the container was ended from outside, as by an eviction or its node's reboot, and is not itself at fault.
    fn was_disrupted(&self, exit: &Value) -> bool {
        let (state, restarts) = (&self.status["state"], count(&self.status["restartCount"]));
        let is_looping = state["waiting"]["reason"] == "CrashLoopBackOff";
        let is_targeted = condition(&self.pod.body["status"], "DisruptionTarget")
            .is_some_and(|it| it["status"] == "True");
        is_targeted
            || match text(&exit["reason"]) {
                // The runtime or the kubelet did not see it end.
                "Unknown" | "ContainerStatusUnknown" => !(is_looping && restarts > 1),
                // Some runtimes give only this code after a reboot. A program can end with it too, but then does so again.
                _ => {
                    exit["exitCode"] == 255
                        && !is_looping
                        && restarts + i64::from(state["terminated"].is_object()) <= 1
                }
            }
    }
}

impl std::fmt::Display for Container<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let role = if self.is_init {
            "init container"
        } else {
            "container"
        };
        write!(
            f,
            "{role} {} of pod {}",
            text(&self.status["name"]),
            self.pod.object.name()
        )
    }
}
