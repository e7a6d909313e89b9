//! Holds the parts of a running controller, and one record for each resource.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::observers;
use super::queue::Priority;
use super::shared_queue::SharedQueue;
use crate::cache::Scope;
use crate::cluster::{Cluster, FORBIDDEN_AFTER, LiveWriter};
use crate::k8s::{Class, Health, Id, Object, Problem, reason};
use crate::planner::{Registered, Sample, Wake, planner_of};
use crate::reconcile::{Backoff, Reconciled, Reconciler, ResourceMemory, earlier};
use crate::telemetry::{KindMetrics, Metrics, ResourceMetrics};

/// A pass that is cut off loses nothing: the next one starts from what it had written.
const PASS_DEADLINE: Duration = Duration::from_secs(120);

pub(super) struct Manager {
    pub cluster: Cluster,
    pub planners: Vec<Registered>,
    pub queue: Arc<SharedQueue>,
    pub metrics: Arc<Metrics>,
    writer: LiveWriter,
    /// A pass takes its resource's record out, and puts it back when it ends.
    records: Mutex<HashMap<Id, Record>>,
    /// What the last pass of each resource found. A scrape must see this during a pass too.
    resource_metrics: Mutex<HashMap<Id, Arc<ResourceMetrics>>>,
}

#[derive(Default)]
struct Record {
    uid: Box<str>,
    memory: ResourceMemory,
    backoff: Backoff,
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
        let (records, resource_metrics) = Default::default();
        let manager = Arc::new(Self {
            cluster,
            planners,
            queue,
            metrics,
            writer,
            records,
            resource_metrics,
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
        let uid = resource
            .as_ref()
            .map(|resource| resource.uid.clone())
            .unwrap_or_default();
        let known = self
            .records
            .lock()
            .remove(id)
            .filter(|record| record.uid == uid);
        let mut record = known.unwrap_or_else(|| Record {
            uid,
            ..Record::default()
        });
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
            self.reconcile(id, resource, &mut record.memory, &mut planning_time),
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

        let retry_at = needs_retry.then(|| Instant::now() + record.backoff.next_delay());
        if !needs_retry {
            record.backoff = Backoff::default();
        }
        if exists || needs_retry {
            self.records.lock().insert(id.clone(), record);
        }
        if exists {
            self.metrics.record_pass(id.kind, class, started.elapsed());
        } else {
            self.resource_metrics.lock().remove(id);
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
        let wake: Wake = Arc::new(move || queue.add([woken.clone()], Priority::Fresh));
        let deadline = &self.cluster.shared.api.write_deadline;
        let spawn_observer = &observers::Tasks { wake, deadline };
        let measure = &|health: &Health, samples: &[Sample]| {
            let found = ResourceMetrics {
                unready: health.problem().map(|problem| problem.reason),
                samples: samples.to_vec(),
            };
            self.resource_metrics
                .lock()
                .insert(id.clone(), Arc::new(found));
        };
        let reconciler = Reconciler {
            clients: self.writer.clients(),
            planner,
            spawn_observer,
            measure,
            memory,
            planning_time,
        };
        reconciler.reconcile(id, resource).await
    }

    /// The state of each kind that has a planner, for the gauges.
    pub fn kind_metrics(&self) -> Vec<KindMetrics> {
        let by_resource = self.resource_metrics.lock();
        let of_planner = |Registered { declaration, .. }: &Registered| {
            let kind = declaration.kind();
            let resources = by_resource
                .iter()
                .filter(|(id, _)| id.kind == kind)
                .map(|(id, found)| (id.key.clone(), found.clone()));
            KindMetrics {
                kind,
                queued: self.queue.with(|queue| queue.depth(kind)).unwrap_or(0),
                resources: declaration.reports_status.then(|| resources.collect()),
                own_metrics: declaration.metrics.as_ref().map(|it| it.registry().clone()),
            }
        };
        self.planners.iter().map(of_planner).collect()
    }
}
