//! Which objects a planner reads, and as which type.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::k8s::{
    Keep, Kind, Metadata, Namespaces, Object, Only, Problem, Projection, Role, View, Watch, reason,
};

/// A set of objects, and the view `T` through which they are read.
///
/// A source is a description, so equal sources share one watch wherever they are made. A source that is
/// [declared](crate::Declaration::watches) is always watched. Any other is watched for as long as some plan reads it.
pub struct Source<T = Metadata> {
    pub(crate) watch: Watch,
    pub(crate) skips_unreadable: bool,
    pub(crate) ignores_status: bool,
    view: PhantomData<fn() -> T>,
}

impl<T: View> Source<T> {
    /// The objects of `kind` in the namespaces that the controller serves, whoever made them.
    pub fn new(kind: &'static Kind) -> Self {
        let keep = if Metadata::is::<T>() {
            Keep::Metadata
        } else {
            Keep::View(Projection::of::<T>())
        };
        Self::of(Watch {
            keep,
            ..Watch::metadata(kind)
        })
    }

    /// The controller's children of `kind`, which a planner must [own](crate::Declaration::owns). All planners of a
    /// controller declare them with the same source, and may also read them as [`Metadata`].
    pub fn children(kind: &'static Kind) -> Self {
        Self::of(Watch {
            role: Role::Children,
            ..Self::new(kind).watch
        })
    }
}

impl<T> Source<T> {
    /// The custom resources of `kind` that the controller serves. They are kept whole, so any type can read them.
    pub fn resources(kind: &'static Kind) -> Self {
        Self::of(Watch {
            role: Role::Resources,
            ..Watch::whole(kind)
        })
    }

    fn of(watch: Watch) -> Self {
        Self {
            watch,
            skips_unreadable: false,
            ignores_status: false,
            view: PhantomData,
        }
    }

    pub fn kind(&self) -> &'static Kind {
        self.watch.kind
    }

    /// Reads the same watch without decoding the view, so no object is unreadable.
    pub fn metadata(self) -> Source {
        Source {
            ignores_status: self.ignores_status,
            ..Source::of(self.watch)
        }
    }

    pub fn only_in(mut self, namespace: &str) -> Self {
        self.watch = self.watch.only_in(namespace);
        self
    }

    /// Reaches beyond the namespaces that are served, which takes a right that a scoped installation may lack.
    pub fn in_all_namespaces(self) -> Self {
        self.only_in("")
    }

    pub fn also_in(mut self, namespace: &str) -> Self {
        self.watch.namespaces = Namespaces::ServedAnd(namespace.to_owned());
        self
    }

    pub fn label_selector(mut self, selector: impl Into<String>) -> Self {
        self.watch = self.watch.label_selector(selector);
        self
    }

    pub fn field_selector(mut self, selector: impl Into<String>) -> Self {
        self.watch = self.watch.field_selector(selector);
        self
    }

    /// Lets the controller be ready even if the cluster forbids this watch or lacks the kind.
    pub fn optional(mut self) -> Self {
        self.watch.is_optional = true;
        self
    }

    /// Keeps only the labels and annotations that start with one of these. A label whose key is the whole label selector
    /// is kept too.
    pub fn keys_starting(mut self, prefixes: &'static [&'static str]) -> Self {
        self.watch.key_prefixes = prefixes;
        self
    }

    /// Keeps every label, so that [`Self::keys_starting`] limits only the annotations.
    pub fn with_all_labels(mut self) -> Self {
        self.watch.keeps_all_labels = true;
        self
    }

    /// Promises that no plan looks for another resource's children among these. An instance with a selector then keeps
    /// only the names of those that belong to other instances.
    pub fn read_by_owner_only(mut self) -> Self {
        self.watch.is_read_by_owner_only = true;
        self
    }

    /// Keeps only some pods, although the API server sends them all.
    /// Use it only for objects that the controller does not write, as a late response could undo a later event.
    pub fn only(mut self, pods: Only) -> Self {
        self.watch.only = Some(pods);
        self
    }

    /// Leaves an object that does not fit the view out of lists, where it would fail the read. Use it for objects that
    /// other tenants write, so that one of them cannot stop every plan.
    pub fn skipping_unreadable(mut self) -> Self {
        self.skips_unreadable = true;
        self
    }

    /// Does not wake the readers of the whole list when only a status changes. The kind must have a generation.
    pub fn ignoring_status(mut self) -> Self {
        self.ignores_status = true;
        self
    }
}

impl<T> Clone for Source<T> {
    fn clone(&self) -> Self {
        Self {
            watch: self.watch.clone(),
            ..*self
        }
    }
}

/// An object from the cache. It dereferences to its view.
#[derive(Clone, Debug)]
pub struct Cached<T = Metadata> {
    pub meta: Arc<Object>,
    view: T,
}

impl<T: DeserializeOwned + 'static> Cached<T> {
    pub(crate) fn decode(meta: Arc<Object>) -> Result<Self, Problem> {
        let view = if Metadata::is::<T>() {
            serde_json::from_str("{}").map_err(|error| error.to_string())
        } else {
            meta.decode().map_err(|problem| problem.message)
        };
        match view {
            Ok(view) => Ok(Self { meta, view }),
            Err(cause) => Err(Problem::waiting(
                reason::UNREADABLE,
                format!("cannot read {} {}: {cause}", meta.kind, meta.key),
            )),
        }
    }
}

impl<T> Cached<T> {
    pub fn name(&self) -> &str {
        self.meta.name()
    }

    pub fn namespace(&self) -> &str {
        self.meta.namespace()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.meta.label(key)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.meta.annotation(key)
    }

    pub fn into_view(self) -> T {
        self.view
    }
}

impl<T> Deref for Cached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.view
    }
}
