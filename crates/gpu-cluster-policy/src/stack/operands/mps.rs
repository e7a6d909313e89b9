//! The control daemon of the Multi-Process Service. It runs only where feature discovery finds MPS configured.

use super::device_plugin;
use super::plugin_config;
use super::prelude::*;

pub const NAME: &str = "nvidia-device-plugin-mps-control-daemon";

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    Account {
        name: NAME,
        role: vec![privileged()],
        cluster_role: vec![rule("", "nodes", READ)],
        ..Account::default()
    }
    .objects(setup.namespace)
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    const CONTAINER: &str = "mps-control-daemon-ctr";
    let (plugin, validator) = (setup.device_plugin()?, setup.validator()?);
    let pod = json!({
        "serviceAccountName": device_plugin::ACCOUNT,
        "hostPID": true,
        "nodeSelector": {"nvidia.com/mps.capable": "true"},
        "initContainers": [
            toolkit_gate(setup, &validator, mount("run-nvidia", "/run/nvidia")),
            container(&plugin, json!({
                "name": "mps-control-daemon-mounts",
                "command": ["mps-control-daemon", "mount-shm"],
                "volumeMounts": [mount("mps-root", "/mps").bidirectional()],
            })),
        ],
        "containers": [container(&plugin, json!({
            "name": CONTAINER,
            "command": ["mps-control-daemon"],
            "env": env()
                .node_name()
                .set("NVIDIA_VISIBLE_DEVICES", "all")
                .set("NVIDIA_DRIVER_CAPABILITIES", "compute,utility")
                .set_some("CONFIG_FILE", plugin_config::file(setup))
                .mig(setup),
            "volumeMounts": [mount("mps-shm", "/dev/shm"), mount("mps-root", "/mps")],
        }))],
        "volumes": [
            host_dir("run-nvidia", "/run/nvidia"),
            host_dir_or_create("mps-root", setup.mps_root()),
            host_path("mps-shm", &format!("{}/shm", setup.mps_root())),
        ],
    });
    let pod = plugin_config::add_to(pod, setup, "/usr/bin/mps-control-daemon")?;
    Ok(DaemonSet {
        helpers: vec![validator.operand],
        scc: Some("hostmount-anyuid"),
        gpu_container: Some(CONTAINER),
        takes_args: false,
        ..DaemonSet::new(plugin.operand, "device-plugin", pod)
    })
}
