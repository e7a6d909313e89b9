//! The one scheduler of probes and DNS look-ups. It bounds their sockets and memory, and shares those and the CPU fairly
//! between namespaces.
//!
//! It has a thread of its own, so that handshakes delay no pass and no `/healthz`, and a long plan delays no probe.

mod executor;
mod job;
mod metrics;
mod records;
mod schedule;
mod shares;
pub mod subscription;
#[cfg(test)]
mod tests;
mod ticks;
mod worker;

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flotilla_core::Object;
use prometheus::Registry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::mpsc::{self, UnboundedSender};

use self::metrics::Metrics;
pub use self::records::{ProbeResults, Target};
pub use self::shares::{Cost, Owner};
use self::worker::Command;

pub struct Scheduler {
    metrics: Arc<Metrics>,
    /// The hasher's keys are random, so nobody can choose a name that collides with another owner's.
    hasher: RandomState,
    /// The thread starts with the first command, as `render`, `diff` and a standby never send one.
    commands: OnceLock<UnboundedSender<Command>>,
}

impl Scheduler {
    pub fn new() -> prometheus::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            metrics: Metrics::new()?.into(),
            hasher: RandomState::new(),
            commands: OnceLock::new(),
        }))
    }

    pub fn registry(&self) -> Registry {
        self.metrics.registry.clone()
    }

    /// The owner to which one kind of a resource's work is charged.
    pub fn owner(&self, resource: &Object, work: impl Hash) -> Owner {
        Owner {
            namespace: self.hasher.hash_one(resource.namespace()),
            group: self.hasher.hash_one((&resource.uid, work)),
        }
    }

    /// Runs `work` when it is the owner's turn, and again if it is evicted. Returns `None` if it timed out or panicked.
    pub async fn run<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        owner: Owner,
        cost: Cost,
        timeout: Duration,
        work: impl Fn() -> F + Send + 'static,
    ) -> Option<T> {
        let (sender, mut receiver) = mpsc::channel(1);
        let task = move || {
            let (sender, work) = (
                Some(sender.clone()).filter(|sender| !sender.is_closed())?,
                work(),
            );
            let attempt = async move {
                sender.try_send(work.await).ok();
                Ok(())
            };
            Some((timeout, Box::pin(attempt) as job::Attempt))
        };
        self.send(Command::Run(owner, cost, Box::new(task)));
        receiver.recv().await
    }

    fn send(&self, command: Command) {
        // The receiver is dropped only when the process ends.
        self.commands
            .get_or_init(|| start(self.metrics.clone()))
            .send(command)
            .ok();
    }
}

/// The usual soft limit on descriptors is 1,024. If it cannot be raised, fewer probes run at once.
pub fn allow_many_sockets() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    )
    .ok();
}

fn start(metrics: Arc<Metrics>) -> UnboundedSender<Command> {
    let (sender, commands) = mpsc::unbounded_channel();
    let thread = std::thread::Builder::new()
        .name("probes".into())
        .spawn(move || {
            let work = || {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_io()
                    .enable_time()
                    .build();
                runtime
                    .unwrap_or_else(|error| fatal(error))
                    .block_on(worker::run(commands, metrics));
            };
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
                .unwrap_or_else(|_| fatal("it panicked"));
        });
    thread.unwrap_or_else(|error| fatal(error));
    sender
}

/// Without the scheduler every dead backend would stay ready. The next process goes on from the published state.
fn fatal(cause: impl std::fmt::Display) -> ! {
    tracing::error!(%cause, "the probe scheduler has stopped, so the controller exits");
    std::process::exit(1)
}
