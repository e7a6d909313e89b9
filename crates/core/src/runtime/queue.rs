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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// The start-up list and resyncs, which most likely need nothing.
    Backlog,
    Fresh,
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

/// The resources of one priority.
#[derive(Default)]
struct RoundRobin {
    turns: VecDeque<Arc<str>>,
    waiting: HashMap<Arc<str>, VecDeque<Id>>,
}

impl RoundRobin {
    fn push(&mut self, id: Id) {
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
        let id = waiting.pop_front();
        if waiting.is_empty() {
            self.waiting.remove(&namespace);
        } else {
            self.turns.push_back(namespace);
        }
        id
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    fresh: RoundRobin,
    backlog: RoundRobin,
    /// The namespace of each pass that holds a place.
    places: Vec<Arc<str>>,
    queued: HashMap<Id, Priority>,
    /// The resources that are in a pass, each with whether it was woken again meanwhile.
    running: HashMap<Id, bool>,
    alarms: BTreeSet<(Instant, Id)>,
    alarm_of: HashMap<Id, Instant>,
}

impl Queue {
    pub fn add(&mut self, id: Id, priority: Priority) {
        if let Some(woken) = self.running.get_mut(&id) {
            *woken = true;
        } else if self.queued.get(&id).is_none_or(|queued| *queued < priority) {
            // A promoted resource stays in the backlog too, and is skipped there.
            self.queued.insert(id.clone(), priority);
            if priority == Priority::Fresh {
                &mut self.fresh
            } else {
                &mut self.backlog
            }
            .push(id);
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
        loop {
            let in_use = Some(self.places.len()).filter(|in_use| *in_use < MAX_PASSES)?;
            let has_room = |namespace: &str| {
                let own = self
                    .places
                    .iter()
                    .filter(|place| ***place == *namespace)
                    .count();
                own == 0 || own + in_use < SHARED_PASSES
            };
            let id = self
                .fresh
                .pop(has_room)
                .or_else(|| self.backlog.pop(has_room))?;
            if self.queued.remove(&id).is_some() {
                self.clear_alarm(&id);
                self.running.insert(id.clone(), false);
                self.places.push(tenant(&id));
                return Some(id);
            }
        }
    }

    /// Frees the place of a pass that has ended. Its resource gets no other until it has [finished](Self::finish).
    pub fn vacate(&mut self, id: &Id) {
        let tenant = tenant(id);
        if let Some(place) = self.places.iter().position(|holder| *holder == tenant) {
            self.places.swap_remove(place);
        }
    }

    pub fn finish(&mut self, id: Id, requeue_at: Option<Instant>) {
        if self.running.remove(&id) == Some(true) {
            self.add(id, Priority::Fresh);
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
    fn namespaces_whose_passes_never_end_leave_room_for_another() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let mut started = |namespace: usize, resources: usize| {
            for name in 0..resources {
                let key = Key::new(&namespace.to_string(), &name.to_string());
                queue.add(
                    Id {
                        kind: kind::POD,
                        key,
                    },
                    Priority::Fresh,
                );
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
            queue.add(
                Id {
                    kind: kind::POD,
                    key: Key::new(namespace, name),
                },
                Priority::Fresh,
            );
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
