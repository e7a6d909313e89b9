//! Everything that we know of the cluster, and which resources a change concerns. No I/O happens here.

pub(crate) mod availability;
mod index;
mod readers;
pub(crate) mod store;
mod texts;
mod unfed;
pub(crate) mod watch;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;

use self::index::Term;
use self::readers::{Interest, Readers};
use self::store::{Change, State, Store};
use self::texts::Texts;
use self::watch::{Namespaces, Watch};
use crate::object::{Id, Owner};
use crate::{Declaration, Key, Kind, Object, marks};

/// The resources that this instance serves.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scope {
    /// Empty for all.
    pub namespaces: BTreeSet<String>,
    pub selector: Option<String>,
}

impl Scope {
    pub fn has_namespace(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.contains(namespace)
    }

    fn store(&self, watch: Watch) -> Store {
        let namespaces = match &watch.namespaces {
            Namespaces::Only(namespace) if watch.kind.namespaced => vec![namespace.clone()],
            _ if !watch.kind.namespaced || self.namespaces.is_empty() => vec![String::new()],
            Namespaces::ServedAnd(extra) => self.namespaces.iter().chain([extra]).cloned().collect(),
            _ => self.namespaces.iter().cloned().collect(),
        };
        Store::new(watch, namespaces)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum StoreId {
    /// Watched for as long as the process runs.
    Declared(&'static Kind),
    /// Watched while some resource reads it.
    Narrow(Arc<Watch>),
}

impl StoreId {
    pub fn kind(&self) -> &'static Kind {
        match self {
            Self::Declared(kind) => kind,
            Self::Narrow(watch) => watch.kind,
        }
    }
}

pub(crate) struct Cache {
    /// The value of our label on children.
    pub controller: &'static str,
    pub stores: HashMap<StoreId, Store>,
    /// The kinds that have a planner.
    pub planned: Vec<&'static Kind>,
    /// The 34 of Kubernetes 1.34, if the API server has told.
    pub minor_version: Option<u32>,
    scope: Scope,
    readers: Readers,
    texts: Texts,
    /// Pairs of owner and child. It goes by the owner's name, so it also finds the children of one that is gone.
    children: BTreeSet<(Id, Id)>,
    /// The resources that changes have concerned since the engine last asked.
    woken: Vec<Id>,
}

impl Cache {
    pub fn new(controller: &'static str, scope: &Scope, declarations: &[&Declaration]) -> Self {
        let resources = declarations.iter().map(|declaration| match &scope.selector {
            Some(selector) if declaration.reports_status => declaration.resource.clone().label_selector(selector),
            _ => declaration.resource.clone(),
        });
        let children = declarations.iter().flat_map(|declaration| &declaration.children);
        let children =
            children.map(|watch| watch.clone().label_selector(format!("{}={controller}", marks::CONTROLLER)));
        let inputs = declarations.iter().flat_map(|declaration| declaration.inputs.clone());

        let mut watches = HashMap::<&Kind, Watch>::new();
        for watch in resources.chain(children).chain(inputs) {
            watches.entry(watch.kind).and_modify(|first| first.also_keep(&watch.keep)).or_insert(watch);
        }
        let store = |(kind, watch)| {
            let mut store = scope.store(watch);
            let mut indexes = declarations.iter().flat_map(|declaration| &declaration.indexes);
            store.index.terms = indexes.find(|(indexed, _)| *indexed == kind).map(|(_, terms)| *terms);
            (StoreId::Declared(kind), store)
        };
        Self {
            controller,
            stores: watches.into_iter().map(store).collect(),
            planned: declarations.iter().map(|declaration| declaration.kind()).collect(),
            minor_version: None,
            scope: scope.clone(),
            readers: Readers::default(),
            texts: Texts::default(),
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
        let start = (owner.clone(), Id { kind: FIRST, key: Key::new("", "") });
        self.children.range(start..).take_while(move |(of, _)| of == owner).filter_map(|(_, child)| self.get(child))
    }

    pub fn children(&self, resource: &Object, kind: &Kind) -> Vec<Arc<Object>> {
        self.claimed_by(&resource.id()).filter(|child| child.kind == kind && child.is_owned_by(resource)).collect()
    }

    pub fn read_one(&mut self, reader: &Id, id: StoreId, key: &Key) -> Option<Arc<Object>> {
        let found = self.stores.get(&id).and_then(|store| store.objects.get(key).cloned());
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
        self.stores.get(id).into_iter().flat_map(|store| store.objects.values().cloned()).collect()
    }

    pub fn read_indexed(&mut self, reader: &Id, id: StoreId, text: &str) -> Vec<Arc<Object>> {
        self.read_term(reader, id, crate::names::hash(text))
    }

    pub fn read_group(&mut self, reader: &Id, id: StoreId, group: &str) -> Vec<Arc<Object>> {
        let named = self.stores.get(&id).and_then(|store| store.watch.named_namespace());
        let term = index::group_term(named.filter(|_| !reader.kind.namespaced).unwrap_or(&reader.key.namespace), group);
        self.read_term(reader, id, term)
    }

    fn read_term(&mut self, reader: &Id, id: StoreId, term: Term) -> Vec<Arc<Object>> {
        let store = self.stores.get(&id);
        self.readers.add(reader, Interest::Term(id, term));
        store
            .iter()
            .flat_map(|store| store.index.keys(term).filter_map(|key| store.objects.get(key).cloned()))
            .collect()
    }

    /// The first read makes its store, which the engine then feeds.
    pub fn open_narrow(&mut self, reader: &Id, watch: Watch) -> StoreId {
        let id = StoreId::Narrow(Arc::new(watch.clone()));
        self.readers.add(reader, Interest::Store(id.clone()));
        self.stores.entry(id.clone()).or_insert_with(|| self.scope.store(watch));
        id
    }

    pub fn end_pass(&mut self, reader: &Id) {
        self.readers.end_pass(reader);
        let readers = &self.readers;
        self.stores.retain(|id, _| {
            matches!(id, StoreId::Declared(_)) || readers.of(&Interest::Store(id.clone())).next().is_some()
        });
    }

    /// Stores an object from the API, and returns it as the store would hold it.
    pub fn put(&mut self, id: &StoreId, object: Value) -> Option<Arc<Object>> {
        self.store_with(id, object, Store::put)
    }

    pub fn put_listed(&mut self, id: &StoreId, object: Value) {
        self.store_with(id, object, Store::put_listed);
    }

    fn store_with(
        &mut self,
        id: &StoreId,
        object: Value,
        put: fn(&mut Store, Arc<Object>) -> Option<Change>,
    ) -> Option<Arc<Object>> {
        let store = self.stores.get_mut(id)?;
        let mut object = Object::new(&store.watch, object);
        object.shareable_texts().for_each(|text| self.texts.share(text));
        let object = Arc::new(object);
        let change = put(store, object.clone());
        self.changed(id, change);
        Some(object)
    }

    /// Updates `object` in every store that holds it, and returns it as its declared store does.
    pub fn refresh(&mut self, object: &Object, latest: Value) -> Option<Arc<Object>> {
        let holds = |store: &Store| store.watch.kind == object.kind && store.objects.contains_key(&object.key);
        let holders: Vec<StoreId> =
            self.stores.iter().filter(|(_, store)| holds(store)).map(|(id, _)| id.clone()).collect();
        let mut declared = None;
        for id in holders {
            let stored = self.put(&id, latest.clone());
            declared = declared.or(stored.filter(|_| matches!(id, StoreId::Declared(_))));
        }
        declared
    }

    /// The owners of remote children, whether or not they still exist.
    pub fn remote_owners(&self) -> impl Iterator<Item = Id> {
        let is_remote =
            |child: &Id| self.get(child).is_some_and(|child| child.owner.as_ref().is_some_and(|owner| owner.remote));
        self.children.iter().filter(move |(_, child)| is_remote(child)).map(|(owner, _)| owner.clone())
    }

    pub fn remove(&mut self, id: &StoreId, key: &Key, version: u64) {
        let change = self.stores.get_mut(id).and_then(|store| store.remove(key, version));
        self.changed(id, change);
    }

    pub fn begin_list(&mut self, id: &StoreId, namespace: &str) {
        self.stores.get_mut(id).into_iter().for_each(|store| store.begin_list(namespace));
    }

    pub fn end_list(&mut self, id: &StoreId, namespace: &str, version: u64) {
        let vanished = self.stores.get_mut(id).map(|store| store.end_list(namespace, version)).unwrap_or_default();
        self.changed(id, vanished);
    }

    /// Fills the declared stores without a cluster.
    pub fn fill(&mut self, absent: &[&Kind], objects: impl Fn(&Watch) -> Vec<Value>) {
        let watches: Vec<_> = self.stores.iter().map(|(id, store)| (id.clone(), store.watch.clone())).collect();
        for (id, watch) in watches {
            for object in objects(&watch) {
                self.put(&id, object);
            }
            for feed in self.stores.get_mut(&id).into_iter().flat_map(|store| store.feeds.values_mut()) {
                feed.state = if absent.contains(&watch.kind) { State::Absent } else { State::Synced };
            }
        }
    }

    /// Stores an object that the cluster does not have, over whatever is there. Its CRD is imagined with it.
    pub fn imagine(&mut self, kind: &'static Kind, mut object: Value) {
        let id = StoreId::Declared(kind);
        let Some(store) = self.stores.get_mut(&id) else { return };
        for feed in store.feeds.values_mut().filter(|feed| feed.state == State::Absent) {
            feed.state = State::Synced;
        }
        let key = Key::of(&object["metadata"]);
        object["metadata"]["resourceVersion"] =
            store.known_version(&key).map_or(0, |version| version.saturating_add(1)).to_string().into();
        self.put(&id, object);
    }

    /// Gives an orphan to `resource` in the cache alone.
    pub fn imagine_adopted(&mut self, orphan: &Object, resource: &Object) {
        let id = StoreId::Declared(orphan.kind);
        let owner = Owner {
            group: resource.kind.group.into(),
            kind: resource.kind.name.into(),
            key: resource.key.clone(),
            uid: Arc::from(&*resource.uid),
            remote: resource.is_remote_from(orphan.namespace()),
        };
        let mut adopted = orphan.clone();
        (adopted.owner, adopted.version) = (Some(owner), orphan.version.saturating_add(1));
        let change = self.stores.get_mut(&id).and_then(|store| store.put(Arc::new(adopted)));
        self.changed(&id, change);
    }

    pub fn take_woken(&mut self) -> Vec<Id> {
        std::mem::take(&mut self.woken)
    }

    fn changed(&mut self, store: &StoreId, changes: impl IntoIterator<Item = Change>) {
        for Change { old, new } in changes {
            let Some(object) = new.as_ref().or(old.as_ref()) else { continue };
            if !old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.differs_only_in_status(new)) {
                self.woken.extend(self.readers.of(&Interest::Specs(store.clone())).cloned());
            }
            for interest in [Interest::Everything(store.clone()), Interest::One(store.clone(), object.key.clone())] {
                self.woken.extend(self.readers.of(&interest).cloned());
            }
            if let Some(Store { index, watch, .. }) = self.stores.get_mut(store) {
                for term in index.replace(watch, old.as_deref(), new.as_deref()) {
                    self.woken.extend(self.readers.of(&Interest::Term(store.clone(), term)).cloned());
                }
            }
            let StoreId::Declared(kind) = store else { continue };
            if self.planned.contains(kind) {
                self.woken.push(object.id());
            }
            let owner_of = |side: &Option<Arc<Object>>| side.as_ref()?.owner.as_ref()?.id_among(&self.planned);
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
