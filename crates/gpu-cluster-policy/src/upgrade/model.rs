//! What the upgrade knows of a node, and what it decides for it.

use jiff::Timestamp;

use crate::driver::record::{Cordon, Record, Step};
use crate::driver::{Drift, DriverKind, DriverPod};

/// More would crowd the other nodes out of the message.
const MAX_NAMED_USERS: usize = 3;

#[derive(Clone, Debug)]
pub enum Driver {
    /// The node is not meant to run one of ours.
    Unwanted,
    Absent,
    /// It has a pod that we cannot compare with its DaemonSet yet.
    RevisionUnknown,
    Terminating,
    Present(DriverPod),
}

/// What would follow the node's driver pod.
#[derive(Clone, Debug, Default)]
pub struct Next {
    /// The node is to leave its DaemonSet, for another or for none.
    pub is_move: bool,
    /// The node is to have no driver after the move.
    pub is_removal: bool,
    /// The DaemonSets that it depends on are not about to change.
    pub is_settled: bool,
    /// Its DaemonSet is retired or gone, and so gives it no pod.
    pub is_cut_off: bool,
    /// Its pod has no DaemonSet, and so does not end when the node is fenced.
    pub is_orphaned: bool,
    /// Its DaemonSet is about to get another driver, and can wait for the node until then.
    pub changes_by: Option<Timestamp>,
    /// The digest of the pod that its DaemonSet makes now.
    pub present_digest: Option<String>,
    /// The digest of the pod that the node is to get.
    pub digest: Option<String>,
}

/// When an outdated driver is replaced or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpgradeStrategy {
    /// As the upgrade policy says, which may evict pods, or leave it to a person.
    Upgrade,
    /// A few idle nodes at a time, because virtual machines cannot be evicted as pods can, or because one of
    /// the two NVIDIADrivers between which the node moves allows no eviction.
    RollingWhenIdle,
    /// All idle nodes at once. The driver is to go or cannot work there, so no capacity is lost.
    AtOnceWhenIdle,
}

/// Someone else's pod on the node.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// In the form `namespace/name`.
    pub name: String,
    pub uses_gpu: bool,
    /// `waitForCompletion` selects it.
    pub is_awaited: bool,
    /// `drain` selects it.
    pub is_drained: bool,
    pub is_terminating: bool,
    /// Evicting it would achieve nothing, as for a DaemonSet's pod.
    pub is_bound_to_node: bool,
    pub has_controller: bool,
    pub has_empty_dir: bool,
    pub tolerates_cordon: bool,
    /// It was made after the step began, although the node was cordoned.
    pub came_after_cordon: bool,
    /// The disruption budget that forbids its eviction for now.
    pub budget: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// How many nodes it stands for, with itself. If that is more than one, its workloads are never read.
    pub count: usize,
    pub kind: DriverKind,
    pub record: Record,
    pub is_ready: bool,
    pub is_skipped: bool,
    /// What must change before a new driver pod could start there.
    pub blocker: Option<String>,
    pub driver: Driver,
    pub next: Next,
    pub strategy: UpgradeStrategy,
    /// Its validator is healthy, or it has opted out of one.
    pub is_validated: bool,
    /// The node's other pods or, while they are unknown, what we are waiting for.
    pub workloads: Result<Vec<Workload>, String>,
}

/// How many nodes these stand for.
pub fn count<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> usize {
    nodes.into_iter().map(|node| node.count).sum()
}

impl Node {
    pub fn pod(&self) -> Option<&DriverPod> {
        if let Driver::Present(pod) = &self.driver {
            Some(pod)
        } else {
            None
        }
    }

    pub fn drift(&self) -> Option<Drift> {
        self.pod().map(|pod| pod.drift)
    }

    pub fn is_covered(&self) -> bool {
        !matches!(self.driver, Driver::Unwanted)
    }

    pub fn is_outdated(&self) -> bool {
        self.drift().is_some_and(|drift| drift != Drift::None)
    }

    pub fn is_healthy(&self) -> bool {
        self.record.fence.is_none() && self.pod().is_some_and(|pod| pod.is_healthy)
    }

    /// Whether some decision depends on its other pods.
    pub fn needs_workloads(&self) -> bool {
        let is_vacant = matches!(self.driver, Driver::Absent | Driver::Terminating);
        self.record.step().needs_workloads()
            || self.record.fence.is_some()
            || (self.strategy != UpgradeStrategy::Upgrade && self.is_outdated())
            || (is_vacant && (self.next.is_move || self.next.changes_by.is_some()))
    }

    fn users(&self) -> impl Iterator<Item = &Workload> {
        self.workloads.iter().flatten().filter(|pod| pod.uses_gpu)
    }

    /// While its pods are unknown, a node is neither in use nor idle.
    pub fn is_in_use(&self) -> bool {
        self.users().next().is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.workloads.is_ok() && !self.is_in_use()
    }

    /// Completes "the node waits for".
    pub fn awaited_users(&self) -> String {
        let names: Vec<&str> = self.users().map(|pod| pod.name.as_str()).collect();
        let pods = match (&self.workloads, &names[..]) {
            (Err(awaited), _) => return awaited.clone(),
            (_, [name]) => format!("pod {name}"),
            _ if names.len() <= MAX_NAMED_USERS => format!("pods {}", names.join(", ")),
            _ => format!(
                "pods {} and {} more",
                names[..MAX_NAMED_USERS].join(", "),
                names.len() - MAX_NAMED_USERS
            ),
        };
        format!("{pods} to stop using its GPUs")
    }

    /// Whether the pod that a fenced node is to get has the driver that is already loaded.
    pub fn keeps_loaded_driver(&self) -> bool {
        self.record
            .fence
            .as_ref()
            .is_some_and(|fence| fence.loaded.is_some() && fence.loaded == self.next.digest)
    }

    /// It gets no driver until it is emptied.
    pub fn is_blocked(&self) -> bool {
        self.record.fence.is_some() && self.is_in_use() && !self.keeps_loaded_driver()
    }

    pub fn is_unavailable(&self) -> bool {
        self.record.holds_slot() || self.record.cordon != Cordon::None || !self.is_ready
    }

    pub fn needs_upgrade(&self) -> bool {
        self.is_outdated()
            || self.is_blocked()
            || self.record.is_requested
            || self.record.awaits_safe_load
    }

    /// Whether its driver is yet to change. `is_enabled` says whether upgrades are on.
    pub fn is_pending(&self, is_enabled: bool) -> bool {
        let is_queued = self.record.step() == Step::Required || self.needs_upgrade();
        let is_leaving = self.next.is_move || self.record.fence.is_some();
        self.is_covered() && (is_leaving || self.is_outdated() || (is_enabled && is_queued))
    }

    /// Whether GPU pods must leave first. Without a driver pod to compare, they must unless the loaded driver stays.
    pub fn needs_eviction(&self) -> bool {
        self.drift()
            .map_or(!self.keeps_loaded_driver(), |drift| drift == Drift::Driver)
            || self.record.is_requested
            || self.record.awaits_safe_load
    }
}

#[derive(Clone, Debug, Default)]
pub struct Decision {
    pub record: Record,
    /// The names of the workloads to evict.
    pub evictions: Vec<String>,
    /// The driver's pod should go. Whether and how it does is for the guard to say, in the fields below.
    pub asks_for_restart: bool,
    /// Completes "the node waits for".
    pub waits_for: Option<String>,
    pub requeue_at: Option<Timestamp>,
    pub deletes_pod: bool,
    /// The node goes to the DaemonSet that it should have, or to none.
    pub moves: bool,
    /// Its DaemonSet must go on making the driver that it makes now.
    pub holds_template: bool,
}
