//! Shares sockets and memory between namespaces, and within a namespace between its resources. The executor runs the jobs.
//!
//! One namespace may use nearly everything while no other needs it. A job can hang for as long as its timeout says, so
//! waiting for room would starve a newcomer. The newcomer therefore starts at once, and the largest holder loses its
//! youngest job.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use tokio::time::Instant;

/// The memory of all jobs in flight. A socket is priced in bytes too, so that this one sum bounds both.
pub const CAPACITY: usize = 32 << 20;
/// A large holder leaves this much free, so that a small one seldom has to evict another's job.
const HEADROOM: usize = CAPACITY / 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub namespace: u64,
    /// The probes of one resource, or its look-ups.
    pub group: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub sockets: usize,
    pub bytes: usize,
}

/// Jobs are numbered in the order in which they start.
pub type JobId = u64;

pub struct Waiting<J> {
    pub job: J,
    pub cost: Cost,
    pub since: Instant,
}

struct Group<J> {
    held: usize,
    running: BTreeMap<JobId, usize>,
    queue: VecDeque<Waiting<J>>,
}

struct Namespace<J> {
    held: usize,
    running: usize,
    groups: HashMap<u64, Group<J>>,
    /// The groups that hold something, by how much.
    holders: BTreeSet<(usize, u64)>,
    /// The groups with a queue. First is the one that holds least, and then the one that has waited longest.
    waiters: BTreeSet<(usize, Instant, u64)>,
}

pub struct Shares<J> {
    socket_price: usize,
    held: usize,
    running: usize,
    namespaces: HashMap<u64, Namespace<J>>,
    /// The namespaces that hold something, by how much.
    holders: BTreeSet<(usize, u64)>,
}

impl<J> Shares<J> {
    pub fn new() -> Self {
        Self {
            socket_price: CAPACITY,
            held: 0,
            running: 0,
            namespaces: HashMap::new(),
            holders: BTreeSet::new(),
        }
    }

    /// Returns whether the limit has changed, in which case the running jobs must be charged again.
    pub fn limit_sockets(&mut self, sockets: usize) -> bool {
        let price = CAPACITY.div_ceil(sockets.max(1));
        std::mem::replace(&mut self.socket_price, price) != price
    }

    pub fn enqueue(&mut self, owner: Owner, waiting: Waiting<J>) {
        self.edit(owner, |group| group.queue.push_back(waiting));
    }

    pub fn retain_waiting(&mut self, owner: Owner, is_wanted: impl Fn(&J) -> bool) {
        self.edit(owner, |group| {
            group.queue.retain(|waiting| is_wanted(&waiting.job))
        });
    }

    /// Takes the namespace's next job if it may start. Charging for it can overdraw the capacity: see [`Self::excess`].
    pub fn admit(&mut self, id: u64) -> Option<(Owner, Waiting<J>)> {
        let namespace = self.namespaces.get(&id)?;
        let &(held, _, group) = namespace.waiters.first()?;
        let weight = self.weight(namespace.groups.get(&group)?.queue.front()?.cost);
        // The margin is twice the weight, so that the holder that loses a job is still the larger and does not take the room back.
        let is_behind = |held: usize, holders: &BTreeSet<(usize, u64)>| {
            holders
                .last()
                .is_some_and(|(most, _)| held + 2 * weight <= *most)
        };
        let may_start = self.held + weight + held.min(HEADROOM) <= CAPACITY
            || is_behind(namespace.held, &self.holders)
            || is_behind(held, &namespace.holders)
            || (namespace.running == 0 && self.running > self.holders.len());
        let owner = Owner {
            namespace: id,
            group,
        };
        may_start.then(|| Some((owner, self.edit(owner, |group| group.queue.pop_front())?)))?
    }

    /// Sets what a running job holds.
    pub fn charge(&mut self, owner: Owner, job: JobId, cost: Cost) {
        let weight = self.weight(cost);
        self.edit(owner, |group| {
            group.held = group.held + weight - group.running.insert(job, weight).unwrap_or(0)
        });
    }

    pub fn release(&mut self, owner: Owner, job: JobId) {
        self.edit(owner, |group| {
            group.held -= group.running.remove(&job).unwrap_or(0)
        });
    }

    /// The job to evict while the capacity is exceeded. A namespace's only job is the last to be chosen.
    pub fn excess(&self) -> Option<JobId> {
        if self.held <= CAPACITY {
            return None;
        }
        let largest_first = || {
            self.holders
                .iter()
                .rev()
                .filter_map(|(_, id)| self.namespaces.get(id))
        };
        let namespace = largest_first()
            .find(|namespace| namespace.running > 1)
            .or_else(|| largest_first().next())?;
        let (_, group) = namespace.holders.last()?;
        namespace
            .groups
            .get(group)?
            .running
            .keys()
            .next_back()
            .copied()
    }

    pub fn running(&self, owner: Owner) -> Vec<JobId> {
        let group = self
            .namespaces
            .get(&owner.namespace)
            .and_then(|namespace| namespace.groups.get(&owner.group));
        group
            .into_iter()
            .flat_map(|group| group.running.keys().copied())
            .collect()
    }

    pub fn has_waiting(&self, namespace: u64) -> bool {
        self.namespaces
            .get(&namespace)
            .is_some_and(|namespace| !namespace.waiters.is_empty())
    }

    /// Each group that has a queue, and since when the first in it has waited.
    pub fn waiters(&self) -> impl Iterator<Item = (u64, Instant)> {
        self.namespaces
            .values()
            .flat_map(|namespace| &namespace.waiters)
            .map(|(_, since, group)| (*group, *since))
    }

    fn weight(&self, cost: Cost) -> usize {
        cost.bytes
            .max(cost.sockets * self.socket_price)
            .clamp(1, CAPACITY)
    }

    /// Changes a group, updates the sums and the sorted sets, and removes a group or namespace that has become empty.
    fn edit<T>(&mut self, owner: Owner, change: impl FnOnce(&mut Group<J>) -> T) -> T {
        let namespace = self
            .namespaces
            .entry(owner.namespace)
            .or_insert_with(|| Namespace {
                held: 0,
                running: 0,
                groups: HashMap::new(),
                holders: BTreeSet::new(),
                waiters: BTreeSet::new(),
            });
        let empty = || Group {
            held: 0,
            running: BTreeMap::new(),
            queue: VecDeque::new(),
        };
        let group = namespace.groups.entry(owner.group).or_insert_with(empty);
        let as_waiter = |group: &Group<J>| {
            group
                .queue
                .front()
                .map(|first| (group.held, first.since, owner.group))
        };

        self.holders.remove(&(namespace.held, owner.namespace));
        namespace.holders.remove(&(group.held, owner.group));
        if let Some(waiter) = as_waiter(group) {
            namespace.waiters.remove(&waiter);
        }
        let (held, running) = (group.held, group.running.len());
        let result = change(group);
        namespace.held = namespace.held + group.held - held;
        namespace.running = namespace.running + group.running.len() - running;
        self.held = self.held + group.held - held;
        self.running = self.running + group.running.len() - running;
        self.holders
            .extend((namespace.held > 0).then_some((namespace.held, owner.namespace)));
        namespace
            .holders
            .extend((group.held > 0).then_some((group.held, owner.group)));
        namespace.waiters.extend(as_waiter(group));

        if group.running.is_empty() && group.queue.is_empty() {
            namespace.groups.remove(&owner.group);
        }
        if namespace.groups.is_empty() {
            self.namespaces.remove(&owner.namespace);
        }
        result
    }
}
