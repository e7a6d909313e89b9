//! Where a policy or an NVIDIADriver wants each node's driver to come from. The upgrade takes the nodes there.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::DriverNode;

/// Whether the DaemonSets of one kind of driver are what the policy asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Templates {
    Settled,
    Changing,
    /// The policy does not say what they should be, or the API server refuses that.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// By its [assignment](super::assignment).
    DaemonSet(String),
    Nowhere,
    /// The node keeps the pod that it has, and nothing waits for that to change.
    Untouched,
    /// The node keeps what it has, until we can tell what it should have.
    Undecided,
}

/// What becomes of the label [`ASSIGNED`](super::ASSIGNED).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Labelling {
    Set,
    #[default]
    Leave,
    Remove,
}

/// For one kind of driver. The default decides nothing.
#[derive(Default)]
pub struct Layout {
    pub templates: Templates,
    /// The target of each cohort, by name. One that is absent is undecided.
    pub targets: BTreeMap<String, Target>,
    /// The DaemonSets whose next pod is about to be another driver, or none, by their assignment. Each has the time
    /// until which that change can wait for a node.
    pub changing: BTreeMap<String, Timestamp>,
    pub labelling: Labelling,
}

impl Layout {
    pub fn target(&self, node: &DriverNode) -> &Target {
        self.targets
            .get(node.cohort.name())
            .unwrap_or(&Target::Undecided)
    }
}
