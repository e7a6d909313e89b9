//! Whether a resource works, and if not, why.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use flotilla_core::{Health, Problem, reason};

use crate::api::Role;
use crate::plan::active::{ACTIVATE, Obstacle};
use crate::plan::backend_state::{State, reason_for};
use crate::plan::states::{Backend, States};
use crate::probe::Readiness;

pub fn health(states: &States) -> Health {
    let (ready, total) = (states.count(State::Ready), states.total());
    if ready > 0 {
        Health::ready(
            "BackendsReady",
            format!("{ready} of {total} backends are ready"),
        )
    } else if states.is_failing_open {
        let message = "every probe fails, so spec.failOpen sends traffic to all backends";
        Health::ready("FailingOpen", message)
    } else {
        problem(states).into()
    }
}

fn problem(states: &States) -> Problem {
    let (total, draining) = (states.total(), states.count(State::Draining));
    let is_pending = |it: Backend<'_>| {
        it.result.readiness == Readiness::Pending && it.result.no_verdict.is_none()
    };
    let obstacle = states
        .choice
        .as_ref()
        .and_then(|choice| choice.obstacle.as_ref());
    let is_all_refused = states.count(State::Refused) == total;
    match (obstacle, states.pool.unusable.first()) {
        _ if total == 0 => Problem::waiting(
            "NoBackends",
            "spec.ips and spec.backends are empty, so the Service has no backends",
        ),
        _ if let Some(unchecked) = &states.unchecked => unchecked.clone(),
        (Some(Obstacle::SeveralPrimaries), _) => Problem::waiting(
            "SeveralPrimaries",
            format!(
                "{} all answer as a primary, so none is chosen; demote all but one, or name one in the annotation {ACTIVATE}",
                in_conflict(states)
            ),
        ),
        (Some(Obstacle::NoSuccessor), _) => Problem::waiting(
            "NoSuccessor",
            format!(
                "the active backend is out, and no replica has been promoted; traffic goes to {} only if you name it in the annotation {ACTIVATE}",
                in_conflict(states)
            ),
        ),
        _ if states.pool.awaits_dns() || states.in_service().any(is_pending) => {
            Problem::progressing("waiting for a backend to pass its first probes")
        }
        (Some(Obstacle::Waiting), _) => {
            Problem::progressing("waiting until every backend has been probed")
        }
        _ if is_all_refused && !states.pool.members.is_empty() => Problem::waiting(
            "FamilyUnreachable",
            "the Service has no cluster IP of the backends' address family",
        ),
        (_, Some(first)) if is_all_refused => Problem::terminal(
            reason::INVALID_SPEC,
            format!("every entry of spec.ips and spec.backends is refused: {first}"),
        ),
        _ if draining == total => {
            Problem::waiting("AllDraining", "every backend in spec.backends is draining")
        }
        _ => {
            let wanted = match states.probing.role() {
                Some(Role::Primary) => "a healthy primary",
                Some(Role::Replica) => "a healthy replica",
                _ => "healthy",
            };
            let cause = commonest_cause(states).unwrap_or_default();
            let message = format!(
                "none of the {} backends is {wanted}{cause}",
                total - draining
            );
            Problem::waiting("NoBackendReady", message)
        }
    }
}

fn in_conflict(states: &States) -> String {
    let backends = states.backends().filter(|it| it.state == State::Conflict);
    Vec::from_iter(backends.map(|it| states.pool.id_of(it.address).to_string())).join(", ")
}

/// Another role is the cause only if no backend fails, as replicas are meant to have one.
fn commonest_cause(states: &States) -> Option<String> {
    let backends = states
        .in_service()
        .filter_map(|it| Some((it.state, reason_for(it.result)?)));
    let unusable = states
        .pool
        .unusable
        .iter()
        .map(|it| (it.state, it.cause.clone()));
    let mut counts = BTreeMap::<_, usize>::new();
    for cause in backends.chain(unusable) {
        *counts.entry(cause).or_default() += 1;
    }
    let ((_, cause), _) =
        (counts.iter()).min_by_key(|((state, _), count)| (*state, Reverse(**count)))?;
    Some(match counts.len() {
        1 => format!(": {cause}"),
        _ => format!("; the commonest cause: {cause}"),
    })
}
