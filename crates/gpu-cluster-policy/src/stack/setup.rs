//! All that the operands are built from, and the settings that several of them derive.

use std::ops::Deref;

use flotilla_core::{Problem, names};
use serde_json::{Value, json};

use super::fleet::Fleet;
use super::lookup::{Lookup, Section};
use crate::api::{Operand, Spec, given, or};
use crate::facts::Runtime;
use crate::release::Release;
use crate::runtime::{self, USUAL_CLASS};
use crate::views::DaemonSet;

pub const DRIVER_ROOT: &str = "/run/nvidia/driver";

#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub spec: &'a Spec,
    pub release: Release,
    pub lookup: Lookup<'a>,
    pub fleet: &'a Fleet,
    /// The policy's DaemonSets as they are now.
    pub daemon_sets: &'a [DaemonSet],
    pub has_prometheus: bool,
    /// The last pass found the policy paused.
    pub was_paused: bool,
}

impl<'a> Deref for Setup<'a> {
    type Target = Lookup<'a>;

    fn deref(&self) -> &Lookup<'a> {
        &self.lookup
    }
}

pub fn default_toleration() -> Value {
    json!({"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"})
}

impl<'a> Setup<'a> {
    /// Refuses combinations under which no operand could work.
    pub fn check(&self) -> Result<(), Problem> {
        if self.uses_nri() && !(self.uses_cdi() && self.has_toolkit()) {
            return Err(Problem::invalid(
                "spec.cdi.nriPluginEnabled",
                "needs both spec.cdi.enabled and spec.toolkit.enabled",
            ));
        }
        // Most pods name the class, and none of those could start.
        let Some(class) = given(&self.spec.operator.runtime_class).filter(|_| !self.uses_nri())
        else {
            return Ok(());
        };
        let invalid = |cause: String| Err(Problem::invalid("spec.operator.runtimeClass", cause));
        if !names::is_label(class) {
            return invalid(format!(
                "{class:?} cannot name a handler: use lower-case letters, digits and hyphens"
            ));
        }
        if class != USUAL_CLASS && self.has_another_handler(class)? {
            return invalid(format!(
                "the RuntimeClass {class} exists, and has another handler"
            ));
        }
        Ok(())
    }

    pub fn has_another_handler(&self, class: &str) -> Result<bool, Problem> {
        let handler = self.cluster.runtime_handler(class)?;
        Ok(handler.is_some_and(|handler| handler != class))
    }

    pub fn driver(&self) -> Result<Section<'a>, Problem> {
        self.section("driver", &self.spec.driver.operand, "DRIVER_IMAGE")
    }

    pub fn vgpu_manager(&self) -> Result<Section<'a>, Problem> {
        self.section(
            "vgpuManager",
            &self.spec.vgpu_manager.operand,
            "VGPU_MANAGER_IMAGE",
        )
    }

    pub fn validator(&self) -> Result<Section<'a>, Problem> {
        self.section("validator", &self.spec.validator.operand, "VALIDATOR_IMAGE")
    }

    pub fn device_plugin(&self) -> Result<Section<'a>, Problem> {
        self.section(
            "devicePlugin",
            &self.spec.device_plugin.operand,
            "DEVICE_PLUGIN_IMAGE",
        )
    }

    pub fn uses_cdi(&self) -> bool {
        runtime::uses_cdi(self.spec, self.release)
    }

    /// Older toolkits do not turn CDI on in the runtime, so NVIDIA's own runtime stays the default and adds the devices.
    pub fn uses_early_cdi(&self) -> bool {
        self.uses_cdi() && self.release.is_up_to(25, 3)
    }

    pub fn uses_nri(&self) -> bool {
        self.spec.cdi.nri_plugin_enabled
    }

    pub fn has_toolkit(&self) -> bool {
        self.spec.toolkit.operand.enabled != Some(false)
    }

    pub fn has_device_plugin(&self) -> bool {
        self.spec.device_plugin.operand.enabled != Some(false)
    }

    pub fn has_dcgm(&self) -> bool {
        self.spec.dcgm.operand.enabled != Some(false)
    }

    pub fn has_gds(&self) -> bool {
        self.spec.gds.enabled == Some(true)
    }

    pub fn has_gdrcopy(&self) -> bool {
        self.spec.gdrcopy.enabled == Some(true)
    }

    /// Whether an operand for virtual machines is on. None is unless it says so.
    pub fn has_sandbox(&self, operand: &Operand) -> bool {
        self.spec.sandbox_workloads.enabled && operand.enabled == Some(true)
    }

    pub fn tolerations(&self) -> Value {
        match self.spec.daemonsets.tolerations.as_slice() {
            [] => json!([default_toleration()]),
            given => json!(given),
        }
    }

    pub fn driver_dir(&self) -> &'a str {
        or(&self.spec.host_paths.driver_install_dir, DRIVER_ROOT)
    }

    pub fn runtime_class(&self) -> &'a str {
        or(&self.spec.operator.runtime_class, USUAL_CLASS)
    }

    /// The class of the pods that use a GPU. NRI needs none, and neither does CRI-O with a hook or an older toolkit.
    pub fn gpu_pod_class(&self) -> Option<&'a str> {
        let is_default =
            self.fleet.runtime == Runtime::Crio && (!self.uses_cdi() || self.uses_early_cdi());
        (!self.uses_nri() && !is_default).then(|| self.runtime_class())
    }

    pub fn toolkit_dir(&self) -> &'a str {
        or(&self.spec.toolkit.install_dir, "/usr/local/nvidia")
    }

    pub fn mps_root(&self) -> &'a str {
        or(&self.spec.device_plugin.mps.root, "/run/nvidia/mps")
    }
}
