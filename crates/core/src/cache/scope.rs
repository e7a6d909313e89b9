//! The namespaces and labels that one instance of a controller is limited to.

use std::collections::BTreeSet;

use super::store::Store;
use crate::k8s::{Namespaces, Watch};

/// The resources that this instance serves.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scope {
    /// Empty for all.
    pub namespaces: BTreeSet<String>,
    pub selector: Option<String>,
    /// Whether it runs beside others that serve what its selector leaves out. `diff` does not, as its files may bring
    /// any resource into the selection.
    pub is_shard: bool,
}

impl Scope {
    pub fn has_namespace(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.contains(namespace)
    }

    /// Makes an empty store with one informer for each namespace that `watch` covers.
    pub(super) fn store(&self, watch: Watch) -> Store {
        let namespaces = match &watch.namespaces {
            Namespaces::Only(namespace) if watch.kind.namespaced => vec![namespace.clone()],
            _ if !watch.kind.namespaced || self.namespaces.is_empty() => vec![String::new()],
            Namespaces::ServedAnd(extra) => {
                self.namespaces.iter().chain([extra]).cloned().collect()
            }
            _ => self.namespaces.iter().cloned().collect(),
        };
        Store::new(watch, namespaces)
    }
}
