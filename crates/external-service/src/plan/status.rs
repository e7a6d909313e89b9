//! Reports the state of the backends in the status, in gauges and in Events.

use flotilla_core::status::{Field, timestamp};
use flotilla_core::{Context, Gauge, Object};
use jiff::Timestamp;
use serde::Serialize;

use super::backend_state::{NOT_PROBED_YET, State};
use super::observed::Observed;
use super::states::States;
use crate::api::BackendStatus;
use crate::probe::Readiness;

const BACKENDS: Gauge = Gauge {
    name: "flotilla_external_service_backends",
    help: "Backends in each state.",
    labels: &["namespace", "name", "state"],
};
const CERTIFICATE_EXPIRY: Gauge = Gauge {
    name: "flotilla_external_service_certificate_expiry_timestamp_seconds",
    help: "When a backend's verified certificate expires.",
    labels: &["namespace", "name", "address"],
};
const PROBES_LATE: Gauge = Gauge {
    name: "flotilla_external_service_probes_late",
    help: "1 while a resource's probes run late.",
    labels: &["namespace", "name"],
};

pub type Plan = flotilla_core::Plan<PlannedStatus>;

/// The fields of [`Status`](crate::api::Status) that a plan sets. A failed plan leaves them, as the next starts from them.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedStatus {
    #[serde(skip_serializing_if = "Field::is_unchanged")]
    backends: Field<Vec<BackendStatus>>,
    #[serde(skip_serializing_if = "Field::is_unchanged")]
    ready_backends: Field<String>,
    #[serde(skip_serializing_if = "Field::is_unchanged")]
    failing_open: Field<bool>,
}

pub fn report(plan: &mut Plan, states: &States, observed: &Observed<'_>, context: &Context<'_>) {
    let (ready, total) = (states.count(State::Ready), states.total());
    plan.status = PlannedStatus {
        backends: (total > 0)
            .then(|| backends(states, observed, context.now()))
            .into(),
        ready_backends: Field::Set(format!("{ready}/{total}")),
        failing_open: states.is_failing_open.then_some(true).into(),
    };
    measure(plan, states, context.resource());
    warn(plan, states);
}

fn backends(states: &States, observed: &Observed<'_>, now: Timestamp) -> Vec<BackendStatus> {
    let entry = |address: String, name: Option<&str>, state: State, reason: Option<&str>| {
        let unchanged = observed
            .entries
            .get(&*address)
            .filter(|before| before.state == state.name() && !before.since.is_empty());
        BackendStatus {
            since: unchanged.map_or_else(|| timestamp(now), |before| before.since.clone()),
            address,
            name: name.map(Into::into),
            state: state.name().into(),
            reason: reason.map(Into::into),
        }
    };
    let usable = states.members().map(|(address, member, result)| {
        let reason = match &result.readiness {
            Readiness::Ready => None,
            Readiness::Pending => Some(NOT_PROBED_YET),
            Readiness::Failing(cause) => cause.as_deref(),
        };
        let name = member.names.first().map(|name| &**name);
        entry(
            address.to_string(),
            name,
            states.state(member, result),
            reason,
        )
    });
    let unusable = states.pool.unusable.iter().map(|bad| {
        entry(
            bad.address.clone(),
            bad.name.as_deref(),
            bad.state,
            Some(&bad.cause),
        )
    });
    usable.chain(unusable).collect()
}

fn measure(plan: &mut Plan, states: &States, resource: &Object) {
    let (namespace, name) = (resource.namespace(), resource.name());
    for state in State::ALL {
        plan.measure(
            &BACKENDS,
            &[namespace, name, state.name()],
            states.count(state),
        );
    }
    for (address, _, result) in states.members() {
        if let Some(expiry) = result.certificate_expiry {
            let labels = [namespace, name, &address.to_string()];
            plan.measure(&CERTIFICATE_EXPIRY, &labels, expiry);
        }
    }
    if states.is_late {
        plan.measure(&PROBES_LATE, &[namespace, name], 1);
    }
}

fn warn(plan: &mut Plan, states: &States) {
    let unusable = states.pool.unusable.iter();
    let refused: Vec<String> = unusable
        .filter(|entry| entry.state == State::Refused)
        .map(ToString::to_string)
        .collect();
    if !refused.is_empty() {
        plan.warn("AddressRefused", format!("left out {}", refused.join(", ")));
    }
    if !states.pool.unanswered.is_empty() {
        let names = Vec::from_iter(states.pool.unanswered.iter().cloned()).join(", ");
        plan.warn(
            "DnsUnavailable",
            format!("DNS does not answer for {names}, so any last good addresses stay"),
        );
    }
    if let Some(problem) = &states.unchecked {
        plan.warn(problem.reason, &problem.message);
    }
    if states.is_late {
        plan.warn(
            "ProbesLate",
            "probes run late, as they need more than this resource's share of the controller; raise spec.readinessProbe.periodSeconds or lower its timeoutSeconds",
        );
    }
    if states.is_failing_open {
        plan.warn("FailingOpen", states.health().message());
    }
}
