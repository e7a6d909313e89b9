//! Others who act on the same objects: a writer, a second leader, and the deletion of a namespace.

use std::process::Stdio;
use std::time::Duration;

use flotilla_core::{kind, marks};
use flotilla_e2e::proxy::Fate;
use flotilla_e2e::{Controller, Proxy, eventually, holds_for, merged};
use serde_json::json;

use crate::lifecycle::{Lifecycle, Phase};
use crate::trial::Trial;

const FIGHT: Duration = Duration::from_secs(5);
/// Ten that are free, and those that a backoff from 100 ms fits into the fight.
const MAX_REPAIRS: f64 = 19.0;

pub fn trials(life: &Lifecycle<'_>) -> Vec<Trial> {
    let mut trials = vec![
        Trial::new("rival-writer", |life| {
            life.endure_in(Phase::Update, keep_undoing)
        })
        .slow(),
        Trial::new("rival-leader", |life| {
            life.endure_in(Phase::Update, freeze_leader)
        })
        .slow(),
    ];
    // The namespace of a cluster-wide resource's children is its controller's own, which would not outlive it.
    if life.fixture.kind.namespaced {
        trials.push(
            Trial::new("rival-namespace", |life| {
                life.endure_in(Phase::Creation, delete_namespace)
            })
            .slow(),
        );
    }
    trials
}

fn keep_undoing(life: &mut Lifecycle<'_>) {
    let (_, child) = life
        .state()
        .a_lasting_child(&life.calm[Phase::Update as usize].state);
    let child = life.cluster.named("rival").place_of(&child);
    let repairs = || life.controller.metric("flotilla_drift_repairs_total", &[]);
    let before = repairs();
    life.expose(Phase::Update);
    holds_for(FIGHT, || {
        drop(child.patch(json!({"metadata": {"annotations": {marks::HASH: "mine"}}})))
    });
    let made = repairs() - before;
    assert!(
        (1.0..=MAX_REPAIRS).contains(&made),
        "{made} repairs in {FIGHT:?}"
    );
}

/// The leader is frozen in mid-pass, and wakes with the answer to its write after another has taken over.
fn freeze_leader(life: &mut Lifecycle<'_>) {
    let (
        proxy,
        Lifecycle {
            fleet,
            cluster,
            fixture,
            resource,
            controller,
            ..
        },
    ) = (Proxy::start(), life);
    let replica = || {
        let arguments = ["--leader-elect", "--leader-lease-renew-deadline", "3s"];
        fleet
            .launch(cluster, fixture.controller)
            .args(&arguments)
            .log_to(Stdio::null())
    };
    let await_lead = |replica: &Controller| {
        replica.wait_for_metric("flotilla_resources", &[], |served| served > 0.0)
    };
    controller.crash_and_restart(|| {
        let mut first = replica().through(&proxy).start();
        await_lead(&first);
        let second = replica().start();
        proxy.delay_write(1);
        resource.patch(fixture.update.clone());
        eventually("the leader's first write", || {
            (proxy.struck() > 0).then_some(()).ok_or("none")
        });
        first.freeze();
        proxy.heal();
        await_lead(&second);

        // Its renewal gets no answer, so it has only its own clock to go by.
        proxy.set_rule(|call| {
            if call.path.contains("/leases") {
                Fate::Hangs
            } else {
                Fate::Passes
            }
        });
        first.thaw();
        assert!(!first.wait_for_exit().success());
        assert_eq!(proxy.writes(), 0, "the old leader wrote after it woke");
        second.stop();
    });
}

/// A twin has its namespace deleted under it. The oracle sees whatever it leaves in another.
fn delete_namespace(life: &mut Lifecycle<'_>) {
    life.begin(Phase::Creation);
    life.cluster.namespace("doomed");
    let twin = merged(life.fixture.named("twin"), &life.fixture.change_of_mode);
    life.cluster
        .create(&merged(twin, &json!({"metadata": {"namespace": "doomed"}})));
    life.controller
        .wait_for_metric("flotilla_resources", &[r#"ready="true""#], |ready| {
            ready == 2.0
        });
    let namespace = life.cluster.object(kind::NAMESPACE, "", "doomed");
    namespace.delete();
    namespace.wait_to_go();
}
