//! The I/O around the planners: informers fill the cache, changes queue resources, and passes carry out their plans.

mod adoption;
pub(crate) mod api;
mod api_error;
pub(crate) mod backoff;
mod converge;
mod decode;
mod definition;
mod desired;
pub(crate) mod dry_run;
mod events;
mod execute;
mod fields;
mod fight;
mod finalizer;
mod informer;
mod list_watch;
mod listing;
mod lost_fields;
mod pass;
mod queue;
pub(crate) mod rehearsal;
mod report;
pub(crate) mod retry;
mod schedule;
mod served;
mod service_range;
mod status_schema;
mod supervisor;
mod takeover;
mod unknown_fields;
mod version;
mod write;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;

use self::api::Api;
use self::definition::Definition;
use self::informer::Informer;
use self::queue::{Priority, Queue};
use self::supervisor::Supervisor;
use crate::cache::store::State;
use crate::cache::{Cache, Scope, StoreId};
use crate::object::Id;
use crate::process::metrics::{Census, Metrics, Standing};
use crate::{Kind, Object, Problem, Registered};

/// The requests that passes can borrow, beyond the one that each has.
const SPARE_REQUESTS: usize = 16;

pub(crate) struct Engine {
    /// The controller's name, such as `serving`.
    name: &'static str,
    pub api: Api,
    pub metrics: Arc<Metrics>,
    pub supervisor: Supervisor,
    planners: Vec<Registered>,
    scope: Scope,
    /// How long a watch must be refused before it counts as forbidden.
    denial_patience: Duration,
    /// How often the watch of our own kind has come back after a failure.
    reconnections: watch::Sender<u64>,
    spare_requests: Semaphore,
    event_limiter: Mutex<events::RateLimiter>,
    /// The children that are still to be taken over, by their resource.
    unlabelled: Mutex<HashMap<Id, BTreeSet<Id>>>,
    cache: Mutex<Cache>,
    feed_changed: Notify,
    definitions: HashMap<&'static Kind, watch::Receiver<Definition>>,
    crd_contacts: Mutex<BTreeMap<&'static Kind, definition::Contact>>,
    status_schemas: status_schema::StatusSchemas,
    /// `None` on a standby, which keeps its caches warm and plans nothing.
    queue: Mutex<Option<Queue>>,
    queue_changed: Notify,
    memories: Mutex<HashMap<Id, pass::Memory>>,
    /// For each resource that has had a pass.
    standings: Mutex<HashMap<Id, Arc<Standing>>>,
}

impl Engine {
    /// Starts watching. Nothing is written until [`Self::lead`].
    pub fn start(
        name: &'static str,
        client: kube::Client,
        scope: Scope,
        planners: Vec<Registered>,
        metrics: Arc<Metrics>,
        denial_patience: Duration,
    ) -> Arc<Self> {
        let cache = Cache::new(name, &scope, &planners.iter().map(|planner| &planner.declaration).collect::<Vec<_>>());
        let custom_kinds = cache.stores.values().map(|store| store.watch.kind).filter(|kind| kind.custom);
        let senders: Vec<_> = custom_kinds.map(|kind| (kind, watch::Sender::new(Definition::Unknown))).collect();
        let definitions = senders.iter().map(|(kind, sender)| (*kind, sender.subscribe())).collect();
        let engine = Arc::new(Self {
            name,
            api: Api::new(client),
            metrics,
            supervisor: Supervisor::default(),
            planners,
            scope,
            denial_patience,
            reconnections: watch::Sender::new(0),
            spare_requests: Semaphore::new(SPARE_REQUESTS),
            event_limiter: Mutex::default(),
            unlabelled: Mutex::default(),
            cache: Mutex::new(cache),
            feed_changed: Notify::new(),
            definitions,
            crd_contacts: Mutex::default(),
            status_schemas: status_schema::StatusSchemas::default(),
            queue: Mutex::new(None),
            queue_changed: Notify::new(),
            memories: Mutex::default(),
            standings: Mutex::default(),
        });
        for (kind, sender) in senders {
            let name = format!("the watch of the CRD {}", kind.resource_name());
            engine.supervisor.spawn(name, definition::follow(engine.clone(), kind, sender));
        }
        engine.supervisor.spawn("the watch of served versions".to_owned(), engine.clone().follow_served_versions());
        engine.start_feeds();
        engine
    }

    /// A child's hash covers its `apiVersion`, so the next pass applies it as the new version.
    async fn follow_served_versions(self: Arc<Self>) {
        let mut changes = self.api.served.changes();
        while changes.changed().await.is_ok() {
            let resources: Vec<Id> = self.cache.lock().resources().collect();
            self.enqueue(resources, Priority::Fresh);
        }
    }

    /// Waits until every watch is synced, or known to be out of reach for now.
    pub async fn settled(&self) {
        loop {
            let changed = self.feed_changed.notified();
            let is_starting = |cache: &mut Cache| {
                cache.stores.values().flat_map(|store| store.feeds.values()).any(|feed| feed.state == State::Starting)
            };
            if !self.with_cache(is_starting) {
                return;
            }
            changed.await;
        }
    }

    /// What must be known, beside the caches, before the first plan. Returns the scans that have to come later.
    async fn prepare(&self) -> Vec<takeover::Scan> {
        self.learn_version().await;
        self.scan_for_takeover().await
    }

    fn is_own_kind(&self, kind: &Kind) -> bool {
        self.planners.iter().any(|planner| planner.declaration.reports_status && planner.declaration.kind() == kind)
    }

    /// Whether the API server knows our rights, as one that is restarting does not.
    fn own_kind_is_listed(&self) -> bool {
        let cache = self.cache.lock();
        let mut own = cache.stores.values().filter(|store| self.is_own_kind(store.watch.kind));
        own.any(|store| store.feeds.values().any(|feed| feed.state == State::Synced))
    }

    pub fn silences(&self) -> BTreeMap<&'static str, Duration> {
        let mut silences = self.cache.lock().silences();
        let longest = self.crd_contacts.lock().values().map(|contact| contact.time.elapsed()).max();
        silences.extend(longest.map(|silence| (crate::kind::CRD.name, silence)));
        silences
    }

    /// Why this replica could not do its job if it led, or nothing.
    pub fn obstacles(&self) -> Vec<String> {
        let (mut obstacles, contacts) = (self.cache.lock().obstacles(true), self.crd_contacts.lock());
        let silent = contacts.iter().filter(|(_, contact)| contact.is_silent);
        obstacles.extend(silent.map(|(kind, _)| format!("the watch of the CRD {} is silent", kind.resource_name())));
        obstacles
    }

    /// The state of each kind that has a planner, for the gauges.
    pub fn census(&self) -> Vec<Census> {
        let (queue, standings) = (self.queue.lock(), self.standings.lock());
        let census = |Registered { declaration, .. }: &Registered| {
            let kind = declaration.kind();
            let resources = standings
                .iter()
                .filter(|(id, _)| id.kind == kind)
                .map(|(id, standing)| (id.key.clone(), standing.clone()));
            Census {
                kind,
                queued: queue.as_ref().map_or(0, |queue| queue.depth(kind)),
                resources: declaration.reports_status.then(|| resources.collect()),
                own_metrics: declaration.metrics.clone(),
            }
        };
        self.planners.iter().map(census).collect()
    }

    fn definition(&self, kind: &Kind) -> watch::Receiver<Definition> {
        self.definitions
            .get(kind)
            .cloned()
            .unwrap_or_else(|| watch::channel(Definition::Present(String::new(), None)).1)
    }

    /// Feeds every store that has no feed yet. A feed ends when its store is dropped.
    fn start_feeds(self: &Arc<Self>) {
        for (id, store) in &mut self.cache.lock().stores {
            for (namespace, feed) in store.feeds.iter_mut().filter(|(_, feed)| feed.task.is_none()) {
                let informer = Informer {
                    engine: self.clone(),
                    store: id.clone(),
                    watch: store.watch.clone(),
                    namespace: namespace.clone(),
                };
                let name = format!("the watch of {}", store.watch.kind.resource_name());
                feed.task = Some(AbortOnDropHandle::new(self.supervisor.spawn(name, informer.run())));
            }
        }
    }

    /// The way to the cache: it also queues whoever the change concerns.
    fn with_cache<T>(&self, work: impl FnOnce(&mut Cache) -> T) -> T {
        let mut cache = self.cache.lock();
        let result = work(&mut cache);
        let woken = cache.take_woken();
        drop(cache);
        if !woken.is_empty() {
            self.enqueue(woken, Priority::Fresh);
        }
        result
    }

    fn enqueue(&self, ids: impl IntoIterator<Item = Id>, priority: Priority) {
        if let Some(queue) = self.queue.lock().as_mut() {
            ids.into_iter().for_each(|id| queue.add(id, priority));
            self.queue_changed.notify_one();
        }
    }

    /// Caches the response to a write, so that no later plan sees what was there before it.
    fn remember(&self, kind: &'static Kind, response: Value) -> Option<Arc<Object>> {
        self.with_cache(|cache| cache.put(&StoreId::Declared(kind), response))
    }

    fn forget(&self, object: &Object) {
        self.with_cache(|cache| cache.remove(&StoreId::Declared(object.kind), &object.key, object.version));
    }

    /// Returns the object as it is now, if its kind is cached and it still exists.
    async fn edit(&self, object: &Object, patch: Value) -> Result<Option<Arc<Object>>, Problem> {
        match self.api.patch(object, "", patch).await {
            Ok(response) => Ok(self.with_cache(|cache| cache.refresh(object, response))),
            Err(error) if error.is_not_found() => {
                self.forget(object);
                Ok(None)
            }
            Err(error) => Err(error.problem(format_args!("update {}", object.id()))),
        }
    }

    async fn delete(&self, object: &Object) -> Result<(), Problem> {
        self.api.delete(object).await.map_err(|error| error.problem(format_args!("delete {}", object.id())))?;
        tracing::info!(object = %object.id(), "deleted");
        self.forget(object);
        Ok(())
    }
}
