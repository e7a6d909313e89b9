//! Names the pod, the node and the cause where a state's pods are not ready. They are watched only until they are.

use flotilla_core::diagnosis::{self, Pod};
use flotilla_core::marks::PART;
use flotilla_core::{Class, Context, Problem};

use super::StateReport;
use crate::plan::Pods;
use crate::policy::rollout::PODS_NOT_READY;
use crate::views::DaemonSet;

/// How many pods are looked up in the Events, which alone tell of a failed mount.
const SAMPLE: usize = 50;

pub fn explain(reports: &mut [StateReport], daemon_sets: &[DaemonSet], context: &Context<'_>) {
    for StateReport { name, rollout } in reports {
        let obstacle = rollout
            .as_mut()
            .and_then(|rollout| rollout.obstacle.as_mut());
        let Some(obstacle) = obstacle.filter(|obstacle| obstacle.class == Class::Progressing)
        else {
            continue;
        };
        let own = daemon_sets
            .iter()
            .filter(|daemon_set| daemon_set.annotation(PART) == Some(name));
        let pods: Vec<Pod> = own
            .flat_map(|daemon_set| unready_pods(daemon_set, context))
            .collect();
        let on_node = |message: &str, pod: &Pod| match pod.node() {
            Some(node) => format!("on node {node}, {message}"),
            None => message.to_owned(),
        };
        let trouble = pods.iter().find_map(|pod| {
            let trouble = diagnosis::trouble([pod].into_iter(), context)?;
            Some((trouble.reason, on_node(&trouble.message, pod)))
        });
        match trouble {
            Some((reason, cause)) if obstacle.reason == PODS_NOT_READY => {
                *obstacle = Problem::new(Class::Progressing, reason, cause);
            }
            // A driver's pod waits to be scheduled as part of an upgrade, which says so itself.
            Some(("Unschedulable", _)) => {}
            Some((_, cause)) => *obstacle = with_cause(obstacle, &cause),
            None if obstacle.reason == PODS_NOT_READY => {
                if let Some(delay) = pods
                    .iter()
                    .find_map(|pod| Some(on_node(&pod.delay()?, pod)))
                {
                    *obstacle = with_cause(obstacle, &delay);
                }
            }
            None => {}
        }
    }
}

fn with_cause(obstacle: &Problem, cause: &str) -> Problem {
    Problem::new(
        obstacle.class,
        obstacle.reason,
        format!("{}; {cause}", obstacle.message),
    )
}

/// The first pod whose status shows a fault, or else a sample of those that are not ready.
fn unready_pods(daemon_set: &DaemonSet, context: &Context<'_>) -> Vec<Pod> {
    let counts = Pods::of(daemon_set);
    if counts.ready >= counts.desired {
        return Vec::new();
    }
    let labels = &daemon_set.spec.template.labels;
    let Some(selector) = ["app", "name"]
        .iter()
        .find_map(|key| Some(format!("{key}={}", labels.get(*key)?)))
    else {
        return Vec::new();
    };
    let source = diagnosis::pods()
        .only_in(daemon_set.namespace())
        .label_selector(selector);
    let all = context.optional(|| context.list(&source)).value.into_iter();
    let own = all.filter(|pod| {
        !pod.meta.deleting
            && pod
                .meta
                .controller()
                .is_some_and(|(_, owner)| owner == daemon_set.name())
    });
    let mut unready = Vec::new();
    for pod in own.map(Pod::new) {
        if pod.trouble().is_some() {
            return vec![pod];
        }
        unready.extend((unready.len() < SAMPLE && pod.delay().is_some()).then_some(pod));
    }
    unready
}
