//! Carries out plans and reports on them. It reaches a cluster only through the traits in `writer`.

mod backoff;
mod child;
mod child_memories;
mod conflict_backoff;
mod desired;
pub(crate) mod dropped_fields;
mod events;
mod executed;
mod executor;
mod finalizer;
mod planning;
mod reconciler;
mod status;
mod takeover;
mod writer;

pub use self::backoff::Backoff;
pub(crate) use self::backoff::{RARE_RETRY, earlier};
pub(crate) use self::child::{ChildOutcome, obstacle};
pub(crate) use self::child_memories::ChildMemories;
pub(crate) use self::desired::Desired;
pub(crate) use self::executor::{Executor, take_children};
pub(crate) use self::planning::{Planning, adopt_orphans};
pub(crate) use self::reconciler::{Reconciled, Reconciler, ResourceMemory};
pub(crate) use self::takeover::overlay_unlabelled;
pub(crate) use self::writer::{
    ChildWrite, Clients, Hints, Holder, NewEvent, Pending, Reader, ServerState, StatusWriter,
    WriteDeadline, Writer, read_metadata,
};
