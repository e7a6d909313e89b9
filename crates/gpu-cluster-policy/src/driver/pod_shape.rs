//! All that plans know of a driver's or a validator's pod, apart from its name and its node.

use flotilla_core::Cached;

use super::DriverKind;
use super::daemon_set::has_our_gate;
use super::sources::{PodView, REVISION};
use crate::runtime::VALIDATOR;

#[derive(Hash)]
pub enum PodShape {
    HealthyValidator,
    Driver(DriverShape),
}

/// Of a node's pods of one kind, the greatest counts. Their names must not decide that, as a cohort's nodes differ in them.
#[derive(Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct DriverShape {
    /// It is not being deleted.
    pub stays: bool,
    /// The name of the DaemonSet that made it.
    pub daemon_set: String,
    pub kind: DriverKind,
    pub revision: Option<String>,
    /// No DaemonSet has it. Upstream orphans the policy's pods when NVIDIADrivers take their place.
    pub is_orphan: bool,
    /// Its DaemonSet was retired when it was made.
    pub is_gated: bool,
    pub has_node: bool,
    pub is_healthy: bool,
    pub is_crashing: bool,
}

impl PodShape {
    /// `None` for a pod that decides nothing.
    pub fn of(pod: &Cached<PodView>) -> Option<Self> {
        let (stays, is_healthy) = (!pod.meta.deleting, pod.status.is_healthy());
        if pod.label("app") == Some(VALIDATOR) && is_healthy && stays {
            return Some(Self::HealthyValidator);
        }
        let (daemon_set, is_orphan) = match (pod.meta.controller(), pod.label("app")) {
            (Some(("DaemonSet", owner)), _) => (owner, false),
            (None, Some(app)) if DriverKind::of_policys(app).is_some() => (app, true),
            _ => return None,
        };
        Some(Self::Driver(DriverShape {
            stays,
            kind: DriverKind::of_daemon_set(daemon_set)?,
            daemon_set: daemon_set.to_owned(),
            revision: pod.label(REVISION).map(str::to_owned),
            is_orphan,
            is_gated: has_our_gate(&pod.spec.scheduling_gates),
            has_node: !pod.spec.node_name.is_empty(),
            is_healthy,
            is_crashing: pod.status.is_crashing(),
        }))
    }
}
