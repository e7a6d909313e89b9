//! Crashes, lost replies, and a view of the cluster that is late or has gaps.

use std::collections::BTreeSet;

use flotilla_e2e::proxy::Fate;
use flotilla_e2e::{eventually, path_of};
use serde_json::json;

use crate::lifecycle::{FAULT_WINDOW, Lifecycle, PHASES, Phase};
use crate::trial::Trial;

pub fn trials(lifecycle: &Lifecycle<'_>) -> Vec<Trial> {
    let mut trials = vec![Trial::new("missed-events", |lifecycle| {
        lifecycle.run_phases(miss_events)
    })];
    for nth in 1..=lifecycle
        .calm
        .iter()
        .map(|checkpoint| checkpoint.writes)
        .max()
        .unwrap_or(0)
    {
        for (name, fault) in [
            ("crash", crash as fn(&mut Lifecycle<'_>, Phase, usize)),
            ("lost-reply", lose_reply),
        ] {
            trials.push(Trial::new(format!("{name}-{nth:03}"), move |lifecycle| {
                // These trials are many, so only every tenth waits for long enough to notice a slow loop of writes.
                let rest_after = (nth % 10 == 1).then_some(Phase::Creation);
                lifecycle.run_phases_and_rest(rest_after, |lifecycle, phase| {
                    match nth <= lifecycle.calm[phase as usize].writes {
                        true => fault(lifecycle, phase, nth),
                        false => lifecycle.begin(phase),
                    }
                });
            }));
        }
    }
    // The proxy tells kinds apart by their plurals alone.
    let kinds = lifecycle
        .fixture
        .child_kinds
        .iter()
        .chain([&lifecycle.fixture.kind]);
    for plural in kinds.map(|kind| kind.plural).collect::<BTreeSet<_>>() {
        trials.push(Trial::new(format!("stale-{plural}"), move |lifecycle| {
            lifecycle.run_phases(|lifecycle, phase| {
                lifecycle.proxy.hold_events(plural);
                lifecycle.begin_under_fault(phase);
            });
        }));
        trials.push(Trial::new(
            format!("reincarnation-{plural}"),
            move |lifecycle| {
                lifecycle.run_phases(|lifecycle, phase| match phase {
                    // An import has children that the garbage collector does not know of, but only after its change of mode.
                    Phase::Creation | Phase::ChangeOfMode => recreate(lifecycle, phase, plural),
                    _ => lifecycle.begin(phase),
                });
            },
        ));
    }
    trials.into_iter().map(Trial::by_proxy).collect()
}

/// Kills the controller after its `nth` write, and before it has the answer.
fn crash(lifecycle: &mut Lifecycle<'_>, phase: Phase, nth: usize) {
    lifecycle.proxy.stall_at_write(nth);
    lifecycle.begin_until_injected(phase);
    lifecycle
        .controller
        .crash_and_restart(|| lifecycle.proxy.heal());
}

fn lose_reply(lifecycle: &mut Lifecycle<'_>, phase: Phase, nth: usize) {
    lifecycle.proxy.set_rule(move |call| {
        if call.write == Some(nth) {
            Fate::LosesReply
        } else {
            Fate::Passes
        }
    });
    lifecycle.begin_until_injected(phase);
}

/// After `phase` the resource is deleted by force and made again, while the events of `plural` are held back.
fn recreate(lifecycle: &mut Lifecycle<'_>, phase: Phase, plural: &str) {
    lifecycle.begin(phase);
    let original = lifecycle.expect_as_after(phase);
    lifecycle.destroyed.extend(original.survivors(&original));
    lifecycle.proxy.hold_events(plural);
    lifecycle.begin(Phase::Deletion);
    eventually("the resource to go", || {
        let Some(resource) = lifecycle.resource.find() else {
            return Ok(());
        };
        let release = json!({"metadata": {"finalizers": null}});
        let answer = lifecycle.cluster.request(
            "PATCH",
            &path_of(lifecycle.fixture.kind, &resource),
            Some(&release),
        );
        Err(answer.map_or_else(|error| error.to_string(), |_| "it is still there".into()))
    });
    PHASES[..=phase as usize]
        .iter()
        .for_each(|phase| lifecycle.begin(*phase));
    lifecycle.wait_for_quiet(FAULT_WINDOW);
}

fn miss_events(lifecycle: &mut Lifecycle<'_>, phase: Phase) {
    without_events(lifecycle, || lifecycle.begin(phase));
    // The child is deleted in a step of its own, as the update's write to it would tell the controller that it is gone.
    if phase == Phase::Update {
        let (place, child) = lifecycle
            .expect_as_after(phase)
            .service_kept_in(&lifecycle.calm[phase as usize].state);
        without_events(lifecycle, || lifecycle.cluster.place_of(&child).delete());
        lifecycle.destroyed.push(place);
    }
}

/// Hides the events of `change` from the controller, and then answers each resumed watch with 410 Gone.
fn without_events(lifecycle: &Lifecycle<'_>, change: impl FnOnce()) {
    lifecycle.proxy.hold_events("");
    change();
    lifecycle.wait_for_quiet(FAULT_WINDOW);
    let mut expired = BTreeSet::new();
    lifecycle.proxy.set_rule(move |call| {
        let is_first = call.is_watch() && expired.insert((call.path.clone(), call.selectors()));
        if is_first {
            Fate::Expires
        } else {
            Fate::Passes
        }
    });
    lifecycle.proxy.cut_watches();
    eventually("a watch to resume", || {
        (lifecycle.proxy.struck() > 0).then_some(()).ok_or("none")
    });
    lifecycle.wait_for_quiet(FAULT_WINDOW);
    lifecycle.proxy.heal();
}
