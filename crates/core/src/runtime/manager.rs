//! Holds the parts of a running controller, and runs one pass with them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::observers;
use super::queue::Priority;
use super::records::Records;
use super::shared_queue::SharedQueue;
use crate::cache::Scope;
use crate::cluster::{Cluster, FORBIDDEN_AFTER, LiveWriter};
use crate::k8s::{Class, Health, Id, Object, Problem, reason};
use crate::planner::{Registered, Sample, Wake, planner_of};
use crate::reconcile::{Backoff, Reconciled, Reconciler, ResourceMemory, earlier};
use crate::telemetry::{KindMetrics, Metrics};

/// A pass that is cut off loses nothing: the next one starts from what it had written.
const PASS_DEADLINE: Duration = Duration::from_secs(120);

pub(super) struct Manager {
    pub cluster: Cluster,
    pub planners: Vec<Registered>,
    pub queue: Arc<SharedQueue>,
    pub metrics: Arc<Metrics>,
    writer: LiveWriter,
    records: Mutex<Records>,
}

impl Manager {
    /// Starts watching. Nothing is written until the scheduler runs.
    pub fn start(
        controller: &'static str,
        client: kube::Client,
        scope: Scope,
        planners: Vec<Registered>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let queue = Arc::new(SharedQueue::default());
        let woken = queue.clone();
        let wake = move |ids| woken.add(ids, Priority::Fresh);
        let cluster = Cluster::start(controller, client, scope, &planners, FORBIDDEN_AFTER, wake);
        let writer = LiveWriter::new(cluster.shared.clone(), metrics.clone());
        let manager = Arc::new(Self {
            cluster,
            planners,
            queue,
            metrics,
            writer,
            records: Mutex::default(),
        });
        manager.cluster.supervisor.spawn(
            "the watch of served versions".to_owned(),
            manager.clone().follow_served_versions(),
        );
        manager
    }

    /// A child's hash covers its `apiVersion`, so the next pass applies it as the new version.
    async fn follow_served_versions(self: Arc<Self>) {
        let mut changes = self.cluster.shared.api.served.changes();
        while changes.changed().await.is_ok() {
            let resources: Vec<Id> = self
                .cluster
                .shared
                .cache
                .with(|cache| cache.resources().collect());
            self.queue.add(resources, Priority::Fresh);
        }
    }

    /// Runs one pass. Returns when the resource wants its next, if no change comes first, and how long its plans took.
    pub async fn run_pass(&self, id: &Id) -> (Option<Instant>, Duration) {
        let started = Instant::now();
        let resource = self.cluster.shared.cache.get(id);
        let uid = resource.as_ref().map_or("", |resource| &resource.uid);
        let mut state = self.records.lock().take(id, uid);
        let (exists, mut planning_time) = (resource.is_some(), Duration::ZERO);

        let too_slow = |_| {
            Err(Problem::new(
                Class::Transient,
                reason::API_ERROR,
                "the pass did not end in time",
            ))
        };
        let result = timeout(
            PASS_DEADLINE,
            self.reconcile(id, resource, &mut state.memory, &mut planning_time),
        )
        .await
        .unwrap_or_else(too_slow);
        let Reconciled {
            class,
            requeue_at,
            needs_retry,
        } = result.unwrap_or_else(|problem| {
            if problem.is_warning() {
                tracing::warn!(resource = %id, reason = problem.reason, "{}", problem.message);
            }
            Reconciled {
                class: Some(problem.class),
                requeue_at: None,
                needs_retry: true,
            }
        });

        let retry_at = needs_retry.then(|| Instant::now() + state.backoff.next_delay());
        if !needs_retry {
            state.backoff = Backoff::default();
        }
        if exists {
            self.metrics.record_pass(id.kind, class, started.elapsed());
        } else {
            self.records.lock().forget(id);
        }
        if exists || needs_retry {
            self.records.lock().put_back(id, state);
        }
        self.cluster.end_pass(id);
        (earlier(requeue_at, retry_at), planning_time)
    }

    async fn reconcile(
        &self,
        id: &Id,
        resource: Option<Arc<Object>>,
        memory: &mut ResourceMemory,
        planning_time: &mut Duration,
    ) -> Result<Reconciled, Problem> {
        let Some(planner) = planner_of(&self.planners, id.kind) else {
            return Ok(Reconciled::default());
        };
        let (queue, woken) = (self.queue.clone(), id.clone());
        let wake: Wake = Arc::new(move || queue.add([woken.clone()], Priority::Urgent));
        let deadline = &self.cluster.shared.api.write_deadline;
        let spawner = &observers::Tasks { wake, deadline };
        let measure = &|health: &Health, samples: &[Sample]| {
            self.records.lock().measure(id, health, samples);
        };
        let is_holding_up = &|| self.queue.with(|queue| queue.is_holding_up(id)) == Some(true);
        let reconciler = Reconciler {
            clients: self.writer.clients(),
            planner,
            spawner,
            measure,
            is_holding_up,
            memory,
            planning_time,
        };
        reconciler.reconcile(id, resource).await
    }

    /// The state of each kind that has a planner, for the gauges.
    pub fn kind_metrics(&self) -> Vec<KindMetrics> {
        let records = self.records.lock();
        let of_planner = |Registered { declaration, .. }: &Registered| {
            let kind = declaration.kind();
            KindMetrics {
                kind,
                queued: self.queue.with(|queue| queue.depth(kind)).unwrap_or(0),
                resources: declaration.reports_status.then(|| records.metrics_of(kind)),
                own_metrics: declaration.metrics.as_ref().map(|it| it.registry().clone()),
            }
        };
        self.planners.iter().map(of_planner).collect()
    }
}
