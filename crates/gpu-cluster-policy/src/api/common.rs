//! Settings that several operands share, and those for the policy as a whole.

use flotilla_core::crd::Untyped;
pub use flotilla_core::shapes::json::Strings;
use k8s_openapi::api::core::v1::{PodSecurityContext, ResourceRequirements, Toleration};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Operand {
    /// Whether to run it.
    pub enabled: Option<bool>,
    /// The image's registry and path.
    pub repository: String,
    /// The image's name or, without repository and version, its whole reference.
    pub image: String,
    /// The image's tag, or its digest as sha256:….
    pub version: String,
    /// Always, Never or IfNotPresent (the default).
    pub image_pull_policy: String,
    /// The names of Secrets to pull the image with.
    pub image_pull_secrets: Vec<String>,
    /// Requests and limits for its containers.
    pub resources: Option<Untyped<ResourceRequirements>>,
    /// Replaces the main container's arguments.
    pub args: Vec<String>,
    /// Variables for the main container, which replace those of the same name.
    pub env: Vec<EnvVar>,
    /// Runs its pods in the node's network.
    pub host_network: bool,
}

impl Operand {
    /// The value that `env` gives a variable, unless that is empty.
    pub fn variable(&self, name: &str) -> Option<&str> {
        given(
            &self
                .env
                .iter()
                .rfind(|variable| variable.name == name)?
                .value,
        )
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct EnvVar {
    /// The variable's name.
    pub name: String,
    /// Its value.
    #[serde(default)]
    pub value: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Switch {
    /// Off unless true.
    pub enabled: bool,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Named {
    /// The name of a ConfigMap in the operands' namespace.
    pub name: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceMonitor {
    /// Whether to make the exporter's. The controller's own is always made.
    pub enabled: bool,
    /// Labels for the ServiceMonitor, by which a Prometheus selects it.
    pub additional_labels: Strings,
    /// The time between scrapes.
    pub interval: String,
    /// How long a scrape may take.
    pub scrape_timeout: String,
    /// Lets scraped labels win over the target's.
    pub honor_labels: Option<bool>,
    /// Prometheus relabelling rules for the target.
    pub relabelings: Vec<Untyped>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Operator {
    /// The name of the RuntimeClass for GPU pods. The default is nvidia.
    pub runtime_class: String,
    /// The controller's own metrics.
    pub metrics: OperatorMetrics,
    /// Has no effect. The runtime is read from the nodes.
    pub default_runtime: String,
    /// Has no effect.
    pub init_container: Option<Operand>,
    /// Has no effect.
    pub labels: Strings,
    /// Has no effect.
    pub annotations: Strings,
    /// Has no effect, as OpenShift is not supported.
    #[serde(rename = "use_ocp_driver_toolkit")]
    pub use_ocp_driver_toolkit: bool,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OperatorMetrics {
    /// How Prometheus scrapes the controller.
    pub service_monitor: ServiceMonitor,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DaemonSets {
    /// Labels for each DaemonSet and its pods.
    pub labels: Strings,
    /// Annotations for each DaemonSet and its pods.
    pub annotations: Strings,
    /// Replaces the default, which tolerates the taint nvidia.com/gpu.
    pub tolerations: Vec<Untyped<Toleration>>,
    /// The default is system-node-critical.
    pub priority_class_name: String,
    /// The pods' security context.
    pub pod_security_context: Option<Untyped<PodSecurityContext>>,
    /// RollingUpdate (the default) or OnDelete. The driver is always OnDelete.
    pub update_strategy: String,
    /// The pace of a rolling update.
    pub rolling_update: RollingUpdate,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    /// How many pods of an operand may be down at once: a count or a percentage, as a string.
    pub max_unavailable: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostPaths {
    /// The node's root file system. The default is /.
    #[serde(rename = "rootFS")]
    pub root_fs: String,
    /// The driver's root. The default is /run/nvidia/driver.
    pub driver_install_dir: String,
    /// The kubelet's directory. The default is /var/lib/kubelet.
    pub kubelet_root_dir: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Cdi {
    /// On unless false. Up to release 25.3 it is off unless true.
    pub enabled: Option<bool>,
    /// Injects devices through NRI, so that no RuntimeClass is needed. It needs CDI and the toolkit.
    pub nri_plugin_enabled: bool,
    /// Up to release 25.3, has NVIDIA's runtime use CDI for every container. Later it has no effect.
    pub default: bool,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Mig {
    /// How MIG devices are named as resources.
    #[schemars(extend("enum" = ["none", "single", "mixed"]))]
    pub strategy: String,
}

/// A setting in which the empty string stands for its default.
pub fn or<'a>(setting: &'a str, default: &'a str) -> &'a str {
    if setting.is_empty() { default } else { setting }
}

/// A setting that is left out of a manifest when it is empty.
pub fn given(setting: &str) -> Option<&str> {
    (!setting.is_empty()).then_some(setting)
}
