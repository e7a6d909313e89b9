//! The three kinds of driver, and the label that deploys each.

use flotilla_core::Object;

use crate::api::Spec;
use crate::facts::{self, Workload};

/// The value of a driver's deploy label while no driver may start on the node.
pub const FENCED: &str = "paused-by-flotilla";

const HOST_MANAGER: &str = "vgpu-host-manager";

/// The operands whose pod cannot end without taking a node's GPUs from their users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DriverKind {
    Gpu,
    Vfio,
    Vgpu,
}

impl DriverKind {
    pub const ALL: [Self; 3] = [Self::Gpu, Self::Vfio, Self::Vgpu];

    /// The name of its only DaemonSet, and the start of the name of each of several.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Gpu => "nvidia-driver-daemonset",
            Self::Vfio => "nvidia-vfio-manager",
            Self::Vgpu => "nvidia-vgpu-manager-daemonset",
        }
    }

    pub fn of_daemon_set(name: &str) -> Option<Self> {
        Self::of_policys(name).or_else(|| Self::of_nvidia_drivers(name))
    }

    /// The kind of a DaemonSet that is named as a policy names them.
    pub fn of_policys(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|kind| name.starts_with(kind.name()))
    }

    /// The kind of a DaemonSet that is named as an NVIDIADriver names them.
    pub fn of_nvidia_drivers(name: &str) -> Option<Self> {
        let (driver_type, _) = name.strip_prefix("nvidia-")?.split_once("-driver-")?;
        ["gpu", "vgpu", HOST_MANAGER]
            .contains(&driver_type)
            .then(|| Self::of_driver_type(driver_type))
    }

    /// From an NVIDIADriver's `driverType`.
    pub fn of_driver_type(driver_type: &str) -> Self {
        if driver_type == HOST_MANAGER {
            Self::Vgpu
        } else {
            Self::Gpu
        }
    }

    pub fn deploy_label(self) -> &'static str {
        match self {
            Self::Gpu => facts::DEPLOY_DRIVER,
            Self::Vfio => "nvidia.com/gpu.deploy.vfio-manager",
            Self::Vgpu => "nvidia.com/gpu.deploy.vgpu-manager",
        }
    }

    pub fn workload(self) -> Workload {
        match self {
            Self::Gpu => Workload::Container,
            Self::Vfio => Workload::Passthrough,
            Self::Vgpu => Workload::Vgpu,
        }
    }

    pub fn for_node(node: &Object, spec: &Spec) -> Self {
        match Workload::of(node, spec) {
            Workload::Container => Self::Gpu,
            Workload::Passthrough => Self::Vfio,
            Workload::Vgpu => Self::Vgpu,
        }
    }

    /// Whether the policy itself runs it.
    pub fn is_enabled(self, spec: &Spec) -> bool {
        let manager = match self {
            Self::Gpu => return spec.has_driver(),
            Self::Vfio => &spec.vfio_manager.operand,
            Self::Vgpu if spec.delegates_drivers() => return false,
            Self::Vgpu => &spec.vgpu_manager.operand,
        };
        spec.sandbox_workloads.enabled && manager.enabled == Some(true)
    }

    /// Whether the node has this driver's label, if only behind a fence.
    pub fn is_on(self, node: &Object) -> bool {
        matches!(node.label(self.deploy_label()), Some("true" | FENCED))
    }

    /// The driver that the node is fenced against, if any.
    pub fn fenced_on(node: &Object) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|kind| node.label(kind.deploy_label()) == Some(FENCED))
    }
}
