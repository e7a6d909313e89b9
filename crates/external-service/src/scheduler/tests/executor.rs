use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, advance, sleep};

use crate::probe::{Failure, Trace};
use crate::scheduler::executor::Executor;
use crate::scheduler::job::{Attempt, Jobs};
use crate::scheduler::shares::{CAPACITY, Cost, Owner, Waiting};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const QUIET: Owner = Owner {
    namespace: 0,
    group: 0,
};

#[derive(Clone, Copy)]
enum Backend {
    Answers,
    Hangs(Duration),
    /// Sends this many bytes, and then hangs.
    Stalls(usize),
    /// Is dead, and takes CPU for longer than a turn before that shows.
    Costs,
    Panics,
}

#[derive(Default)]
struct Log {
    running: BTreeMap<Owner, usize>,
    results: Vec<(Owner, Result<(), Failure>)>,
    evictions: usize,
}

impl Jobs<Backend> for Log {
    fn start(
        &mut self,
        owner: Owner,
        waiting: &Waiting<Backend>,
        trace: Rc<Trace>,
    ) -> Option<(Duration, Attempt)> {
        *self.running.entry(owner).or_default() += 1;
        Some(match waiting.job {
            Backend::Answers => (SECOND, Box::pin(async { Ok(()) })),
            Backend::Hangs(timeout) => (timeout, Box::pin(pending())),
            Backend::Stalls(bytes) => {
                let stall = async move {
                    sleep(SECOND).await;
                    trace.hold(bytes);
                    pending().await
                };
                (HOUR, Box::pin(stall))
            }
            Backend::Costs => {
                let work = |_: &mut std::task::Context<'_>| {
                    std::thread::sleep(Duration::from_millis(2));
                    Poll::Ready(Err("down".to_owned().into()))
                };
                (HOUR, Box::pin(poll_fn(work)))
            }
            Backend::Panics => (SECOND, Box::pin(async { panic!("a bug") })),
        })
    }

    fn end(
        &mut self,
        owner: Owner,
        _: &Backend,
        result: Option<Result<(), Failure>>,
        _: &Trace,
        _: Duration,
    ) {
        *self.running.entry(owner).or_default() -= 1;
        self.evictions += usize::from(result.is_none());
        self.results.extend(result.map(|result| (owner, result)));
    }
}

struct Harness {
    executor: Executor<Backend>,
    log: Log,
}

impl Harness {
    fn new(sockets: usize) -> Self {
        let mut executor = Executor::new();
        executor.limit_sockets(sockets);
        Self {
            executor,
            log: Log::default(),
        }
    }

    fn submit(&mut self, owner: Owner, count: usize, backend: Backend) {
        (0..count).for_each(|_| {
            self.executor.submit(
                owner,
                backend,
                Cost {
                    sockets: 1,
                    bytes: 0,
                },
            )
        });
    }

    async fn run_for(&mut self, period: Duration) {
        let end = Instant::now() + period;
        while Instant::now() < end {
            self.executor.wait(Some(end), pending::<()>()).await;
            self.executor.turn(&mut self.log);
        }
    }

    async fn next_result(&mut self, of: Owner) -> Result<(), Failure> {
        loop {
            if let Some(index) = self.log.results.iter().position(|(owner, _)| *owner == of) {
                return self.log.results.remove(index).1;
            }
            self.executor.wait(None, pending::<()>()).await;
            self.executor.turn(&mut self.log);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn greedy_namespaces_get_equal_shares_of_the_sockets_and_a_quiet_one_never_waits() {
    let mut harness = Harness::new(512);
    for namespace in 1..=32 {
        harness.submit(
            Owner {
                namespace,
                group: namespace,
            },
            1000,
            Backend::Hangs(HOUR),
        );
        harness.run_for(SECOND).await;
        assert!(
            (400..=512).contains(&harness.executor.in_flight()),
            "{}",
            harness.executor.in_flight()
        );
    }
    assert!(
        harness
            .log
            .running
            .values()
            .all(|share| (14..=18).contains(share)),
        "{:?}",
        harness.log.running
    );

    let (evictions, started) = (harness.log.evictions, Instant::now());
    for owner in [
        QUIET,
        Owner {
            namespace: 1,
            group: 100,
        },
    ]
    .repeat(20)
    {
        harness.submit(owner, 1, Backend::Answers);
        assert_eq!(harness.next_result(owner).await, Ok(()));
    }
    assert_eq!(started.elapsed(), Duration::ZERO);
    harness.run_for(SECOND).await;
    assert!(
        harness.log.evictions - evictions <= 2,
        "the greedy took the room back each time"
    );
}

#[tokio::test(start_paused = true)]
async fn all_that_waits_for_a_socket_runs_in_the_end() {
    let mut harness = Harness::new(16);
    (1..=40).for_each(|group| {
        harness.submit(
            Owner {
                namespace: group % 20,
                group,
            },
            5,
            Backend::Hangs(SECOND),
        )
    });
    harness.run_for(30 * SECOND).await;
    assert_eq!(
        (harness.log.results.len(), harness.executor.in_flight()),
        (200, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn jobs_that_grow_are_held_to_the_memory_and_do_not_start_again_and_again() {
    const BYTES: usize = 200 << 10;
    let mut harness = Harness::new(4096);
    harness.submit(
        Owner {
            namespace: 1,
            group: 1,
        },
        600,
        Backend::Stalls(BYTES),
    );
    harness.run_for(30 * SECOND).await;
    assert_eq!(harness.executor.in_flight(), CAPACITY / BYTES);
    assert!(harness.log.evictions < 2 * 600, "{}", harness.log.evictions);
}

#[tokio::test(start_paused = true)]
async fn a_lower_limit_on_sockets_applies_to_the_jobs_in_flight() {
    let mut harness = Harness::new(4096);
    harness.submit(QUIET, 1000, Backend::Hangs(HOUR));
    harness.run_for(SECOND).await;
    harness.executor.limit_sockets(512);
    harness.run_for(SECOND).await;
    assert_eq!(harness.executor.in_flight(), 512);
}

#[tokio::test]
async fn a_quiet_namespace_waits_for_one_turn_of_each_busy_one() {
    let mut harness = Harness::new(4096);
    (1..=3).for_each(|namespace| {
        harness.submit(
            Owner {
                namespace,
                group: namespace,
            },
            1000,
            Backend::Costs,
        )
    });
    harness.submit(QUIET, 1, Backend::Answers);
    assert_eq!(harness.next_result(QUIET).await, Ok(()));
    // The next round may have begun before we look.
    assert!(
        harness.log.results.len() <= 3 + 1,
        "{}",
        harness.log.results.len()
    );
}

#[tokio::test(start_paused = true)]
async fn a_hang_times_out_on_time_however_busy_we_are_unless_we_were_frozen() {
    let (mut harness, started) = (Harness::new(8), Instant::now());
    let timed_out = Err(Failure::Backend("timed out".into()));
    harness.submit(QUIET, 1, Backend::Hangs(SECOND));
    assert_eq!(harness.next_result(QUIET).await, timed_out);
    assert_eq!(started.elapsed(), SECOND);

    for (absence, expected) in [(SECOND / 4, timed_out), (30 * SECOND, Err(Failure::Ours))] {
        harness.submit(QUIET, 1, Backend::Hangs(SECOND));
        for _ in 0..3 {
            harness.run_for(SECOND / 100).await;
            advance(absence).await;
        }
        assert_eq!(harness.next_result(QUIET).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_neighbours_overdue_probe_is_not_taken_for_a_freeze() {
    let (mut harness, long_ago) = (Harness::new(8), Instant::now());
    harness.run_for(HOUR).await;
    harness.submit(QUIET, 1, Backend::Hangs(SECOND));
    harness.run_for(SECOND * 9 / 10).await;
    harness.executor.wait(Some(long_ago), pending::<()>()).await;
    harness.executor.turn(&mut harness.log);
    assert_eq!(
        harness.next_result(QUIET).await,
        Err(Failure::Backend("timed out".into()))
    );
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_panics_is_inconclusive_and_the_next_one_runs() {
    let mut harness = Harness::new(8);
    for (backend, expected) in [
        (Backend::Panics, Err(Failure::Ours)),
        (Backend::Answers, Ok(())),
    ] {
        harness.submit(QUIET, 1, backend);
        assert_eq!(harness.next_result(QUIET).await, expected);
    }
}
