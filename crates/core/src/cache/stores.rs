//! The cache: every store, and the resources that a change to one concerns.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;

use super::cluster_set::Members;
use super::groups::Groups;
use super::index::Term;
use super::ownership::Ownership;
use super::readers::{Interest, Readers};
use super::scope::Scope;
use super::store::{Change, InformerStatus, Store, StoreId, SyncState};
use crate::k8s::shapes::json::text;
use crate::k8s::{Id, Interner, Key, Kind, Object, Role, Watch, marks};

/// The stores of one cluster.
pub(crate) struct Cache {
    /// The value of our label on children.
    pub controller: &'static str,
    pub stores: HashMap<StoreId, Store>,
    /// The kinds that have a planner.
    pub planned: Vec<&'static Kind>,
    /// The API server's minor version, such as 34 for Kubernetes 1.34, if it is known.
    pub minor_version: Option<u32>,
    pub scope: Scope,
    /// The children that each resource has yet to take over. No watch shows them.
    pub uncached: HashMap<Id, BTreeSet<Id>>,
    /// This cluster and its peers, if a planner declares a cluster set.
    pub members: Option<Members>,
    pub(super) readers: Readers,
    /// The groups of each grouping that some plan reads.
    pub(super) groupings: HashMap<Term, Groups>,
    interner: Interner,
    ownership: Ownership,
    /// The resources that changes have concerned since the last [`Self::take_woken`].
    pub(super) woken: Vec<Id>,
}

impl Cache {
    pub fn new(controller: &'static str, scope: Scope) -> Self {
        Self {
            controller,
            stores: HashMap::new(),
            planned: Vec::new(),
            minor_version: None,
            scope,
            uncached: HashMap::new(),
            members: None,
            readers: Readers::default(),
            groupings: HashMap::new(),
            interner: Interner::default(),
            ownership: Ownership::default(),
            woken: Vec::new(),
        }
    }

    /// Adds the store of objects that a planner reconciles. Call it before any [`Self::declare`].
    pub fn declare_planned(&mut self, watch: &Watch) {
        self.planned.push(watch.kind);
        self.add_declared(StoreId::Managed(watch.kind), watch);
    }

    /// Adds a store that is watched for as long as the process runs, unless it is there already.
    pub fn declare(&mut self, watch: &Watch) {
        self.add_declared(self.store_of(watch), watch);
    }

    fn add_declared(&mut self, id: StoreId, watch: &Watch) {
        let labels = match watch.role {
            Role::Resources => self.scope.selector.clone(),
            Role::Children => Some(format!("{}={}", marks::CONTROLLER, self.controller)),
            Role::Inputs => watch.labels.clone(),
        };
        let watch = Watch {
            labels,
            ..watch.clone()
        };
        let store = self
            .stores
            .entry(id)
            .or_insert_with(|| self.scope.store(watch.clone()));
        // Declarations are code, so no input can cause this.
        assert_eq!(
            *store.watch, watch,
            "planners must share one source for {}",
            watch.kind
        );
        store.is_declared = true;
    }

    /// The store that holds the objects of `watch`, whether or not it exists yet.
    pub fn store_of(&self, watch: &Watch) -> StoreId {
        let is_planned = |store: &Store| *store.watch == *watch;
        if watch.role != Role::Inputs || self.managed(watch.kind).is_some_and(is_planned) {
            return StoreId::Managed(watch.kind);
        }
        StoreId::Input(Arc::new(watch.clone()))
    }

    pub fn managed(&self, kind: &'static Kind) -> Option<&Store> {
        self.stores.get(&StoreId::Managed(kind))
    }

    /// Whether the cluster does not serve a kind that the controller reconciles or owns.
    pub fn is_absent(&self, kind: &'static Kind) -> bool {
        self.managed(kind)
            .is_some_and(|store| *store.state(|_| true) == SyncState::Absent)
    }

    pub fn get(&self, id: &Id) -> Option<Arc<Object>> {
        self.managed(id.kind)?.objects.get(&id.key).cloned()
    }

    /// Every resource that has a planner.
    pub fn resources(&self) -> impl Iterator<Item = Id> {
        self.planned
            .iter()
            .filter_map(|kind| self.managed(kind))
            .flat_map(|store| store.objects.values().map(|object| object.id()))
    }

    /// The resource that `child` names as its controller, whether or not it exists.
    pub(super) fn owner_of(&self, child: &Object) -> Option<Id> {
        child.owner.as_ref()?.id_among(&self.planned)
    }

    /// Every object that names `owner` as its controller, whatever the UID.
    pub fn claimed_by<'a>(&'a self, owner: &'a Id) -> impl Iterator<Item = Arc<Object>> + 'a {
        let children = self.ownership.children_of(owner).iter();
        children.filter_map(|child| self.get(child))
    }

    pub fn children(&self, resource: &Object, kind: &Kind) -> Vec<Arc<Object>> {
        self.claimed_by(&resource.id())
            .filter(|child| child.kind == kind && child.is_owned_by(resource))
            .collect()
    }

    /// Stores an object from the API, and returns it as the store would hold it.
    pub fn put(&mut self, id: &StoreId, object: Value) -> Option<Arc<Object>> {
        self.store_with(id, object, Store::put)
    }

    /// Stores the object of a watch event. Many only repeat the response to our own write, and those cost no work.
    pub fn put_watched(&mut self, id: &StoreId, object: Value) {
        let metadata = &object["metadata"];
        let known = (self.stores.get(id)).and_then(|store| store.known_version(&Key::of(metadata)));
        if known.is_none() || known != text(&metadata["resourceVersion"]).parse().ok() {
            self.put(id, object);
        }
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
        if store.watch.leaves_out(&object) {
            let old = store.objects.remove(&Key::of(&object["metadata"]));
            self.changed(id, [Change { old, new: None }]);
            return None;
        }
        let object = Object::new(&store.watch, object);
        let object = Arc::new(object.interned(&mut self.interner));
        let change = match self.owner_in_other_shard(id, &object) {
            Some(owner) => self.stores.get_mut(id)?.put_aside(&object, owner),
            None => put(self.stores.get_mut(id)?, object.clone()),
        };
        self.changed(id, change);
        Some(object)
    }

    /// The stores of `kind` that `is_wanted` picks.
    pub fn stores_of(
        &self,
        kind: &Kind,
        is_wanted: impl Fn(&StoreId, &Store) -> bool,
    ) -> Vec<StoreId> {
        self.stores
            .iter()
            .filter(|(id, store)| id.kind() == kind && is_wanted(id, store))
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// Puts the response to a write in every store that holds the object or selects it. Returns the object as one of
    /// them holds it, which is the managed store if that is among them.
    pub fn refresh(&mut self, kind: &Kind, response: &Value) -> Option<Arc<Object>> {
        let key = Key::of(&response["metadata"]);
        let mut stores = self.stores_of(kind, |_, store| {
            store.objects.contains_key(&key) || store.selects(response)
        });
        stores.sort_by_key(|id| matches!(id, StoreId::Managed(_)));
        stores
            .iter()
            .fold(None, |_, id| self.put(id, response.clone()))
    }

    /// Puts the response to a write in the managed store of `kind`, and in every other store that selects it.
    pub fn put_managed(&mut self, kind: &'static Kind, response: Value) -> Option<Arc<Object>> {
        let is_input = |id: &StoreId| matches!(id, StoreId::Input(_));
        for id in self.stores_of(kind, |id, store| is_input(id) && store.selects(&response)) {
            self.put(&id, response.clone());
        }
        self.put(&StoreId::Managed(kind), response)
    }

    /// The owners of remote children, whether or not they still exist.
    pub fn remote_owners(&self) -> impl Iterator<Item = Id> {
        let is_remote = |child: &Id| {
            self.get(child)
                .is_some_and(|child| child.has_remote_owner())
        };
        self.ownership
            .owners()
            .filter(move |owner| self.ownership.children_of(owner).iter().any(is_remote))
            .cloned()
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
        let id = StoreId::Managed(kind);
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
        if self.stores.get(id).is_some_and(|store| store.is_declared) {
            return self.wake_all();
        }
        let interest = Interest::Store(id.clone());
        self.woken.extend(self.readers.of(&interest).cloned());
    }

    pub(super) fn wake_all(&mut self) {
        let resources = Vec::from_iter(self.resources());
        self.woken.extend(resources);
    }

    pub fn take_woken(&mut self) -> Vec<Id> {
        std::mem::take(&mut self.woken)
    }

    fn changed(&mut self, store: &StoreId, changes: impl IntoIterator<Item = Change>) {
        for Change { old, new } in changes {
            let (old, new) = (old.as_ref(), new.as_ref());
            let Some(id) = new.or(old).map(|object| object.id()) else {
                continue;
            };
            if let Some(members) = self.members.as_mut().filter(|it| it.secrets == *store)
                && let Some(secrets) = self.stores.get(store)
            {
                members.follow(secrets.objects.values());
                self.wake_all();
            }
            for interest in self.update_indexes(store, &id.key, old, new) {
                self.woken.extend(self.readers.of(&interest).cloned());
            }
            if matches!(store, StoreId::Managed(_)) {
                self.update_owners(id, old, new);
            }
        }
    }

    /// Follows a change in the indexes and the groups. Returns all the interests that it concerns.
    fn update_indexes(
        &mut self,
        store: &StoreId,
        key: &Key,
        old: Option<&Arc<Object>>,
        new: Option<&Arc<Object>>,
    ) -> Vec<Interest> {
        let mut concerned = vec![
            Interest::Everything(store.clone()),
            Interest::One(store.clone(), key.clone()),
        ];
        if !(old.zip(new)).is_some_and(|(old, new)| old.differs_only_in_status(new)) {
            concerned.push(Interest::Specs(store.clone()));
        }
        if let Some(Store { index, .. }) = self.stores.get_mut(store) {
            let terms = index.replace(old, new).into_iter();
            concerned.extend(terms.map(|term| Interest::Term(store.clone(), term)));
        }
        for (grouping, groups) in &mut self.groupings {
            if groups.replace(store, old, new) {
                concerned.push(Interest::Term(groups.store().clone(), *grouping));
            }
        }
        concerned
    }

    /// Wakes the object itself if it has a planner, and its owner before and after the change.
    fn update_owners(&mut self, id: Id, old: Option<&Arc<Object>>, new: Option<&Arc<Object>>) {
        if self.planned.contains(&id.kind) {
            self.woken.push(id.clone());
        }
        if let Some(owner) = old.and_then(|old| self.owner_of(old)) {
            self.ownership.remove(&owner, &id);
            self.woken.push(owner);
        }
        if let Some(owner) = new.and_then(|new| self.owner_of(new)) {
            self.ownership.insert(owner.clone(), id);
            self.woken.push(owner);
        }
    }
}
