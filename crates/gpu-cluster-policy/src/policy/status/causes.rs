//! Names the pod, the node and the cause where a state's pods are not ready. They are watched only until they are.

use flotilla_core::diagnosis::{self, Pod};
use flotilla_core::marks::PART;
use flotilla_core::{Class, Context, Object, Problem, kind};

use super::Verdict;
use crate::policy::rollout::{PODS_NOT_READY, Pods};

/// How many pods are looked up in the Events, which alone tell of a failed mount.
const SAMPLE: usize = 50;

pub fn explain(verdicts: &mut [Verdict], context: &Context<'_>) -> Result<(), Problem> {
    let daemon_sets = context.children(kind::DAEMON_SET)?;
    for Verdict { name, rollout } in verdicts {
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
        let mut troubles =
            pods.iter()
                .filter_map(|pod| match diagnosis::trouble([pod].into_iter(), context) {
                    Ok(trouble) => trouble.map(|it| Ok((it.reason, on_node(&it.message, pod)))),
                    Err(unknown) => Some(Err(unknown)),
                });
        match troubles.next().transpose()? {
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
    Ok(())
}

fn with_cause(obstacle: &Problem, cause: &str) -> Problem {
    Problem::new(
        obstacle.class,
        obstacle.reason,
        format!("{}; {cause}", obstacle.message),
    )
}

/// The first pod whose status shows a fault, or else a sample of those that are not ready.
fn unready_pods(daemon_set: &Object, context: &Context<'_>) -> Vec<Pod> {
    let counts = Pods::of(daemon_set);
    if counts.ready >= counts.desired {
        return Vec::new();
    }
    let labels = daemon_set.body()["spec"]["template"]["metadata"]["labels"].take();
    let Some(selector) = ["app", "name"]
        .iter()
        .find_map(|key| Some(format!("{key}={}", labels[key].as_str()?)))
    else {
        return Vec::new();
    };
    let watch = diagnosis::pods()
        .only_in(daemon_set.namespace())
        .label_selector(selector);
    let all = context.optional(|| context.watch(watch)).value.into_iter();
    let own = all.filter(|pod| {
        !pod.deleting
            && pod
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
