//! All that the operands are built from, and the settings that several of them derive.

use std::collections::BTreeMap;

use flotilla_core::shapes::quantity;
use flotilla_core::{Problem, names};
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::fleet::Fleet;
use crate::api::{Operand, Spec, given, or};
use crate::facts::Runtime;
use crate::image;
use crate::release::Release;
use crate::views::DaemonSet;

pub const DRIVER_ROOT: &str = "/run/nvidia/driver";
const USUAL_CLASS: &str = "nvidia";

#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub spec: &'a Spec,
    pub release: Release,
    pub namespace: &'a str,
    pub default_images: &'a BTreeMap<String, String>,
    pub fleet: &'a Fleet,
    pub cluster: &'a dyn Cluster,
    /// The policy's DaemonSets as they are now.
    pub daemon_sets: &'a [DaemonSet],
    pub has_prometheus: bool,
    /// The last pass found the policy paused.
    pub was_paused: bool,
}

/// One section of the policy, with its image resolved.
pub struct Section<'a> {
    pub operand: &'a Operand,
    pub image: String,
    field: &'static str,
}

impl Section<'_> {
    /// For an image that is built for each OS or kernel. One that is pinned by its digest stays as it is.
    pub fn built_for(self, suffix: &str) -> Result<Self, Problem> {
        if image::is_pinned(&self.image) {
            return Ok(self);
        }
        Self {
            image: format!("{}-{suffix}", self.image),
            ..self
        }
        .checked()
    }

    fn checked(self) -> Result<Self, Problem> {
        image::check(&self.image)
            .map_err(|cause| Problem::invalid(&format!("spec.{}", self.field), cause))?;
        Ok(self)
    }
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

    /// `variable` is the controller's own, which names the image when the section at `field` does not.
    pub fn section(
        &self,
        field: &'static str,
        operand: &'a Operand,
        variable: &str,
    ) -> Result<Section<'a>, Problem> {
        let image = image::reference(operand, variable, self.default_images)
            .map_err(|cause| Problem::invalid(&format!("spec.{field}"), cause))?;
        quantity::check_resources(
            &format!("spec.{field}.resources"),
            &json!(operand.resources),
        )?;
        Section {
            operand,
            image,
            field,
        }
        .checked()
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
        self.spec
            .cdi
            .enabled
            .unwrap_or(!self.release.is_up_to(25, 3))
    }

    /// Older toolkits do not turn CDI on in the runtime, so NVIDIA's own runtime stays the default and adds the devices.
    pub fn uses_early_cdi(&self) -> bool {
        self.uses_cdi() && self.release.is_up_to(25, 3)
    }

    /// Whether pods that name no runtime class may get NVIDIA's runtime.
    pub fn has_default_runtime(&self) -> bool {
        let asks = |name| {
            self.spec
                .toolkit
                .operand
                .variable(name)
                .is_some_and(|it| ["true", "1"].contains(&it))
        };
        !self.uses_cdi()
            || self.uses_early_cdi()
            || ["NVIDIA_RUNTIME_SET_AS_DEFAULT", "CONTAINERD_SET_AS_DEFAULT"]
                .into_iter()
                .any(asks)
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
            [] => json!([{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]),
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
