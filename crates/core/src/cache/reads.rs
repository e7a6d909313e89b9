//! Reads of the cache on behalf of a resource. Each is recorded, so that a change to what was read wakes that resource.

use std::sync::Arc;

use super::index::{Indexer, Term};
use super::readers::Interest;
use super::store::{StoreId, SyncState};
use super::stores::Cache;
use crate::k8s::{Id, Key, Kind, Namespaces, Object, Problem, Watch, reason};

impl Cache {
    /// Returns the store of `watch`. One that is not declared is made on its first read, and its informers are started
    /// after the pass.
    pub fn open(&mut self, reader: &Id, watch: &Watch) -> StoreId {
        let id = self.store_of(watch);
        if matches!(id, StoreId::Input(_)) {
            let store = self
                .stores
                .entry(id.clone())
                .or_insert_with(|| self.scope.store(watch.clone()));
            if !store.is_declared {
                self.readers.add(reader, Interest::Store(id.clone()));
            }
        }
        id
    }

    pub fn read_one(&mut self, reader: &Id, id: StoreId, key: &Key) -> Option<Arc<Object>> {
        let found = self
            .stores
            .get(&id)
            .and_then(|store| store.objects.get(key).cloned());
        self.readers.add(reader, Interest::One(id, key.clone()));
        found
    }

    pub fn read_all(&mut self, reader: &Id, id: StoreId, ignores_status: bool) -> Vec<Arc<Object>> {
        let objects = self
            .stores
            .get(&id)
            .into_iter()
            .flat_map(|store| store.objects.values().cloned())
            .collect();
        let interest = if ignores_status {
            Interest::Specs(id)
        } else {
            Interest::Everything(id)
        };
        self.readers.add(reader, interest);
        objects
    }

    /// Reads the objects that have one of `terms`. The first use of an indexer on a store builds its index.
    pub fn read_indexed(
        &mut self,
        reader: &Id,
        id: StoreId,
        indexer: Indexer,
        terms: &[Term],
    ) -> Vec<Arc<Object>> {
        let Some(store) = self.stores.get_mut(&id) else {
            return Vec::new();
        };
        store.index.add(indexer, store.objects.values());
        for term in terms {
            self.readers.add(reader, Interest::Term(id.clone(), *term));
        }
        terms
            .iter()
            .flat_map(|term| store.index.keys(*term))
            .filter_map(|key| store.objects.get(key).cloned())
            .collect()
    }

    /// Forgets what `reader` no longer reads. Drops the undeclared stores that nobody reads, and returns them.
    pub fn end_pass(&mut self, reader: &Id) -> Vec<StoreId> {
        self.readers.end_pass(reader);
        let is_read = |id: &StoreId| {
            let interest = Interest::Store(id.clone());
            self.readers.of(&interest).next().is_some()
        };
        self.stores
            .extract_if(|id, store| !store.is_declared && !is_read(id))
            .map(|(id, _)| id)
            .collect()
    }

    /// The state of a store as `reader` sees it. A failing watch of another served namespace does not count.
    pub fn state(&self, reader: &Id, id: &StoreId) -> SyncState {
        let Some(store) = self.stores.get(id) else {
            let message = format!("the controller does not declare {}", id.kind());
            return SyncState::Failed(Problem::terminal(reason::INTERNAL_ERROR, message));
        };
        let concerns = |namespace: &str| match &store.watch.namespaces {
            Namespaces::Only(_) => true,
            Namespaces::ServedAnd(extra) if extra == namespace => true,
            _ => {
                namespace.is_empty()
                    || !reader.kind.namespaced
                    || namespace == &*reader.key.namespace
            }
        };
        store.state_for_plans(concerns).clone()
    }

    /// Fails unless what `reader` can see of a store is complete, and then notes that `reader` waits for it.
    pub fn require_store(&mut self, reader: &Id, id: &StoreId) -> Result<(), Problem> {
        let Some(problem) = self.state(reader, id).problem(id.kind()) else {
            return Ok(());
        };
        self.readers.add(reader, Interest::Waiting(id.clone()));
        Err(problem)
    }

    pub fn require(&mut self, reader: &Id, kind: &'static Kind) -> Result<(), Problem> {
        self.require_store(reader, &StoreId::Managed(kind))
    }

    /// Whether some resource cannot be planned without this store.
    pub fn is_needed(&self, store: &StoreId) -> bool {
        self.readers
            .of(&Interest::Waiting(store.clone()))
            .next()
            .is_some()
    }
}
