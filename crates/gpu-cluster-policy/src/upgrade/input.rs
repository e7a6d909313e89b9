//! What the policy's plan tells the upgrade.

use serde_json::Value;

use crate::api::Spec;
use crate::driver::users::NvidiaRuntime;
use crate::driver::{DriverKind, DriverNode, Drivers, Layout};

pub struct Input<'a> {
    pub spec: &'a Spec,
    /// The policy as a whole is one that we act on.
    pub is_valid: bool,
    pub namespace: &'a str,
    /// Those that the policy gives the drivers.
    pub tolerations: Value,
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
