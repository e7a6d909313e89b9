//! What the node labels, the policy, the NVIDIADrivers and the upgrade all need to know of drivers.
//!
//! No driver DaemonSet stops selecting a node by itself. Either it is the only one of its kind, and selects every node
//! that has the kind's deploy label, or each selects the nodes whose label [`ASSIGNED`] names it. That label says which
//! driver a node has, not which it should have, so no edit to the policy and no label of NFD's moves a node. Only
//! `upgrade::machine::guard` does.
//!
//! A driver comes from the policy or from an NVIDIADriver. An NVIDIADriver's DaemonSets always select by that label, so
//! to the upgrade a change of owner is a move from one DaemonSet to another.

mod cohorts;
mod daemon_set;
mod identity;
mod kind;
mod layout;
pub mod marks;
mod nodes;
mod owners;
mod pod_shape;
mod pods;
pub mod record;
mod revisions;
mod sources;
pub mod taints;

pub use self::cohorts::{Cohort, MAX_NAMED};
pub use self::daemon_set::{
    DriverSet, KERNEL, MAX_HOLD, OS, PENDING, retirement, without_minor_version,
};
pub use self::identity::{ASSIGNED, DIGEST_VARIABLE, OWNER, assignment, digest_of};
pub use self::kind::{DriverKind, FENCED};
pub use self::layout::{Labelling, Layout, Target, Templates};
pub use self::nodes::{DriverNode, Role};
pub use self::owners::{CONFLICT, Claim, Owner, Owners};
pub use self::pods::{DriverPod, Drivers, PodState};
pub use self::revisions::Drift;
pub use self::sources::{OTHER_OPERANDS, pods, revisions};
