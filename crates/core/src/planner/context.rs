//! A planner's view of the world. Every read is remembered, and a change to what was read plans the resource again, so
//! no controller has to map events to resources.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::observer::{Observations, Observer, Subscription};
use super::optional::{Availability, Optional};
use crate::cache::cluster_set::Members;
use crate::cache::{
    Cache, Cached, Group, Grouping, Indexer, Interest, Source, Store, StoreId, SyncState,
    being_listed,
};
use crate::k8s::{Id, Key, Kind, Metadata, Object, Problem, Watch, reason};

/// How the last write of a child ended, as far as plans are told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LastWrite {
    /// The child was in place. Plans are told so only once it has gone.
    Succeeded,
    /// Someone else's object is in its place.
    Taken,
    /// Validation, admission or a missing right stopped it.
    Refused,
}

pub(crate) type LastWrites = BTreeMap<Id, LastWrite>;

/// A read fails while its cache is not synced, because "unknown" must never pass for "absent". It also
/// fails if an object does not fit its view.
pub struct Context<'a> {
    resource: &'a Object,
    now: Timestamp,
    last_writes: &'a LastWrites,
    pub(crate) avoided: RefCell<BTreeSet<Id>>,
    /// The orphans that the planner has asked for by name, and that the resource may adopt.
    pub(crate) orphans: RefCell<BTreeMap<Id, Arc<Object>>>,
    /// The error of an optional read, which fails the plan once the planner has returned.
    pub(crate) deferred: RefCell<Option<Problem>>,
    /// How many objects the planner has been given.
    pub(crate) objects_read: Cell<usize>,
    /// During an optional read: the state of what it has read.
    optional: RefCell<Option<SyncState>>,
    cache: RefCell<&'a mut Cache>,
    pub(super) observations: RefCell<&'a mut Observations>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(
        resource: &'a Object,
        now: Timestamp,
        last_writes: &'a LastWrites,
        cache: &'a mut Cache,
        observations: &'a mut Observations,
    ) -> Self {
        Self {
            resource,
            now,
            last_writes,
            avoided: RefCell::default(),
            orphans: RefCell::default(),
            deferred: RefCell::default(),
            objects_read: Cell::default(),
            optional: RefCell::default(),
            cache: RefCell::new(cache),
            observations: RefCell::new(observations),
        }
    }

    /// The resource being planned.
    pub fn resource(&self) -> &'a Object {
        self.resource
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Whether the cluster is older than Kubernetes 1.`minor`. Without a cluster, as in `render`, it is not.
    pub fn predates(&self, minor: u32) -> bool {
        self.cache
            .borrow()
            .minor_version
            .is_some_and(|version| version < minor)
    }

    /// The resource's own children, by name.
    pub fn children<T: DeserializeOwned + 'static>(
        &self,
        source: &Source<T>,
    ) -> Result<Vec<Cached<T>>, Problem> {
        let children = self.read(source, |cache, _, _| {
            cache.children(self.resource, source.kind())
        })?;
        self.decode_all(source, children)
    }

    /// Reads one child. Naming a child, here or in a plan, also adopts an orphan of that name, such as a restore leaves.
    /// The resource is then planned again, and nothing of this plan is carried out.
    pub fn child<T: DeserializeOwned + 'static>(
        &self,
        source: &Source<T>,
        name: &str,
    ) -> Result<Option<Cached<T>>, Problem> {
        let named = self
            .cache
            .borrow()
            .managed(source.kind())
            .and_then(|it| it.watch.named_namespace().map(str::to_owned));
        let namespace = named.as_deref().filter(|_| !self.resource.kind.namespaced);
        self.child_in(source, namespace.unwrap_or(self.resource.namespace()), name)
    }

    /// Reads a child in `namespace`, as [`Self::child`] does in the resource's own.
    pub fn child_in<T: DeserializeOwned + 'static>(
        &self,
        source: &Source<T>,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Cached<T>>, Problem> {
        let kind = source.kind();
        let id = Id {
            kind,
            key: Key::new(if kind.namespaced { namespace } else { "" }, name),
        };
        let found = self.read(source, |cache, _, _| cache.get(&id))?;
        self.note_orphan(id);
        found
            .filter(|found| found.is_owned_by(self.resource))
            .map(|found| self.decode(found))
            .transpose()
    }

    pub(crate) fn note_orphan(&self, id: Id) {
        let cache = self.cache.borrow();
        let orphan = cache
            .get(&id)
            .filter(|found| found.is_adoptable_by(self.resource, cache.controller));
        self.orphans.borrow_mut().extend(
            orphan
                .filter(|_| !self.resource.deleting)
                .map(|orphan| (id, orphan)),
        );
    }

    /// Whether someone else's object was found in the place of a child that a plan asked for. The answer stays
    /// while plans go on asking, so a planner can turn to another name without being sent back.
    pub fn is_taken(&self, kind: &'static Kind, namespace: &str, name: &str) -> bool {
        let place = Id {
            kind,
            key: Key::new(namespace, name),
        };
        let is_taken = self.last_writes.get(&place) == Some(&LastWrite::Taken);
        self.avoided.borrow_mut().extend(is_taken.then_some(place));
        is_taken
    }

    /// Whether validation, admission or a missing right stopped the last write to a child. An outage is no refusal.
    pub fn is_refused(&self, kind: &'static Kind, namespace: &str, name: &str) -> bool {
        self.last_write(kind, namespace, name) == Some(LastWrite::Refused)
    }

    /// Whether a child was in place after the last pass, and has gone since. After a restart none has.
    pub fn has_just_gone(&self, kind: &'static Kind, namespace: &str, name: &str) -> bool {
        self.last_write(kind, namespace, name) == Some(LastWrite::Succeeded)
    }

    fn last_write(&self, kind: &'static Kind, namespace: &str, name: &str) -> Option<LastWrite> {
        let key = Key::new(namespace, name);
        self.last_writes.get(&Id { kind, key }).copied()
    }

    /// Reads one object.
    pub fn get<T: DeserializeOwned + 'static>(
        &self,
        source: &Source<T>,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Cached<T>>, Problem> {
        let key = Key::new(namespace, name);
        self.read(source, |cache, reader, id| cache.read_one(reader, id, &key))?
            .map(|found| self.decode(found))
            .transpose()
    }

    /// Reads all objects, ordered by namespace and name.
    pub fn list<T: DeserializeOwned + 'static>(
        &self,
        source: &Source<T>,
    ) -> Result<Vec<Cached<T>>, Problem> {
        let objects = self.read(source, |cache, reader, id| {
            cache.read_all(reader, id, source.ignores_status)
        })?;
        self.decode_all(source, objects)
    }

    /// Reads the objects for which `indexer` gives `value`. Unlike after [`Self::list`], only changes to those wake the
    /// resource, so many resources can share one watch.
    ///
    /// The first call builds the index, and the cache keeps it up to date from then on. Each closure is an index of its
    /// own, so use a named function for one that is read in two places.
    pub fn find<T: DeserializeOwned + 'static, K: Hash>(
        &self,
        source: &Source<T>,
        indexer: impl Fn(&Cached<T>) -> Vec<K> + Send + 'static,
        value: K,
    ) -> Result<Vec<Cached<T>>, Problem> {
        self.find_first(usize::MAX, source, indexer, value)
    }

    /// As [`Self::find`], but reads only the first `limit` by namespace and name.
    pub fn find_first<T: DeserializeOwned + 'static, K: Hash>(
        &self,
        limit: usize,
        source: &Source<T>,
        indexer: impl Fn(&Cached<T>) -> Vec<K> + Send + 'static,
        value: K,
    ) -> Result<Vec<Cached<T>>, Problem> {
        let indexer = Indexer::new(indexer);
        let mut terms = vec![indexer.term(&value)];
        terms.extend((!source.skips_unreadable).then(|| indexer.unreadable()));
        let objects = self.read(source, |cache, reader, id| {
            cache.read_indexed(reader, id, indexer, &terms, limit)
        })?;
        self.decode_all(source, objects)
    }

    /// Reads one object for each value that `indexer` gives. Only a change that brings a new value, or takes the last
    /// object with one, wakes the resource. So a plan must rely on nothing of these objects but what the value says.
    pub fn distinct<T: DeserializeOwned + 'static, K: Hash>(
        &self,
        source: &Source<T>,
        indexer: impl Fn(&Cached<T>) -> Vec<K> + Send + 'static,
    ) -> Result<Vec<Cached<T>>, Problem> {
        let objects = self.read(source, |cache, reader, id| {
            cache.read_distinct(reader, id, Indexer::new(indexer))
        })?;
        self.decode_all(source, objects)
    }

    /// Reads the groups of objects that are alike, in the order of their first members' names. Only a change that
    /// moves an object to another group, or adds or removes one, wakes the resource.
    ///
    /// The first call sorts the objects into groups, and the cache keeps those up to date while some plan reads them.
    pub fn groups<T>(&self, grouping: Grouping<T>) -> Result<Vec<Group<T>>, Problem> {
        let reader = self.resource.id();
        let mut facets = Vec::new();
        for facet in grouping.facets {
            facets.push((self.open(&reader, &facet.watch, facet.reads_view)?, facet));
        }
        (self.cache.borrow_mut()).read_groups(&reader, grouping.id, facets)
    }

    /// Reads the first `limit` members of a group, by namespace and name.
    pub fn members<T: DeserializeOwned + 'static>(
        &self,
        group: &Group<T>,
        limit: usize,
    ) -> Result<Vec<Cached<T>>, Problem> {
        let members = self.cache.borrow().members_of(group, limit);
        members.into_iter().map(|it| self.decode(it)).collect()
    }

    /// Makes a read that does not fail if its watch is forbidden or failing, or its kind is not installed, as in
    /// `context.optional(|| context.list(&nodes))`. The resource is planned again when its availability changes.
    ///
    /// While the watch is still starting, the plan is thrown away, so that we do not write a status that is wrong a
    /// moment later.
    pub fn optional<T: Default>(&self, read: impl FnOnce() -> Result<T, Problem>) -> Optional<T> {
        let outer = self.optional.replace(Some(SyncState::Synced));
        let value = read().unwrap_or_else(|problem| {
            self.deferred.replace(Some(problem));
            T::default()
        });
        let (availability, was_listed) = match self.optional.replace(outer) {
            Some(SyncState::Interrupted(problem)) => (Availability::Unknown(problem), true),
            Some(SyncState::Failed(problem)) => (Availability::Unknown(problem), false),
            Some(SyncState::Absent) => (Availability::Missing, false),
            Some(SyncState::Forbidden(_)) => (Availability::Forbidden, false),
            _ => (Availability::Current, true),
        };
        Optional {
            value,
            availability,
            was_listed,
        }
    }

    /// The latest report of a background task, which runs for as long as this resource's plans go on asking for it.
    pub fn observe<O: Observer>(&self, observer: O) -> Option<O::Report> {
        self.observations.borrow_mut().read(observer, false)
    }

    /// Renews a subscription after this plan, and returns its report if an earlier plan has started it. If a plan
    /// subscribes twice with one type, the later counts.
    pub fn subscribe<S: Subscription>(&self, subscription: S) -> Option<S::Report> {
        self.observations.borrow_mut().subscribe(subscription)
    }

    pub(super) fn read_members<R>(
        &self,
        interest: Option<Interest>,
        read: impl FnOnce(&Members) -> R,
    ) -> Result<R, Problem> {
        let mut cache = self.cache.borrow_mut();
        cache.read_members(&self.resource.id(), interest).map(read)
    }

    fn read<T: 'static, R>(
        &self,
        source: &Source<T>,
        read: impl FnOnce(&mut Cache, &Id, StoreId) -> R,
    ) -> Result<R, Problem> {
        let reads_view = !Metadata::is::<T>();
        let reader = self.resource.id();
        let id = self.open(&reader, &source.watch, reads_view)?;
        Ok(read(&mut self.cache.borrow_mut(), &reader, id))
    }

    /// Returns the store of `watch`, if it can be read now.
    fn open(&self, reader: &Id, watch: &Watch, reads_view: bool) -> Result<StoreId, Problem> {
        let mut cache = self.cache.borrow_mut();
        let id = cache.open(reader, watch);
        let has_other_view = |store: &Store| store.watch.keep != watch.keep;
        if reads_view && cache.stores.get(&id).is_some_and(has_other_view) {
            let message = format!("the controller declares {} with another view", watch.kind);
            return Err(Problem::terminal(reason::INTERNAL_ERROR, message));
        }
        match self.optional.borrow_mut().as_mut() {
            None => cache.require_store(reader, &id)?,
            Some(seen) => match cache.state(reader, &id) {
                SyncState::Synced => {}
                SyncState::Starting => return Err(being_listed(id.kind())),
                state => *seen = state,
            },
        }
        Ok(id)
    }

    fn decode<T: DeserializeOwned + 'static>(
        &self,
        object: Arc<Object>,
    ) -> Result<Cached<T>, Problem> {
        self.objects_read.update(|count| count + 1);
        Cached::decode(object)
    }

    fn decode_all<T: DeserializeOwned + 'static>(
        &self,
        source: &Source<T>,
        objects: Vec<Arc<Object>>,
    ) -> Result<Vec<Cached<T>>, Problem> {
        objects
            .into_iter()
            .map(|object| self.decode(object))
            .filter(|decoded| decoded.is_ok() || !source.skips_unreadable)
            .collect()
    }
}
