//! How many more nodes may be taken out of service.

use std::collections::BTreeSet;

use super::model::{Node, UpgradeStrategy, count};
use super::settings::Settings;

/// A slot is free only once its node's release is in the cache, so a write that is lost or late cannot overfill them.
#[derive(Clone, Default)]
pub struct Slots {
    parallel: usize,
    unavailable: usize,
    /// For the nodes that change when they are idle.
    rolling: usize,
}

impl Slots {
    /// `settings` are there while upgrades may start, and `rolling` is `daemonsets.rollingUpdate.maxUnavailable`.
    pub fn count(nodes: &[Node], settings: Option<&Settings>, rolling: &str) -> Self {
        let rolled = || {
            nodes
                .iter()
                .filter(|node| node.strategy == UpgradeStrategy::RollingWhenIdle)
        };
        let limit = match rolling.strip_suffix('%') {
            Some(percent) => percent
                .parse()
                .map(|percent: u16| (count(rolled()) * usize::from(percent)).div_ceil(100)),
            None => rolling.parse(),
        };
        // A node that has been handed over holds its slot until its new driver works.
        let kinds: BTreeSet<_> = rolled().map(|node| node.kind).collect();
        let is_rolling = |node: &&Node| {
            node.record.holds_slot()
                && node.strategy != UpgradeStrategy::AtOnceWhenIdle
                && kinds.contains(&node.kind)
        };
        let rolling = limit
            .unwrap_or(1)
            .saturating_sub(count(nodes.iter().filter(is_rolling)));
        let Some(settings) = settings else {
            return Self {
                rolling,
                ..Self::default()
            };
        };
        let covered = count(nodes.iter().filter(|node| node.is_covered()));
        let held = count(nodes.iter().filter(|node| node.record.holds_slot()));
        let unavailable = nodes.iter().filter(|node| {
            node.record.holds_slot() || (node.is_covered() && node.is_unavailable())
        });
        Self {
            rolling,
            ..Self::left(settings, covered, held, count(unavailable))
        }
    }

    /// What is left when, of so many `nodes`, some hold a slot and some are out of service.
    pub fn left(settings: &Settings, nodes: usize, held: usize, unavailable: usize) -> Self {
        let max_unavailable = settings.max_unavailable(nodes);
        Self {
            parallel: settings
                .max_parallel()
                .min(max_unavailable)
                .saturating_sub(held),
            unavailable: max_unavailable.saturating_sub(unavailable),
            rolling: 0,
        }
    }

    pub fn take_rolling(&mut self, node: &Node) -> bool {
        node.record.holds_slot()
            || self
                .rolling
                .checked_sub(1)
                .map(|left| self.rolling = left)
                .is_some()
    }

    pub fn free(&self) -> usize {
        self.parallel.min(self.unavailable)
    }

    /// How many nodes like this one could [take](Self::take) a slot.
    pub fn room_for(&self, node: &Node) -> usize {
        if node.is_unavailable() {
            self.parallel
        } else {
            self.free()
        }
    }

    /// A node that is already unavailable does not count against `maxUnavailable` again. The error says what it waits for.
    pub fn take(&mut self, node: &Node) -> Result<(), &'static str> {
        if node.record.holds_slot() {
            return Ok(());
        }
        let cost = usize::from(!node.is_unavailable());
        if self.unavailable < cost {
            return Err("room under maxUnavailable");
        }
        self.parallel = self.parallel.checked_sub(1).ok_or("a free slot")?;
        self.unavailable -= cost;
        Ok(())
    }
}
