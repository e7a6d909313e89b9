//! The objects of one watch. Both watch events and the responses to our own writes land here, in either order, so the
//! store goes by `resourceVersion` and never steps back.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::index::Index;
use super::set_aside::SetAside;
use crate::k8s::shapes::json::text;
use crate::k8s::{Class, Id, Key, Kind, Object, Problem, Watch, reason};

/// How long a deletion is remembered. No response can be later than this: requests time out sooner.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum StoreId {
    /// The objects of a kind that the controller reconciles or owns. A kind has at most one such store.
    Managed(&'static Kind),
    /// Objects that planners only read, by their kind, selectors and view.
    Input(Arc<Watch>),
}

impl StoreId {
    pub fn kind(&self) -> &'static Kind {
        match self {
            Self::Managed(kind) => kind,
            Self::Input(watch) => watch.kind,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SyncState {
    Starting,
    Synced,
    /// It was synced, and its watch is failing. What it holds is still our best knowledge.
    Interrupted(Problem),
    /// The kind's CRD is not installed.
    Absent,
    /// It has never been synced, and its watch is failing.
    Failed(Problem),
    /// The right to list or watch it is not granted.
    Forbidden(Problem),
}

impl SyncState {
    /// Why a plan cannot read a store of `kind` in this state, if it cannot.
    pub fn problem(self, kind: &Kind) -> Option<Problem> {
        match self {
            Self::Synced | Self::Interrupted(_) => None,
            Self::Starting => Some(being_listed(kind)),
            Self::Absent => {
                let versions =
                    Vec::from_iter(kind.versions().map(|it| it.api_version())).join(" or ");
                let message = format!(
                    "the cluster does not serve {kind} ({versions}): install the CRD {}",
                    kind.resource_name()
                );
                Some(Problem::waiting(reason::KIND_MISSING, message))
            }
            Self::Failed(problem) | Self::Forbidden(problem) => Some(problem),
        }
    }
}

pub(crate) fn being_listed(kind: &Kind) -> Problem {
    Problem::new(
        Class::Stale,
        reason::PROGRESSING,
        format!("{} are being listed", kind.resource_name()),
    )
}

/// The status of one informer, which lists and watches one namespace or all of them.
pub(crate) struct InformerStatus {
    pub state: SyncState,
    /// The state of the scan for children to take over. It is `Synced` for a store that needs no scan.
    pub scan: SyncState,
    /// When the watch last showed that it is alive, or `None` while there is nothing to watch.
    pub last_contact: Option<Instant>,
    /// Its last failure was a connection that stayed open and said nothing.
    pub is_silent: bool,
    /// During a list: the objects and tombstones that were here before it, and have not changed since.
    unconfirmed: BTreeSet<Key>,
}

/// An object before and after a change that a planner could notice.
pub(crate) struct Change {
    pub old: Option<Arc<Object>>,
    pub new: Option<Arc<Object>>,
}

impl Change {
    fn removal(old: Arc<Object>) -> Self {
        Self {
            old: Some(old),
            new: None,
        }
    }
}

pub(crate) struct Store {
    pub watch: Arc<Watch>,
    /// Whether it is watched for as long as the process runs, and not only while some resource reads it.
    pub is_declared: bool,
    /// The informers by namespace. The empty namespace stands for all of them.
    pub informers: BTreeMap<String, InformerStatus>,
    pub objects: BTreeMap<Key, Arc<Object>>,
    pub index: Index,
    pub(super) set_aside: SetAside,
    tombstones: HashMap<Key, u64>,
    tombstones_by_age: VecDeque<(Instant, Key, u64)>,
}

impl Store {
    pub fn new(watch: Watch, namespaces: Vec<String>) -> Self {
        let informer = || InformerStatus {
            state: SyncState::Starting,
            scan: SyncState::Synced,
            last_contact: Some(Instant::now()),
            is_silent: false,
            unconfirmed: BTreeSet::new(),
        };
        Self {
            watch: Arc::new(watch),
            is_declared: false,
            informers: namespaces
                .into_iter()
                .map(|namespace| (namespace, informer()))
                .collect(),
            objects: BTreeMap::new(),
            index: Index::default(),
            set_aside: SetAside::default(),
            tombstones: HashMap::new(),
            tombstones_by_age: VecDeque::new(),
        }
    }

    /// The worst state among the informers whose namespace `concerns` picks.
    pub fn state(&self, concerns: impl Fn(&str) -> bool) -> &SyncState {
        worst(
            self.informers
                .iter()
                .filter(|(namespace, _)| concerns(namespace))
                .map(|(_, informer)| &informer.state),
        )
    }

    /// As [`Self::state`], for a plan, which must also wait for the children that are still to be taken over.
    pub fn state_for_plans(&self, concerns: impl Fn(&str) -> bool) -> &SyncState {
        worst(
            self.informers
                .iter()
                .filter(|(namespace, _)| concerns(namespace))
                .map(|(_, informer)| match informer.state {
                    SyncState::Synced | SyncState::Interrupted(_)
                        if informer.scan != SyncState::Synced =>
                    {
                        &informer.scan
                    }
                    _ => &informer.state,
                }),
        )
    }

    /// Whether its watch would show `object`.
    pub fn selects(&self, object: &Value) -> bool {
        let namespace = text(&object["metadata"]["namespace"]);
        self.watch.selects(object)
            && (self.informers.contains_key("") || self.informers.contains_key(namespace))
    }

    pub fn known_version(&self, key: &Key) -> Option<u64> {
        self.objects
            .get(key)
            .map(|object| object.version)
            .or(self.tombstones.get(key).copied())
    }

    pub fn put(&mut self, object: Arc<Object>) -> Option<Change> {
        if self
            .known_version(&object.key)
            .is_some_and(|version| version >= object.version)
        {
            return None;
        }
        self.confirm(&object.key);
        self.insert(object)
    }

    /// A list is newer than whatever was known when it began, even if etcd was restored and its versions are lower.
    pub fn put_listed(&mut self, object: Arc<Object>) -> Option<Change> {
        if !self.confirm(&object.key) {
            return self.put(object);
        }
        self.tombstones.remove(&object.key);
        self.insert(object)
    }

    /// Keeps only the name of a child, and that of its owner.
    pub(super) fn put_aside(&mut self, child: &Object, owner: Id) -> Option<Change> {
        let key = &child.key;
        if !self.confirm(key) && self.known_version(key) >= Some(child.version) {
            return None;
        }
        self.set_aside.insert(key.clone(), owner);
        self.objects.remove(key).map(Change::removal)
    }

    fn insert(&mut self, object: Arc<Object>) -> Option<Change> {
        self.set_aside.remove(&object.key);
        let old = self.objects.insert(object.key.clone(), object.clone());
        (!old.as_ref().is_some_and(|old| old.reads_like(&object))).then_some(Change {
            old,
            new: Some(object),
        })
    }

    /// Returns whether what we knew of `key` was from before the list that is running.
    fn confirm(&mut self, key: &Key) -> bool {
        self.informers
            .values_mut()
            .any(|informer| informer.unconfirmed.remove(key))
    }

    /// Records that the object was gone at `version`.
    pub fn remove(&mut self, key: &Key, version: u64) -> Option<Change> {
        if self
            .objects
            .get(key)
            .is_some_and(|newer| newer.version > version)
        {
            return None;
        }
        self.confirm(key);
        let now = Instant::now();
        while let Some((_, key, version)) = self
            .tombstones_by_age
            .pop_front_if(|(time, ..)| now - *time > TOMBSTONE_LIFE)
        {
            if self.tombstones.get(&key) == Some(&version) {
                self.tombstones.remove(&key);
            }
        }
        if self
            .tombstones
            .get(key)
            .is_none_or(|older| *older < version)
        {
            self.tombstones.insert(key.clone(), version);
            self.tombstones_by_age
                .push_back((now, key.clone(), version));
        }
        self.set_aside.remove(key);
        self.objects.remove(key).map(Change::removal)
    }

    pub fn begin_list(&mut self, namespace: &str) {
        let known = self.objects.keys().chain(self.tombstones.keys());
        let unconfirmed = known
            .chain(self.set_aside.keys())
            .filter(|key| namespace.is_empty() || *key.namespace == *namespace)
            .cloned()
            .collect();
        if let Some(informer) = self.informers.get_mut(namespace) {
            informer.unconfirmed = unconfirmed;
        }
    }

    /// Drops what vanished while we were not watching, for which no event will come. A deletion that is later than the
    /// list's `version` was undone by a restore, and would hide the next object of that name.
    pub fn end_list(&mut self, namespace: &str, version: u64) -> Vec<Change> {
        let unlisted = self
            .informers
            .get_mut(namespace)
            .map(|informer| std::mem::take(&mut informer.unconfirmed))
            .unwrap_or_default();
        self.tombstones
            .retain(|key, deleted_at| *deleted_at <= version || !unlisted.contains(key));
        unlisted.iter().for_each(|key| self.set_aside.remove(key));
        let vanished = unlisted.iter().filter_map(|key| self.objects.remove(key));
        vanished.map(Change::removal).collect()
    }
}

fn worst<'a>(states: impl Iterator<Item = &'a SyncState>) -> &'a SyncState {
    let severity = |state: &&SyncState| match state {
        SyncState::Synced => 0,
        SyncState::Interrupted(_) => 1,
        SyncState::Absent => 2,
        SyncState::Forbidden(_) => 3,
        SyncState::Failed(_) => 4,
        SyncState::Starting => 5,
    };
    states.max_by_key(severity).unwrap_or(&SyncState::Synced)
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};
    use serde_json::json;

    use super::*;
    use crate::cache::source::Source;
    use crate::k8s::kind::CONFIG_MAP;

    #[derive(Deserialize, Serialize)]
    struct View {
        read: String,
    }

    fn store() -> Store {
        Store::new(Source::<View>::new(CONFIG_MAP).watch, vec![String::new()])
    }

    fn object(store: &Store, name: &str, version: u64, read: &str) -> Arc<Object> {
        let object = json!({
            "metadata": {"namespace": "ns", "name": name, "resourceVersion": version.to_string()},
            "read": read,
            "unread": version,
        });
        Arc::new(Object::new(&store.watch, object))
    }

    fn put(store: &mut Store, name: &str, version: u64, read: &str) -> bool {
        store.put(object(store, name, version, read)).is_some()
    }

    fn list(store: &mut Store, name: &str, version: u64) {
        store.put_listed(object(store, name, version, "x"));
    }

    fn versions(store: &Store) -> Vec<(&str, u64)> {
        store
            .objects
            .values()
            .map(|object| (object.name(), object.version))
            .collect()
    }

    #[test]
    fn an_event_older_than_our_own_write_is_ignored() {
        let mut store = store();
        assert!(put(&mut store, "a", 10, "new"));
        assert!(!put(&mut store, "a", 9, "old"));
        assert!(store.remove(&Key::new("ns", "a"), 8).is_none());
        assert_eq!(versions(&store), [("a", 10)]);
    }

    #[test]
    fn a_late_response_does_not_revive_a_deleted_object() {
        let mut store = store();
        store.remove(&Key::new("ns", "a"), 11);
        assert!(!put(&mut store, "a", 10, "late"));
        assert!(put(&mut store, "a", 12, "made again"));
    }

    #[test]
    fn a_change_to_a_field_that_is_not_kept_wakes_nobody() {
        let mut store = store();
        put(&mut store, "a", 1, "same");
        assert!(!put(&mut store, "a", 2, "same"));
        assert_eq!(versions(&store), [("a", 2)]);
    }

    #[test]
    fn a_list_replaces_all_but_what_was_written_during_it() {
        let mut store = store();
        put(&mut store, "restored", 50, "x");
        put(&mut store, "vanished", 51, "x");
        put(&mut store, "deleted", 6, "x");
        store.begin_list("");
        put(&mut store, "written", 8, "x");
        store.remove(&Key::new("ns", "deleted"), 9);
        list(&mut store, "restored", 5);
        list(&mut store, "deleted", 6);
        assert_eq!(store.end_list("", 7).len(), 1);
        assert_eq!(versions(&store), [("restored", 5), ("written", 8)]);
    }

    #[test]
    fn a_deletion_that_a_restore_of_etcd_undid_hides_nothing() {
        let mut store = store();
        store.remove(&Key::new("ns", "back"), 50);
        store.remove(&Key::new("ns", "not yet made"), 51);
        store.begin_list("");
        list(&mut store, "back", 5);
        store.end_list("", 7);
        assert!(put(&mut store, "back", 8, "edited") && put(&mut store, "not yet made", 9, "x"));
    }
}
