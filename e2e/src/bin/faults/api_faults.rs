//! An API server that refuses, hangs, restarts, or no longer knows us.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use flotilla_e2e::eventually;
use flotilla_e2e::proxy::{Fate, RETRY_AFTER};

use crate::lifecycle::{Lifecycle, Phase};
use crate::trial::Trial;

/// A sick server gets well after this many refusals, so that the controller's backoff stays short.
const REFUSALS: usize = 8;

pub fn trials(_: &Lifecycle<'_>) -> Vec<Trial> {
    let once = |name, fault: fn(&mut Lifecycle<'_>)| {
        Trial::new(name, move |life| life.endure_in(Phase::Update, fault)).slow()
    };
    vec![
        Trial::new("sick-429", |life| life.endure(throttle)).by_proxy(),
        Trial::new("sick-500", |life| life.endure(fail_at_random)).by_proxy(),
        Trial::new("sick-rights", |life| life.endure(withdraw_rights)),
        once("sick-hang", hang),
        once("sick-token", rotate_token),
        once("sick-restart", restart),
    ]
}

/// The first try of each write is refused, and the second must wait for as long as it was told to.
fn throttle(life: &mut Lifecycle<'_>, phase: Phase) {
    let (mut refused, (hasty, verdicts)) = (BTreeMap::<String, Instant>::new(), mpsc::channel());
    life.proxy
        .set_rule(move |call| match refused.get(&call.path) {
            _ if call.write.is_none() || call.path.ends_with("/events") => Fate::Passes,
            None if refused.len() < REFUSALS => {
                refused.insert(call.path.clone(), Instant::now());
                Fate::Refused(429)
            }
            Some(time) if time.elapsed() < RETRY_AFTER => hasty
                .send(call.path.clone())
                .map_or(Fate::Passes, |()| Fate::Refused(429)),
            _ => Fate::Passes,
        });
    life.begin(phase);
    life.wait_for_quiet(RETRY_AFTER + Duration::from_millis(500));
    assert_eq!(
        verdicts.try_recv().ok(),
        None,
        "a write came again before its Retry-After"
    );
}

fn fail_at_random(life: &mut Lifecycle<'_>, phase: Phase) {
    let (mut dice, mut left) = (fastrand::Rng::with_seed(life.seed), REFUSALS);
    life.proxy.set_rule(move |call| {
        // Watches are many, and would use up the refusals before any write came.
        let is_refused = left > if call.is_watch() { REFUSALS / 2 } else { 0 } && dice.bool();
        left -= usize::from(is_refused);
        if is_refused {
            Fate::Refused(500)
        } else {
            Fate::Passes
        }
    });
    life.proxy.cut_watches();
    life.expose(phase);
}

fn withdraw_rights(life: &mut Lifecycle<'_>, phase: Phase) {
    life.controller.account.withdraw_rights();
    if phase == Phase::ChangeOfMode {
        // A watch is authorised only when it starts.
        life.proxy.cut_watches();
    }
    life.expose(phase);
    life.controller.account.grant_rights();
}

fn hang(life: &mut Lifecycle<'_>) {
    life.proxy.set_rule(|call| {
        if call.write == Some(1) {
            Fate::Hangs
        } else {
            Fate::Passes
        }
    });
    life.begin(Phase::Update);
    eventually("a write to hang", || {
        (life.proxy.writes() > 0).then_some(()).ok_or("none")
    });
}

/// Harsher than a kubelet, which leaves the old token valid for minutes.
fn rotate_token(life: &mut Lifecycle<'_>) {
    life.controller.account.rotate_token();
    life.proxy.cut_watches();
    life.begin(Phase::Update);
}

fn restart(life: &mut Lifecycle<'_>) {
    life.begin(Phase::Update);
    life.cluster.restart_api_server();
}
