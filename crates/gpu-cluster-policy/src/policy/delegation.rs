//! What a policy says of the NVIDIADrivers that it leaves its drivers to.

use std::rc::Rc;

use flotilla_core::{Cached, Class, Context, Problem};
use serde::Deserialize;

use crate::api::nvidia_drivers;
use crate::driver::{Cohort, OWNER, marks};
use crate::stack::fleet::{listed, listed_nodes};

#[derive(Default, Deserialize)]
#[serde(default)]
struct StateView {
    status: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    state: String,
}

/// Why the policy is not ready on their account.
pub fn obstacle(cohorts: &[Rc<Cohort>], context: &Context<'_>) -> Option<Problem> {
    let drivers = context.optional(|| context.list(&nvidia_drivers())).value;
    let is_ready = |driver: &Cached| {
        (driver.meta.decode::<StateView>()).is_ok_and(|view| view.status.state == "ready")
    };
    let unready = Vec::from_iter(drivers.iter().filter(|it| !is_ready(it)).map(Cached::name));
    let is_upgrading = |cohort: &&Rc<Cohort>| {
        let node = cohort.node();
        node.label(OWNER).is_some()
            && node.label(marks::SKIP) != Some("true")
            && node.label(marks::STATE).is_some_and(|it| it != marks::DONE)
    };
    let upgrading = listed_nodes(cohorts.iter().filter(is_upgrading));
    let causes = [
        upgrading.map(|names| format!("NVIDIADriver upgrade has not completed on {names}")),
        (!unready.is_empty())
            .then(|| format!("these NVIDIADrivers are not ready: {}", listed(&unready))),
    ];
    let causes = Vec::from_iter(causes.into_iter().flatten());
    (!causes.is_empty()).then(|| {
        Problem::new(
            Class::Progressing,
            "NvidiaDriverNotReady",
            causes.join("; "),
        )
    })
}
