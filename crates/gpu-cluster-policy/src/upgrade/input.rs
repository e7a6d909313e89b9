//! What the policy's plan tells the upgrade.

use super::gpu_use::NvidiaRuntime;
use crate::api::Spec;
use crate::driver::{DriverKind, DriverNode, Drivers, Layout};
use crate::views::Toleration;

pub struct Input<'a> {
    pub spec: &'a Spec,
    /// The policy as a whole is one that we act on.
    pub is_valid: bool,
    /// The last pass found the policy paused.
    pub was_paused: bool,
    pub namespace: &'a str,
    /// Those that the policy gives the drivers.
    pub tolerations: Vec<Toleration>,
    pub runtime: NvidiaRuntime<'a>,
    pub drivers: &'a Drivers,
    pub nodes: &'a [DriverNode],
    /// In the order of [`DriverKind::ALL`].
    pub layouts: [&'a Layout; 3],
}

impl Input<'_> {
    pub(super) fn layout(&self, kind: DriverKind) -> &Layout {
        self.layouts[kind as usize]
    }
}
