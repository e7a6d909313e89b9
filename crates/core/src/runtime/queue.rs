//! Which resource to plan next. A resource is queued once however often it is woken, and never has two passes at a time.
//!
//! Namespaces take turns, and none can have all the passes, so one whose requests hang delays no other.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

use crate::k8s::{Id, Kind};

/// A namespace may run as many passes as it leaves free of these: 16 if it is alone, 8 for the next, and so on.
const SHARED_PASSES: usize = 32;
/// Beyond the shared ones, each namespace can still have one pass, up to this many in all.
const MAX_PASSES: usize = 96;
/// After this many urgent passes one other may overtake them, so that backends which flap cannot hold up every edit.
const MAX_URGENT_STREAK: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// The start-up list and resyncs, which most likely need nothing.
    Backlog,
    Fresh,
    /// An observer has news, such as of a backend that has died.
    Urgent,
}

/// Whose share a pass counts against. A kind without namespaces is like one of its own, so that Nodes whose writes hang do
/// not hold up the policy. No namespace has a capital in its name.
fn tenant(id: &Id) -> Arc<str> {
    if id.kind.namespaced {
        id.key.namespace.clone()
    } else {
        id.kind.name.into()
    }
}

/// Whether `tenant` may start a pass beside those that hold `places`.
fn has_room<'a>(tenant: &str, places: impl Iterator<Item = &'a Arc<str>>) -> bool {
    let (own, in_use) = places.fold((0, 0), |(own, in_use), holder| {
        (own + usize::from(**holder == *tenant), in_use + 1)
    });
    in_use < MAX_PASSES && (own == 0 || own + in_use < SHARED_PASSES)
}

/// The resources of one priority.
#[derive(Default)]
struct RoundRobin {
    turns: VecDeque<Arc<str>>,
    waiting: HashMap<Arc<str>, VecDeque<Id>>,
    members: BTreeSet<Id>,
}

impl RoundRobin {
    /// A resource that is still in the line keeps its place, so one that is promoted again and again cannot lengthen it.
    fn push(&mut self, id: Id) {
        if !self.members.insert(id.clone()) {
            return;
        }
        let waiting = self.waiting.entry(tenant(&id)).or_default();
        if waiting.is_empty() {
            self.turns.push_back(tenant(&id));
        }
        waiting.push_back(id);
    }

    fn pop(&mut self, has_room: impl Fn(&str) -> bool) -> Option<Id> {
        let namespace = self.turns.remove(
            self.turns
                .iter()
                .position(|namespace| has_room(namespace))?,
        )?;
        let waiting = self.waiting.get_mut(&namespace)?;
        let id = waiting.pop_front()?;
        self.members.remove(&id);
        if waiting.is_empty() {
            self.waiting.remove(&namespace);
        } else {
            self.turns.push_back(namespace);
        }
        Some(id)
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    urgent: RoundRobin,
    urgent_streak: u32,
    fresh: RoundRobin,
    backlog: RoundRobin,
    /// The namespace of each pass that holds a place.
    places: Vec<Arc<str>>,
    queued: HashMap<Id, Priority>,
    /// The resources that are in a pass, each with the priority of its next if it was woken again meanwhile.
    running: HashMap<Id, Option<Priority>>,
    alarms: BTreeSet<(Instant, Id)>,
    alarm_of: HashMap<Id, Instant>,
}

impl Queue {
    pub fn add(&mut self, id: Id, priority: Priority) {
        if let Some(woken) = self.running.get_mut(&id) {
            *woken = (*woken).max(Some(priority.max(Priority::Fresh)));
        } else if self.queued.get(&id).is_none_or(|queued| *queued < priority) {
            // A promoted resource stays in its old line too, and is skipped there.
            self.queued.insert(id.clone(), priority);
            match priority {
                Priority::Urgent => self.urgent.push(id),
                Priority::Fresh => self.fresh.push(id),
                Priority::Backlog => self.backlog.push(id),
            }
        }
    }

    pub fn start_next(&mut self, now: Instant) -> Option<Id> {
        while let Some((_, id)) = self
            .alarms
            .first()
            .filter(|(time, _)| *time <= now)
            .cloned()
        {
            self.clear_alarm(&id);
            self.add(id, Priority::Fresh);
        }
        // With every place taken, each waiting tenant would be asked in vain.
        while self.places.len() < MAX_PASSES {
            let has_room = |tenant: &str| has_room(tenant, self.places.iter());
            let mut lines = [
                (Priority::Urgent, &mut self.urgent),
                (Priority::Fresh, &mut self.fresh),
                (Priority::Backlog, &mut self.backlog),
            ];
            if self.urgent_streak >= MAX_URGENT_STREAK {
                lines.rotate_left(1);
            }
            let (priority, id) = lines
                .into_iter()
                .find_map(|(priority, line)| Some((priority, line.pop(has_room)?)))?;
            if self.queued.get(&id) == Some(&priority) {
                // A pass whose place no urgent one could have had must not use up the turn of those that are held up.
                if priority == Priority::Urgent {
                    self.urgent_streak = self.urgent_streak.saturating_add(1);
                } else if self.urgent.turns.iter().any(|tenant| has_room(tenant)) {
                    self.urgent_streak = 0;
                }
                self.queued.remove(&id);
                self.clear_alarm(&id);
                self.running.insert(id.clone(), None);
                self.places.push(tenant(&id));
                return Some(id);
            }
        }
        None
    }

    /// Whether an urgent pass could start if that of `id` ended.
    pub fn is_holding_up(&self, id: &Id) -> bool {
        let own = tenant(id);
        let own = self.places.iter().position(|holder| *holder == own);
        let others = || {
            let places = self.places.iter().enumerate();
            places.filter_map(move |(index, holder)| (Some(index) != own).then_some(holder))
        };
        (self.urgent.turns.iter()).any(|tenant| has_room(tenant, others()))
    }

    /// Frees the place of a pass that has ended. Its resource gets no other until it has [finished](Self::finish).
    pub fn vacate(&mut self, id: &Id) {
        let tenant = tenant(id);
        if let Some(place) = self.places.iter().position(|holder| *holder == tenant) {
            self.places.swap_remove(place);
        }
    }

    pub fn finish(&mut self, id: Id, requeue_at: Option<Instant>) {
        if let Some(priority) = self.running.remove(&id).flatten() {
            self.add(id, priority);
        } else if let Some(time) = requeue_at {
            self.alarm_of.insert(id.clone(), time);
            self.alarms.insert((time, id));
        }
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(time, _)| *time)
    }

    pub fn has_waiting(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Counts the queued resources of `kind`. Those in a pass count too, so that 0 means that nothing is left to do.
    pub fn depth(&self, kind: &Kind) -> usize {
        self.queued
            .keys()
            .chain(self.running.keys())
            .filter(|id| id.kind == kind)
            .count()
    }

    fn clear_alarm(&mut self, id: &Id) {
        if let Some(time) = self.alarm_of.remove(id) {
            self.alarms.remove(&(time, id.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::k8s::{Key, kind};

    fn id(name: &str) -> Id {
        Id {
            kind: kind::NODE,
            key: Key::new("", name),
        }
    }

    fn namespaced(namespace: &str, name: &str) -> Id {
        Id {
            kind: kind::POD,
            key: Key::new(namespace, name),
        }
    }

    fn drain(queue: &mut Queue, now: Instant) -> Vec<String> {
        std::iter::from_fn(|| queue.start_next(now))
            .map(|id| id.key.to_string())
            .collect()
    }

    #[test]
    fn fresh_changes_go_before_the_backlog_and_nothing_runs_twice() {
        let mut queue = Queue::default();
        for name in ["a", "b", "c"] {
            queue.add(id(name), Priority::Backlog);
        }
        for name in ["c", "d", "c"] {
            queue.add(id(name), Priority::Fresh);
        }
        assert_eq!(drain(&mut queue, Instant::now()), ["c", "d", "a", "b"]);
    }

    #[test]
    fn urgent_passes_go_first_and_cannot_starve_the_others() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        queue.add(id("edited"), Priority::Fresh);
        (0..100).for_each(|name| queue.add(id(&name.to_string()), Priority::Urgent));
        let order = std::iter::from_fn(|| {
            let next = queue.start_next(now)?;
            queue.vacate(&next);
            Some(next)
        });
        let edited = order.take_while(|next| *next != id("edited")).count();
        assert_eq!(edited, MAX_URGENT_STREAK as usize);
    }

    #[test]
    fn the_passes_of_another_namespace_do_not_use_up_the_turn_of_an_edit() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let other = namespaced("other", "a");
        queue.add(id("edited"), Priority::Fresh);
        (0..100).for_each(|name| queue.add(id(&name.to_string()), Priority::Urgent));
        let mut started = drain(&mut queue, now);
        for _ in 0..MAX_URGENT_STREAK {
            queue.add(other.clone(), Priority::Fresh);
            assert_eq!(drain(&mut queue, now), ["other/a"]);
            queue.vacate(&other);
            queue.finish(other.clone(), None);
            queue.vacate(&id("0"));
            started.extend(drain(&mut queue, now));
        }
        assert!(started.contains(&"edited".to_owned()));
    }

    #[test]
    fn a_resource_that_is_promoted_again_and_again_is_in_its_old_line_once() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        for _ in 0..10 {
            queue.add(id("a"), Priority::Fresh);
            queue.add(id("a"), Priority::Urgent);
            assert_eq!(queue.start_next(now), Some(id("a")));
            queue.vacate(&id("a"));
            queue.finish(id("a"), None);
        }
        assert_eq!(queue.fresh.waiting.values().flatten().count(), 1);
        queue.add(id("a"), Priority::Fresh);
        assert_eq!(drain(&mut queue, now), ["a"]);
    }

    #[test]
    fn a_pass_holds_up_only_the_urgent_passes_that_could_have_its_place() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let other = namespaced("other", "a");
        (0..17).for_each(|name| queue.add(id(&name.to_string()), Priority::Fresh));
        assert_eq!(drain(&mut queue, now).len(), 16);
        assert!(!queue.is_holding_up(&id("0")));
        queue.add(id("16"), Priority::Urgent);
        assert!(queue.is_holding_up(&id("0")));
        queue.add(other.clone(), Priority::Fresh);
        assert_eq!(drain(&mut queue, now), ["other/a"]);
        assert!(!queue.is_holding_up(&other));
    }

    #[test]
    fn namespaces_whose_passes_never_end_leave_room_for_another() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let mut started = |namespace: usize, resources: usize| {
            for name in 0..resources {
                let id = namespaced(&namespace.to_string(), &name.to_string());
                queue.add(id, Priority::Fresh);
            }
            drain(&mut queue, now).len()
        };
        assert_eq!(
            [0, 1, 2].map(|namespace| started(namespace, 64)),
            [16, 8, 4]
        );
        assert!((3..40).all(|namespace| started(namespace, 64) > 0));
    }

    #[test]
    fn one_kind_without_namespaces_leaves_room_for_another() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        (0..64).for_each(|node| queue.add(id(&node.to_string()), Priority::Fresh));
        assert_eq!(drain(&mut queue, now).len(), 16);
        queue.add(
            Id {
                kind: kind::RUNTIME_CLASS,
                key: Key::new("", "a"),
            },
            Priority::Fresh,
        );
        assert_eq!(drain(&mut queue, now), ["a"]);
    }

    #[test]
    fn namespaces_take_turns() {
        let mut queue = Queue::default();
        for (namespace, name) in [("a", "1"), ("a", "2"), ("a", "3"), ("b", "1")] {
            queue.add(namespaced(namespace, name), Priority::Fresh);
        }
        assert_eq!(
            drain(&mut queue, Instant::now()),
            ["a/1", "b/1", "a/2", "a/3"]
        );
    }

    #[test]
    fn a_change_during_a_pass_gets_another_pass_after_it() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        queue.add(id("a"), Priority::Fresh);
        assert_eq!(drain(&mut queue, now), ["a"]);
        queue.add(id("a"), Priority::Fresh);
        assert!(drain(&mut queue, now).is_empty());
        queue.finish(id("a"), None);
        assert_eq!(drain(&mut queue, now), ["a"]);
    }

    #[test]
    fn an_alarm_rings_once_and_not_early() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let later = now + Duration::from_secs(5);
        queue.finish(id("a"), Some(later));
        assert!(drain(&mut queue, now).is_empty());
        assert_eq!(drain(&mut queue, later), ["a"]);
        assert_eq!(queue.next_alarm(), None);
    }
}
