//! Tells a one-off edit, which is put back at once, from a writer that keeps undoing us.

use std::time::Duration;

use tokio::time::Instant;

use super::backoff::Backoff;

/// This many repairs in a row are not delayed. It is more than a person at a keyboard would cause.
const FREE_REPAIRS: u32 = 10;
/// The count of repairs starts afresh once a child has been left alone for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct ConflictBackoff {
    repairs: u32,
    backoff: Backoff,
    next_repair: Option<Instant>,
    pub other_writer: Option<Box<str>>,
}

impl ConflictBackoff {
    /// When the conflict will count as over, if there is one.
    pub fn ends_at(&self, now: Instant) -> Option<Instant> {
        self.resets_at()
            .filter(|reset| self.repairs > FREE_REPAIRS && now < *reset)
    }

    pub fn is_building_up(&self, now: Instant) -> bool {
        self.repairs > 1 && self.resets_at().is_some_and(|reset| now < reset)
    }

    /// Counts a repair, or says when the next one may be made.
    pub fn begin_repair(
        &mut self,
        now: Instant,
        other_writer: Option<&str>,
    ) -> Result<(), Instant> {
        if self.resets_at().is_some_and(|reset| now >= reset) {
            *self = Self::default();
        }
        self.other_writer = other_writer.map(Into::into);
        if let Some(later) = self.next_repair.filter(|next| now < *next) {
            return Err(later);
        }
        self.repairs = self.repairs.saturating_add(1);
        self.next_repair = Some(if self.repairs > FREE_REPAIRS {
            now + self.backoff.next_delay()
        } else {
            now
        });
        Ok(())
    }

    fn resets_at(&self) -> Option<Instant> {
        self.next_repair.map(|next| next + QUIET_PERIOD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repairs_slow_down_in_a_conflict_and_speed_up_after_it() {
        let (mut backoff, now) = (ConflictBackoff::default(), Instant::now());
        for _ in 0..=FREE_REPAIRS {
            assert_eq!(backoff.ends_at(now), None);
            assert_eq!(backoff.begin_repair(now, Some("other_writer")), Ok(()));
        }
        assert!(backoff.begin_repair(now, Some("other_writer")).is_err());

        let reset = backoff.ends_at(now).unwrap();
        assert_eq!(backoff.ends_at(reset), None);
        assert_eq!(
            [
                backoff.begin_repair(reset, None),
                backoff.begin_repair(reset, None)
            ],
            [Ok(()), Ok(())]
        );
    }
}
