//! How far a node's upgrade has come. [`marks`](super::marks) stores it on the node.

use jiff::Timestamp;

/// In the order that a node goes through them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Done,
    Required,
    Cordon,
    AwaitJobs,
    Evict,
    Drain,
    Restart,
    Validate,
    Uncordon,
    Failed,
}

impl Step {
    pub fn is_under_way(self) -> bool {
        self > Self::Required
    }

    /// Whether the step depends on the node's other pods. They are watched only in these steps, on a cordoned node.
    pub fn needs_workloads(self) -> bool {
        (Self::AwaitJobs..=Self::Restart).contains(&self)
    }

    pub fn is_emptying(self) -> bool {
        (Self::Cordon..=Self::Drain).contains(&self)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cordon {
    #[default]
    None,
    Ours,
    Theirs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The old driver is still in place.
    Eviction(String),
    /// The new one does not work.
    Driver(String),
}

/// A paused deploy label and a taint, which keep drivers' pods and new workloads off the node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fence {
    /// The digest of the driver that the node's pods still use, if we know it.
    pub loaded: Option<String>,
}

/// All that is stored of an upgrade, which is on the node itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub step: Option<Step>,
    pub cordon: Cordon,
    /// When the step began.
    pub since: Option<Timestamp>,
    pub failure: Option<Failure>,
    /// Someone has asked for the node to be emptied.
    pub is_requested: bool,
    /// Its driver will not load until the node is empty.
    pub awaits_safe_load: bool,
    pub fence: Option<Fence>,
}

impl Record {
    pub fn step(&self) -> Step {
        self.step.unwrap_or(Step::Done)
    }

    /// Whether the node counts against the upgrade's limits. A failed node does, even after it is told to try again.
    pub fn holds_slot(&self) -> bool {
        self.step().is_under_way() || self.cordon == Cordon::Ours || self.failure.is_some()
    }
}
