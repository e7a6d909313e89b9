//! Waiting on conditions.

use std::fmt::Display;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// This timeout is generous because tests share a slow machine. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(25);

/// Polls until `check` succeeds. Its last error says what was seen instead.
#[track_caller]
pub fn eventually<T, E: Display>(what: &str, check: impl FnMut() -> Result<T, E>) -> T {
    within(PATIENCE, what, check)
}

/// As [`eventually`], with the caller's own timeout.
#[track_caller]
pub fn within<T, E: Display>(
    patience: Duration,
    what: &str,
    mut check: impl FnMut() -> Result<T, E>,
) -> T {
    let started = Instant::now();
    loop {
        match check() {
            Ok(value) => return value,
            Err(seen) if started.elapsed() > patience => {
                panic!("timed out waiting for {what}; last seen: {seen}")
            }
            Err(_) => sleep(POLL.max(started.elapsed() / 20)),
        }
    }
}

/// Runs `assertion` again and again, to show that something does not happen.
pub fn holds_for(period: Duration, mut assertion: impl FnMut()) {
    let started = Instant::now();
    while started.elapsed() < period {
        assertion();
        sleep(4 * POLL);
    }
    assertion();
}
