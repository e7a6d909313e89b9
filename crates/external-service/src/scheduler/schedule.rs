//! When each address is next probed, and when a resource is told what its probes have found.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flotilla_core::Wake;
use tokio::time::Instant;

use super::job::Attempt;
use super::records::{Record, SharedRecords, Target};
use super::shares::{Cost, Owner};
use super::ticks::{Place, Ticks};
use crate::probe::{self, Failure, Readiness, ResultCounter, Settings, Trace};

/// A resource is woken this long after a change, so that probes which started together lead to one write.
pub const GATHERING: Duration = Duration::from_millis(25);
/// Probes count as late for at least this long, so that a load near the limit does not make the report flap.
const MIN_LATE_PERIOD: Duration = Duration::from_secs(60);

/// A resource that asks for probes.
pub struct Subscriber {
    pub settings: Arc<Settings>,
    /// A hash of the settings.
    pub settings_id: u64,
    pub records: SharedRecords,
    pub wake: Wake,
}

/// The probes of one resource.
struct Group {
    namespace: u64,
    subscriber: Subscriber,
    /// Its time in [`Schedule::due`].
    due: Option<Instant>,
    /// It is in [`Schedule::changed`].
    is_changed: bool,
}

#[derive(Default)]
pub struct Schedule {
    ticks: Ticks,
    /// The table has up to twice the room that it needs, so it holds only pointers.
    groups: HashMap<u64, Box<Group>>,
    /// The groups of a namespace that have the same settings share one copy. This has it, and the number of those groups.
    settings: HashMap<(u64, u64), (Arc<Settings>, usize)>,
    /// When each group next has an address to probe.
    due: BTreeSet<(Instant, u64)>,
    /// Until when each group counts as late.
    late: HashMap<u64, Instant>,
    /// When to wake each group that has changed, in that order.
    changed: VecDeque<(Instant, u64)>,
}

impl Schedule {
    pub fn add(&mut self, Owner { namespace, group }: Owner, mut subscriber: Subscriber) {
        let shared = self.settings.entry((namespace, subscriber.settings_id));
        let (settings, users) = shared.or_insert((subscriber.settings, 0));
        subscriber.settings = settings.clone();
        *users += 1;
        let new = Group {
            namespace,
            subscriber,
            due: None,
            is_changed: false,
        };
        self.groups.insert(group, Box::new(new));
    }

    pub fn remove(&mut self, id: u64) {
        let Some(group) = self.groups.remove(&id) else {
            return;
        };
        if let Some(due) = group.due {
            self.due.remove(&(due, id));
        }
        self.late.remove(&id);
        let key = (group.namespace, group.subscriber.settings_id);
        if let Entry::Occupied(mut shared) = self.settings.entry(key) {
            shared.get_mut().1 -= 1;
            if shared.get().1 == 0 {
                shared.remove();
            }
        }
    }

    /// Sets a group's addresses, and returns those that have left it. An address that stays keeps its counts and its schedule.
    pub fn assign(&mut self, id: u64, mut targets: Vec<Target>) -> BTreeSet<SocketAddr> {
        let Some(group) = self.groups.get(&id) else {
            return BTreeSet::new();
        };
        let (settings, now) = (&group.subscriber.settings, Instant::now());
        let mut records = group.subscriber.records.lock();
        let mut old: BTreeMap<_, _> = std::mem::take(&mut records.all)
            .into_iter()
            .map(|it| (it.address, it))
            .collect();
        targets.sort_by_key(|target| target.address);
        let count = targets.len();
        let record = |(index, target): (usize, Target)| {
            let Target {
                address,
                name,
                known,
                waited,
            } = target;
            if let Some(record) = old.remove(&address) {
                return Record { name, ..record };
            }
            let is_pending = known.readiness == Readiness::Pending;
            let is_new = is_pending || !known.is_confirmed;
            let place = Place {
                group: id,
                index,
                count,
            };
            let due = match (is_pending, is_new) {
                (true, _) => now + settings.initial_delay.saturating_sub(waited),
                (_, true) => now,
                _ => self.ticks.next(now, settings.period, place),
            };
            Record {
                address,
                name,
                counter: ResultCounter::new(known),
                due,
                is_submitted: false,
                is_new,
                bytes: settings.expected_bytes(),
            }
        };
        records.all = targets.into_iter().enumerate().map(record).collect();
        let is_awaited = std::mem::take(&mut records.is_awaited);
        drop(records);
        self.bring_forward(id, now);
        if is_awaited {
            self.note_change(id);
        }
        old.into_keys().collect()
    }

    /// When a probe is next due, or a resource is to be woken.
    pub fn next_alarm(&self) -> Option<Instant> {
        let firsts = self.due.first().into_iter().chain(self.changed.front());
        firsts.map(|(time, _)| *time).min()
    }

    /// Submits each probe that is due. Its address is not due again until the probe has [ended](Self::end).
    pub fn submit_due(&mut self, now: Instant, mut submit: impl FnMut(Owner, SocketAddr, Cost)) {
        while let Some(&(_, id)) = self.due.first().filter(|(due, _)| *due <= now) {
            self.due.pop_first();
            let Some(group) = self.groups.get_mut(&id) else {
                continue;
            };
            let owner = Owner {
                namespace: group.namespace,
                group: id,
            };
            let mut records = group.subscriber.records.lock();
            group.due = None;
            for record in records.all.iter_mut().filter(|it| !it.is_submitted) {
                if record.due <= now {
                    record.is_submitted = true;
                    submit(
                        owner,
                        record.address,
                        Cost {
                            sockets: 1,
                            bytes: record.bytes,
                        },
                    );
                } else if group.due.is_none_or(|due| record.due < due) {
                    group.due = Some(record.due);
                }
            }
            self.due.extend(group.due.map(|due| (due, id)));
        }
    }

    pub fn settings(&self, id: u64) -> Option<&Arc<Settings>> {
        Some(&self.groups.get(&id)?.subscriber.settings)
    }

    pub fn start(
        &self,
        id: u64,
        address: SocketAddr,
        trace: Rc<Trace>,
    ) -> Option<(Duration, Attempt)> {
        let Subscriber {
            settings, records, ..
        } = &self.groups.get(&id)?.subscriber;
        let records = records.lock();
        let name = records.all[records.position(address)?].name.clone();
        let attempt = probe::run(settings.clone(), address, name, trace);
        Some((settings.timeout, Box::pin(attempt)))
    }

    /// Counts the result of a probe, and schedules the next.
    pub fn end(
        &mut self,
        id: u64,
        address: SocketAddr,
        result: Result<(), Failure>,
        trace: &Trace,
        started: Instant,
    ) {
        let Some(group) = self.groups.get(&id) else {
            return;
        };
        let (settings, mut records) = (&group.subscriber.settings, group.subscriber.records.lock());
        let Some(index) = records.position(address) else {
            return;
        };
        let place = Place {
            group: id,
            index,
            count: records.all.len(),
        };
        let record = &mut records.all[index];
        let before = record.counter.result.clone();
        if result != Err(Failure::Ours) {
            record.counter.result.certificate_expiry = trace.certificate_expiry();
        }
        (record.bytes, record.is_submitted) = (trace.bytes(), false);
        record.counter.record(result, settings);
        // Probes that were missed are not made up for.
        let is_off_schedule =
            std::mem::take(&mut record.is_new) || record.due + settings.period < started;
        record.due = if is_off_schedule {
            self.ticks.next(started, settings.period, place)
        } else {
            record.due + settings.period
        };
        let (due, is_changed) = (record.due, record.counter.result != before);
        drop(records);
        self.bring_forward(id, due);
        if is_changed {
            self.note_change(id);
        }
    }

    /// Notes that a probe of this group has been waiting for its turn since then.
    pub fn note_wait(&mut self, id: u64, since: Instant) {
        let Some(period) = self.settings(id).map(|settings| settings.period) else {
            return;
        };
        if since.elapsed() > (period / 2).clamp(Duration::from_secs(1), Duration::from_secs(5)) {
            let until = Instant::now() + MIN_LATE_PERIOD.max(3 * period);
            if self.late.insert(id, until).is_none() {
                self.set_late(id, true);
            }
        }
    }

    pub fn has_late(&self) -> bool {
        !self.late.is_empty()
    }

    pub fn forget_old_lateness(&mut self, now: Instant) {
        for (id, _) in Vec::from_iter(self.late.extract_if(|_, until| *until <= now)) {
            self.set_late(id, false);
        }
    }

    /// Wakes the resources whose changes have been gathered.
    pub fn wake_changed(&mut self, now: Instant) {
        while let Some((_, id)) = self.changed.pop_front_if(|(time, _)| *time <= now) {
            if let Some(group) = self.groups.get_mut(&id) {
                group.is_changed = false;
                (group.subscriber.wake)();
            }
        }
    }

    /// Makes a group due no later than `time`.
    fn bring_forward(&mut self, id: u64, time: Instant) {
        let group = self.groups.get_mut(&id);
        if let Some(group) = group.filter(|group| group.due.is_none_or(|due| time < due)) {
            if let Some(later) = group.due.replace(time) {
                self.due.remove(&(later, id));
            }
            self.due.insert((time, id));
        }
    }

    fn set_late(&mut self, id: u64, is_late: bool) {
        if let Some(group) = self.groups.get(&id) {
            group.subscriber.records.lock().is_late = is_late;
            self.note_change(id);
        }
    }

    fn note_change(&mut self, id: u64) {
        if let Some(group) = self.groups.get_mut(&id).filter(|group| !group.is_changed) {
            group.is_changed = true;
            self.changed.push_back((Instant::now() + GATHERING, id));
        }
    }
}
