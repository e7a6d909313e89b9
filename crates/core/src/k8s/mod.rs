//! Kubernetes objects as data: kinds, names, selectors, `managedFields` and errors. No I/O.

mod api_error;
mod compact;
pub mod crd;
pub(crate) mod decode;
pub(crate) mod field_set;
mod identity;
pub mod kind;
mod managed;
pub mod marks;
pub mod names;
mod object;
mod problem;
pub mod shapes;
mod view;
mod watch;

pub(crate) use self::api_error::ApiError;
pub(crate) use self::compact::{Interned, Interner};
pub(crate) use self::decode::{ListSplitter, UNREADABLE};
pub(crate) use self::identity::{Id, Owner};
pub use self::identity::{Key, NamespacedName};
pub use self::kind::Kind;
pub(crate) use self::managed::{is_our_apply, is_restore_remainder, is_rollback};
pub use self::object::Object;
pub use self::problem::{Class, Health, Problem, reason};
pub(crate) use self::view::Projection;
pub use self::view::{Metadata, Present, View};
pub use self::watch::Only;
pub(crate) use self::watch::{Keep, Namespaces, Role, Watch};
