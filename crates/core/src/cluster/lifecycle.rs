//! Starts and stops the informers of one cluster, and tells how they are doing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;

use super::informer::Informer;
use super::shared::Shared;
use super::supervisor::Supervisor;
use super::takeover_scan::Scan;
use super::{crd_watch, members, takeover_scan, version};
use crate::cache::{Cache, CrdState, Scope, SharedCache, Store, StoreId, SyncState, health};
use crate::client::Api;
use crate::k8s::{Id, Kind, Problem, kind};
use crate::planner::{Registered, cache_for};
use crate::reconcile::overlay_unlabelled;

/// Plans can open hundreds of watches at once, as for the pods of each node in a driver upgrade. The API server may have
/// to read all objects of the kind for each of their lists, and would have no time left to renew our lease.
const MAX_ON_DEMAND_LISTS: usize = 8;

pub(crate) struct Cluster {
    pub shared: Arc<Shared>,
    pub supervisor: Supervisor,
    /// The tasks of each store that is being watched. A task ends when its handle is dropped.
    informers: Mutex<HashMap<StoreId, Vec<AbortOnDropHandle<()>>>>,
    /// Limits the lists of the stores that are not declared. Each kind has its own limit, so that none waits for another.
    list_slots: Mutex<HashMap<&'static Kind, Arc<Semaphore>>>,
}

impl Cluster {
    /// Starts watching what `planners` declare. `wake` is called with the resources that each change concerns, and
    /// `forbidden_after` is how long a watch must be refused before it counts as forbidden.
    pub fn start(
        controller: &'static str,
        client: kube::Client,
        scope: Scope,
        planners: &[Registered],
        forbidden_after: Duration,
        wake: impl Fn(Vec<Id>) + Send + Sync + 'static,
    ) -> Self {
        let declarations = || planners.iter().map(|planner| &planner.declaration);
        let cache = cache_for(controller, scope, declarations());
        let custom_kinds = cache
            .stores
            .values()
            .map(|store| store.watch.kind)
            .filter(|kind| kind.custom);
        let senders: Vec<_> = BTreeSet::from_iter(custom_kinds)
            .into_iter()
            .map(|kind| (kind, watch::Sender::new(CrdState::Unknown)))
            .collect();
        let shared = Arc::new(Shared {
            api: Api::new(client),
            cache: SharedCache::new(cache, wake),
            own_kinds: declarations()
                .filter(|it| it.reports_status)
                .map(|it| it.kind())
                .collect(),
            forbidden_after,
            reconnections: watch::Sender::new(0),
            sync_changed: Notify::new(),
            crds: senders
                .iter()
                .map(|(kind, sender)| (*kind, sender.subscribe()))
                .collect(),
            crd_contacts: Mutex::default(),
        });
        let cluster = Self {
            shared,
            supervisor: Supervisor::default(),
            informers: Mutex::default(),
            list_slots: Mutex::default(),
        };
        for (kind, sender) in senders {
            let name = format!("the watch of the CRD {}", kind.resource_name());
            cluster.supervisor.spawn(
                name,
                crd_watch::follow(cluster.shared.clone(), kind, sender),
            );
        }
        cluster.supervisor.spawn(
            "the watch of the peers".to_owned(),
            members::follow(cluster.shared.clone(), cluster.supervisor.clone()),
        );
        cluster.start_informers();
        cluster
    }

    /// Waits until every watch is synced, or known to be out of reach for now.
    pub async fn wait_for_sync(&self) {
        let is_starting = |store: &Store| {
            store
                .informers
                .values()
                .any(|informer| informer.state == SyncState::Starting)
        };
        let any_is_starting = |cache: &Cache| cache.stores.values().any(is_starting);
        self.shared.wait_while(any_is_starting).await;
    }

    /// Learns what must be known, beside the caches, before the first plan. Returns the scans that have to come later.
    pub async fn prepare<'a>(&'a self, planners: &'a [Registered]) -> Vec<Scan<'a>> {
        version::learn(&self.shared).await;
        takeover_scan::scan_listed_kinds(&self.shared, planners).await
    }

    /// Starts the watches that the pass of `resource` opened, and stops those that nobody reads any more.
    pub fn end_pass(&self, resource: &Id) {
        for unread in self.shared.cache.with(|cache| cache.end_pass(resource)) {
            self.informers.lock().remove(&unread);
        }
        self.start_informers();
    }

    /// Stops the informers, and hands over the cache as it would be after a takeover. Nothing is written.
    pub async fn snapshot(&self, planners: &[Registered]) -> Result<Cache, Problem> {
        let Shared { api, cache, .. } = &*self.shared;
        self.wait_for_sync().await;
        members::wait_for_first_attempts(&self.shared).await;
        self.prepare(planners).await;
        overlay_unlabelled(api, cache, planners).await?;
        self.informers.lock().clear();
        Ok(cache
            .with(|cache| std::mem::replace(cache, Cache::new(cache.controller, Scope::default()))))
    }

    /// For each kind that is watched, the longest that one of its watches has shown no sign of life.
    pub fn silences(&self) -> BTreeMap<&'static str, Duration> {
        let mut silences = self.shared.cache.with(|cache| health::silences(cache));
        let longest = self
            .shared
            .crd_contacts
            .lock()
            .values()
            .map(|contact| contact.time.elapsed())
            .max();
        silences.extend(longest.map(|silence| (kind::CRD.name, silence)));
        silences
    }

    /// Lists why this replica could not do its job if it led.
    pub fn obstacles(&self) -> Vec<String> {
        let mut obstacles = self
            .shared
            .cache
            .with(|cache| health::obstacles(cache, true));
        let contacts = self.shared.crd_contacts.lock();
        let silent = contacts.iter().filter(|(_, contact)| contact.is_silent);
        obstacles.extend(
            silent.map(|(kind, _)| {
                format!("the watch of the CRD {} is silent", kind.resource_name())
            }),
        );
        obstacles
    }

    fn list_slots_of(&self, kind: &'static Kind) -> Arc<Semaphore> {
        let new = || Arc::new(Semaphore::new(MAX_ON_DEMAND_LISTS));
        self.list_slots
            .lock()
            .entry(kind)
            .or_insert_with(new)
            .clone()
    }

    fn start_informers(&self) {
        let mut running = self.informers.lock();
        self.shared.cache.with(|cache| {
            // Only existing stores have informers, so with equal counts none is new.
            if running.len() == cache.stores.len() {
                return;
            }
            for (id, store) in &cache.stores {
                let start = |namespace: &String| {
                    let informer = Informer {
                        shared: self.shared.clone(),
                        store: id.clone(),
                        watch: store.watch.clone(),
                        namespace: namespace.clone(),
                        list_slots: (!store.is_declared)
                            .then(|| self.list_slots_of(store.watch.kind)),
                    };
                    let name = format!("the watch of {}", store.watch.kind.resource_name());
                    AbortOnDropHandle::new(self.supervisor.spawn(name, informer.run()))
                };
                running
                    .entry(id.clone())
                    .or_insert_with(|| store.informers.keys().map(start).collect());
            }
        });
    }
}
