//! A planner's view of the world. Every read is remembered, and a change to what was read plans the resource again, so
//! no controller has to map events to resources.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::observer::{Observations, Observer};
use super::optional::{Availability, Optional};
use crate::cache::{Cache, StoreId, SyncState, being_listed};
use crate::k8s::{Id, Key, Kind, Object, Problem, Watch, reason};

/// Why the last write of a child failed, as far as plans are told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LastWrite {
    /// Someone else's object is in its place.
    Taken,
    /// Validation, admission or a missing right stopped it.
    Refused,
}

pub(crate) type LastWrites = BTreeMap<Id, LastWrite>;

/// A read fails while its cache is not synced, because "unknown" must never pass for "absent".
pub struct Context<'a> {
    resource: &'a Object,
    now: Timestamp,
    last_writes: &'a LastWrites,
    pub(crate) avoided: RefCell<BTreeSet<Id>>,
    /// The orphans that the planner has asked for by name, and that the resource may adopt.
    pub(crate) orphans: RefCell<BTreeMap<Id, Arc<Object>>>,
    /// The error of an optional read, which fails the plan once the planner has returned.
    pub(crate) deferred: RefCell<Option<Problem>>,
    /// During an optional read: the state of what it has read.
    optional: RefCell<Option<SyncState>>,
    cache: RefCell<&'a mut Cache>,
    observations: RefCell<&'a mut Observations>,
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

    /// The resource's own children of a declared kind, by name.
    pub fn children(&self, kind: &'static Kind) -> Result<Vec<Arc<Object>>, Problem> {
        self.read(StoreId::Declared(kind), |cache, _, _| {
            cache.children(self.resource, kind)
        })
    }

    /// Reads one child. Naming a child, here or in a plan, also adopts an orphan of that name, such as a restore leaves.
    /// The resource is then planned again, and nothing of this plan is carried out.
    pub fn child(&self, kind: &'static Kind, name: &str) -> Result<Option<Arc<Object>>, Problem> {
        let named = self
            .cache
            .borrow()
            .declared(kind)
            .and_then(|it| it.watch.named_namespace().map(str::to_owned));
        let namespace = named.as_deref().filter(|_| !self.resource.kind.namespaced);
        self.child_in(kind, namespace.unwrap_or(self.resource.namespace()), name)
    }

    /// Reads a child in `namespace`, as [`Self::child`] does in the resource's own.
    pub fn child_in(
        &self,
        kind: &'static Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<Object>>, Problem> {
        let id = Id {
            kind,
            key: Key::new(if kind.namespaced { namespace } else { "" }, name),
        };
        let found = self.read(StoreId::Declared(kind), |cache, _, _| cache.get(&id))?;
        self.note_orphan(id);
        Ok(found.filter(|found| found.is_owned_by(self.resource)))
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
        self.last_writes.get(&Id {
            kind,
            key: Key::new(namespace, name),
        }) == Some(&LastWrite::Refused)
    }

    /// One object of a declared kind.
    pub fn get(
        &self,
        kind: &'static Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<Object>>, Problem> {
        let key = Key::new(namespace, name);
        let found = self.read(StoreId::Declared(kind), |cache, reader, id| {
            cache.read_one(reader, id, &key)
        })?;
        match found.as_ref().map(|found| found.check_readable()) {
            Some(Err(cause)) => Err(Problem::waiting(
                reason::UNREADABLE,
                format!("cannot read {kind} {key}: {}", cause.message),
            )),
            _ => Ok(found),
        }
    }

    /// Lists a kind as [`Self::list`] does, but a change to a status does not wake the resource. The kind must have a
    /// generation.
    pub fn list_specs(&self, kind: &'static Kind) -> Result<Vec<Arc<Object>>, Problem> {
        self.read(StoreId::Declared(kind), Cache::read_specs)
    }

    /// All objects of a declared kind, by name.
    pub fn list(&self, kind: &'static Kind) -> Result<Vec<Arc<Object>>, Problem> {
        self.read(StoreId::Declared(kind), Cache::read_all)
    }

    /// The objects of an indexed kind that have this term. Unlike after [`Self::list`], only changes to those wake us.
    pub fn find(&self, kind: &'static Kind, term: &str) -> Result<Vec<Arc<Object>>, Problem> {
        self.read(StoreId::Declared(kind), |cache, reader, id| {
            cache.read_indexed(reader, id, term)
        })
    }

    /// The objects of a narrow watch, which runs for as long as some plan goes on asking for it.
    pub fn watch(&self, watch: Watch) -> Result<Vec<Arc<Object>>, Problem> {
        self.read(self.open(watch), Cache::read_all)
    }

    /// Reads one group of a narrow watch, in the resource's namespace, or in the watch's if the resource has none.
    /// Many resources can so share one watch.
    pub fn watch_group(&self, watch: Watch, group: &str) -> Result<Vec<Arc<Object>>, Problem> {
        self.read(self.open(watch), |cache, reader, id| {
            cache.read_group(reader, id, group)
        })
    }

    /// Makes a read that the plan can do without, as in `context.optional(|| context.list(kind::NODE))`. The resource is
    /// planned again when its availability changes.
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
        self.observations.borrow_mut().read(observer)
    }

    fn open(&self, watch: Watch) -> StoreId {
        self.cache
            .borrow_mut()
            .open_narrow(&self.resource.id(), watch)
    }

    fn read<T>(
        &self,
        id: StoreId,
        read: impl FnOnce(&mut Cache, &Id, StoreId) -> T,
    ) -> Result<T, Problem> {
        let (mut cache, reader) = (self.cache.borrow_mut(), self.resource.id());
        match self.optional.borrow_mut().as_mut() {
            None => cache.require_store(&reader, &id)?,
            Some(seen) => match cache.state(&reader, &id) {
                SyncState::Synced => {}
                SyncState::Starting => return Err(being_listed(id.kind())),
                state => *seen = state,
            },
        }
        Ok(read(&mut cache, &reader, id))
    }
}
