//! The device plugin that offers GPUs to Kata Containers.

use super::sandbox_plugin::{account, passthrough_gate};
use crate::stack::operands::prelude::*;

pub const NAME: &str = "nvidia-kata-sandbox-device-plugin-daemonset";
const ACCOUNT: &str = "nvidia-kata-sandbox-device-plugin";

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    account(ACCOUNT).objects(setup.namespace)
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    let operand = &setup.spec.kata_sandbox_device_plugin;
    let plugin = setup.section(
        "kataSandboxDevicePlugin",
        operand,
        "KATA_SANDBOX_DEVICE_PLUGIN_IMAGE",
    )?;
    let validator = setup.validator()?;
    let pod = json!({
        "serviceAccountName": ACCOUNT,
        "initContainers": [passthrough_gate(&validator)],
        "containers": [container(&plugin, json!({
            "name": "nvidia-kata-sandbox-device-plugin-ctr",
            "env": env()
                .node_name()
                .namespace("POD_NAMESPACE")
                .field("POD_SERVICE_ACCOUNT", "spec.serviceAccountName")
                .user(&operand.env),
            "volumeMounts": [mount("device-plugin", "/var/lib/kubelet/device-plugins"), mount("cdi-root", "/var/run/cdi")],
        }))],
        "volumes": [
            host_path("device-plugin", "/var/lib/kubelet/device-plugins"),
            validations_volume(),
            host_dir_or_create("cdi-root", "/var/run/cdi"),
        ],
    });
    Ok(DaemonSet {
        helpers: vec![validator.operand],
        scc: Some(ACCOUNT),
        ..DaemonSet::new(operand, "kata-sandbox-device-plugin", pod)
    })
}
