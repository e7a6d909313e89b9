//! The `ClusterPolicy` resource. Doc comments in this module become the CRD's descriptions.
//!
//! Some fields are here only so that the CRD stores all that upstream's does.

mod common;
mod driver;
mod operands;
mod sandbox;

use std::sync::Arc;

use flotilla_core::crd::{self, Column};
use flotilla_core::{Context, Kind, Object, Problem, Source, reason, status};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::common::*;
pub use self::driver::*;
pub use self::operands::*;
pub use self::sandbox::*;

pub const CLUSTER_POLICY: &Kind =
    &Kind::custom("nvidia.com", "v1", "ClusterPolicy", "clusterpolicies").cluster_scoped();

pub fn crd() -> serde_json::Value {
    let cause = Column::text(
        "Message",
        r#".status.conditions[?(@.type=="Error")].message"#,
    );
    crd::define::<ClusterPolicy>(
        CLUSTER_POLICY,
        &[],
        &[Column::text("Status", ".status.state"), cause],
    )
}

/// Reads metadata only, so that a policy which cannot be decoded does not stop the plans of the others.
pub fn policies() -> Source {
    Source::resources(CLUSTER_POLICY).ignoring_status()
}

/// The one policy that is acted on: the oldest, and of equally old ones the first by name.
pub fn active_policy(context: &Context<'_>) -> Result<Option<Arc<Object>>, Problem> {
    Ok(context
        .list(&policies())?
        .into_iter()
        .map(|policy| policy.meta)
        .filter(|policy| !policy.deleting)
        .min_by_key(|policy| policy.created))
}

/// NVIDIA's GPU stack for the whole cluster. Only the oldest ClusterPolicy is acted on.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct ClusterPolicy {
    /// Which operands to run, and how.
    #[serde(default)]
    pub spec: Spec,
    /// Whether they are running.
    pub status: Option<Status>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// Settings of the controller itself.
    pub operator: Operator,
    /// Settings for every operand's DaemonSet.
    pub daemonsets: DaemonSets,
    /// Where things are on the nodes.
    pub host_paths: HostPaths,
    /// The Container Device Interface.
    pub cdi: Cdi,
    /// How Multi-Instance GPUs are exposed.
    pub mig: Mig,
    /// Labels the operands' namespace as privileged for Pod Security admission.
    pub psa: Switch,
    /// Has no effect.
    pub psp: Switch,
    /// The kernel driver. On unless disabled.
    pub driver: Driver,
    /// GPUDirect Storage, beside the driver.
    pub gds: Operand,
    /// GDRCopy, beside the driver.
    pub gdrcopy: Operand,
    /// The container toolkit, which sets up the container runtime. On unless disabled.
    pub toolkit: Toolkit,
    /// Checks each layer of the stack on each node. Its image also runs the other operands' init containers.
    pub validator: Validator,
    /// Offers GPUs to the kubelet. On unless disabled.
    pub device_plugin: DevicePlugin,
    /// A standalone DCGM host engine. On unless disabled.
    pub dcgm: Dcgm,
    /// GPU metrics. On unless disabled.
    pub dcgm_exporter: DcgmExporter,
    /// GPU feature discovery, which labels nodes with their GPUs' properties. On unless disabled.
    pub gfd: Operand,
    /// Partitions MIG-capable GPUs. On unless disabled.
    pub mig_manager: MigManager,
    /// Metrics of the validator's findings.
    pub node_status_exporter: Operand,
    /// GPUs for virtual machines.
    pub sandbox_workloads: SandboxWorkloads,
    /// The vGPU host driver.
    pub vgpu_manager: VgpuManager,
    /// Creates vGPU devices.
    pub vgpu_device_manager: VgpuDeviceManager,
    /// Binds GPUs to vfio-pci.
    pub vfio_manager: VfioManager,
    /// Offers GPUs to KubeVirt.
    pub sandbox_device_plugin: Operand,
    /// Offers GPUs to Kata Containers.
    pub kata_sandbox_device_plugin: Operand,
    /// Sets the GPUs' confidential computing mode.
    pub cc_manager: CcManager,
    /// Not supported. A policy of release 26.3 or earlier that runs it is refused, and in a later one it has no effect.
    pub kata_manager: KataManager,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// ready, notReady, or ignored for a policy that is not the oldest.
    pub state: String,
    /// The namespace of the operands.
    pub namespace: String,
    /// The generation of the resource that this status describes.
    pub observed_generation: i64,
    /// Ready says whether it is working. While it is not, Error says why.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<status::Condition>,
    /// How each operand is doing.
    pub states: Vec<StateStatus>,
    /// The release of NVIDIA's operator that the images are taken to be of.
    pub release: String,
    /// What told that release.
    pub release_signal: String,
    /// The DaemonSets that were taken over, and keep their pod templates until an edit reaches them.
    pub kept_daemon_sets: Vec<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct StateStatus {
    /// Its name, such as state-driver.
    pub name: String,
    /// ready, notReady, disabled or failed.
    pub state: String,
    /// Why it is not ready, in one word.
    pub reason: String,
    /// Why it is not ready, for people.
    pub message: String,
    /// How many nodes should run its pod.
    pub desired_pods: i64,
    /// On how many of them that pod is ready.
    pub ready_pods: i64,
    /// On how many of them that pod is as the policy says.
    pub updated_pods: i64,
}

impl ClusterPolicy {
    /// Whether the last pass found the policy paused. A pause writes only the status, so nothing else records it.
    pub fn was_paused(&self) -> bool {
        let mut conditions = self.status.iter().flat_map(|status| &status.conditions);
        conditions
            .find(|condition| condition.r#type == "Error")
            .is_some_and(|error| error.reason.as_deref() == Some(reason::PAUSED))
    }
}

impl Spec {
    pub fn has_driver(&self) -> bool {
        self.driver.operand.enabled != Some(false)
    }

    /// Virtual machines cannot be evicted as pods can, so a cluster that has them upgrades its drivers by hand.
    pub fn upgrades_drivers(&self) -> bool {
        self.has_driver()
            && self.driver.upgrade_policy.auto_upgrade
            && !self.sandbox_workloads.enabled
    }

    pub fn uses_kata(&self) -> bool {
        self.sandbox_workloads.mode == "kata"
    }
}
