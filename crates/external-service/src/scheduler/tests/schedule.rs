use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, advance};

use crate::probe::fixtures::settings;
use crate::probe::{Failure, ProbeResult, Readiness, Trace};
use crate::scheduler::records::{SharedRecords, Target};
use crate::scheduler::schedule::{GATHERING, Schedule, Subscriber};
use crate::scheduler::shares::Owner;
use crate::scheduler::ticks::TICK;

const SECOND: Duration = Duration::from_secs(1);
const PERIOD: Duration = Duration::from_secs(10);
const GROUP: u64 = 37;

#[derive(Default)]
struct Harness {
    schedule: Schedule,
    wakes: Arc<AtomicUsize>,
}

impl Harness {
    /// Adds a resource with this many new addresses.
    fn add(&mut self, namespace: u64, group: u64, count: u16) -> SharedRecords {
        let (records, wakes) = (SharedRecords::default(), self.wakes.clone());
        let subscriber = Subscriber {
            settings: settings(json!({"tcpSocket": {}, "failureThreshold": 1})),
            settings_id: 0,
            records: records.clone(),
            wake: Arc::new(move || _ = wakes.fetch_add(1, Ordering::Relaxed)),
        };
        self.schedule.add(Owner { namespace, group }, subscriber);
        self.schedule.assign(group, targets(count));
        records
    }

    fn due(&mut self) -> Vec<SocketAddr> {
        let mut due = Vec::new();
        (self.schedule).submit_due(Instant::now(), |_, address, _| due.push(address));
        due
    }

    fn end(&mut self, address: SocketAddr, result: Result<(), Failure>) {
        (self.schedule).end(GROUP, address, result, &Trace::default(), Instant::now());
    }

    /// Lets each probe pass. Returns the ports that were probed at each time.
    async fn run_for(&mut self, period: Duration) -> BTreeMap<Instant, Vec<u16>> {
        let (mut probed, end) = (BTreeMap::<_, Vec<_>>::new(), Instant::now() + period);
        while Instant::now() < end {
            advance(TICK).await;
            for address in self.due() {
                self.end(address, Ok(()));
                probed
                    .entry(Instant::now())
                    .or_default()
                    .push(address.port());
            }
            self.take_wakes();
        }
        probed
    }

    fn take_wakes(&mut self) -> usize {
        self.schedule.wake_changed(Instant::now());
        self.wakes.swap(0, Ordering::Relaxed)
    }
}

fn targets(count: u16) -> Vec<Target> {
    let target = |port| Target {
        address: ([192, 0, 2, 1], port).into(),
        name: None,
        known: ProbeResult::default(),
        waited: Duration::ZERO,
    };
    (0..count).map(target).collect()
}

#[tokio::test(start_paused = true)]
async fn a_few_addresses_are_probed_together_once_a_period_and_a_new_one_joins_them() {
    let mut harness = Harness::default();
    harness.add(0, GROUP, 2);
    assert_eq!(
        Vec::from_iter(harness.run_for(TICK).await.into_values()),
        [[0, 1]]
    );
    let before = harness.run_for(PERIOD).await;
    assert_eq!(Vec::from_iter(before.values()), [&[0, 1]]);

    harness.schedule.assign(GROUP, targets(3));
    assert_eq!(
        Vec::from_iter(harness.run_for(TICK).await.into_values()),
        [[2]]
    );
    let last = *before.keys().next().unwrap();
    let expected = [1, 2].map(|periods| (last + periods * PERIOD, vec![0, 1, 2]));
    assert_eq!(harness.run_for(2 * PERIOD).await, expected.into());
}

#[tokio::test(start_paused = true)]
async fn a_new_address_wakes_its_resource_only_if_a_plan_has_missed_its_record() {
    let mut harness = Harness::default();
    let records = harness.add(0, GROUP, 1);
    for (count, wakes) in [(1, 0), (2, 1), (2, 0)] {
        records.lock().results_for(&targets(count));
        harness.schedule.assign(GROUP, targets(count));
        advance(GATHERING).await;
        assert_eq!(harness.take_wakes(), wakes);
    }
}

#[tokio::test(start_paused = true)]
async fn many_addresses_are_spread_over_the_period() {
    let mut harness = Harness::default();
    harness.add(0, GROUP, 1000);
    harness.run_for(TICK).await;
    let sizes = Vec::from_iter(harness.run_for(PERIOD).await.values().map(Vec::len));
    assert_eq!(sizes.iter().sum::<usize>(), 1000);
    assert!(sizes.iter().all(|size| *size <= 16), "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn failures_that_come_close_together_wake_the_resource_once_and_one_that_hangs_delays_no_other()
 {
    let mut harness = Harness::default();
    let records = harness.add(0, GROUP, 3);
    let due = harness.due();
    for address in &due[..2] {
        assert_eq!(harness.take_wakes(), 0);
        harness.end(*address, Err("down".into()));
        advance(GATHERING / 2).await;
    }
    assert_eq!(harness.take_wakes(), 1);
    let results = records.lock().results();
    let failing = Readiness::Failing(Some("down".into()));
    assert_eq!(
        Vec::from_iter(due.iter().map(|it| &results.of(*it).unwrap().readiness)),
        [&failing, &failing, &Readiness::Pending]
    );
    advance(GATHERING).await;
    assert_eq!(harness.take_wakes(), 0);

    let probed = harness.run_for(2 * PERIOD).await;
    assert_eq!(Vec::from_iter(probed.into_values()), [[0, 1], [0, 1]]);
}

#[tokio::test(start_paused = true)]
async fn equal_settings_are_held_once_in_a_namespace_and_go_with_their_last_resource() {
    let mut harness = Harness::default();
    for (namespace, group) in [(0, 1), (0, 2), (1, 3)] {
        harness.add(namespace, group, 1);
    }
    let [first, second, foreign] =
        [1, 2, 3].map(|group| Arc::downgrade(harness.schedule.settings(group).unwrap()));
    assert!(first.ptr_eq(&second) && !first.ptr_eq(&foreign));
    (1..=3).for_each(|group| harness.schedule.remove(group));
    assert_eq!((first.strong_count(), foreign.strong_count()), (0, 0));
    assert_eq!(harness.schedule.next_alarm(), None);
}

#[tokio::test(start_paused = true)]
async fn lateness_that_comes_and_goes_is_reported_once_and_ends_after_a_punctual_minute() {
    let (mut harness, mut reports) = (Harness::default(), Vec::new());
    let records = harness.add(0, GROUP, 1);
    for wait in [1, 6, 1, 6, 1, 6, 1, 1, 1] {
        let since = Instant::now();
        advance(wait * SECOND).await;
        harness.schedule.note_wait(GROUP, since);
        advance(20 * SECOND).await;
        harness.schedule.forget_old_lateness(Instant::now());
        advance(GATHERING).await;
        reports.extend((harness.take_wakes() > 0).then(|| records.lock().is_late));
    }
    assert_eq!(reports, [true, false]);
}
