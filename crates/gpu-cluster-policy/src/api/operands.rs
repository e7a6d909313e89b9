//! The operands that have settings beyond the common ones.

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{EnvVar, Named, Operand, ServiceMonitor, Strings};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Toolkit {
    #[serde(flatten)]
    pub operand: Operand,
    /// Where it is installed on the node. The default is /usr/local/nvidia.
    pub install_dir: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Validator {
    #[serde(flatten)]
    pub operand: Operand,
    /// The check of the driver.
    pub driver: Validation,
    /// The check of the toolkit.
    pub toolkit: Validation,
    /// The check of CUDA.
    pub cuda: Validation,
    /// The check of the device plugin.
    pub plugin: Validation,
    /// The check of vfio-pci.
    #[serde(rename = "vfioPCI")]
    pub vfio_pci: Validation,
    /// The check of the vGPU manager.
    pub vgpu_manager: Validation,
    /// The check of the vGPU devices.
    pub vgpu_devices: Validation,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Validation {
    /// Variables for this check's container.
    pub env: Vec<EnvVar>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DevicePlugin {
    #[serde(flatten)]
    pub operand: Operand,
    /// Its configuration, as for time-slicing or MPS.
    pub config: PluginConfig,
    /// The Multi-Process Service.
    pub mps: Mps,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PluginConfig {
    /// The name of a ConfigMap with one configuration in each key.
    pub name: String,
    /// The key for nodes that choose none.
    pub default: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Mps {
    /// Its directory on the node. The default is /run/nvidia/mps.
    pub root: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Dcgm {
    #[serde(flatten)]
    pub operand: Operand,
    /// Has no effect.
    pub host_port: i32,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DcgmExporter {
    #[serde(flatten)]
    pub operand: Operand,
    /// Annotations for its pods.
    pub annotations: Strings,
    /// Runs its pods in the node's process namespace.
    #[serde(rename = "hostPID")]
    pub host_pid: bool,
    /// Its Service.
    pub service: ExporterService,
    /// How Prometheus scrapes it.
    pub service_monitor: ServiceMonitor,
    /// The metrics to collect, in the key dcgm-metrics.csv.
    pub config: Named,
    /// Adds pods' labels to their GPUs' metrics.
    pub enable_pod_labels: bool,
    /// Adds pods' UIDs to their GPUs' metrics.
    #[serde(rename = "enablePodUID")]
    pub enable_pod_uid: bool,
    /// Patterns for the pod labels to add.
    pub pod_label_allowlist_regex: Vec<String>,
    /// Adds the ids of HPC jobs to their GPUs' metrics.
    pub hpc_job_mapping: HpcJobMapping,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExporterService {
    /// The default is ClusterIP.
    pub r#type: String,
    /// Cluster (the default) or Local.
    pub internal_traffic_policy: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HpcJobMapping {
    /// Off unless true.
    pub enabled: bool,
    /// The directory of the mapping files on the node.
    pub directory: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MigManager {
    #[serde(flatten)]
    pub operand: Operand,
    /// The layouts that nodes can choose from.
    pub config: Option<MigConfig>,
    /// The services on the node to stop while a GPU is repartitioned.
    pub gpu_clients_config: Named,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct MigConfig {
    /// The name of a ConfigMap that replaces the built-in layouts.
    #[serde(default)]
    pub name: String,
    /// The layout given to a MIG-capable node that has chosen none. Empty gives none.
    #[serde(default = "all_disabled")]
    #[schemars(extend("enum" = [ALL_DISABLED, ""]))]
    pub default: String,
}

pub const ALL_DISABLED: &str = "all-disabled";

fn all_disabled() -> String {
    ALL_DISABLED.to_owned()
}
