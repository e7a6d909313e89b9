//! Names the pod, the node and the cause where a state's pods are not ready. Only those pods are cached.

use flotilla_core::diagnosis::{self, Pod, PodView};
use flotilla_core::marks::PART;
use flotilla_core::{Cached, Class, Context, Only, Problem, Source};

use super::StateReport;
use crate::plan::Pods;
use crate::stack::rollout::PODS_NOT_READY;
use crate::views::DaemonSet;

/// How many pods are looked up in the Events, which alone tell of a failed mount.
const SAMPLE: usize = 50;
/// The pods of a larger DaemonSet are watched even while all are ready. Otherwise each that restarts would have us list
/// them all.
const MAX_LISTED_ON_DEMAND: i64 = 100;

/// Call it before any read that can end the plan. The watches then start with the plan's others, and outlast such an end.
pub fn watch_large(daemon_sets: &[DaemonSet], context: &Context<'_>) {
    let is_large = |it: &&DaemonSet| Pods::of(it).desired > MAX_LISTED_ON_DEMAND;
    for source in daemon_sets.iter().filter(is_large).filter_map(source_of) {
        context.optional(|| context.distinct(&source, by_state));
    }
}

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
    let Some(source) = source_of(daemon_set).filter(|_| counts.ready < counts.desired) else {
        return Vec::new();
    };
    let first = |limit, state| {
        let value = (daemon_set.name().to_owned(), state);
        let found = context.optional(|| context.find_first(limit, &source, by_state, value));
        Vec::from_iter(found.value.into_iter().map(Pod::new))
    };
    let troubled = first(1, State::InTrouble);
    if troubled.is_empty() {
        first(SAMPLE, State::Delayed)
    } else {
        troubled
    }
}

fn source_of(daemon_set: &DaemonSet) -> Option<Source<PodView>> {
    let labels = &daemon_set.spec.template.labels;
    let selector = ["app", "name"]
        .iter()
        .find_map(|key| Some(format!("{key}={}", labels.get(*key)?)))?;
    let source = diagnosis::pods().only_in(daemon_set.namespace());
    Some(source.label_selector(selector).only(Only::Unready))
}

#[derive(Hash)]
enum State {
    InTrouble,
    Delayed,
}

/// Indexes the pods that are not ready by their DaemonSet and their state.
fn by_state(cached: &Cached<PodView>) -> Vec<(String, State)> {
    let pod = Pod::new(cached.clone());
    let state = (pod.trouble().map(|_| State::InTrouble))
        .or_else(|| pod.delay().map(|_| State::Delayed))
        .filter(|_| !cached.meta.deleting);
    let owner = cached.meta.controller().map(|(_, name)| name.to_owned());
    Vec::from_iter(owner.zip(state))
}
