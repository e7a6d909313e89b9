//! An API server that refuses requests, hangs, restarts, or rejects the controller's token.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use flotilla_e2e::eventually;
use flotilla_e2e::proxy::{Fate, RETRY_AFTER};

use crate::lifecycle::{Lifecycle, Phase};
use crate::trial::Trial;

/// The proxy stops refusing after this many requests, so that the controller's backoff stays short.
const REFUSALS: usize = 8;

pub fn trials(_: &Lifecycle<'_>) -> Vec<Trial> {
    let once = |name, fault: fn(&mut Lifecycle<'_>)| {
        Trial::new(name, move |lifecycle| {
            lifecycle.run_with_fault_in(Phase::Update, fault)
        })
        .slow()
    };
    vec![
        Trial::new("sick-429", |lifecycle| lifecycle.run_phases(throttle)).by_proxy(),
        Trial::new("sick-500", |lifecycle| lifecycle.run_phases(fail_at_random)).by_proxy(),
        Trial::new("sick-rights", |lifecycle| {
            lifecycle.run_phases(withdraw_rights)
        }),
        once("sick-hang", hang),
        once("sick-token", rotate_token),
        once("sick-restart", restart),
    ]
}

/// The first try of each write is refused, and the second must wait for as long as it was told to.
fn throttle(lifecycle: &mut Lifecycle<'_>, phase: Phase) {
    let (mut refused, (early_retry, early_retries)) =
        (BTreeMap::<String, Instant>::new(), mpsc::channel());
    lifecycle
        .proxy
        .set_rule(move |call| match refused.get(&call.path) {
            _ if call.write.is_none() || call.path.ends_with("/events") => Fate::Passes,
            None if refused.len() < REFUSALS => {
                refused.insert(call.path.clone(), Instant::now());
                Fate::Refused(429)
            }
            Some(time) if time.elapsed() < RETRY_AFTER => early_retry
                .send(call.path.clone())
                .map_or(Fate::Passes, |()| Fate::Refused(429)),
            _ => Fate::Passes,
        });
    lifecycle.begin(phase);
    lifecycle.wait_for_quiet(RETRY_AFTER + Duration::from_millis(500));
    assert_eq!(
        early_retries.try_recv().ok(),
        None,
        "a write came again before its Retry-After"
    );
}

fn fail_at_random(lifecycle: &mut Lifecycle<'_>, phase: Phase) {
    let (mut rng, mut left) = (fastrand::Rng::with_seed(lifecycle.seed), REFUSALS);
    lifecycle.proxy.set_rule(move |call| {
        // Watches are many, and would use up the refusals before any write came.
        let is_refused = left > if call.is_watch() { REFUSALS / 2 } else { 0 } && rng.bool();
        left -= usize::from(is_refused);
        if is_refused {
            Fate::Refused(500)
        } else {
            Fate::Passes
        }
    });
    lifecycle.proxy.cut_watches();
    lifecycle.begin_under_fault(phase);
}

fn withdraw_rights(lifecycle: &mut Lifecycle<'_>, phase: Phase) {
    lifecycle.controller.account.withdraw_rights();
    if phase == Phase::ChangeOfMode {
        // A watch is authorised only when it starts.
        lifecycle.proxy.cut_watches();
    }
    lifecycle.begin_under_fault(phase);
    lifecycle.controller.account.grant_rights();
}

fn hang(lifecycle: &mut Lifecycle<'_>) {
    lifecycle.proxy.set_rule(|call| {
        if call.write == Some(1) {
            Fate::Hangs
        } else {
            Fate::Passes
        }
    });
    lifecycle.begin(Phase::Update);
    eventually("a write to hang", || {
        (lifecycle.proxy.writes() > 0).then_some(()).ok_or("none")
    });
}

/// Revokes the old token at once. A kubelet would leave it valid for minutes.
fn rotate_token(lifecycle: &mut Lifecycle<'_>) {
    lifecycle.controller.account.rotate_token();
    lifecycle.proxy.cut_watches();
    lifecycle.begin(Phase::Update);
}

fn restart(lifecycle: &mut Lifecycle<'_>) {
    lifecycle.begin(Phase::Update);
    lifecycle.cluster.restart_api_server();
}
