//! The cache: every store, and the resources that a change to one concerns.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;

use super::index;
use super::index::{Term, Terms};
use super::interner::Interner;
use super::readers::{Interest, Readers};
use super::scope::Scope;
use super::store::{Change, InformerStatus, Store, StoreId, SyncState};
use crate::k8s::{Id, Key, Kind, Namespaces, Object, Problem, Watch, names, reason};

/// A watch that runs for as long as the process does. Sources of one kind share a store, with the first one's selectors.
pub(crate) struct Source {
    pub watch: Watch,
    pub terms: Option<Terms>,
    /// Whether a planner reconciles these objects.
    pub is_planned: bool,
}

pub(crate) struct Cache {
    /// The value of our label on children.
    pub controller: &'static str,
    pub stores: HashMap<StoreId, Store>,
    /// The kinds that have a planner.
    pub planned: Vec<&'static Kind>,
    /// The API server's minor version, such as 34 for Kubernetes 1.34, if it is known.
    pub minor_version: Option<u32>,
    pub scope: Scope,
    /// The children that are still to be taken over, by their resource.
    pub unlabelled: HashMap<Id, BTreeSet<Id>>,
    readers: Readers,
    interner: Interner,
    /// Pairs of owner and child. It goes by the owner's name, so it also finds the children of one that is gone.
    children: BTreeSet<(Id, Id)>,
    /// The resources that changes have concerned since the last [`Self::take_woken`].
    woken: Vec<Id>,
}

impl Cache {
    pub fn new(controller: &'static str, scope: Scope, sources: Vec<Source>) -> Self {
        let planned = sources
            .iter()
            .filter(|source| source.is_planned)
            .map(|source| source.watch.kind)
            .collect();
        let mut by_kind = HashMap::<&Kind, Source>::new();
        for source in sources {
            let widen = |first: &mut Source| first.watch.also_keep(&source.watch.keep);
            by_kind
                .entry(source.watch.kind)
                .and_modify(widen)
                .or_insert(source);
        }
        let store = |(kind, source): (_, Source)| {
            let mut store = scope.store(source.watch);
            store.index.terms = source.terms;
            (StoreId::Declared(kind), store)
        };
        Self {
            controller,
            stores: by_kind.into_iter().map(store).collect(),
            planned,
            minor_version: None,
            scope,
            unlabelled: HashMap::new(),
            readers: Readers::default(),
            interner: Interner::default(),
            children: BTreeSet::new(),
            woken: Vec::new(),
        }
    }

    pub fn declared(&self, kind: &'static Kind) -> Option<&Store> {
        self.stores.get(&StoreId::Declared(kind))
    }

    pub fn get(&self, id: &Id) -> Option<Arc<Object>> {
        self.declared(id.kind)?.objects.get(&id.key).cloned()
    }

    /// Every resource that has a planner.
    pub fn resources(&self) -> impl Iterator<Item = Id> {
        self.planned
            .iter()
            .filter_map(|kind| self.declared(kind))
            .flat_map(|store| store.objects.values().map(|object| object.id()))
    }

    /// Every object that names `owner` as its controller, whatever the UID.
    pub fn claimed_by<'a>(&'a self, owner: &'a Id) -> impl Iterator<Item = Arc<Object>> + 'a {
        const FIRST: &Kind = &Kind::custom("", "", "", "");
        let start = (
            owner.clone(),
            Id {
                kind: FIRST,
                key: Key::new("", ""),
            },
        );
        self.children
            .range(start..)
            .take_while(move |(of, _)| of == owner)
            .filter_map(|(_, child)| self.get(child))
    }

    pub fn children(&self, resource: &Object, kind: &Kind) -> Vec<Arc<Object>> {
        self.claimed_by(&resource.id())
            .filter(|child| child.kind == kind && child.is_owned_by(resource))
            .collect()
    }

    pub fn read_one(&mut self, reader: &Id, id: StoreId, key: &Key) -> Option<Arc<Object>> {
        let found = self
            .stores
            .get(&id)
            .and_then(|store| store.objects.get(key).cloned());
        self.readers.add(reader, Interest::One(id, key.clone()));
        found
    }

    pub fn read_specs(&mut self, reader: &Id, id: StoreId) -> Vec<Arc<Object>> {
        self.readers.add(reader, Interest::Specs(id.clone()));
        self.objects(&id)
    }

    pub fn read_all(&mut self, reader: &Id, id: StoreId) -> Vec<Arc<Object>> {
        self.readers.add(reader, Interest::Everything(id.clone()));
        self.objects(&id)
    }

    fn objects(&self, id: &StoreId) -> Vec<Arc<Object>> {
        self.stores
            .get(id)
            .into_iter()
            .flat_map(|store| store.objects.values().cloned())
            .collect()
    }

    pub fn read_indexed(&mut self, reader: &Id, id: StoreId, text: &str) -> Vec<Arc<Object>> {
        self.read_term(reader, id, names::hash(text))
    }

    pub fn read_group(&mut self, reader: &Id, id: StoreId, group: &str) -> Vec<Arc<Object>> {
        let named = self
            .stores
            .get(&id)
            .and_then(|store| store.watch.named_namespace());
        let term = index::group_term(
            named
                .filter(|_| !reader.kind.namespaced)
                .unwrap_or(&reader.key.namespace),
            group,
        );
        self.read_term(reader, id, term)
    }

    fn read_term(&mut self, reader: &Id, id: StoreId, term: Term) -> Vec<Arc<Object>> {
        let store = self.stores.get(&id);
        self.readers.add(reader, Interest::Term(id, term));
        store
            .iter()
            .flat_map(|store| {
                store
                    .index
                    .keys(term)
                    .filter_map(|key| store.objects.get(key).cloned())
            })
            .collect()
    }

    /// Makes the store of a narrow watch on its first read. Its informers are started after the pass.
    pub fn open_narrow(&mut self, reader: &Id, watch: Watch) -> StoreId {
        let id = StoreId::Narrow(Arc::new(watch.clone()));
        self.readers.add(reader, Interest::Store(id.clone()));
        self.stores
            .entry(id.clone())
            .or_insert_with(|| self.scope.store(watch));
        id
    }

    /// Forgets what `reader` no longer reads, and drops the narrow stores that nobody reads. Returns those stores.
    pub fn end_pass(&mut self, reader: &Id) -> Vec<StoreId> {
        self.readers.end_pass(reader);
        let is_unread = |id: &StoreId| {
            matches!(id, StoreId::Narrow(_))
                && self
                    .readers
                    .of(&Interest::Store(id.clone()))
                    .next()
                    .is_none()
        };
        self.stores
            .extract_if(|id, _| is_unread(id))
            .map(|(id, _)| id)
            .collect()
    }

    /// Stores an object from the API, and returns it as the store would hold it.
    pub fn put(&mut self, id: &StoreId, object: Value) -> Option<Arc<Object>> {
        self.store_with(id, object, Store::put)
    }

    pub fn put_listed(&mut self, id: &StoreId, object: Value) {
        self.store_with(id, object, Store::put_listed);
    }

    /// Stores an object that is already in the cache's form.
    pub fn put_cached(&mut self, id: &StoreId, object: Object) {
        let change = self
            .stores
            .get_mut(id)
            .and_then(|store| store.put(Arc::new(object)));
        self.changed(id, change);
    }

    fn store_with(
        &mut self,
        id: &StoreId,
        object: Value,
        put: fn(&mut Store, Arc<Object>) -> Option<Change>,
    ) -> Option<Arc<Object>> {
        let store = self.stores.get_mut(id)?;
        let mut object = Object::new(&store.watch, object);
        object
            .internable_texts()
            .for_each(|text| self.interner.intern(text));
        let object = Arc::new(object);
        let change = put(store, object.clone());
        self.changed(id, change);
        Some(object)
    }

    /// Updates `object` in every store that holds it, and returns it as its declared store does.
    pub fn refresh(&mut self, object: &Object, latest: Value) -> Option<Arc<Object>> {
        let holds = |store: &Store| {
            store.watch.kind == object.kind && store.objects.contains_key(&object.key)
        };
        let holders: Vec<StoreId> = self
            .stores
            .iter()
            .filter(|(_, store)| holds(store))
            .map(|(id, _)| id.clone())
            .collect();
        let mut declared = None;
        for id in holders {
            let stored = self.put(&id, latest.clone());
            declared = declared.or(stored.filter(|_| matches!(id, StoreId::Declared(_))));
        }
        declared
    }

    /// The owners of remote children, whether or not they still exist.
    pub fn remote_owners(&self) -> impl Iterator<Item = Id> {
        let is_remote = |child: &Id| {
            self.get(child)
                .is_some_and(|child| child.has_remote_owner())
        };
        self.children
            .iter()
            .filter(move |(_, child)| is_remote(child))
            .map(|(owner, _)| owner.clone())
    }

    pub fn remove(&mut self, id: &StoreId, key: &Key, version: u64) {
        let change = self
            .stores
            .get_mut(id)
            .and_then(|store| store.remove(key, version));
        self.changed(id, change);
    }

    pub fn begin_list(&mut self, id: &StoreId, namespace: &str) {
        self.stores
            .get_mut(id)
            .into_iter()
            .for_each(|store| store.begin_list(namespace));
    }

    pub fn end_list(&mut self, id: &StoreId, namespace: &str, version: u64) {
        let vanished = self
            .stores
            .get_mut(id)
            .map(|store| store.end_list(namespace, version))
            .unwrap_or_default();
        self.changed(id, vanished);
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
        self.require_store(reader, &StoreId::Declared(kind))
    }

    /// Whether some resource cannot be planned without this store.
    pub fn is_needed(&self, store: &StoreId) -> bool {
        self.readers
            .of(&Interest::Waiting(store.clone()))
            .next()
            .is_some()
    }

    pub fn informer(&self, id: &StoreId, namespace: &str) -> Option<&InformerStatus> {
        self.stores.get(id)?.informers.get(namespace)
    }

    pub fn informer_mut(&mut self, id: &StoreId, namespace: &str) -> Option<&mut InformerStatus> {
        self.stores.get_mut(id)?.informers.get_mut(namespace)
    }

    pub fn set_state(&mut self, id: &StoreId, namespace: &str, state: SyncState) {
        let Some(informer) = self
            .informer_mut(id, namespace)
            .filter(|informer| informer.state != state)
        else {
            return;
        };
        informer.state = state;
        self.wake_readers(id);
    }

    pub fn set_scan(&mut self, kind: &'static Kind, namespace: &str, scan: SyncState) {
        let id = StoreId::Declared(kind);
        let Some(informer) = self
            .informer_mut(&id, namespace)
            .filter(|informer| informer.scan != scan)
        else {
            return;
        };
        informer.scan = scan;
        self.wake_readers(&id);
    }

    /// A read of a complete declared store is not recorded, so a change of its state wakes every resource.
    fn wake_readers(&mut self, id: &StoreId) {
        let concerned: Vec<Id> = match id {
            StoreId::Declared(_) => self.resources().collect(),
            StoreId::Narrow(_) => self
                .readers
                .of(&Interest::Store(id.clone()))
                .cloned()
                .collect(),
        };
        self.woken.extend(concerned);
    }

    pub fn take_woken(&mut self) -> Vec<Id> {
        std::mem::take(&mut self.woken)
    }

    fn changed(&mut self, store: &StoreId, changes: impl IntoIterator<Item = Change>) {
        for Change { old, new } in changes {
            let Some(object) = new.as_ref().or(old.as_ref()) else {
                continue;
            };
            if !old
                .as_ref()
                .zip(new.as_ref())
                .is_some_and(|(old, new)| old.differs_only_in_status(new))
            {
                self.woken
                    .extend(self.readers.of(&Interest::Specs(store.clone())).cloned());
            }
            for interest in [
                Interest::Everything(store.clone()),
                Interest::One(store.clone(), object.key.clone()),
            ] {
                self.woken.extend(self.readers.of(&interest).cloned());
            }
            if let Some(Store { index, watch, .. }) = self.stores.get_mut(store) {
                for term in index.replace(watch, old.as_deref(), new.as_deref()) {
                    self.woken.extend(
                        self.readers
                            .of(&Interest::Term(store.clone(), term))
                            .cloned(),
                    );
                }
            }
            let StoreId::Declared(kind) = store else {
                continue;
            };
            if self.planned.contains(kind) {
                self.woken.push(object.id());
            }
            let owner_of =
                |side: &Option<Arc<Object>>| side.as_ref()?.owner.as_ref()?.id_among(&self.planned);
            if let Some(owner) = owner_of(&old) {
                self.children.remove(&(owner.clone(), object.id()));
                self.woken.push(owner);
            }
            if let Some(owner) = owner_of(&new) {
                self.children.insert((owner.clone(), object.id()));
                self.woken.push(owner);
            }
        }
    }
}
