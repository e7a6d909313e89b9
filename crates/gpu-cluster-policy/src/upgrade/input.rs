//! What the plan of a policy or an NVIDIADriver tells the upgrade.

use crate::api::UpgradePolicy;
use crate::driver::{DriverKind, DriverNode, Drivers, Layout};
use crate::runtime::NvidiaRuntime;
use crate::views::Toleration;

pub struct Input<'a> {
    pub upgrade_policy: &'a UpgradePolicy,
    /// The path of that block in the resource.
    pub field: &'static str,
    /// Outdated drivers are replaced, even if that takes evictions.
    pub is_enabled: bool,
    /// How many nodes for virtual machines may change at once, as a count or a percentage. `None` leaves it to a person.
    pub rolling: Option<&'a str>,
    /// Whether the resource runs each kind of driver, in the order of [`DriverKind::ALL`].
    pub runs: [bool; 3],
    /// The resource as a whole is one that we act on.
    pub is_valid: bool,
    /// The last pass found the resource paused.
    pub was_paused: bool,
    /// A policy gives each node a workload, so the deploy label of any other workload's driver is stale.
    pub has_workloads: bool,
    /// The deploy label of the validator, if there is one.
    pub validator: Option<&'static str>,
    /// The upgrade's gauges are about this plan's nodes, and not [sums](super::measure_sums).
    pub measures: bool,
    pub namespace: &'a str,
    /// Those that the resource gives the drivers.
    pub tolerations: Vec<Toleration>,
    pub runtime: NvidiaRuntime<'a>,
    pub drivers: &'a Drivers,
    /// One for each cohort.
    pub nodes: &'a [DriverNode],
    /// In the order of [`DriverKind::ALL`].
    pub layouts: [&'a Layout; 3],
}

impl Input<'_> {
    pub(super) fn layout(&self, kind: DriverKind) -> &Layout {
        self.layouts[kind as usize]
    }
}
