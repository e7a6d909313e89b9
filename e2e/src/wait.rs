//! Waiting on conditions.

use std::fmt::Display;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// This timeout is generous because tests share a slow machine. Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_secs(90);
const FIRST_POLL: Duration = Duration::from_millis(25);
const POLL: Duration = Duration::from_millis(100);

/// Polls until `check` succeeds. Its last error says what was seen instead.
#[track_caller]
pub fn eventually<T, E: Display>(what: &str, check: impl FnMut() -> Result<T, E>) -> T {
    within(TIMEOUT, what, check)
}

/// As [`eventually`], with the caller's own timeout.
#[track_caller]
pub fn within<T, E: Display>(
    timeout: Duration,
    what: &str,
    mut check: impl FnMut() -> Result<T, E>,
) -> T {
    let started = Instant::now();
    loop {
        match check() {
            Ok(value) => return value,
            Err(seen) if started.elapsed() > timeout => {
                panic!("timed out waiting for {what}; last seen: {seen}")
            }
            Err(_) => sleep(pause_after(started.elapsed())),
        }
    }
}

/// Most checks are requests, which cost the CPU time that the awaited work needs, so they soon become rarer.
fn pause_after(waited: Duration) -> Duration {
    (waited / 3).clamp(FIRST_POLL, POLL).max(waited / 20)
}

/// Runs `assertion` again and again, to show that something does not happen.
pub fn holds_for(period: Duration, mut assertion: impl FnMut()) {
    let started = Instant::now();
    while started.elapsed() < period {
        assertion();
        sleep(POLL);
    }
    assertion();
}
