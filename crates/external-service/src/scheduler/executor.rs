//! Runs the jobs in flight. Namespaces take turns at the CPU, so a quiet one waits for one turn of each busy one and
//! not for all of their work.
//!
//! It also keeps the timeouts. A plain timeout would fire when this process was frozen or short of CPU, and withdraw
//! every address at once. So the time for which a job could have run and did not is given back to its backend.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{coop, yield_now};
use tokio::time::{Instant, sleep_until};

use super::shares::{Cost, JobId, Owner, Shares, Waiting};
use crate::probe::{Failure, Trace};

const TURN: Duration = Duration::from_millis(1);
/// While jobs are in flight we wake this often, to see whether we wake on time.
const HEARTBEAT: Duration = Duration::from_millis(50);
/// The ordinary imprecision of a timer.
const PUNCTUAL: Duration = Duration::from_millis(10);
/// An absence this long counts for silent backends too, as the network may have been frozen with us.
const FREEZE: Duration = Duration::from_millis(500);

pub type Attempt = Pin<Box<dyn Future<Output = Result<(), Failure>>>>;

/// What the jobs are for.
pub trait Jobs<J> {
    /// Returns the job's timeout and its work, or `None` if it is no longer wanted.
    fn start(
        &mut self,
        owner: Owner,
        waiting: &Waiting<J>,
        trace: Rc<Trace>,
    ) -> Option<(Duration, Attempt)>;

    /// Without a result, the job was ended to make room and will be started again.
    fn end(
        &mut self,
        owner: Owner,
        job: &J,
        result: Option<Result<(), Failure>>,
        trace: &Trace,
        took: Duration,
    );
}

struct Flight<J> {
    owner: Owner,
    job: J,
    cost: Cost,
    attempt: Attempt,
    trace: Rc<Trace>,
    waker: Waker,
    started: Instant,
    polled: Instant,
    /// Since when it has been waiting for the CPU.
    woken: Option<Instant>,
    timeout: Duration,
    lost: Duration,
}

impl<J> Flight<J> {
    fn deadline(&self) -> Instant {
        self.started + self.timeout + self.lost
    }
}

struct JobWaker(JobId, UnboundedSender<JobId>);

impl Wake for JobWaker {
    fn wake(self: Arc<Self>) {
        self.1.send(self.0).ok();
    }
}

pub struct Executor<J> {
    shares: Shares<J>,
    flights: HashMap<JobId, Flight<J>>,
    last_id: JobId,
    deadlines: BTreeSet<(Instant, JobId)>,
    wakes: (UnboundedSender<JobId>, UnboundedReceiver<JobId>),
    /// The namespaces that have work, in the order of their turns.
    turns: VecDeque<u64>,
    /// For each of those, its jobs that were woken.
    runnable: HashMap<u64, VecDeque<JobId>>,
    /// The namespaces that found no room.
    blocked: Vec<u64>,
    last_turn: Instant,
    /// All that the network had brought by then has been seen.
    heard_until: Instant,
}

impl<J> Executor<J> {
    pub fn new() -> Self {
        Self {
            shares: Shares::new(),
            flights: HashMap::new(),
            last_id: 0,
            deadlines: BTreeSet::new(),
            wakes: unbounded_channel(),
            turns: VecDeque::new(),
            runnable: HashMap::new(),
            blocked: Vec::new(),
            last_turn: Instant::now(),
            heard_until: Instant::now(),
        }
    }

    pub fn in_flight(&self) -> usize {
        self.flights.len()
    }

    /// Each group that has a queue, and since when the first in it has waited.
    pub fn waiters(&self) -> impl Iterator<Item = (u64, Instant)> {
        self.shares.waiters()
    }

    pub fn limit_sockets(&mut self, sockets: usize) {
        if self.shares.limit_sockets(sockets) {
            self.flights
                .iter()
                .for_each(|(id, flight)| self.shares.charge(flight.owner, *id, flight.cost));
            self.unblock();
        }
    }

    pub fn submit(&mut self, owner: Owner, job: J, cost: Cost) {
        self.shares.enqueue(
            owner,
            Waiting {
                job,
                cost,
                since: Instant::now(),
            },
        );
        self.give_turn(owner.namespace);
    }

    /// Drops the owner's other jobs, whether they wait or run.
    pub fn retain(&mut self, owner: Owner, is_wanted: impl Fn(&J) -> bool) {
        self.shares.retain_waiting(owner, &is_wanted);
        for id in self.shares.running(owner) {
            if self
                .flights
                .get(&id)
                .is_some_and(|flight| !is_wanted(&flight.job))
            {
                self.remove(id);
            }
        }
    }

    /// Returns when there is work, when `interruption` ends, or at `alarm`.
    pub async fn wait(&mut self, alarm: Option<Instant>, interruption: impl Future) {
        let (now, deadline) = (
            Instant::now(),
            self.deadlines.first().map(|(deadline, _)| *deadline),
        );
        let since = if !self.turns.is_empty() || deadline.is_some_and(|deadline| deadline <= now) {
            // The runtime looks at the sockets before it comes back.
            yield_now().await;
            self.heard_until = now;
            self.last_turn
        } else {
            let alarm = alarm
                .into_iter()
                .chain(deadline.map(|deadline| deadline.min(now + HEARTBEAT)))
                .min();
            // An alarm that was set for the past is no sign that we overslept.
            let alarm = alarm.map(|alarm| alarm.max(now));
            let woken = tokio::select! {
                woken = self.wakes.1.recv() => woken,
                _ = interruption => None,
                () = sleep_until(alarm.unwrap_or(now)), if alarm.is_some() => None,
            };
            // Whatever we overslept, here or in the last turn, is time lost.
            let on_time = alarm.map_or(Instant::now(), |alarm| alarm.min(Instant::now()));
            let since = if now - self.last_turn > PUNCTUAL {
                self.last_turn
            } else {
                on_time
            };
            woken.into_iter().for_each(|id| self.wake(id, since));
            since
        };
        self.last_turn = Instant::now();
        self.collect_wakes(since);
        if self.last_turn - since > FREEZE {
            Vec::from_iter(self.flights.keys().copied())
                .into_iter()
                .for_each(|id| self.wake(id, since));
        }
    }

    /// Works for about the length of one turn.
    pub fn turn(&mut self, jobs: &mut impl Jobs<J>) {
        self.expire(jobs);
        self.evict(jobs);
        let started = Instant::now();
        while may_go_on(started)
            && let Some(namespace) = self.turns.pop_front()
        {
            self.serve(namespace, jobs);
        }
    }

    /// A namespace's jobs in flight go first, so that it starts no more than it can serve.
    fn serve(&mut self, namespace: u64, jobs: &mut impl Jobs<J>) {
        let started = Instant::now();
        loop {
            let woken = self
                .runnable
                .get_mut(&namespace)
                .and_then(VecDeque::pop_front);
            if let Some(id) = woken {
                self.poll(id, jobs);
            } else if let Some((owner, waiting)) = self.shares.admit(namespace) {
                self.start(owner, waiting, jobs);
            } else {
                self.runnable.remove(&namespace);
                if self.shares.has_waiting(namespace) && !self.blocked.contains(&namespace) {
                    self.blocked.push(namespace);
                }
                return;
            }
            self.collect_wakes(Instant::now());
            if !may_go_on(started) {
                return self.turns.push_back(namespace);
            }
        }
    }

    fn start(&mut self, owner: Owner, waiting: Waiting<J>, jobs: &mut impl Jobs<J>) {
        let trace = Rc::<Trace>::default();
        let Some((timeout, attempt)) = jobs.start(owner, &waiting, trace.clone()) else {
            return;
        };
        self.last_id += 1;
        let (Waiting { job, cost, .. }, id, now) = (waiting, self.last_id, Instant::now());
        let waker = Arc::new(JobWaker(id, self.wakes.0.clone())).into();
        let (started, polled, woken, lost) = (now, now, None, Duration::ZERO);
        self.flights.insert(
            id,
            Flight {
                owner,
                job,
                cost,
                attempt,
                trace,
                waker,
                started,
                polled,
                woken,
                timeout,
                lost,
            },
        );
        self.shares.charge(owner, id, cost);
        self.evict(jobs);
        self.poll(id, jobs);
    }

    fn poll(&mut self, id: JobId, jobs: &mut impl Jobs<J>) {
        let Some(flight) = self.flights.get_mut(&id) else {
            return;
        };
        let poll = || {
            flight
                .attempt
                .as_mut()
                .poll(&mut Context::from_waker(&flight.waker))
        };
        let polled = catch_unwind(AssertUnwindSafe(poll)).unwrap_or_else(|_| {
            tracing::error!("a probe or a look-up panicked, and will be tried again");
            Poll::Ready(Err(Failure::Ours))
        });
        self.deadlines.remove(&(flight.deadline(), id));
        flight.polled = Instant::now();
        let delay = flight.polled - flight.woken.take().unwrap_or(flight.started);
        flight.lost += if delay > PUNCTUAL {
            delay
        } else {
            Duration::ZERO
        };
        match polled {
            Poll::Ready(result) => self.finish(id, result, jobs),
            // A backend that never stops sending is always awake, and so never found by `expire`.
            Poll::Pending if flight.deadline() + FREEZE < flight.polled => {
                self.finish(id, Err(timed_out()), jobs)
            }
            Poll::Pending => {
                self.deadlines.insert((flight.deadline(), id));
                if flight.trace.bytes() > flight.cost.bytes {
                    flight.cost.bytes = flight.trace.bytes();
                    self.shares.charge(flight.owner, id, flight.cost);
                    self.evict(jobs);
                }
            }
        }
    }

    fn expire(&mut self, jobs: &mut impl Jobs<J>) {
        while let Some(&(_, id)) = self
            .deadlines
            .first()
            .filter(|(deadline, _)| *deadline <= self.heard_until)
        {
            self.deadlines.pop_first();
            // One that was woken may have its answer. Polling it sets its deadline again.
            if self
                .flights
                .get(&id)
                .is_some_and(|flight| flight.woken.is_none())
            {
                self.finish(id, Err(timed_out()), jobs);
            }
        }
    }

    /// If we lost much time no failure counts, as the backend may well have hung up on a client that fell silent.
    fn finish(&mut self, id: JobId, result: Result<(), Failure>, jobs: &mut impl Jobs<J>) {
        let Some(flight) = self.remove(id) else {
            return;
        };
        let result = result.map_err(|failure| {
            if flight.lost > flight.timeout / 2 {
                Failure::Ours
            } else {
                failure
            }
        });
        jobs.end(
            flight.owner,
            &flight.job,
            Some(result),
            &flight.trace,
            flight.started.elapsed(),
        );
    }

    /// An evicted job queues at the cost that it had reached, so it does not start again until that is free.
    fn evict(&mut self, jobs: &mut impl Jobs<J>) {
        while let Some(flight) = self.shares.excess().and_then(|id| self.remove(id)) {
            jobs.end(
                flight.owner,
                &flight.job,
                None,
                &flight.trace,
                flight.started.elapsed(),
            );
            self.submit(flight.owner, flight.job, flight.cost);
        }
    }

    fn remove(&mut self, id: JobId) -> Option<Flight<J>> {
        let flight = self.flights.remove(&id)?;
        self.deadlines.remove(&(flight.deadline(), id));
        self.shares.release(flight.owner, id);
        self.unblock();
        Some(flight)
    }

    fn unblock(&mut self) {
        for namespace in std::mem::take(&mut self.blocked) {
            self.give_turn(namespace);
        }
    }

    fn collect_wakes(&mut self, since: Instant) {
        while let Ok(id) = self.wakes.1.try_recv() {
            self.wake(id, since);
        }
    }

    fn wake(&mut self, id: JobId, since: Instant) {
        let Some(flight) = self
            .flights
            .get_mut(&id)
            .filter(|flight| flight.woken.is_none())
        else {
            return;
        };
        flight.woken = Some(since.max(flight.polled));
        let namespace = flight.owner.namespace;
        self.give_turn(namespace).push_back(id);
    }

    fn give_turn(&mut self, namespace: u64) -> &mut VecDeque<JobId> {
        self.runnable.entry(namespace).or_insert_with(|| {
            self.turns.push_back(namespace);
            VecDeque::new()
        })
    }
}

/// Once the runtime's budget is spent, every socket would claim that it is not ready.
fn may_go_on(turn_started: Instant) -> bool {
    turn_started.elapsed() < TURN && coop::has_budget_remaining()
}

fn timed_out() -> Failure {
    "timed out".to_owned().into()
}
