//! The scheduler's loop, which hands due probes and look-ups to the executor.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::executor::{Attempt, Executor, Jobs};
use super::metrics::Metrics;
use super::shares::{Cost, Owner, Waiting};
use super::timetable::{BEAT, Subscriber, Target, Timetable};
use crate::probe::{Failure, Settings, Trace};

/// Each socket also takes a local port, and memory in the kernel.
const MAX_SOCKETS: usize = 4096;
/// How often the queues and the limit on descriptors are looked at.
const REVIEW: Duration = Duration::from_millis(250);

/// Makes the work of a one-off job, anew if it is evicted. It returns `None` once nobody waits for the job.
pub type Errand = Box<dyn Fn() -> Option<(Duration, Attempt)> + Send>;

pub enum Command {
    Claim(Owner, Arc<Settings>),
    Release(Owner),
    Subscribe(Owner, Subscriber),
    Assign(Owner, Vec<Target>),
    Run(Owner, Cost, Errand),
}

enum Job {
    Probe(IpAddr),
    Errand(Errand),
}

struct Work {
    timetable: Timetable,
    metrics: Arc<Metrics>,
}

impl Jobs<Job> for Work {
    fn start(
        &mut self,
        owner: Owner,
        waiting: &Waiting<Job>,
        trace: Rc<Trace>,
    ) -> Option<(Duration, Attempt)> {
        self.timetable.note_wait(owner.group, waiting.since);
        match &waiting.job {
            Job::Probe(address) => self.timetable.start(owner.group, *address, trace),
            Job::Errand(errand) => errand(),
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
        let (Job::Probe(address), Some(settings)) = (job, self.timetable.settings(owner.group))
        else {
            return;
        };
        self.metrics.record(
            settings.check.name(),
            result.as_ref().unwrap_or(&Err(Failure::Ours)),
            took,
        );
        if let Some(result) = result {
            self.timetable
                .end(owner.group, *address, result, trace, Instant::now() - took);
        }
    }
}

/// Returns only when no command can come any more.
pub async fn run(mut commands: UnboundedReceiver<Command>, metrics: Arc<Metrics>) {
    let (mut executor, mut work) = (
        Executor::new(),
        Work {
            timetable: Timetable::default(),
            metrics,
        },
    );
    let (mut review_at, mut publish_at) = (Instant::now(), Instant::now());
    while !commands.is_closed() {
        let timetable = &mut work.timetable;
        let (review, publish) = (
            timetable.has_late().then_some(review_at),
            timetable.has_news().then_some(publish_at),
        );
        let alarm = [timetable.next_due(), review, publish]
            .into_iter()
            .flatten()
            .min();
        let mut first = None;
        executor
            .wait(alarm, async { first = commands.recv().await })
            .await;
        while let Some(command) = first.take().or_else(|| commands.try_recv().ok()) {
            obey(command, timetable, &mut executor);
        }

        let now = Instant::now();
        if review_at <= now {
            review_at = now + REVIEW;
            executor.limit_sockets(socket_limit());
            executor
                .waiters()
                .for_each(|(group, since)| timetable.note_wait(group, since));
            timetable.forget_old_lateness(now);
        }
        while let Some((owner, address, cost)) = timetable.pop_due(now) {
            executor.submit(owner, Job::Probe(address), cost);
        }
        executor.turn(&mut work);
        work.metrics
            .in_flight
            .set(executor.in_flight().try_into().unwrap_or(i64::MAX));

        // A report lists all of a resource's addresses, so changes that come together are told together.
        if work.timetable.has_news() && publish_at <= now {
            publish_at = now + BEAT;
            work.timetable.publish();
        }
    }
}

fn obey(command: Command, timetable: &mut Timetable, executor: &mut Executor<Job>) {
    match command {
        Command::Claim(owner, settings) => timetable.claim(owner, settings),
        Command::Release(owner) => {
            if timetable.release(owner.group) {
                executor.retain(owner, |_| false);
            }
        }
        Command::Subscribe(owner, subscriber) => timetable.subscribe(owner.group, subscriber),
        Command::Assign(owner, targets) => {
            let gone = timetable.assign(owner.group, targets);
            executor.retain(
                owner,
                |job| !matches!(job, Job::Probe(address) if gone.contains(address)),
            );
        }
        Command::Run(owner, cost, errand) => executor.submit(owner, Job::Errand(errand), cost),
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
