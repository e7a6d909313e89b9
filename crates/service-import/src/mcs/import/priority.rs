//! Which sources take traffic, and which are the last resort.

use super::slices::Slice;
use crate::mcs::views::{Conditions, Family, ImportSpec};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Preferred,
    Connected,
    Lost,
}

pub struct Priorities {
    prefers_local: bool,
    /// The families and ranks of the slices that could take traffic now. Each pair is here once.
    serving: Vec<(Family, Rank)>,
}

impl Priorities {
    pub fn of(slices: &[Slice<'_>], spec: &ImportSpec, prefers_local: bool) -> Self {
        let serves = |slice: &&Slice<'_>| {
            slice.ready().next().is_some() && (spec.is_headless() || !slice.ports.is_empty())
        };
        let mut serving = Vec::new();
        for slice in slices.iter().filter(serves) {
            let pair = (slice.family, rank(slice, prefers_local));
            if !serving.contains(&pair) {
                serving.push(pair);
            }
        }
        Self {
            prefers_local,
            serving,
        }
    }

    /// Makes `slice` the last resort while a better source has a ready endpoint. It then holds only endpoints that were
    /// ready, so that this can be undone from the stored copy alone.
    pub fn apply(&self, slice: &mut Slice<'_>) {
        let own = rank(slice, self.prefers_local);
        let mut serving = self.serving.iter();
        slice.is_last_resort = serving.any(|(family, rank)| *family == slice.family && *rank < own);
        if slice.is_last_resort || own == Rank::Lost {
            slice.endpoints.retain(|it| it.conditions.is_ready());
        }
        if slice.is_last_resort {
            for endpoint in &mut slice.endpoints {
                endpoint.conditions = Conditions::LAST_RESORT;
            }
        }
    }
}

fn rank(slice: &Slice<'_>, prefers_local: bool) -> Rank {
    if slice.source.absence.is_some() {
        Rank::Lost
    } else if prefers_local && slice.source.is_local() {
        Rank::Preferred
    } else {
        Rank::Connected
    }
}
