//! Which NVIDIADriver a node is to have its driver from, and whose plan takes it there.
//!
//! One plan at a time manages a node: that of the resource which is to receive it. So a node holds the receiver's slot
//! from its cordon until its new driver is validated, and a bad driver does not spread.

use std::sync::Arc;

use flotilla_core::{Context, Object, Problem};
use serde::Deserialize;

use super::{ASSIGNED, DriverKind, FENCED, OWNER};
use crate::api::{Spec, Strings, UpgradePolicy, nvidia_drivers};
use crate::facts::{self, Workload};
use crate::views::NFD;

pub const CONFLICT: &str = "ConflictingNodeSelector";
const MAX_NAME: usize = 63;

/// The starts of the labels that feature discovery writes. They go for a while when it restarts, as in each upgrade.
const DISCOVERED: [&str; 9] = [
    NFD,
    "nvidia.com/cuda.",
    "nvidia.com/gpu.compute.",
    "nvidia.com/gpu.count",
    "nvidia.com/gpu.family",
    "nvidia.com/gpu.machine",
    "nvidia.com/gpu.memory",
    "nvidia.com/gpu.product",
    "nvidia.com/mig.capable",
];

/// An NVIDIADriver, as far as other plans need to know it.
pub struct Owner {
    pub object: Arc<Object>,
    pub kind: DriverKind,
    pub upgrade_policy: UpgradePolicy,
    /// Why it takes no further node. It keeps those that it has.
    pub fault: Option<Problem>,
    is_default: bool,
    selector: Strings,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnerView {
    spec: OwnerSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnerSpec {
    default: bool,
    driver_type: String,
    node_selector: Strings,
    upgrade_policy: UpgradePolicy,
}

impl Owner {
    fn new(object: Arc<Object>) -> Self {
        let view = object.decode::<OwnerView>();
        let unreadable = view.as_ref().err().cloned();
        let OwnerView { spec } = view.unwrap_or_default();
        let name = object.name();
        let reserved = [OWNER, ASSIGNED]
            .into_iter()
            .find(|key| spec.node_selector.contains_key(*key));
        let fault = if name.len() > MAX_NAME {
            let cause =
                format_args!("is a label on its nodes, so the limit is {MAX_NAME} characters");
            Some(Problem::invalid("metadata.name", cause))
        } else {
            reserved.map(|key| {
                let message = format!(
                    "NVIDIADriver {name} has the label {key} in its nodeSelector, and only the controller may use that"
                );
                Problem::terminal(CONFLICT, message)
            })
        };
        Self {
            kind: DriverKind::of_driver_type(&spec.driver_type),
            upgrade_policy: spec.upgrade_policy,
            fault: fault.or(unreadable),
            is_default: spec.default,
            selector: spec.node_selector,
            object,
        }
    }

    pub fn name(&self) -> &str {
        self.object.name()
    }

    pub fn selector(&self) -> &Strings {
        &self.selector
    }

    /// A host manager's virtual machines cannot be evicted.
    pub fn upgrades(&self) -> bool {
        self.kind == DriverKind::Gpu && self.upgrade_policy.auto_upgrade != Some(false)
    }

    /// Whether only absent labels of feature discovery keep the selector from matching the node.
    pub fn awaits_discovery(&self, node: &Object) -> bool {
        let is_discovered = |key: &str| DISCOVERED.iter().any(|start| key.starts_with(start));
        self.matches(node, is_discovered) && !self.matches(node, |_| false)
    }

    /// Whether the node has each label of the selector, apart from absent ones that `may_lack` picks.
    fn matches(&self, node: &Object, may_lack: impl Fn(&str) -> bool) -> bool {
        self.selector
            .iter()
            .all(|(key, wanted)| match node.label(key) {
                Some(FENCED) => wanted == "true",
                Some(value) => value == wanted,
                None => may_lack(key),
            })
    }
}

#[derive(Clone, Copy)]
pub enum Claim<'a> {
    By(&'a Owner),
    /// Several drivers ask for the node, and it has no owner that it could keep.
    Contested,
    Nobody,
}

impl<'a> Claim<'a> {
    pub fn owner(self) -> Option<&'a Owner> {
        match self {
            Self::By(owner) => Some(owner),
            Self::Contested | Self::Nobody => None,
        }
    }
}

/// The NVIDIADrivers that act. There are none under a policy that does not delegate to them.
#[derive(Default)]
pub struct Owners {
    all: Vec<Owner>,
    /// Without a policy or a GPUCluster, each node keeps the owner that its label names.
    are_fixed: bool,
}

impl Owners {
    /// Returns `None` if the cluster lacks their CRD, or we lack the right to list them.
    pub fn read(context: &Context<'_>) -> Result<Option<Self>, Problem> {
        let listed = context.optional(|| context.list(&nvidia_drivers().ignoring_status()));
        Ok(listed.last_known()?.map(|drivers| Self {
            all: drivers.into_iter().map(|it| Owner::new(it.meta)).collect(),
            are_fixed: false,
        }))
    }

    /// Those that act under a policy.
    pub fn under(spec: &Spec, context: &Context<'_>) -> Result<Self, Problem> {
        if !spec.delegates_drivers() {
            return Ok(Self::default());
        }
        Ok(Self::read(context)?.unwrap_or_default())
    }

    pub fn fixed(self) -> Self {
        Self {
            are_fixed: true,
            ..self
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Owner> {
        self.all.iter()
    }

    pub fn named(&self, name: &str) -> Option<&Owner> {
        self.iter().find(|owner| owner.name() == name)
    }

    /// The driver that the node's label names, even if that is being deleted.
    pub fn present(&self, node: &Object) -> Option<&Owner> {
        self.named(node.label(OWNER)?)
    }

    pub fn claim(&self, node: &Object) -> Claim<'_> {
        if !facts::is_gpu_node(node) && !facts::has_gpu_hardware(node) {
            return Claim::Nobody;
        }
        let present = self.present(node).filter(|it| !it.object.deleting);
        let cannot_tell = |owner: &&Owner| owner.fault.is_some() || owner.awaits_discovery(node);
        if self.are_fixed || present.as_ref().is_some_and(cannot_tell) {
            return present.map_or(Claim::Nobody, Claim::By);
        }
        match self.rivals(node)[..] {
            [] => Claim::Nobody,
            [only] => Claim::By(only),
            _ => present.map_or(Claim::Contested, Claim::By),
        }
    }

    /// The driver whose plan manages the node. `None` leaves the node to the policy, if there is one.
    pub fn manager(&self, node: &Object, policy: Option<&Spec>) -> Option<&Owner> {
        let has_vfio = |spec| {
            Workload::of(node, spec) == Workload::Passthrough || DriverKind::Vfio.is_on(node)
        };
        if policy.is_some_and(has_vfio) {
            return None;
        }
        self.claim(node).owner().or_else(|| self.present(node))
    }

    /// The first conflict that `owner` is part of.
    pub fn conflict<'n>(
        &self,
        owner: &Owner,
        nodes: impl IntoIterator<Item = &'n Object>,
    ) -> Option<Problem> {
        let names = |rivals: Vec<&Owner>| {
            let names: Vec<&str> = rivals.into_iter().map(Owner::name).collect();
            (names.len() > 1 && names.contains(&owner.name())).then(|| names.join(" "))
        };
        if owner.is_default {
            let names = names(self.active().filter(|it| it.is_default).collect())?;
            let message = format!("multiple default NVIDIADrivers found: [{names}]");
            return Some(Problem::terminal("SeveralDefaults", message));
        }
        let mut selected = nodes.into_iter().filter(|it| owner.matches(it, |_| false));
        selected.find_map(|node| {
            let (names, node) = (names(self.rivals(node))?, node.name());
            let message = format!("multiple NVIDIADrivers match the same node {node}: [{names}]");
            Some(Problem::terminal(CONFLICT, message))
        })
    }

    fn active(&self) -> impl Iterator<Item = &Owner> {
        self.iter()
            .filter(|it| !it.object.deleting && it.fault.is_none())
    }

    /// The drivers that select the node or, if none does, the defaults.
    fn rivals(&self, node: &Object) -> Vec<&Owner> {
        let selects = |it: &&Owner| !it.is_default && it.matches(node, |_| false);
        let selecting: Vec<&Owner> = self.active().filter(selects).collect();
        if selecting.is_empty() {
            self.active().filter(|it| it.is_default).collect()
        } else {
            selecting
        }
    }
}
