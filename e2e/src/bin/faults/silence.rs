//! Watches that die without a word, while their sockets stay open and the lease is renewed.

use std::fs::OpenOptions;
use std::time::{Duration, Instant};

use flotilla_e2e::proxy::Fate;
use flotilla_e2e::{Controller, Proxy, within};

use crate::lifecycle::{Lifecycle, Phase};
use crate::trial::Trial;

/// As long as client-go takes to give up on a connection.
const NOTICE: Duration = Duration::from_secs(45);
const SILENCE: &str = "flotilla_watch_silence_seconds";

pub fn trials(_: &Lifecycle<'_>) -> Vec<Trial> {
    let trial = |name, fault| {
        Trial::new(name, move |life| {
            life.endure_in(Phase::Update, |life| as_leader(life, fault))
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
fn go_silent(life: &Lifecycle<'_>) {
    let (watched, started) = (
        life.calm[Phase::Creation as usize].watched.clone(),
        Instant::now(),
    );
    life.proxy.silence_watches();
    life.begin(Phase::Update);
    within(NOTICE, "the watches to be silenced", || {
        life.proxy
            .watched()
            .is_superset(&watched)
            .then_some("none is")
            .map_or(Ok(()), Err)
    });
    within(
        NOTICE.saturating_sub(started.elapsed()),
        "a new watch of each kind",
        || {
            let missing = &watched - &life.proxy.watched();
            if missing.is_empty() {
                Ok(())
            } else {
                Err(format!("none of {missing:?}"))
            }
        },
    );
    println!("the silence was noticed after {:.1?}", started.elapsed());
}

/// New lists and watches get no answer either, and the controller must say that it is blind.
fn stay_silent(life: &Lifecycle<'_>) {
    let kind = format!(r#"kind="{}""#, life.fixture.kind.name);
    let started = Instant::now();
    silence_reads(&life.proxy);
    life.begin(Phase::Update);
    life.wait_for("/readyz to fail", || match readiness(&life.controller) {
        200 => Err("it passes"),
        _ => Ok(()),
    });
    println!("/readyz failed after {:.1?}", started.elapsed());
    // The last contact was before the silence began.
    let (elapsed, silence) = (
        started.elapsed().as_secs_f64(),
        life.controller.metric(SILENCE, &[&kind]),
    );
    assert!(
        silence >= elapsed - 2.0,
        "{SILENCE} is {silence} after {elapsed} s"
    );

    life.proxy.heal();
    life.wait_for("/readyz and the metric to recover", || {
        match (
            readiness(&life.controller),
            life.controller.metric(SILENCE, &[&kind]),
        ) {
            (200, now) if now < NOTICE.as_secs_f64() => Ok(()),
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
fn as_leader(life: &mut Lifecycle<'_>, fault: fn(&Lifecycle<'_>)) {
    let log = OpenOptions::new()
        .append(true)
        .open(&life.log)
        .expect("the log file");
    let launch = life
        .fleet
        .launch(life.cluster, life.fixture.controller)
        .through(&life.proxy);
    let leader = launch.args(&["--leader-elect"]).log_to(log);
    life.replace_controller(leader, |life| {
        life.controller
            .wait_for_metric("flotilla_resources", &[r#"ready="true""#], |ready| {
                ready > 0.0
            });
        life.expect_as_after(Phase::Creation);
        fault(life);
        life.expect_as_after(Phase::Update);
        assert_eq!(life.controller.metric("flotilla_leader", &[]), 1.0);
    });
}
