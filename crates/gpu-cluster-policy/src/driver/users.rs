//! Whether a pod has a GPU, as far as its spec tells.

use std::collections::BTreeMap;

use flotilla_core::Object;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::DriverKind;

/// The fields that [`Pod`] has.
pub const FIELDS: [&str; 7] = [
    "spec.runtimeClassName",
    "spec.containers[].resources",
    "spec.containers[].env[name=NVIDIA_VISIBLE_DEVICES].name",
    "spec.containers[].env[name=NVIDIA_VISIBLE_DEVICES].value",
    "spec.initContainers[].resources",
    "spec.initContainers[].env[name=NVIDIA_VISIBLE_DEVICES].name",
    "spec.initContainers[].env[name=NVIDIA_VISIBLE_DEVICES].value",
];

/// How pods reach NVIDIA's container runtime, which gives them GPUs that the scheduler knows nothing of.
pub struct NvidiaRuntime<'a> {
    /// The policy's runtime class.
    pub class: &'a str,
    /// The toolkit makes it the runtime of pods that name no class.
    pub is_default: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    runtime_class_name: Option<String>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    resources: Resources,
    /// The watch keeps only `NVIDIA_VISIBLE_DEVICES`.
    env: Vec<Variable>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: BTreeMap<String, IgnoredAny>,
    limits: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    /// `None` if it comes from elsewhere.
    value: Option<String>,
}

impl Container {
    /// `None` if its spec leaves that to its image, and CUDA's images ask for every GPU.
    fn sees_devices(&self) -> Option<bool> {
        self.env
            .last()
            .map(|variable| !matches!(variable.value.as_deref(), Some("" | "void" | "none")))
    }
}

/// `driver` is that of the pod's node.
pub fn has_gpu(pod: &Object, driver: DriverKind, runtime: &NvidiaRuntime<'_>) -> bool {
    let Pod { spec } = pod.view();
    let containers = || spec.containers.iter().chain(&spec.init_containers);
    // A virtual machine asks for its GPU by the name of the model or of the vGPU type.
    let is_machine = driver != DriverKind::Gpu || pod.label("kubevirt.io") == Some("virt-launcher");
    let is_gpu = |resource: &String| {
        let name = resource.strip_prefix("nvidia.com/");
        name.is_some_and(|name| is_machine || name.starts_with("gpu") || name.starts_with("mig-"))
    };
    let has_by_runtime = |container: &Container| match spec.runtime_class_name.as_deref() {
        Some(class)
            if ["nvidia", "nvidia-cdi", "nvidia-legacy", runtime.class].contains(&class) =>
        {
            container.sees_devices() != Some(false)
        }
        Some(_) => false,
        None => runtime.is_default && container.sees_devices() == Some(true),
    };
    containers().any(|container| {
        let Resources { requests, limits } = &container.resources;
        requests.keys().chain(limits.keys()).any(is_gpu) || has_by_runtime(container)
    })
}
