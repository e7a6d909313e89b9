//! What the node labels, the policy and the upgrade all need to know of drivers.
//!
//! No driver DaemonSet stops selecting a node by itself. Either it is the only one of its kind, and selects every node
//! that has the kind's deploy label, or each selects the nodes whose label [`ASSIGNED`] names it. That label says which
//! driver a node has, not which it should have, so no edit to the policy and no label of NFD's moves a node. Only
//! `upgrade::machine::guard` does.

mod daemon_set;
mod identity;
mod kind;
mod layout;
pub mod marks;
mod nodes;
mod pods;
pub mod record;
mod revisions;
mod sources;
pub mod taints;

pub use self::daemon_set::{DriverSet, KERNEL, OS, retirement, without_minor_version};
pub use self::identity::{ASSIGNED, DIGEST_VARIABLE, assignment, digest_of};
pub use self::kind::{DriverKind, FENCED};
pub use self::layout::{Labelling, Layout, Target, Templates};
pub use self::nodes::DriverNode;
pub use self::pods::{DriverPod, Drivers, PodState};
pub use self::revisions::Drift;
pub use self::sources::{pods, revisions};
