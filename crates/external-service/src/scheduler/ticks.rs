//! Where in its period each address is probed.

use std::time::Duration;

use tokio::time::Instant;

/// Probes start together on a tick, because waking the thread costs more than a probe does. It divides every period.
pub const TICK: Duration = Duration::from_millis(100);
/// This many addresses of a resource share a tick. If they fail together, one write then withdraws them all.
const BATCH: usize = 8;

/// Counts ticks from its own creation.
#[derive(Clone, Copy)]
pub struct Ticks(Instant);

impl Default for Ticks {
    fn default() -> Self {
        Self(Instant::now())
    }
}

/// An address's place among those of its resource.
pub struct Place {
    /// A group's ID is random, and so spreads the resources over the period.
    pub group: u64,
    pub index: usize,
    pub count: usize,
}

impl Ticks {
    /// Returns the address's first tick after `start`, which is at most one period away. The batches of a resource are
    /// spread evenly over the period.
    pub fn next(self, start: Instant, period: Duration, place: Place) -> Instant {
        let in_period = period.as_nanos() / TICK.as_nanos();
        let (batch, batches) = (place.index / BATCH, place.count.div_ceil(BATCH));
        let phase = u128::from(place.group) + in_period * batch as u128 / batches as u128;
        let first = start.duration_since(self.0).as_nanos() / TICK.as_nanos() + 1;
        let tick = first + (phase + in_period - first % in_period) % in_period;
        self.0 + Duration::from_nanos_u128(tick * TICK.as_nanos())
    }
}
