//! The forms in which a cached object holds its parts, so that what many objects have in common is held once.
//!
//! Their texts are `ArcStr`s, which take one word where an `Arc<str>` takes two. That saves 2 MiB for 10,000 imports.

mod body;
mod interner;
mod pairs;

pub(super) use self::body::Body;
pub(crate) use self::interner::{Interned, Interner};
pub(super) use self::pairs::Pairs;
