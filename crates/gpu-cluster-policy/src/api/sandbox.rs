//! The settings for GPUs in virtual machines.

use flotilla_core::crd::Untyped;
use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{Named, Operand};
use super::operands::PluginConfig;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SandboxWorkloads {
    /// Off unless true.
    pub enabled: bool,
    /// The workload of a node without the label nvidia.com/gpu.workload.config. The default is container.
    #[schemars(extend("enum" = ["container", "vm-passthrough", "vm-vgpu"]))]
    pub default_workload: String,
    /// What runs the virtual machines. The default is kubevirt.
    #[schemars(extend("enum" = ["kubevirt", "kata"]))]
    pub mode: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VgpuManager {
    #[serde(flatten)]
    pub operand: Operand,
    /// The init container that unloads an old driver.
    pub driver_manager: Operand,
    /// Parameters for the kernel modules.
    pub kernel_module_config: Named,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VgpuDeviceManager {
    #[serde(flatten)]
    pub operand: Operand,
    /// The vGPU types that nodes can choose from.
    pub config: PluginConfig,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VfioManager {
    #[serde(flatten)]
    pub operand: Operand,
    /// The init container that unloads an old driver.
    pub driver_manager: Operand,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CcManager {
    #[serde(flatten)]
    pub operand: Operand,
    /// The mode of a node that has chosen none: on, off or devtools.
    #[schemars(extend("enum" = ["on", "off", "devtools"]))]
    pub default_mode: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KataManager {
    #[serde(flatten)]
    pub operand: Operand,
    /// Has no effect.
    pub config: Option<Untyped>,
}
