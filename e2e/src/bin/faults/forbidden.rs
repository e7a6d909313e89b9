//! A 403 that passes, as from an API server that has not yet read its roles.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flotilla_core::kind;
use flotilla_e2e::fleet::EXTERNAL_SERVICE;
use flotilla_e2e::proxy::{Call, Fate};
use flotilla_e2e::{eventually, holds_for, merged};
use serde_json::json;

use crate::lifecycle::{EXPOSURE, Lifecycle, Phase, remove_neighbours};
use crate::neighbours;
use crate::oracle::NODE;
use crate::trial::Trial;

/// Far from the 30 s after which a right counts as never granted.
const SPELL: Duration = Duration::from_secs(2);
const ALL: &str = "all";

#[derive(Clone, Copy)]
enum Moment {
    AtStart,
    Later,
}

pub fn trials(life: &Lifecycle<'_>) -> Vec<Trial> {
    let trial = |plural: String| {
        Trial::new(format!("forbidden-{plural}"), move |life| {
            life.endure_and_rest(None, |life, phase| match phase {
                Phase::Creation => drop(refuse(life, &plural, Moment::AtStart, |life| {
                    life.begin(phase)
                })),
                Phase::Update => drop(refuse(life, &plural, Moment::Later, |life| {
                    life.begin(phase)
                })),
                Phase::ChangeOfMode => refuse_at_rest(life, &plural, phase),
                Phase::Deletion => life.begin(phase),
            });
        })
    };
    [ALL.to_owned()]
        .into_iter()
        .chain(life.proxy.ever_watched())
        .map(trial)
        .map(Trial::by_proxy)
        .collect()
}

/// With nothing to do, any write but a status or an Event is a wrong one, and each watch has to come back by itself.
fn refuse_at_rest(life: &mut Lifecycle<'_>, plural: &str, phase: Phase) {
    life.begin(phase);
    if life.fixture.kind == EXTERNAL_SERVICE {
        create_refused_neighbour(life);
    }
    life.expect_as_after(phase);
    for moment in [Moment::Later, Moment::AtStart] {
        // Those that a rollout opens may end at any time.
        let watched = &life.proxy.watched() & &life.calm[phase as usize].watched;
        let writes = refuse(life, plural, moment, |_| ());
        life.wait_for("the watches to come back", || {
            let missing = &watched - &life.proxy.watched();
            if missing.is_empty() {
                Ok(())
            } else {
                Err(format!("none of {missing:?}"))
            }
        });
        life.wait_for_quiet(EXPOSURE);
        life.expect_as_after(phase);
        assert_eq!(
            *writes.lock().expect("no panic"),
            BTreeSet::new(),
            "there was nothing to write"
        );
    }
    remove_neighbours(life);
}

/// Refuses every request for one kind while `change` is made. What it returns gathers the paths of the writes to children
/// and nodes, until the proxy gets another rule.
fn refuse(
    life: &mut Lifecycle<'_>,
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
            life.controller
                .crash_and_restart(|| life.proxy.set_rule(rule));
            eventually("the controller to start", || {
                life.controller.http("/healthz")
            });
        }
        Moment::Later => {
            life.proxy.set_rule(rule);
            // A watch is authorised only when it starts.
            life.proxy.cut_watches();
        }
    }
    change(life);
    holds_for(SPELL, || {
        assert_eq!(
            life.controller.http("/healthz").map(|(status, _)| status),
            Ok(200)
        )
    });
    is_over.store(true, Ordering::SeqCst);
    writes
}

/// Its addresses are the cluster's own, which only the optional watches of Nodes and ServiceCIDRs can tell. It has no probe.
fn create_refused_neighbour(life: &Lifecycle<'_>) {
    life.cluster
        .object(kind::NODE, "", NODE)
        .patch(json!({"spec": {"podCIDRs": ["10.77.200.0/24"]}}));
    let spec = json!({"ips": ["10.96.0.77", "10.77.200.1"], "readinessProbe": null, "hosts": null});
    let neighbour = life.cluster.create(&merged(
        neighbours::resource(life, 0),
        &json!({"spec": spec}),
    ));
    life.wait_for("the cluster's own addresses to be refused", || {
        let backends = neighbour.get()["status"]["backends"].take();
        if [0, 1].map(|index| &backends[index]["state"]) == ["Refused"; 2] {
            Ok(())
        } else {
            Err(backends)
        }
    });
}
