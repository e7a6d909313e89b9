//! The scheduler's loop, which hands due probes and look-ups to the executor.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::executor::Executor;
use super::job::{Attempt, Jobs};
use super::metrics::Metrics;
use super::records::Target;
use super::schedule::{Schedule, Subscriber};
use super::shares::{Cost, Owner, Waiting};
use crate::probe::{Failure, Trace};

/// Each socket also takes a local port, and memory in the kernel.
const MAX_SOCKETS: usize = 4096;
/// How often the loop checks the queues for late probes, and reads the limit on descriptors.
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_millis(250);

/// Makes the work of a one-off job, anew if it is evicted. It returns `None` once nobody waits for the job.
pub type Task = Box<dyn Fn() -> Option<(Duration, Attempt)> + Send>;

pub enum Command {
    Add(Owner, Subscriber, Vec<Target>),
    Remove(Owner),
    Assign(Owner, Vec<Target>),
    Run(Owner, Cost, Task),
}

enum Job {
    Probe(SocketAddr),
    Task(Task),
}

struct Work {
    schedule: Schedule,
    metrics: Arc<Metrics>,
}

impl Jobs<Job> for Work {
    fn start(
        &mut self,
        owner: Owner,
        waiting: &Waiting<Job>,
        trace: Rc<Trace>,
    ) -> Option<(Duration, Attempt)> {
        self.schedule.note_wait(owner.group, waiting.since);
        match &waiting.job {
            Job::Probe(address) => self.schedule.start(owner.group, *address, trace),
            Job::Task(task) => task(),
        }
    }

    fn end(
        &mut self,
        owner: Owner,
        job: &Job,
        result: Option<Result<(), Failure>>,
        trace: &Trace,
        took: Duration,
    ) {
        let (Job::Probe(address), Some(settings)) = (job, self.schedule.settings(owner.group))
        else {
            return;
        };
        self.metrics.record(
            settings.check.name(),
            result.as_ref().unwrap_or(&Err(Failure::Ours)),
            took,
        );
        if let Some(result) = result {
            self.schedule
                .end(owner.group, *address, result, trace, Instant::now() - took);
        }
    }
}

/// Returns only when no command can come any more.
pub async fn run(mut commands: UnboundedReceiver<Command>, metrics: Arc<Metrics>) {
    let (mut executor, mut work) = (
        Executor::new(),
        Work {
            schedule: Schedule::default(),
            metrics,
        },
    );
    let mut housekeeping_at = Instant::now();
    while !commands.is_closed() {
        let schedule = &mut work.schedule;
        let housekeeping = schedule.has_late().then_some(housekeeping_at);
        let alarm = schedule.next_alarm().into_iter().chain(housekeeping).min();
        let mut first = None;
        executor
            .wait(alarm, async { first = commands.recv().await })
            .await;
        while let Some(command) = first.take().or_else(|| commands.try_recv().ok()) {
            handle(command, schedule, &mut executor);
        }

        let now = Instant::now();
        if housekeeping_at <= now {
            housekeeping_at = now + HOUSEKEEPING_INTERVAL;
            executor.limit_sockets(socket_limit());
            executor
                .waiters()
                .for_each(|(group, since)| schedule.note_wait(group, since));
            schedule.forget_old_lateness(now);
        }
        schedule.submit_due(now, |owner, address, cost| {
            executor.submit(owner, Job::Probe(address), cost);
        });
        executor.turn(&mut work);
        work.metrics
            .in_flight
            .set(executor.in_flight().try_into().unwrap_or(i64::MAX));
        work.schedule.wake_changed(now);
    }
}

fn handle(command: Command, schedule: &mut Schedule, executor: &mut Executor<Job>) {
    match command {
        Command::Add(owner, subscriber, targets) => {
            schedule.add(owner, subscriber);
            schedule.assign(owner.group, targets);
        }
        Command::Remove(owner) => {
            schedule.remove(owner.group);
            executor.retain(owner, |_| false);
        }
        Command::Assign(owner, targets) => {
            let gone = schedule.assign(owner.group, targets);
            executor.retain(
                owner,
                |job| !matches!(job, Job::Probe(address) if gone.contains(address)),
            );
        }
        Command::Run(owner, cost, task) => executor.submit(owner, Job::Task(task), cost),
    }
}

/// Half of the descriptors. The rest are for watches, requests to the API server, and our own HTTP endpoints.
fn socket_limit() -> usize {
    let descriptors = getrlimit(Resource::Nofile)
        .current
        .and_then(|limit| usize::try_from(limit).ok());
    descriptors.map_or(MAX_SOCKETS, |descriptors| {
        (descriptors / 2).min(MAX_SOCKETS)
    })
}
