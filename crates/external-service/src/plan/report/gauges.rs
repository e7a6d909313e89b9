//! The gauges of one resource. Those that are seldom other than 0 have a series only while they are.

use flotilla_core::{Gauge, Object};

use super::planned::Plan;
use crate::plan::backend_state::State;
use crate::plan::states::States;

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
const ON_BACKUP: Gauge = Gauge {
    name: "flotilla_external_service_on_backup",
    help: "1 while a backup takes a resource's traffic.",
    labels: &["namespace", "name"],
};
const WITHOUT_VERDICT: Gauge = Gauge {
    name: "flotilla_external_service_backends_without_verdict",
    help: "Backends whose probes give no verdict.",
    labels: &["namespace", "name"],
};

pub fn measure(plan: &mut Plan, states: &States, resource: &Object) {
    let (namespace, name) = (resource.namespace(), resource.name());
    for state in State::ALL {
        let (count, is_of_roles) = (
            states.count(state),
            [State::OtherRole, State::Conflict].contains(&state),
        );
        if count > 0 || !is_of_roles || states.probing.role().is_some() {
            plan.measure(&BACKENDS, &[namespace, name, state.name()], count);
        }
    }
    for backend in states.backends() {
        if let Some(expiry) = backend.result.certificate_expiry {
            let labels = [
                namespace,
                name,
                &states.pool.id_of(backend.address).to_string(),
            ];
            plan.measure(&CERTIFICATE_EXPIRY, &labels, expiry);
        }
    }
    let is_on_backup =
        (states.backends()).any(|it| it.state == State::Ready && it.member.is_backup);
    let without_verdict = states
        .backends()
        .filter(|it| it.result.no_verdict.is_some());
    for (gauge, value) in [
        (&PROBES_LATE, usize::from(states.is_late)),
        (&ON_BACKUP, usize::from(is_on_backup)),
        (&WITHOUT_VERDICT, without_verdict.count()),
    ] {
        if value > 0 {
            plan.measure(gauge, &[namespace, name], value);
        }
    }
}
