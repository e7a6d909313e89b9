//! Reads of the cache on behalf of a resource. Each is recorded, so that a change to what was read wakes that resource.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::sync::Arc;

use super::groups::{Facet, Group, Groups};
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
        // A change to a child wakes its owner in any case.
        let is_own_child = matches!(id, StoreId::Managed(_))
            && found.as_ref().and_then(|it| self.owner_of(it)).as_ref() == Some(reader);
        if !is_own_child {
            self.readers.add(reader, Interest::One(id, key.clone()));
        }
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

    /// Reads the first `limit` objects of each of `terms`. The first use of an indexer on a store builds its index.
    pub fn read_indexed(
        &mut self,
        reader: &Id,
        id: StoreId,
        indexer: Indexer,
        terms: &[Term],
        limit: usize,
    ) -> Vec<Arc<Object>> {
        let Some(store) = self.stores.get_mut(&id) else {
            return Vec::new();
        };
        let index = store.index.of(indexer, store.objects.values());
        for term in terms {
            self.readers.add(reader, Interest::Term(id.clone(), *term));
        }
        terms
            .iter()
            .flat_map(|term| index.keys(*term).take(limit))
            .filter_map(|key| store.objects.get(key).cloned())
            .collect()
    }

    /// Reads one object for each of the terms that `indexer` gives.
    pub fn read_distinct(
        &mut self,
        reader: &Id,
        id: StoreId,
        indexer: Indexer,
    ) -> Vec<Arc<Object>> {
        let Some(store) = self.stores.get_mut(&id) else {
            return Vec::new();
        };
        self.readers
            .add(reader, Interest::Term(id, indexer.values()));
        let index = store.index.of(indexer, store.objects.values());
        BTreeSet::from_iter(index.first_keys())
            .into_iter()
            .filter_map(|key| store.objects.get(key).cloned())
            .collect()
    }

    /// Reads the groups of a grouping. Its first use sorts the objects into them.
    pub fn read_groups<T>(
        &mut self,
        reader: &Id,
        grouping: Term,
        facets: Vec<(StoreId, Facet)>,
    ) -> Result<Vec<Group<T>>, Problem> {
        let stores = &self.stores;
        let groups = self.groupings.entry(grouping).or_insert_with(|| {
            let mut ids = Vec::new();
            for (id, _) in &facets {
                ids.extend((!ids.contains(id)).then(|| id.clone()));
            }
            let mut groups = Groups::new(facets);
            for id in &ids {
                for object in stores.get(id).iter().flat_map(|it| it.objects.values()) {
                    groups.replace(id, None, Some(object));
                }
            }
            groups
        });
        let interest = Interest::Term(groups.store().clone(), grouping);
        self.readers.add(reader, interest);
        groups.check_readable()?;
        let describe = |(shape, size, oldest): (u64, usize, &Key)| {
            Some(Group {
                size,
                oldest: stores.get(groups.store())?.objects.get(oldest)?.clone(),
                grouping,
                shape,
                view: PhantomData,
            })
        };
        Ok(groups.all().into_iter().filter_map(describe).collect())
    }

    /// The first `limit` members of a group. Whoever has read the group is woken when it changes.
    pub fn members_of<T>(&self, group: &Group<T>, limit: usize) -> Vec<Arc<Object>> {
        let Some(groups) = self.groupings.get(&group.grouping) else {
            return Vec::new();
        };
        let store = self.stores.get(groups.store());
        (groups.members(group.shape).take(limit))
            .filter_map(|key| store?.objects.get(key).cloned())
            .collect()
    }

    /// Forgets what `reader` no longer reads. Drops the groups and the undeclared stores that nobody reads, and returns
    /// those stores.
    pub fn end_pass(&mut self, reader: &Id) -> Vec<StoreId> {
        self.readers.end_pass(reader);
        self.groupings.retain(|grouping, groups| {
            let interest = Interest::Term(groups.store().clone(), *grouping);
            self.readers.of(&interest).next().is_some()
        });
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
