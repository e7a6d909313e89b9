//! Whether what the cache holds can be relied on.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::readers::Interest;
use super::store::{Feed, State};
use super::watch::Namespaces;
use super::{Cache, StoreId};
use crate::object::Id;
use crate::{Class, Kind, Problem, reason};

impl Cache {
    /// A kind that only the resources which need it may miss, as any other project's is.
    pub fn is_optional(&self, kind: &'static Kind) -> bool {
        (kind.custom && !self.planned.contains(&kind))
            || self.declared(kind).is_some_and(|store| store.watch.is_optional)
    }

    /// How far `reader` can rely on a store. Trouble in another served namespace is no concern of its own.
    pub fn state(&self, reader: &Id, id: &StoreId) -> State {
        let Some(store) = self.stores.get(id) else {
            let message = format!("the controller does not declare {}", id.kind());
            return State::Failed(Problem::terminal(reason::INTERNAL_ERROR, message));
        };
        let concerns = |namespace: &str| match &store.watch.namespaces {
            Namespaces::Only(_) => true,
            Namespaces::ServedAnd(extra) if extra == namespace => true,
            _ => namespace.is_empty() || !reader.kind.namespaced || namespace == &*reader.key.namespace,
        };
        store.state_for_plans(concerns).clone()
    }

    /// Fails unless what `reader` can see of a store is complete, and then notes that `reader` waits for it.
    pub fn require_store(&mut self, reader: &Id, id: &StoreId) -> Result<(), Problem> {
        let kind = id.kind();
        let problem = match self.state(reader, id) {
            State::Synced | State::Interrupted(_) => return Ok(()),
            State::Starting => being_listed(kind),
            State::Absent => Problem::waiting(
                reason::KIND_MISSING,
                format!(
                    "the cluster does not serve {kind} ({}): install the CRD {}",
                    Vec::from_iter(kind.versions().map(|it| it.api_version())).join(" or "),
                    kind.resource_name()
                ),
            ),
            State::Failed(problem) | State::Forbidden(problem) => problem,
        };
        self.readers.add(reader, Interest::Waiting(id.clone()));
        Err(problem)
    }

    pub fn require(&mut self, reader: &Id, kind: &'static Kind) -> Result<(), Problem> {
        self.require_store(reader, &StoreId::Declared(kind))
    }

    /// Whether some resource cannot be planned without this store.
    pub fn is_needed(&self, store: &StoreId) -> bool {
        self.readers.of(&Interest::Waiting(store.clone())).next().is_some()
    }

    /// Why the controller as a whole cannot work, or nothing. With `needs_crd`, one of its own CRDs must be installed.
    pub fn obstacles(&self, needs_crd: bool) -> Vec<String> {
        let is_absent = |kind| self.declared(kind).is_some_and(|store| *store.state(|_| true) == State::Absent);
        let lacks_crd = needs_crd && self.planned.iter().filter(|kind| kind.custom).all(|kind| is_absent(kind));
        let mut obstacles: Vec<String> = (self.stores.iter())
            .filter_map(|(id, store)| {
                let kind = store.watch.kind;
                match store.state(|_| true) {
                    State::Interrupted(problem) if store.feeds.values().any(|feed| feed.is_silent) => {
                        Some(problem.message.clone())
                    }
                    _ if matches!(id, StoreId::Narrow(_)) => None,
                    State::Starting => Some(format!("{} are not synced yet", kind.resource_name())),
                    _ if self.is_optional(kind) => None,
                    State::Interrupted(problem) | State::Failed(problem) | State::Forbidden(problem) => {
                        Some(problem.message.clone())
                    }
                    State::Absent if lacks_crd => Some(format!("the CRD {} is not installed", kind.resource_name())),
                    _ => None,
                }
            })
            .collect();
        obstacles.sort();
        obstacles.dedup();
        obstacles
    }

    /// For each kind that is watched, the longest that one of its watches has shown no sign of life.
    pub fn silences(&self) -> BTreeMap<&'static str, Duration> {
        let mut silences = BTreeMap::new();
        for store in self.stores.values() {
            for contact in store.feeds.values().filter_map(|feed| feed.last_contact) {
                let longest: &mut Duration = silences.entry(store.watch.kind.name).or_default();
                *longest = contact.elapsed().max(*longest);
            }
        }
        silences
    }

    pub fn feed(&self, id: &StoreId, namespace: &str) -> Option<&Feed> {
        self.stores.get(id)?.feeds.get(namespace)
    }

    pub fn set_state(&mut self, id: &StoreId, namespace: &str, state: State) {
        let Some(feed) = self.feed_mut(id, namespace).filter(|feed| feed.state != state) else { return };
        feed.state = state;
        self.wake_readers(id);
    }

    pub fn set_scan(&mut self, kind: &'static Kind, namespace: &str, scan: State) {
        let id = StoreId::Declared(kind);
        let Some(feed) = self.feed_mut(&id, namespace).filter(|feed| feed.scan != scan) else { return };
        feed.scan = scan;
        self.wake_readers(&id);
    }

    pub fn note_contact(&mut self, id: &StoreId, namespace: &str, time: Option<Instant>) {
        self.feed_mut(id, namespace).into_iter().for_each(|feed| feed.last_contact = time);
    }

    pub fn note_silence(&mut self, id: &StoreId, namespace: &str, is_silent: bool) {
        self.feed_mut(id, namespace).into_iter().for_each(|feed| feed.is_silent = is_silent);
    }

    fn feed_mut(&mut self, id: &StoreId, namespace: &str) -> Option<&mut Feed> {
        self.stores.get_mut(id)?.feeds.get_mut(namespace)
    }

    /// Those who found a declared store complete left no trace, so all are woken. A pass that finds nothing is free.
    fn wake_readers(&mut self, id: &StoreId) {
        let concerned: Vec<Id> = match id {
            StoreId::Declared(_) => self.resources().collect(),
            StoreId::Narrow(_) => self.readers.of(&Interest::Store(id.clone())).cloned().collect(),
        };
        self.woken.extend(concerned);
    }
}

pub(crate) fn being_listed(kind: &Kind) -> Problem {
    Problem::new(Class::Stale, reason::PROGRESSING, format!("{} are being listed", kind.resource_name()))
}
