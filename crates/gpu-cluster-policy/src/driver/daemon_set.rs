//! A driver's DaemonSet as it is in the cluster.

use flotilla_core::Object;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::identity::is_narrowed;
use super::{DriverKind, OWNER, assignment, digest_of};
use crate::facts::{self, Os};
use crate::views::{DaemonSet, PodSpec, PodTemplate, SchedulingGate};

/// On a DaemonSet whose image is built for one OS: that OS's tag.
pub const OS: &str = "flotilla.dev/os";
/// On a DaemonSet of precompiled drivers: their kernel.
pub const KERNEL: &str = "flotilla.dev/kernel";
/// On a DaemonSet: a hash of the change that waits, and since when it has, in Unix seconds.
pub const PENDING: &str = "flotilla.dev/pending-change";
/// How long a change of driver is held while a node waits for its pod to come back. After that, the node is fenced.
pub const MAX_HOLD: SignedDuration = SignedDuration::from_secs(60);
/// A scheduling gate that nobody lifts.
const RETIRED: &str = "flotilla.dev/retired";

pub struct DriverSet {
    pub object: DaemonSet,
    pub kind: DriverKind,
    /// The value of [`ASSIGNED`](super::ASSIGNED) on its nodes.
    pub assignment: String,
    /// Its controller has acted on its latest spec.
    pub is_observed: bool,
    /// `None` if no restart of its pods is known to keep the loaded driver.
    pub digest: Option<String>,
    /// It is a child of the resource that is being planned.
    pub is_own: bool,
}

impl DriverSet {
    /// Returns `None` for the DaemonSet of an operand that is no driver.
    pub fn new(object: &DaemonSet, resource: &Object) -> Option<Self> {
        Some(Self {
            kind: DriverKind::of_daemon_set(object.name())?,
            assignment: assignment(object.name()),
            is_observed: object.status.has_observed(object.meta.generation),
            digest: digest_of(&object.spec.template.spec).map(str::to_owned),
            is_own: object.meta.is_owned_by(resource),
            object: object.clone(),
        })
    }

    pub fn name(&self) -> &str {
        self.object.name()
    }

    pub fn template(&self) -> &PodTemplate {
        &self.object.spec.template
    }

    pub fn pod(&self) -> &PodSpec {
        &self.template().spec
    }

    /// The NVIDIADriver that it was made for. `None` if it is a policy's.
    pub fn owner(&self) -> Option<&str> {
        self.pod().node_selector.get(OWNER).map(String::as_str)
    }

    /// The hash of the change that waits, and since when it has.
    pub fn pending(&self) -> Option<(&str, Timestamp)> {
        let (token, seconds) = self.object.annotation(PENDING)?.split_once(' ')?;
        Some((token, Timestamp::from_second(seconds.parse().ok()?).ok()?))
    }

    pub fn is_on_delete(&self) -> bool {
        self.object.spec.is_on_delete()
    }

    /// An image that is pinned by its digest is the same for every OS.
    pub fn is_pinned(&self) -> bool {
        self.pod().image().contains('@')
    }

    /// The kernel of a precompiled driver. A DaemonSet from upstream or an earlier release has it only in its selector.
    pub fn kernel(&self) -> Option<&str> {
        self.object.annotation(KERNEL).or_else(|| {
            self.pod()
                .node_selector
                .get(facts::KERNEL)
                .map(String::as_str)
        })
    }

    /// A DaemonSet that upstream made names its OS only in its image's tag.
    pub fn is_built_for(&self, os: &Os) -> bool {
        let suffix = format!("-{}", os.tag);
        let has_suffix = || {
            [
                self.pod().image(),
                without_minor_version(self.pod().image()),
            ]
            .iter()
            .any(|it| it.ends_with(&suffix))
        };
        self.object
            .annotation(OS)
            .map_or_else(has_suffix, |tag| tag == os.tag)
    }

    /// Whether its driver can work on the node, for all that we know.
    pub fn suits(&self, node: &Object) -> bool {
        let suits_os =
            |os| self.kind == DriverKind::Vfio || self.is_pinned() || self.is_built_for(&os);
        facts::os(node).is_none_or(suits_os)
            && self
                .kernel()
                .zip(node.label(facts::KERNEL))
                .is_none_or(|(ours, its)| ours == its)
    }

    /// Whether it selects only the nodes that are assigned to it.
    pub fn is_narrowed(&self) -> bool {
        is_narrowed(self.pod())
    }

    /// Whether the DaemonSet controller may take it to select every node. It may see a node's labels before it sees a
    /// narrowed selector.
    pub fn may_be_wide(&self) -> bool {
        !self.is_narrowed() || self.is_changing()
    }

    fn is_changing(&self) -> bool {
        !self.is_observed && self.object.meta.generation > 1
    }

    /// Whether it selects the node once that has its deploy label.
    pub fn selects(&self, node: &Object) -> bool {
        let matches = |(key, value): (&String, &String)| {
            key == self.kind.deploy_label() || node.label(key) == Some(value)
        };
        self.pod().node_selector.iter().all(matches)
            && self.pod().affinity_allows(|key| node.label(key))
    }

    /// Whether its deploy label would bring the node a driver that cannot work there.
    pub fn would_misplace(&self, node: &Object) -> bool {
        !self.suits(node) && (self.is_changing() || self.selects(node))
    }

    pub fn is_retired(&self) -> bool {
        has_our_gate(&self.pod().scheduling_gates)
    }
}

/// Older releases of upstream end an image's tag in `rhel9.4`, where the newest has `rhel9`.
pub fn without_minor_version(image: &str) -> &str {
    image
        .rsplit_once('.')
        .filter(|(_, minor)| minor.parse::<u16>().is_ok())
        .map_or(image, |(rest, _)| rest)
}

pub fn has_our_gate(gates: &[SchedulingGate]) -> bool {
    gates.iter().any(|gate| gate.name == RETIRED)
}

/// The scheduling gates of a DaemonSet's pods. A retired one keeps the pods that it has, and any that it makes is never
/// scheduled, so a node whose pod a person deletes does not get the same again.
pub fn retirement(is_retired: bool) -> Value {
    json!(is_retired.then(|| json!([{"name": RETIRED}])))
}
