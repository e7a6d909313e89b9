//! The driver's pod, as far as it is the same for a policy and for an NVIDIADriver.

use serde_json::Value;

use super::files::Files;
use crate::api::{ProbeTimings, Rdma};
use crate::stack::lookup::Section;
use crate::stack::operands::prelude::*;
use crate::stack::probe_script;

pub const CONTAINER: &str = "nvidia-driver-ctr";
pub const PROBE_VOLUME: &str = "driver-startup-probe-script";

/// Each source orders its variables in its own way, and a different order would restart the pods.
pub struct Pod<'a> {
    pub account: &'a str,
    /// The components whose pods it never shares a node with.
    pub shuns: &'a [&'a str],
    pub manager: &'a Section<'a>,
    pub manager_env: Env,
    pub driver: &'a Section<'a>,
    pub driver_env: Env,
    pub rdma: &'a Rdma,
    pub files: &'a Files,
    pub startup_probe: Value,
    pub liveness: Option<&'a ProbeTimings>,
    pub readiness: Option<&'a ProbeTimings>,
}

impl Pod<'_> {
    /// It has no sidecars yet.
    pub fn manifest(self) -> Value {
        let files = self.files;
        let mellanox = mount("run-mellanox-drivers", "/run/mellanox/drivers").host_to_container();
        let mut pod = json!({
            "serviceAccountName": self.account,
            "hostPID": true,
            "affinity": {
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{
                    "labelSelector": {"matchExpressions": [{"key": COMPONENT, "operator": "In", "values": self.shuns}]},
                    "topologyKey": "kubernetes.io/hostname",
                }]},
            },
            "initContainers": [driver_manager(self.manager, self.manager_env, std::slice::from_ref(&mellanox))],
            "containers": [container(self.driver, json!({
                "name": CONTAINER,
                "command": ["nvidia-driver"],
                "args": ["init"],
                "env": self.driver_env,
                "envFrom": files.env_from,
                "volumeMounts": [
                    mount("run-nvidia", "/run/nvidia").bidirectional(),
                    mount("run-nvidia-fabricmanager", "/run/nvidia-fabricmanager"),
                    mount("run-nvidia-topologyd", "/run/nvidia-topologyd"),
                    mount("var-log", "/var/log"),
                    mount("dev-log", "/dev/log"),
                    mount("host-os-release", "/host-etc/os-release").read_only(),
                    mount("mlnx-ofed-usr-src", "/run/mellanox/drivers/usr/src").host_to_container(),
                    mellanox,
                    mount("host-sys-devices-system", "/sys/devices/system"),
                    mount("firmware-search-path", "/sys/module/firmware_class/parameters/path"),
                    mount("nv-firmware", "/lib/firmware"),
                    mount(PROBE_VOLUME, "/usr/local/bin/startup-probe.sh").sub_path("startup-probe.sh"),
                ],
                "startupProbe": self.startup_probe,
                "livenessProbe": self.liveness.map(|timings| probe(timings, 0, 3)),
                "readinessProbe": self.readiness.map(|timings| probe(timings, 0, 3)),
                "lifecycle": {"preStop": {"exec": {"command": [
                    "/bin/sh", "-c", format!("rm -f {VALIDATIONS}/.driver-ctr-ready {VALIDATIONS}/.driver-daemons-status"),
                ]}}},
                "securityContext": selinux_s0(),
            }))],
            "volumes": [
                host_dir_or_create("run-nvidia", "/run/nvidia"),
                host_path("var-log", "/var/log"),
                host_path("dev-log", "/dev/log"),
                host_path("host-os-release", "/etc/os-release"),
                host_dir_or_create("run-nvidia-fabricmanager", "/run/nvidia-fabricmanager"),
                host_dir_or_create("run-nvidia-topologyd", "/run/nvidia-topologyd"),
                host_dir_or_create("mlnx-ofed-usr-src", if self.rdma.uses_host_mofed() { "/usr/src" } else { "/run/mellanox/drivers/usr/src" }),
                host_dir_or_create("run-mellanox-drivers", "/run/mellanox/drivers"),
                validations_volume(),
                host_path("host-root", "/"),
                host_dir("host-sys", "/sys"),
                host_path("firmware-search-path", "/sys/module/firmware_class/parameters/path"),
                host_dir("host-sys-devices-system", "/sys/devices/system"),
                host_dir_or_create("nv-firmware", "/run/nvidia/driver/lib/firmware"),
                {"name": PROBE_VOLUME, "configMap": {"name": probe_script::NAME, "defaultMode": 0o755}},
            ],
        });
        append(&mut pod["containers"][0]["volumeMounts"], &files.mounts);
        append(&mut pod["volumes"], &files.volumes);
        pod
    }
}

/// The rules of its ClusterRole.
pub fn cluster_rules() -> Vec<Value> {
    vec![
        cluster_versions(),
        rule("", "nodes", "get list patch update watch"),
        rule("", "pods", READ),
        rule("", "pods/eviction", "create"),
        rule("resource.k8s.io", "resourceclaims", "get list"),
        rule("apps", "daemonsets", "get"),
    ]
}

/// The manager's variables that no setting changes.
pub fn manager_env() -> Env {
    env()
        .node_name()
        .set("NVIDIA_VISIBLE_DEVICES", "void")
        .set("ENABLE_GPU_POD_EVICTION", "true")
        .set("ENABLE_AUTO_DRAIN", "false")
        .set("DRAIN_USE_FORCE", "false")
        .set("DRAIN_POD_SELECTOR_LABEL", "")
        .set("DRAIN_TIMEOUT_SECONDS", "0s")
        .set("DRAIN_DELETE_EMPTYDIR_DATA", "false")
        .namespace("OPERATOR_NAMESPACE")
        .then()
}

pub fn with_module_type(env: Env, module_type: &str) -> Env {
    env.set("KERNEL_MODULE_TYPE", module_type)
        .flag("OPEN_KERNEL_MODULES_ENABLED", module_type == "open")
}

pub fn with_rdma(env: Env, rdma: &Rdma) -> Env {
    env.flag("GPU_DIRECT_RDMA_ENABLED", rdma.enabled)
        .flag("USE_HOST_MOFED", rdma.uses_host_mofed())
}

/// All three probes ask the same question, and `nvidia-smi` can take long to answer it.
pub fn probe(timings: &ProbeTimings, delay: i32, failures: i32) -> Value {
    let or = |given: i32, default| if given == 0 { default } else { given };
    json!({
        "exec": {"command": ["sh", "/usr/local/bin/startup-probe.sh"]},
        "initialDelaySeconds": or(timings.initial_delay_seconds, delay),
        "periodSeconds": or(timings.period_seconds, 10),
        "timeoutSeconds": or(timings.timeout_seconds, 60),
        "successThreshold": or(timings.success_threshold, 1),
        "failureThreshold": or(timings.failure_threshold, failures),
    })
}
