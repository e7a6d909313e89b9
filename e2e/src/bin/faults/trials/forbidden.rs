//! Temporary 403s, as from an API server that has not yet read its roles.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flotilla_core::kind;
use flotilla_e2e::fleet::EXTERNAL_SERVICE;
use flotilla_e2e::proxy::{Call, Fate};
use flotilla_e2e::{eventually, holds_for, merged};
use serde_json::json;

use super::neighbours;
use crate::lifecycle::{FAULT_WINDOW, Lifecycle, Phase, remove_neighbours};
use crate::oracle::NODE;
use crate::trial::Trial;

/// Well below the 30 s after which the controller treats a 403 as permanent.
const REFUSAL_PERIOD: Duration = Duration::from_secs(2);
const ALL: &str = "all";

#[derive(Clone, Copy)]
enum Moment {
    AtStart,
    Later,
}

pub fn trials(lifecycle: &Lifecycle<'_>) -> Vec<Trial> {
    let trial = |plural: String| {
        Trial::new(format!("forbidden-{plural}"), move |lifecycle| {
            lifecycle.run_phases_and_rest(None, |lifecycle, phase| match phase {
                Phase::Creation => drop(refuse(lifecycle, &plural, Moment::AtStart, |lifecycle| {
                    lifecycle.begin(phase)
                })),
                Phase::Update => drop(refuse(lifecycle, &plural, Moment::Later, |lifecycle| {
                    lifecycle.begin(phase)
                })),
                Phase::ChangeOfMode => refuse_at_rest(lifecycle, &plural, phase),
                Phase::Deletion => lifecycle.begin(phase),
            });
        })
    };
    [ALL.to_owned()]
        .into_iter()
        .chain(lifecycle.proxy.ever_watched())
        .map(trial)
        .map(Trial::by_proxy)
        .collect()
}

/// With nothing to do, any write but a status or an Event is a wrong one, and each watch has to come back by itself.
fn refuse_at_rest(lifecycle: &mut Lifecycle<'_>, plural: &str, phase: Phase) {
    lifecycle.begin(phase);
    if lifecycle.fixture.kind == EXTERNAL_SERVICE {
        create_refused_neighbour(lifecycle);
    }
    lifecycle.expect_as_after(phase);
    for moment in [Moment::Later, Moment::AtStart] {
        // The watches that a rollout opens may end at any time, so only those of the calm run must come back.
        let watched = &lifecycle.proxy.watched() & &lifecycle.calm[phase as usize].watched;
        let writes = refuse(lifecycle, plural, moment, |_| ());
        lifecycle.wait_for("the watches to come back", || {
            let missing = &watched - &lifecycle.proxy.watched();
            if missing.is_empty() {
                Ok(())
            } else {
                Err(format!("none of {missing:?}"))
            }
        });
        lifecycle.wait_for_quiet(FAULT_WINDOW);
        lifecycle.expect_as_after(phase);
        assert_eq!(
            *writes.lock().expect("no panic"),
            BTreeSet::new(),
            "there was nothing to write"
        );
    }
    remove_neighbours(lifecycle);
}

/// Refuses every request for one kind while `change` is made. What it returns gathers the paths of the writes to children
/// and nodes, until the proxy gets another rule.
fn refuse(
    lifecycle: &mut Lifecycle<'_>,
    plural: &str,
    moment: Moment,
    change: impl Fn(&Lifecycle<'_>),
) -> Arc<Mutex<BTreeSet<String>>> {
    let (writes, is_over) = (
        Arc::new(Mutex::new(BTreeSet::new())),
        Arc::new(AtomicBool::new(false)),
    );
    let (seen, has_passed, plural) = (writes.clone(), is_over.clone(), plural.to_owned());
    let rule = move |call: &Call| {
        let is_report = call.path.ends_with("/status") || call.plural() == "events";
        if call.write.is_some() && !is_report && !call.query.contains("dryRun") {
            seen.lock().expect("no panic").insert(call.path.clone());
        }
        let is_refused =
            (plural == ALL || plural == call.plural()) && !has_passed.load(Ordering::SeqCst);
        if is_refused {
            Fate::Refused(403)
        } else {
            Fate::Passes
        }
    };
    match moment {
        Moment::AtStart => {
            lifecycle
                .controller
                .crash_and_restart(|| lifecycle.proxy.set_rule(rule));
            eventually("the controller to start", || {
                lifecycle.controller.http("/healthz")
            });
        }
        Moment::Later => {
            lifecycle.proxy.set_rule(rule);
            // A watch is authorised only when it starts.
            lifecycle.proxy.cut_watches();
        }
    }
    change(lifecycle);
    holds_for(REFUSAL_PERIOD, || {
        assert_eq!(
            lifecycle
                .controller
                .http("/healthz")
                .map(|(status, _)| status),
            Ok(200)
        )
    });
    is_over.store(true, Ordering::SeqCst);
    writes
}

/// Creates an ExternalService, without a probe, whose addresses are in the cluster's own ranges. The controller knows
/// those ranges only from its optional watches of Nodes and ServiceCIDRs.
fn create_refused_neighbour(lifecycle: &Lifecycle<'_>) {
    lifecycle
        .cluster
        .object(kind::NODE, "", NODE)
        .patch(json!({"spec": {"podCIDRs": ["10.77.200.0/24"]}}));
    let spec = json!({"ips": ["10.96.0.77", "10.77.200.1"], "readinessProbe": null, "hosts": null});
    let neighbour = lifecycle.cluster.create(&merged(
        neighbours::resource(lifecycle, 0),
        &json!({"spec": spec}),
    ));
    lifecycle.wait_for("the cluster's own addresses to be refused", || {
        let backends = neighbour.get()["status"]["backends"].take();
        if [0, 1].map(|index| &backends[index]["state"]) == ["Refused"; 2] {
            Ok(())
        } else {
            Err(backends)
        }
    });
}
