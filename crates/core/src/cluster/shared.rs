//! What the tasks that watch one cluster have in common.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::cache::{Cache, CrdState, SharedCache, StoreId, SyncState};
use crate::client::Api;
use crate::k8s::Kind;

pub(crate) struct Shared {
    pub api: Api,
    pub cache: SharedCache,
    /// The kinds that the controller serves, whose status it writes.
    pub(super) own_kinds: Vec<&'static Kind>,
    /// How long a watch must be refused before it counts as forbidden.
    pub(super) forbidden_after: Duration,
    /// How often the watch of our own kind has come back after a failure.
    pub(super) reconnections: watch::Sender<u64>,
    /// Is notified whenever an informer's state changes.
    pub(super) sync_changed: Notify,
    /// The CRD of each custom kind that is declared.
    pub crds: HashMap<&'static Kind, watch::Receiver<CrdState>>,
    pub(super) crd_contacts: Mutex<BTreeMap<&'static Kind, Contact>>,
}

/// When the watch of a CRD last showed life, and whether it has gone silent since.
#[derive(Clone, Copy)]
pub(super) struct Contact {
    pub time: Instant,
    pub is_silent: bool,
}

/// The state of a kind whose CRD is not watched, such as a built-in one. It never changes.
const ALWAYS_SERVED: CrdState = CrdState::Present(String::new(), None);

impl Shared {
    pub(super) fn crd_state(&self, kind: &Kind) -> CrdState {
        self.crds
            .get(kind)
            .map_or(ALWAYS_SERVED, |crd| crd.borrow().clone())
    }

    pub(super) fn crd_changes(&self, kind: &Kind) -> watch::Receiver<CrdState> {
        self.crds
            .get(kind)
            .cloned()
            .unwrap_or_else(|| watch::channel(ALWAYS_SERVED).1)
    }

    pub(super) fn is_own_kind(&self, kind: &Kind) -> bool {
        self.own_kinds.contains(&kind)
    }

    /// Whether the API server has loaded our roles. One that is restarting refuses everything until it has.
    pub(super) fn own_kind_is_listed(&self) -> bool {
        self.cache.with(|cache| {
            let mut own = cache
                .stores
                .values()
                .filter(|store| self.is_own_kind(store.watch.kind));
            own.any(|store| {
                store
                    .informers
                    .values()
                    .any(|informer| informer.state == SyncState::Synced)
            })
        })
    }

    /// Waits for as long as `holds` is true. It is asked again whenever an informer's state changes.
    pub(super) async fn wait_while(&self, holds: impl Fn(&Cache) -> bool) {
        loop {
            let changed = self.sync_changed.notified();
            if !self.cache.with(|cache| holds(cache)) {
                return;
            }
            changed.await;
        }
    }

    pub(super) fn sync_state(&self, store: &StoreId, namespace: &str) -> SyncState {
        self.cache.with(|cache| {
            cache
                .informer(store, namespace)
                .map_or(SyncState::Starting, |it| it.state.clone())
        })
    }
}
