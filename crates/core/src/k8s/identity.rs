//! How an object and its owner are named.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;

use super::kind::{JOB, Kind, SERVICE};
use super::shapes::json::{items, text};
use super::{marks, names};

/// Names an object within its kind. It is one pointer, as a cache holds each name in a dozen places.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub(super) Arc<NamespacedName>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NamespacedName {
    /// Empty for a cluster-scoped object.
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Deref for Key {
    type Target = NamespacedName;

    fn deref(&self) -> &NamespacedName {
        &self.0
    }
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(Arc::new(NamespacedName {
            namespace: namespace.into(),
            name: name.into(),
        }))
    }

    pub fn of(metadata: &Value) -> Self {
        Self::new(text(&metadata["namespace"]), text(&metadata["name"]))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// A place in the API, whichever object is there at the moment.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Id {
    pub kind: &'static Kind,
    pub key: Key,
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

/// An object's controller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Owner {
    pub group: Arc<str>,
    pub kind: Arc<str>,
    pub key: Key,
    pub uid: Box<str>,
    /// Whether the owner is named by our annotation, which the garbage collector does not follow.
    pub remote: bool,
}

impl Owner {
    pub fn from_metadata(metadata: &Value) -> Option<Self> {
        if let Some(reference) =
            items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true)
        {
            return Some(Self {
                group: text(&reference["apiVersion"])
                    .rsplit_once('/')
                    .map_or("", |(group, _)| group)
                    .into(),
                kind: text(&reference["kind"]).into(),
                key: Key::new(text(&metadata["namespace"]), text(&reference["name"])),
                uid: text(&reference["uid"]).into(),
                remote: false,
            });
        }
        let parts: Vec<&str> = metadata["annotations"][marks::OWNER]
            .as_str()?
            .split('/')
            .collect();
        let [group, kind, namespace, name, uid] = parts[..] else {
            return None;
        };
        // The key ends up in a request's path, and anyone who can write the object chose it.
        (names::is_label(namespace) && names::is_subdomain(name)).then(|| Self {
            group: group.into(),
            kind: kind.into(),
            key: Key::new(namespace, name),
            uid: uid.into(),
            remote: true,
        })
    }

    pub fn is_of(&self, kind: &Kind) -> bool {
        kind.group == &*self.group && kind.name == &*self.kind
    }

    /// Where the owner is, if it is of one of these kinds.
    pub fn id_among(&self, kinds: &[&'static Kind]) -> Option<Id> {
        let kind = *kinds.iter().find(|kind| self.is_of(kind))?;
        Some(Id {
            kind,
            key: if kind.namespaced {
                self.key.clone()
            } else {
                Key::new("", &self.key.name)
            },
        })
    }
}

/// Its kind and name, with its group if the kind could be taken for one of Kubernetes' own.
impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_namesake = |builtin: &&Kind| builtin.name == &*self.kind && !self.is_of(builtin);
        if [JOB, SERVICE].iter().any(is_namesake) {
            write!(f, "{}.{} {}", self.kind, self.group, self.key.name)
        } else {
            write!(f, "{} {}", self.kind, self.key.name)
        }
    }
}
