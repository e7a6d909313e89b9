//! The leader's loop, which runs passes side by side.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::queue::{Priority, Queue};
use super::{Engine, pass};
use crate::object::Id;

/// A safety net under the watches. It reads only the cache, so it costs no request.
const RESYNC: Duration = Duration::from_secs(600);
/// Leaves time to release the lease within a pod's default grace period of 30 s.
const DRAIN: Duration = Duration::from_secs(20);
const RETRY_AFTER_PANIC: Duration = Duration::from_secs(30);
const COSTLY_PLANNING: Duration = Duration::from_millis(5);
/// How many times its own length a costly plan gives way to other resources.
const DEFERENCE: u32 = 9;
const LONGEST_REST: Duration = Duration::from_secs(1);

impl Engine {
    /// Runs passes until `shutdown`, and then lets those in flight finish.
    pub async fn lead(self: &Arc<Self>, shutdown: &CancellationToken) {
        let Some(late_scans) = shutdown.run_until_cancelled(self.prepare()).await else { return };
        *self.queue.lock() = Some(Queue::default());
        // A new CRD may hold more of the status than the old one did, or accept a child that it refused.
        let resyncs = self.definitions.values().cloned().map(|mut definition| async move {
            definition.mark_unchanged();
            while definition.changed().await.is_ok() {
                self.resync();
            }
        });
        let scans = late_scans.into_iter().map(|scan| self.scan_when_listed(scan));
        let background = async { tokio::join!(join_all(resyncs), join_all(scans), std::future::pending::<()>()) };
        tokio::select! {
            () = self.run_passes(shutdown) => {}
            _ = background => {}
        }
    }

    async fn run_passes(self: &Arc<Self>, shutdown: &CancellationToken) {
        let mut passes = JoinSet::new();
        let mut resync = interval(RESYNC);
        while !shutdown.is_cancelled() {
            while let Some(id) = self.with_queue(|queue| queue.start_next(Instant::now())) {
                passes.spawn(self.clone().run_pass(id));
            }
            let alarm = self.with_queue(|queue| queue.next_alarm());
            tokio::select! {
                () = shutdown.cancelled() => {}
                () = self.queue_changed.notified() => {}
                () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
                _ = resync.tick() => self.resync(),
                Some(_) = passes.join_next() => {}
            }
        }
        if timeout(DRAIN, passes.join_all()).await.is_err() {
            tracing::warn!("stopping with passes unfinished");
        }
    }

    async fn run_pass(self: Arc<Self>, id: Id) {
        let ended = AssertUnwindSafe(pass::run(&self, &id)).catch_unwind().await;
        let (wake_at, planning) = ended.unwrap_or_else(|_| (Some(Instant::now() + RETRY_AFTER_PANIC), Duration::ZERO));
        self.queue.lock().iter_mut().for_each(|queue| queue.vacate(&id));
        if planning > COSTLY_PLANNING {
            self.queue_changed.notify_one();
            timeout(LONGEST_REST, self.rest(planning)).await.ok();
        }
        self.finish(id, wake_at);
    }

    /// A plan that reads a whole fleet is woken by each node of it. Run back to back, it would starve their passes.
    async fn rest(&self, planning: Duration) {
        for _ in 0..DEFERENCE {
            sleep(planning).await;
            if !self.queue.lock().as_ref().is_some_and(Queue::has_waiting) {
                return;
            }
        }
    }

    fn finish(&self, id: Id, wake_at: Option<Instant>) {
        if let Some(queue) = self.queue.lock().as_mut() {
            queue.finish(id, wake_at);
            self.queue_changed.notify_one();
        }
    }

    fn resync(&self) {
        let everything: Vec<Id> = self.with_cache(|cache| cache.resources().chain(cache.remote_owners()).collect());
        self.enqueue(everything, Priority::Backlog);
    }

    fn with_queue<T>(&self, work: impl FnOnce(&mut Queue) -> Option<T>) -> Option<T> {
        self.queue.lock().as_mut().and_then(work)
    }
}
