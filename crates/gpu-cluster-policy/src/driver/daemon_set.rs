//! A driver's DaemonSet as it is in the cluster.

use std::sync::Arc;

use flotilla_core::Object;
use flotilla_core::shapes::json::{fields, items, text};
use flotilla_core::shapes::selector::Selector;
use serde_json::{Value, json};

use super::{ASSIGNED, DriverKind, assignment, digest_of};
use crate::facts::{self, Os};

/// On a DaemonSet whose image is built for one OS: that OS's tag.
pub const OS: &str = "flotilla.dev/os";
/// On a DaemonSet of precompiled drivers: their kernel.
pub const KERNEL: &str = "flotilla.dev/kernel";
/// A scheduling gate that nobody lifts.
const RETIRED: &str = "flotilla.dev/retired";

pub struct DriverSet {
    pub object: Arc<Object>,
    pub kind: DriverKind,
    /// The value of [`ASSIGNED`] on its nodes.
    pub assignment: String,
    pub template: Value,
    /// Its controller has acted on its latest spec.
    pub is_observed: bool,
    pub is_on_delete: bool,
    /// `None` if no restart of its pods is known to keep the loaded driver.
    pub digest: Option<String>,
}

impl DriverSet {
    /// `None` for any other operand's.
    pub fn new(object: &Arc<Object>) -> Option<Self> {
        let kind = DriverKind::of_daemon_set(object.name())?;
        let mut body = object.body();
        let template = body["spec"]["template"].take();
        Some(Self {
            kind,
            assignment: assignment(object.name()),
            is_observed: object.is_observed_in(&body["status"]),
            is_on_delete: body["spec"]["updateStrategy"]["type"] == "OnDelete",
            digest: digest_of(&template["spec"]).map(str::to_owned),
            object: object.clone(),
            template,
        })
    }

    pub fn name(&self) -> &str {
        self.object.name()
    }

    pub fn pod(&self) -> &Value {
        &self.template["spec"]
    }

    fn image(&self) -> &str {
        text(&self.pod()["containers"][0]["image"])
    }

    /// An image that is pinned by its digest is the same for every OS.
    pub fn is_pinned(&self) -> bool {
        self.image().contains('@')
    }

    /// One that upstream or an earlier release made tells only by its selector.
    pub fn kernel(&self) -> Option<&str> {
        self.object
            .annotation(KERNEL)
            .or_else(|| self.pod()["nodeSelector"][facts::KERNEL].as_str())
    }

    /// One that upstream made tells only by its image.
    pub fn is_built_for(&self, os: &Os) -> bool {
        let suffix = format!("-{}", os.tag);
        let has_suffix = || {
            [self.image(), without_minor_version(self.image())]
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
        self.pod()["nodeSelector"][ASSIGNED].is_string()
    }

    /// Whether it selects the node once that has its deploy label.
    pub fn selects(&self, node: &Object) -> bool {
        let required = &self.pod()["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let matches = |term| Selector::from_object(term).matches(|key| node.label(key));
        fields(&self.pod()["nodeSelector"]).all(|(key, value)| {
            key == self.kind.deploy_label() || node.label(key) == value.as_str()
        }) && (required.is_null() || items(&required["nodeSelectorTerms"]).any(matches))
    }

    /// Whether its deploy label would bring the node a driver that cannot work there.
    pub fn would_misplace(&self, node: &Object) -> bool {
        // Until its controller has seen the narrowing, that may see the node's label first.
        let may_be_wide = !self.is_observed && self.object.generation > 1;
        !self.suits(node) && (may_be_wide || self.selects(node))
    }

    pub fn is_retired(&self) -> bool {
        has_our_gate(&self.pod()["schedulingGates"])
    }
}

/// Older releases of upstream end an image's tag in `rhel9.4`, where the newest has `rhel9`.
pub fn without_minor_version(image: &str) -> &str {
    image
        .rsplit_once('.')
        .filter(|(_, minor)| minor.parse::<u16>().is_ok())
        .map_or(image, |(rest, _)| rest)
}

pub fn has_our_gate(gates: &Value) -> bool {
    items(gates).any(|gate| gate["name"] == RETIRED)
}

/// The scheduling gates of a DaemonSet's pods. A retired one keeps the pods that it has, and any that it makes is never
/// scheduled, so a node whose pod a person deletes does not get the same again.
pub fn retirement(is_retired: bool) -> Value {
    json!(is_retired.then(|| json!([{"name": RETIRED}])))
}
