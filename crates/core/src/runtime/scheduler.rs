//! The leader's loop, which runs passes side by side.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::manager::Manager;
use super::queue::Priority;
use super::shared_queue::SharedQueue;
use crate::cluster::Scan;
use crate::k8s::Id;

/// A safety net under the watches. It reads only the cache, so it costs no request.
const RESYNC: Duration = Duration::from_secs(600);
/// Leaves time to release the lease within a pod's default grace period of 30 s.
const DRAIN: Duration = Duration::from_secs(20);
const RETRY_AFTER_PANIC: Duration = Duration::from_secs(30);
const COSTLY_PLANNING: Duration = Duration::from_millis(5);
/// While other resources are queued, a costly plan waits up to this many times its own length.
const MAX_WAITS: u32 = 9;
const MAX_GIVING_WAY: Duration = Duration::from_secs(1);

/// Runs passes until `shutdown`, and then lets those in flight finish.
pub(super) async fn lead(manager: &Arc<Manager>, shutdown: &CancellationToken) {
    let Some(late_scans) = shutdown
        .run_until_cancelled(manager.cluster.prepare(&manager.planners))
        .await
    else {
        return;
    };
    manager.queue.open();
    // A new CRD may hold more of the status than the old one did, or accept a child that it refused.
    let resyncs = manager
        .cluster
        .shared
        .crds
        .values()
        .cloned()
        .map(|mut crd| async move {
            crd.mark_unchanged();
            while crd.changed().await.is_ok() {
                resync(manager);
            }
        });
    let scans = late_scans.into_iter().map(Scan::run_when_listed);
    let background = async {
        tokio::join!(
            join_all(resyncs),
            join_all(scans),
            std::future::pending::<()>()
        )
    };
    tokio::select! {
        () = run_passes(manager, shutdown) => {}
        _ = background => {}
    }
}

async fn run_passes(manager: &Arc<Manager>, shutdown: &CancellationToken) {
    let (queue, mut passes, mut resyncs) = (&manager.queue, JoinSet::new(), interval(RESYNC));
    while !shutdown.is_cancelled() {
        while let Some(id) = queue
            .with(|queue| queue.start_next(Instant::now()))
            .flatten()
        {
            passes.spawn(run_pass(manager.clone(), id));
        }
        let alarm = queue.with(|queue| queue.next_alarm()).flatten();
        tokio::select! {
            () = shutdown.cancelled() => {}
            () = queue.changed.notified() => {}
            () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
            _ = resyncs.tick() => resync(manager),
            Some(_) = passes.join_next() => {}
        }
    }
    if timeout(DRAIN, passes.join_all()).await.is_err() {
        tracing::warn!("stopping with passes unfinished");
    }
}

async fn run_pass(manager: Arc<Manager>, id: Id) {
    let ended = AssertUnwindSafe(manager.run_pass(&id)).catch_unwind().await;
    let (requeue_at, planning_time) =
        ended.unwrap_or_else(|_| (Some(Instant::now() + RETRY_AFTER_PANIC), Duration::ZERO));
    let queue = &manager.queue;
    queue.with(|queue| queue.vacate(&id));
    if planning_time > COSTLY_PLANNING {
        queue.changed.notify_one();
        timeout(MAX_GIVING_WAY, give_way(queue, planning_time))
            .await
            .ok();
    }
    queue.with(|queue| queue.finish(id, requeue_at));
    queue.changed.notify_one();
}

/// A plan that reads a whole fleet is woken by each node of it. Run back to back, it would starve their passes.
async fn give_way(queue: &SharedQueue, planning_time: Duration) {
    for _ in 0..MAX_WAITS {
        sleep(planning_time).await;
        if queue.with(|queue| queue.has_waiting()) != Some(true) {
            return;
        }
    }
}

fn resync(manager: &Manager) {
    let cache = &manager.cluster.shared.cache;
    let everything: Vec<Id> =
        cache.with(|cache| cache.resources().chain(cache.remote_owners()).collect());
    manager.queue.add(everything, Priority::Backlog);
}
