//! Crashes, lost replies, and a view of the cluster that is late or has gaps.

use std::collections::BTreeSet;

use flotilla_core::Kind;
use flotilla_e2e::proxy::Fate;
use flotilla_e2e::{eventually, path_of};
use serde_json::json;

use crate::lifecycle::{EXPOSURE, Lifecycle, PHASES, Phase};
use crate::trial::Trial;

pub fn trials(life: &Lifecycle<'_>) -> Vec<Trial> {
    let mut trials = vec![Trial::new("missed-events", |life| life.endure(miss_events))];
    for nth in 1..=life.calm.iter().map(|stop| stop.writes).max().unwrap_or(0) {
        for (name, fault) in [
            ("crash", crash as fn(&mut Lifecycle<'_>, Phase, usize)),
            ("lost-reply", lose_reply),
        ] {
            trials.push(Trial::new(format!("{name}-{nth:03}"), move |life| {
                // There are too many of these for each to wait that long.
                let rest_after = (nth % 10 == 1).then_some(Phase::Creation);
                life.endure_and_rest(rest_after, |life, phase| {
                    match nth <= life.calm[phase as usize].writes {
                        true => fault(life, phase, nth),
                        false => life.begin(phase),
                    }
                });
            }));
        }
    }
    for kind in life
        .fixture
        .child_kinds
        .iter()
        .copied()
        .chain([life.fixture.kind])
    {
        trials.push(Trial::new(format!("stale-{}", kind.plural), move |life| {
            life.endure(|life, phase| {
                life.proxy.hold_events(kind.plural);
                life.expose(phase);
            });
        }));
        trials.push(Trial::new(
            format!("reincarnation-{}", kind.plural),
            move |life| {
                life.endure(|life, phase| match phase {
                    // Only in its second mode has an import children that the garbage collector does not know of.
                    Phase::Creation | Phase::ChangeOfMode => reincarnate(life, phase, kind),
                    _ => life.begin(phase),
                });
            },
        ));
    }
    trials.into_iter().map(Trial::by_proxy).collect()
}

/// After the `nth` write, and before its answer.
fn crash(life: &mut Lifecycle<'_>, phase: Phase, nth: usize) {
    life.proxy.stall_at_write(nth);
    life.expose_until_struck(phase);
    life.controller.crash_and_restart(|| life.proxy.heal());
}

fn lose_reply(life: &mut Lifecycle<'_>, phase: Phase, nth: usize) {
    life.proxy.set_rule(move |call| {
        if call.write == Some(nth) {
            Fate::LosesReply
        } else {
            Fate::Passes
        }
    });
    life.expose_until_struck(phase);
}

/// After `phase` the resource is deleted by force and made again, while the events of `kind` are held back.
fn reincarnate(life: &mut Lifecycle<'_>, phase: Phase, kind: &Kind) {
    life.begin(phase);
    let first_life = life.expect_as_after(phase);
    life.destroyed.extend(first_life.survivors(&first_life));
    life.proxy.hold_events(kind.plural);
    life.begin(Phase::Deletion);
    eventually("the resource to go", || {
        let Some(resource) = life.resource.find() else {
            return Ok(());
        };
        let release = json!({"metadata": {"finalizers": null}});
        let answer = life.cluster.request(
            "PATCH",
            &path_of(life.fixture.kind, &resource),
            Some(&release),
        );
        Err(answer.map_or_else(|error| error.to_string(), |_| "it is still there".into()))
    });
    PHASES[..=phase as usize]
        .iter()
        .for_each(|phase| life.begin(*phase));
    life.wait_for_quiet(EXPOSURE);
}

fn miss_events(life: &mut Lifecycle<'_>, phase: Phase) {
    unseen(life, || life.begin(phase));
    // By itself, as a write to that child would tell the controller that it is gone.
    if phase == Phase::Update {
        let (place, child) = life
            .expect_as_after(phase)
            .a_lasting_child(&life.calm[phase as usize].state);
        unseen(life, || life.cluster.place_of(&child).delete());
        life.destroyed.push(place);
    }
}

/// No event tells of `change`, and each watch then resumes with 410 Gone.
fn unseen(life: &Lifecycle<'_>, change: impl FnOnce()) {
    life.proxy.hold_events("");
    change();
    life.wait_for_quiet(EXPOSURE);
    let mut expired = BTreeSet::new();
    life.proxy.set_rule(move |call| {
        let is_first = call.is_watch() && expired.insert((call.path.clone(), call.selectors()));
        if is_first {
            Fate::Expires
        } else {
            Fate::Passes
        }
    });
    life.proxy.cut_watches();
    eventually("a watch to resume", || {
        (life.proxy.struck() > 0).then_some(()).ok_or("none")
    });
    life.wait_for_quiet(EXPOSURE);
    life.proxy.heal();
}
