//! When a failed watch is tried again, and when its 403s count as a right that was never granted.
//!
//! A restarting API server answers 403 until it has read its roles, so one refusal proves nothing.

use std::time::Duration;

use tokio::time::Instant;

use crate::k8s::ApiError;
use crate::reconcile::Backoff;

/// How long a watch must be refused, while our own kind can be listed, before it counts as forbidden.
pub(crate) const FORBIDDEN_AFTER: Duration = Duration::from_secs(30);
/// For the first minute of an outage the delay stays this short, as we are blind until the next try.
const EARLY_DELAY: Duration = Duration::from_secs(4);
const EARLY: Duration = Duration::from_secs(60);
/// A watch that has worked for this long resets the backoff, so one that is refused just after it opens does not.
const STABLE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Retry {
    forbidden_after: Duration,
    backoff: Backoff,
    synced_at: Option<Instant>,
    failing_since: Option<Instant>,
    refused_since: Option<Instant>,
    is_denied: bool,
}

impl Retry {
    pub fn new(forbidden_after: Duration) -> Self {
        Self {
            forbidden_after,
            ..Self::default()
        }
    }

    pub fn succeeded(&mut self, now: Instant) {
        let synced_at = self.synced_at.or(Some(now));
        *self = Self {
            backoff: self.backoff,
            synced_at,
            ..Self::new(self.forbidden_after)
        };
    }

    pub fn failed(&mut self, error: &ApiError, own_kind_is_listed: bool, now: Instant) {
        if self
            .synced_at
            .take()
            .is_some_and(|since| now - since > STABLE)
        {
            self.backoff = Backoff::default();
        }
        self.failing_since.get_or_insert(now);
        let counts = error.is_forbidden() && (own_kind_is_listed || self.forbidden_after.is_zero());
        self.refused_since = counts.then(|| self.refused_since.unwrap_or(now));
        self.is_denied |= self
            .refused_since
            .is_some_and(|since| now - since >= self.forbidden_after);
    }

    /// Once true, it stays so until a try succeeds.
    pub fn is_denied(&self) -> bool {
        self.is_denied
    }

    pub fn failures(&self) -> u32 {
        self.backoff.failures()
    }

    pub fn next_delay(&mut self, now: Instant) -> Duration {
        let is_early = self.failing_since.is_none_or(|since| now - since < EARLY);
        let delay = self.backoff.next_delay();
        if is_early {
            delay.min(EARLY_DELAY.mul_f64(1.0 - fastrand::f64() / 4.0))
        } else {
            delay
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it counts as denied after these tries, each with its second, its code and whether our kind was listed.
    fn is_denied_after(tries: &[(u64, u16, bool)]) -> bool {
        let (mut retry, start) = (Retry::new(FORBIDDEN_AFTER), Instant::now());
        for &(second, code, own_kind_is_listed) in tries {
            let now = start + Duration::from_secs(second);
            match code {
                200 => retry.succeeded(now),
                _ => retry.failed(
                    &kube::core::Status::default().with_code(code).into(),
                    own_kind_is_listed,
                    now,
                ),
            }
        }
        retry.is_denied()
    }

    #[test]
    fn only_thirty_seconds_of_refusals_beside_a_working_list_are_a_denial() {
        assert!(is_denied_after(&[(0, 403, true), (30, 403, true)]));
        assert!(!is_denied_after(&[(0, 403, true), (29, 403, true)]));
        assert!(!is_denied_after(&[
            (0, 403, false),
            (100, 403, false),
            (101, 403, true)
        ]));
        assert!(!is_denied_after(&[
            (0, 403, true),
            (15, 500, true),
            (30, 403, true)
        ]));
    }

    #[test]
    fn a_denial_outlasts_an_outage_and_ends_with_a_success() {
        let denied = [(0, 403, true), (30, 403, true)];
        assert!(is_denied_after(
            &[&denied[..], &[(330, 500, false)]].concat()
        ));
        assert!(!is_denied_after(
            &[&denied[..], &[(330, 200, true), (360, 403, true)]].concat()
        ));
    }
}
