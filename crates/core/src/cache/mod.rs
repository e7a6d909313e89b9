//! Everything that we know of a cluster, and which resources a change concerns. No I/O, and no tasks.

pub(crate) mod cluster_set;
mod crd_state;
mod groups;
pub(crate) mod health;
mod index;
mod member_access;
mod ownership;
mod readers;
mod reads;
mod scope;
mod set_aside;
mod shard;
mod shared;
mod source;
mod store;
mod stores;

pub(crate) use self::crd_state::CrdState;
pub use self::groups::{Group, Grouping};
pub(crate) use self::index::Indexer;
pub(crate) use self::readers::Interest;
pub(crate) use self::scope::Scope;
pub(crate) use self::shared::SharedCache;
pub use self::source::{Cached, Source};
pub(crate) use self::store::{InformerStatus, Store, StoreId, SyncState, being_listed};
pub(crate) use self::stores::Cache;
