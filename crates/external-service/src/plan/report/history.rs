//! The Events that give an outage its history. Each tells of a difference between the stored status and the next.

use std::collections::BTreeSet;

use flotilla_core::Notice;
use jiff::{SignedDuration, Timestamp};

use super::planned::Plan;
use crate::api::{BackendStatus, Status};
use crate::plan::backend_state::{BackendId, State, result_in};
use crate::plan::observed::Observed;
use crate::probe::Readiness;

/// Changes are in a row while each comes this soon after the last.
const STEADY_AFTER: SignedDuration = SignedDuration::from_mins(5);
/// With this many changes in a row a backend is flapping, and no more are told until it is steady.
const FLAPPING: u8 = 7;

/// The states between which a change is told. Those that only say who has the traffic are one.
#[derive(Clone, Copy, PartialEq)]
enum Condition {
    Passing,
    OtherRole,
    Down,
    Draining,
}

impl Condition {
    /// A backend that has yet to get its first verdict has none.
    fn of(entry: &BackendStatus) -> Option<Self> {
        match (State::of(entry)?, result_in(entry)?.readiness) {
            (State::Draining, _) => Some(Self::Draining),
            (_, Readiness::Pending) => None,
            (State::NotReady, _) => Some(Self::Down),
            (State::OtherRole, _) => Some(Self::OtherRole),
            _ => Some(Self::Passing),
        }
    }
}

/// Also counts the changes in each of `entries`.
pub fn tell_of_backends(
    plan: &mut Plan,
    entries: &mut [BackendStatus],
    observed: &Observed<'_>,
    now: Timestamp,
) {
    let mut listed = BTreeSet::new();
    for entry in entries {
        let Some(id) = BackendId::of(entry) else {
            continue;
        };
        let backend = id.at(observed.target_port);
        listed.insert(backend);
        if let Some(before) = observed.backends.get(&backend) {
            entry.changes_in_a_row = tell_of_backend(plan, id, before, entry, now);
        }
    }
    for (backend, before) in &observed.backends {
        if let (Some(name), Some(State::Ready)) = (&before.name, State::of(before))
            && !listed.contains(backend)
        {
            let message = format!("{} is no longer a backend of {name}", backend.ip());
            plan.announce(normal("BackendRemoved", message));
        }
    }
}

/// Returns the new count of changes in a row.
fn tell_of_backend(
    plan: &mut Plan,
    id: BackendId,
    before: &BackendStatus,
    after: &BackendStatus,
    now: Timestamp,
) -> Option<u8> {
    let (from, to) = (Condition::of(before)?, Condition::of(after)?);
    let steady_at = |entry: &BackendStatus| {
        let since = entry.since.parse::<Timestamp>().ok();
        since
            .and_then(|since| since.checked_add(STEADY_AFTER).ok())
            .unwrap_or(now)
    };
    let (earlier, was_steady) = (before.changes_in_a_row, steady_at(before) <= now);
    let was_flapping = earlier >= Some(FLAPPING);
    // A drain is someone's edit, and is always told.
    let is_drain = from != to && [from, to].contains(&Condition::Draining);
    if is_drain || (from == to && was_flapping && was_steady) {
        plan.announce(change(id, before, after, to));
        return None;
    }
    let count = match earlier {
        _ if from == to => earlier?,
        Some(earlier) if !was_steady => earlier.saturating_add(1).min(FLAPPING),
        _ => 1,
    };
    if count >= FLAPPING {
        plan.requeue_at(steady_at(after));
    }
    if from != to && count < FLAPPING {
        plan.announce(change(id, before, after, to));
    } else if from != to && !was_flapping {
        let cause = with_cause(after.reason.as_ref().or(before.reason.as_ref()));
        plan.announce(Notice {
            is_warning: true,
            reason: "BackendFlapping",
            message: format!("{id} keeps changing its state, which is not told again until it has been steady for 5 minutes{cause}"),
        });
    }
    Some(count)
}

fn change(id: BackendId, before: &BackendStatus, after: &BackendStatus, to: Condition) -> Notice {
    let cause = with_cause(after.reason.as_ref());
    match to {
        Condition::Passing => {
            let was = match (&before.reason, State::of(before)) {
                (_, Some(State::Draining)) => " (it was draining)".to_owned(),
                (Some(cause), _) => format!(" (before: {cause})"),
                _ => String::new(),
            };
            normal("BackendUp", format!("{id} passes its probe{was}"))
        }
        Condition::OtherRole => normal("BackendOtherRole", format!("{id} has another role{cause}")),
        Condition::Draining => normal(
            "BackendDraining",
            format!("{id} is draining, and gets no new connections"),
        ),
        Condition::Down => Notice {
            is_warning: true,
            reason: "BackendDown",
            message: format!("{id} fails its probe{cause}"),
        },
    }
}

pub fn tell_of_move(plan: &mut Plan, stored: &Status, active: Option<BackendId>, target_port: u16) {
    let before = stored
        .active_backend
        .as_ref()
        .and_then(|it| it.parse::<BackendId>().ok());
    match (before, active) {
        (Some(before), Some(active)) if before.at(target_port) != active.at(target_port) => {
            let message = format!("new connections go to {active}, and no longer to {before}");
            plan.announce(normal("ActiveBackendMoved", message));
            // A deleted slice is rebuilt from the status, which must not go on naming the former primary.
            plan.report_at_once();
        }
        (None, Some(active)) => {
            plan.announce(normal(
                "ActiveBackendChosen",
                format!("new connections go to {active}"),
            ));
            plan.report_at_once();
        }
        _ => {}
    }
}

fn with_cause(cause: Option<&String>) -> String {
    cause.map(|cause| format!(": {cause}")).unwrap_or_default()
}

fn normal(reason: &'static str, message: String) -> Notice {
    Notice {
        is_warning: false,
        reason,
        message,
    }
}
