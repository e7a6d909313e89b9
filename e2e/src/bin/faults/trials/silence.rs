//! Watches that die without a word, while their sockets stay open and the lease is renewed.

use std::fs::OpenOptions;
use std::time::{Duration, Instant};

use flotilla_e2e::proxy::Fate;
use flotilla_e2e::{Controller, Proxy, within};

use crate::lifecycle::{Lifecycle, Phase};
use crate::trial::Trial;

/// The controller must notice a silent watch as fast as client-go gives up on a dead connection.
const DETECTION_DEADLINE: Duration = Duration::from_secs(45);
const SILENCE: &str = "flotilla_watch_silence_seconds";

pub fn trials(_: &Lifecycle<'_>) -> Vec<Trial> {
    let trial = |name, fault| {
        Trial::new(name, move |lifecycle| {
            lifecycle.run_with_fault_in(Phase::Update, |lifecycle| as_leader(lifecycle, fault))
        })
    };
    [
        trial("silent-watches", go_silent as fn(&Lifecycle<'_>)),
        trial("silent-reads", stay_silent),
    ]
    .map(Trial::slow)
    .into()
}

/// New watches work, so the controller has only to notice.
fn go_silent(lifecycle: &Lifecycle<'_>) {
    let (watched, started) = (
        lifecycle.calm[Phase::Creation as usize].watched.clone(),
        Instant::now(),
    );
    lifecycle.proxy.silence_watches();
    lifecycle.begin(Phase::Update);
    within(DETECTION_DEADLINE, "the watches to be silenced", || {
        lifecycle
            .proxy
            .watched()
            .is_superset(&watched)
            .then_some("none is")
            .map_or(Ok(()), Err)
    });
    within(
        DETECTION_DEADLINE.saturating_sub(started.elapsed()),
        "a new watch of each kind",
        || {
            let missing = &watched - &lifecycle.proxy.watched();
            if missing.is_empty() {
                Ok(())
            } else {
                Err(format!("none of {missing:?}"))
            }
        },
    );
    println!(
        "{}: the silence was noticed after {:.1?}",
        lifecycle.fixture.kind.name,
        started.elapsed()
    );
}

/// New lists and watches get no answer either, and the controller must report that in `/readyz` and its metrics.
fn stay_silent(lifecycle: &Lifecycle<'_>) {
    let kind = format!(r#"kind="{}""#, lifecycle.fixture.kind.name);
    let started = Instant::now();
    silence_reads(&lifecycle.proxy);
    lifecycle.begin(Phase::Update);
    lifecycle.wait_for("/readyz to fail", || {
        match readiness(&lifecycle.controller) {
            200 => Err("it passes"),
            _ => Ok(()),
        }
    });
    println!(
        "{}: /readyz failed after {:.1?}",
        lifecycle.fixture.kind.name,
        started.elapsed()
    );
    // The last contact was before the silence began.
    let (elapsed, silence) = (
        started.elapsed().as_secs_f64(),
        lifecycle.controller.metric(SILENCE, &[&kind]),
    );
    assert!(
        silence >= elapsed - 2.0,
        "{SILENCE} is {silence} after {elapsed} s"
    );

    lifecycle.proxy.heal();
    lifecycle.wait_for("/readyz and the metric to recover", || {
        match (
            readiness(&lifecycle.controller),
            lifecycle.controller.find_metric(SILENCE, &[&kind]),
        ) {
            (200, Some(now)) if now < DETECTION_DEADLINE.as_secs_f64() => Ok(()),
            other => Err(format!("{other:?}")),
        }
    });
}

fn silence_reads(proxy: &Proxy) {
    proxy.set_rule(|call| {
        if call.write.is_some() || call.plural() == "leases" {
            Fate::Passes
        } else {
            Fate::Hangs
        }
    });
    proxy.silence_watches();
}

fn readiness(controller: &Controller) -> u16 {
    controller.http("/readyz").expect("the controller runs").0
}

/// Runs `fault` and ends the update with a controller that holds a lease throughout.
fn as_leader(lifecycle: &mut Lifecycle<'_>, fault: fn(&Lifecycle<'_>)) {
    let log = OpenOptions::new()
        .append(true)
        .open(&lifecycle.log)
        .expect("the log file");
    let launch = lifecycle
        .fleet
        .launch(lifecycle.cluster, lifecycle.fixture.controller)
        .through(&lifecycle.proxy);
    let leader = launch.args(&["--leader-elect"]).log_to(log);
    lifecycle.replace_controller(leader, |lifecycle| {
        lifecycle
            .controller
            .wait_for_metric("flotilla_resources", &[r#"ready="true""#], |ready| {
                ready > 0.0
            });
        lifecycle.expect_as_after(Phase::Creation);
        fault(lifecycle);
        lifecycle.expect_as_after(Phase::Update);
        assert_eq!(lifecycle.controller.metric("flotilla_leader", &[]), 1.0);
    });
}
