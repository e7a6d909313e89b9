//! Probes one backend once, for the `probe` command.

use std::hash::Hash;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flotilla_core::{Observer, Publisher};
use tokio::time::{Instant, timeout};

use crate::probe::{self, Failure, Settings, Trace};
use crate::scheduler::{Cost, Owner, Scheduler};

/// It reports the result, and the time that the probe took.
pub struct SingleProbe {
    pub scheduler: Arc<Scheduler>,
    pub owner: Owner,
    pub settings: Arc<Settings>,
    pub backend: SocketAddr,
    pub name: Option<Arc<str>>,
}

impl Observer for SingleProbe {
    type Report = (Result<(), Failure>, Duration);

    fn identity(&self) -> impl Hash {
        self.backend
    }

    async fn run(self, publisher: Publisher<Self::Report>) {
        let Self {
            settings,
            backend,
            name,
            ..
        } = self;
        let (limit, bytes) = (settings.timeout, settings.expected_bytes());
        let work = move || {
            let (trace, started) = (Rc::<Trace>::default(), Instant::now());
            let probe = probe::run(settings.clone(), backend, name.clone(), trace.clone());
            async move {
                let result = timeout(limit, probe).await;
                (
                    result.unwrap_or_else(|_| Err(trace.timed_out())),
                    started.elapsed(),
                )
            }
        };
        // The probe's own timeout comes first, as only that knows the cause.
        let report = self
            .scheduler
            .run(self.owner, Cost { sockets: 1, bytes }, 2 * limit, work);
        publisher.publish(report.await.unwrap_or((Err(Failure::Ours), limit)));
    }
}
