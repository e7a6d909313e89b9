//! Writes the state of the backends into a plan's status.

use flotilla_core::Context;
use flotilla_core::status::{Field, timestamp};
use jiff::Timestamp;

use super::planned::{Plan, PlannedStatus};
use super::{gauges, history, warnings};
use crate::api::{BackendStatus, Status};
use crate::plan::backend_state::{State, reason_for};
use crate::plan::observed::Observed;
use crate::plan::states::States;
use crate::plan::views::family;

/// `stored` is the status as it is now.
pub fn report(
    plan: &mut Plan,
    states: &States,
    stored: &Status,
    observed: &Observed<'_>,
    context: &Context<'_>,
) {
    let mut backends = backends(states, observed, context.now());
    history::tell_of_backends(plan, &mut backends, observed, context.now());
    // This is the record in the slice, so a move is reported only once it has been made.
    let record = observed.record.as_ref().filter(|_| states.choice.is_some());
    let active = record.and_then(|record| record.active);
    let active = active.map(|backend| states.pool.id_of(backend));
    history::tell_of_move(plan, stored, active, observed.target_port);
    gauges::measure(plan, states, context.resource());
    warnings::warn(plan, states, &backends, context.now());
    warnings::answer_request(plan, states, observed, context.resource());

    let (ready, total) = (states.count(State::Ready), states.total());
    plan.status = PlannedStatus {
        backends: (total > 0).then_some(backends).into(),
        ready_backends: Field::Set(format!("{ready}/{total}")),
        failing_open: states.is_failing_open.then_some(true).into(),
        active_backend: active.map(String::from).into(),
        last_good_probe: Field::Unchanged,
    };
}

fn backends(states: &States, observed: &Observed<'_>, now: Timestamp) -> Vec<BackendStatus> {
    let since = |before: Option<&&BackendStatus>, state: State| {
        let unchanged = before.filter(|it| it.state == state.name() && !it.since.is_empty());
        unchanged.map_or_else(|| timestamp(now), |before| before.since.clone())
    };
    let usable = states.backends().map(|backend| {
        let (address, family) = (backend.address, family(backend.address.ip()));
        let is_reached = (observed.service.as_ref()).is_none_or(|service| service.reaches(family));
        BackendStatus {
            address: address.ip().to_string(),
            port: states.pool.id_of(address).port,
            name: backend.member.names.first().map(|name| name.to_string()),
            state: backend.state.name().into(),
            reason: match backend.state {
                State::Refused if is_reached => {
                    Some("only the Service's first address family counts".to_owned())
                }
                State::Refused => Some(format!("the Service has no {family} cluster IP")),
                _ => reason_for(backend.result),
            },
            since: since(observed.backends.get(&address), backend.state),
            changes_in_a_row: None,
        }
    });
    let unusable = states.pool.unusable.iter().map(|entry| BackendStatus {
        address: entry.address.clone(),
        name: entry.name.clone(),
        state: entry.state.name().into(),
        reason: Some(entry.cause.clone()),
        since: since(observed.entries.get(&*entry.address), entry.state),
        ..BackendStatus::default()
    });
    usable.chain(unusable).collect()
}
