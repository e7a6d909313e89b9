//! Others who act on the same objects: a writer, a second leader, and the deletion of a namespace.

use std::process::Stdio;
use std::time::Duration;

use flotilla_core::{kind, marks};
use flotilla_e2e::proxy::Fate;
use flotilla_e2e::{Controller, Proxy, eventually, holds_for, merged};
use serde_json::json;

use crate::lifecycle::{Lifecycle, Phase};
use crate::trial::Trial;

const CONFLICT: Duration = Duration::from_secs(5);
/// The controller repairs ten times without delay. A backoff that starts at 100 ms fits the others into [`CONFLICT`].
const MAX_REPAIRS: f64 = 19.0;

pub fn trials(lifecycle: &Lifecycle<'_>) -> Vec<Trial> {
    let mut trials = vec![
        Trial::new("rival-writer", |lifecycle| {
            lifecycle.run_with_fault_in(Phase::Update, keep_undoing)
        })
        .slow(),
        Trial::new("rival-leader", |lifecycle| {
            lifecycle.run_with_fault_in(Phase::Update, freeze_leader)
        })
        .slow(),
    ];
    // The namespace of a cluster-wide resource's children is its controller's own, which would not outlive it.
    if lifecycle.fixture.kind.namespaced {
        trials.push(
            Trial::new("rival-namespace", |lifecycle| {
                lifecycle.run_with_fault_in(Phase::Creation, delete_namespace)
            })
            .slow(),
        );
    }
    trials
}

fn keep_undoing(lifecycle: &mut Lifecycle<'_>) {
    let (_, child) = lifecycle
        .state()
        .service_kept_in(&lifecycle.calm[Phase::Update as usize].state);
    let child = lifecycle.cluster.named("rival").place_of(&child);
    let repairs = || {
        lifecycle
            .controller
            .find_metric("flotilla_drift_repairs_total", &[])
            .unwrap_or(0.0)
    };
    let before = repairs();
    lifecycle.begin_under_fault(Phase::Update);
    holds_for(CONFLICT, || {
        drop(child.patch(json!({"metadata": {"annotations": {marks::HASH: "mine"}}})))
    });
    let made = repairs() - before;
    assert!(
        (1.0..=MAX_REPAIRS).contains(&made),
        "{made} repairs in {CONFLICT:?}"
    );
}

/// The leader is frozen in mid-pass, and wakes with the answer to its write after another has taken over.
fn freeze_leader(lifecycle: &mut Lifecycle<'_>) {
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
    ) = (Proxy::start(), lifecycle);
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

/// Deletes the namespace of a second resource. The oracle notices any child that it leaves in another namespace.
fn delete_namespace(lifecycle: &mut Lifecycle<'_>) {
    lifecycle.begin(Phase::Creation);
    lifecycle.cluster.namespace("doomed");
    let twin = merged(
        lifecycle.fixture.named("twin"),
        &lifecycle.fixture.change_of_mode,
    );
    lifecycle
        .cluster
        .create(&merged(twin, &json!({"metadata": {"namespace": "doomed"}})));
    lifecycle
        .controller
        .wait_for_metric("flotilla_resources", &[r#"ready="true""#], |ready| {
            ready == 2.0
        });
    let namespace = lifecycle.cluster.object(kind::NAMESPACE, "", "doomed");
    namespace.delete();
    namespace.wait_to_go();
}
