use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, advance, sleep};

use super::executor::{Attempt, Executor, Jobs};
use super::shares::{CAPACITY, Cost, Owner, Waiting};
use super::timetable::Timetable;
use crate::probe::{Failure, Settings, Trace};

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

struct Bench {
    executor: Executor<Backend>,
    log: Log,
}

impl Bench {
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
    let mut bench = Bench::new(512);
    for namespace in 1..=32 {
        bench.submit(
            Owner {
                namespace,
                group: namespace,
            },
            1000,
            Backend::Hangs(HOUR),
        );
        bench.run_for(SECOND).await;
        assert!(
            (400..=512).contains(&bench.executor.in_flight()),
            "{}",
            bench.executor.in_flight()
        );
    }
    assert!(
        bench
            .log
            .running
            .values()
            .all(|share| (14..=18).contains(share)),
        "{:?}",
        bench.log.running
    );

    let (evictions, started) = (bench.log.evictions, Instant::now());
    for owner in [
        QUIET,
        Owner {
            namespace: 1,
            group: 100,
        },
    ]
    .repeat(20)
    {
        bench.submit(owner, 1, Backend::Answers);
        assert_eq!(bench.next_result(owner).await, Ok(()));
    }
    assert_eq!(started.elapsed(), Duration::ZERO);
    bench.run_for(SECOND).await;
    assert!(
        bench.log.evictions - evictions <= 2,
        "the greedy took the room back each time"
    );
}

#[tokio::test(start_paused = true)]
async fn all_that_waits_for_a_socket_runs_in_the_end() {
    let mut bench = Bench::new(16);
    (1..=40).for_each(|group| {
        bench.submit(
            Owner {
                namespace: group % 20,
                group,
            },
            5,
            Backend::Hangs(SECOND),
        )
    });
    bench.run_for(30 * SECOND).await;
    assert_eq!(
        (bench.log.results.len(), bench.executor.in_flight()),
        (200, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn jobs_that_grow_are_held_to_the_memory_and_do_not_start_again_and_again() {
    const BYTES: usize = 200 << 10;
    let mut bench = Bench::new(4096);
    bench.submit(
        Owner {
            namespace: 1,
            group: 1,
        },
        600,
        Backend::Stalls(BYTES),
    );
    bench.run_for(30 * SECOND).await;
    assert_eq!(bench.executor.in_flight(), CAPACITY / BYTES);
    assert!(bench.log.evictions < 2 * 600, "{}", bench.log.evictions);
}

#[tokio::test(start_paused = true)]
async fn a_lower_limit_on_sockets_applies_to_the_jobs_in_flight() {
    let mut bench = Bench::new(4096);
    bench.submit(QUIET, 1000, Backend::Hangs(HOUR));
    bench.run_for(SECOND).await;
    bench.executor.limit_sockets(512);
    bench.run_for(SECOND).await;
    assert_eq!(bench.executor.in_flight(), 512);
}

#[tokio::test]
async fn a_quiet_namespace_waits_for_one_turn_of_each_busy_one() {
    let mut bench = Bench::new(4096);
    (1..=3).for_each(|namespace| {
        bench.submit(
            Owner {
                namespace,
                group: namespace,
            },
            1000,
            Backend::Costs,
        )
    });
    bench.submit(QUIET, 1, Backend::Answers);
    assert_eq!(bench.next_result(QUIET).await, Ok(()));
    // The next round may have begun before we look.
    assert!(
        bench.log.results.len() <= 3 + 1,
        "{}",
        bench.log.results.len()
    );
}

#[tokio::test(start_paused = true)]
async fn a_hang_times_out_on_time_however_busy_we_are_unless_we_were_frozen() {
    let (mut bench, started) = (Bench::new(8), Instant::now());
    let timed_out = Err(Failure::Backend("timed out".into()));
    bench.submit(QUIET, 1, Backend::Hangs(SECOND));
    assert_eq!(bench.next_result(QUIET).await, timed_out);
    assert_eq!(started.elapsed(), SECOND);

    for (absence, expected) in [(SECOND / 4, timed_out), (30 * SECOND, Err(Failure::Ours))] {
        bench.submit(QUIET, 1, Backend::Hangs(SECOND));
        for _ in 0..3 {
            bench.run_for(SECOND / 100).await;
            advance(absence).await;
        }
        assert_eq!(bench.next_result(QUIET).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_neighbours_overdue_probe_is_not_taken_for_a_freeze() {
    let (mut bench, long_ago) = (Bench::new(8), Instant::now());
    bench.run_for(HOUR).await;
    bench.submit(QUIET, 1, Backend::Hangs(SECOND));
    bench.run_for(SECOND * 9 / 10).await;
    bench.executor.wait(Some(long_ago), pending::<()>()).await;
    bench.executor.turn(&mut bench.log);
    assert_eq!(
        bench.next_result(QUIET).await,
        Err(Failure::Backend("timed out".into()))
    );
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_panics_is_inconclusive_and_the_next_one_runs() {
    let mut bench = Bench::new(8);
    for (backend, expected) in [
        (Backend::Panics, Err(Failure::Ours)),
        (Backend::Answers, Ok(())),
    ] {
        bench.submit(QUIET, 1, backend);
        assert_eq!(bench.next_result(QUIET).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn lateness_that_comes_and_goes_is_reported_once_and_ends_after_a_punctual_minute() {
    let probe = serde_json::from_value(json!({"tcpSocket": {"port": 1}})).unwrap();
    let (mut timetable, (sender, reports)) = (Timetable::default(), std::sync::mpsc::channel());
    timetable.claim(QUIET, Settings::new(&probe).unwrap().unwrap());
    timetable.subscribe(
        QUIET.group,
        Box::new(move |findings| sender.send(findings.is_late).unwrap()),
    );
    for wait in [1, 6, 1, 6, 1, 6, 1, 1, 1] {
        let since = Instant::now();
        advance(wait * SECOND).await;
        timetable.note_wait(QUIET.group, since);
        advance(20 * SECOND).await;
        timetable.forget_old_lateness(Instant::now());
        timetable.publish();
    }
    assert_eq!(Vec::from_iter(reports.try_iter()), [false, true, false]);
}
