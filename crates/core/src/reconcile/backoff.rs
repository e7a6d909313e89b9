//! Delays between retries.

use std::time::Duration;

use tokio::time::Instant;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(30);

/// The time between tries of a request that is forbidden, and that no resource is waiting for.
pub(crate) const RARE_RETRY: Duration = Duration::from_secs(300);

/// Doubles from 100 ms to 30 s. Each delay is shortened by up to a quarter, so that many failures do not retry in step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn next_delay(&mut self) -> Duration {
        let delay = FIRST
            .saturating_mul(2_u32.saturating_pow(self.failures))
            .min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        delay.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }
}

/// The sooner of two times to try again, either of which may be "never".
pub(crate) fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_the_limit_and_stay_there() {
        let mut backoff = Backoff::default();
        let delays: Vec<_> = (0..100).map(|_| backoff.next_delay()).collect();
        assert!(delays[0] <= FIRST && delays[..9].is_sorted());
        assert!(
            delays[9..]
                .iter()
                .all(|delay| (LONGEST.mul_f64(0.75)..=LONGEST).contains(delay))
        );
    }
}
