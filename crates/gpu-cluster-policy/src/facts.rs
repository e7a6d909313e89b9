//! What a node's labels say of it. Node Feature Discovery (NFD) and the operands write them.

use flotilla_core::Object;

use crate::api::{Spec, given};
use crate::views::{NFD, NodeView};

pub const OS_ID: &str = "feature.node.kubernetes.io/system-os_release.ID";
pub const OS_VERSION: &str = "feature.node.kubernetes.io/system-os_release.VERSION_ID";
pub const KERNEL: &str = "feature.node.kubernetes.io/kernel-version.full";
pub const GPU_PRESENT: &str = "nvidia.com/gpu.present";
pub const WORKLOAD: &str = "nvidia.com/gpu.workload.config";
pub const DEPLOY: &str = "nvidia.com/gpu.deploy.";
pub const DEPLOY_DRIVER: &str = "nvidia.com/gpu.deploy.driver";
pub const DEPLOY_TOOLKIT: &str = "nvidia.com/gpu.deploy.container-toolkit";
pub const DEPLOY_VALIDATOR: &str = "nvidia.com/gpu.deploy.operator-validator";
pub const DEPLOY_DRA_VALIDATOR: &str = "nvidia.com/gpu.deploy.dra-validator";
/// When the node was first seen without its PCI label. It is an annotation so that the grace period survives a restart.
pub const LABEL_LOST_AT: &str = "flotilla.dev/gpu-label-lost-at";

/// A node without NFD's labels may still have a GPU: NFD has not run there yet, or is being reinstalled.
pub fn has_nfd_labels(node: &Object) -> bool {
    node.labels().any(|(key, _)| key.starts_with(NFD))
}

/// NFD names a PCI device by the fields that it is set to use: perhaps the class, then the vendor, then perhaps more.
pub fn has_gpu_hardware(node: &Object) -> bool {
    let is_gpu = |device: &str| {
        let mut fields = device
            .split('_')
            .skip_while(|field| ["0300", "0302"].contains(field));
        fields.next() == Some("10de")
    };
    let devices = node.labels().filter(|(_, value)| *value == "true");
    devices
        .filter_map(|(key, _)| {
            key.strip_prefix(NFD)?
                .strip_prefix("pci-")?
                .strip_suffix(".present")
        })
        .any(is_gpu)
}

pub fn is_gpu_node(node: &Object) -> bool {
    node.label(GPU_PRESENT) == Some("true")
}

/// Whether NFD finds no GPU on the node, and no grace period is recorded for it.
pub fn is_losing_gpu(node: &Object) -> bool {
    has_nfd_labels(node) && !has_gpu_hardware(node) && node.annotation(LABEL_LOST_AT).is_none()
}

pub fn declines_operands(node: &Object) -> bool {
    node.label("nvidia.com/gpu.deploy.operands") == Some("false")
}

/// Whether a GPU node takes the operand with this deploy label, or will once it is labelled or resumed.
pub fn accepts(node: &Object, deploy_label: &str) -> bool {
    let is_wanted = |value: &str| ["", "true"].contains(&value) || value.starts_with("paused");
    !declines_operands(node) && node.label(deploy_label).is_none_or(is_wanted)
}

/// Whether our toolkit is to set up the container runtime of a GPU node.
pub fn takes_toolkit(node: &Object, spec: &Spec) -> bool {
    spec.toolkit.operand.enabled != Some(false)
        && Workload::of(node, spec) == Workload::Container
        && accepts(node, DEPLOY_TOOLKIT)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    Container,
    Passthrough,
    Vgpu,
}

impl Workload {
    pub fn of(node: &Object, spec: &Spec) -> Self {
        let named = |name: &str| match name {
            "container" => Some(Self::Container),
            "vm-passthrough" => Some(Self::Passthrough),
            "vm-vgpu" => Some(Self::Vgpu),
            _ => None,
        };
        let sandbox = &spec.sandbox_workloads;
        let chosen = node
            .label(WORKLOAD)
            .and_then(named)
            .or(named(&sandbox.default_workload));
        chosen
            .filter(|_| sandbox.enabled)
            .unwrap_or(Self::Container)
    }
}

pub fn is_mig_capable(node: &Object) -> bool {
    if node
        .label("nvidia.com/vgpu.host-driver-version")
        .is_some_and(|version| !version.is_empty())
    {
        return false;
    }
    let product = node
        .label("nvidia.com/gpu.product")
        .unwrap_or_default()
        .to_ascii_lowercase();
    let is_known_model = || {
        ["h100", "a100", "a30"]
            .iter()
            .any(|model| product.contains(model))
    };
    node.label("nvidia.com/mig.capable")
        .map_or_else(is_known_model, |capable| capable == "true")
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Os {
    pub id: String,
    pub version: String,
    /// How driver images name it, as in `ubuntu24.04` or `rhel9`.
    pub tag: String,
}

pub fn os(node: &Object) -> Option<Os> {
    let (id, version) = (given(node.label(OS_ID)?)?, given(node.label(OS_VERSION)?)?);
    let built_for = if ["rhel", "rocky", "ol"].contains(&id) {
        version.split('.').next()?
    } else {
        version
    };
    Some(Os {
        id: id.to_owned(),
        version: version.to_owned(),
        tag: format!("{id}{built_for}"),
    })
}

/// In the order of preference for a fleet that has several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Runtime {
    Containerd,
    Crio,
    Docker,
}

impl Runtime {
    pub fn of(node: &NodeView) -> Option<Self> {
        match node.container_runtime() {
            "containerd" => Some(Self::Containerd),
            "cri-o" => Some(Self::Crio),
            "docker" => Some(Self::Docker),
            _ => None,
        }
    }

    /// The toolkit's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::Crio => "crio",
            Self::Docker => "docker",
        }
    }
}
