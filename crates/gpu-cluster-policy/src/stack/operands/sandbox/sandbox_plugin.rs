//! The device plugin that offers GPUs and vGPUs to KubeVirt.

use serde_json::Value;

use crate::stack::lookup::Section;
use crate::stack::operands::prelude::*;

pub const NAME: &str = "nvidia-sandbox-device-plugin-daemonset";
const ACCOUNT: &str = "nvidia-sandbox-device-plugin";

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    account(ACCOUNT).objects(setup.namespace)
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    let plugin = setup.section(
        "sandboxDevicePlugin",
        &setup.spec.sandbox_device_plugin,
        "SANDBOX_DEVICE_PLUGIN_IMAGE",
    )?;
    let validator = setup.validator()?;
    let pod = json!({
        "serviceAccountName": ACCOUNT,
        "initContainers": [passthrough_gate(&validator), gate(&validator, "vgpu-devices", "vm-vgpu", "vgpu-devices-ready")],
        "containers": [container(&plugin, json!({
            "name": "nvidia-sandbox-device-plugin-ctr",
            "env": env().node_name().namespace("POD_NAMESPACE").user(&plugin.operand.env),
            "volumeMounts": [
                mount("device-plugin", "/var/lib/kubelet/device-plugins"),
                mount("vfio", "/dev/vfio"),
                mount("cdi-root", "/var/run/cdi"),
            ],
        }))],
        "volumes": [
            host_path("device-plugin", "/var/lib/kubelet/device-plugins"),
            validations_volume(),
            host_path("vfio", "/dev/vfio"),
            host_dir_or_create("cdi-root", "/var/run/cdi"),
        ],
    });
    Ok(DaemonSet {
        helpers: vec![validator.operand],
        scc: Some(ACCOUNT),
        ..DaemonSet::new(plugin.operand, "sandbox-device-plugin", pod)
    })
}

pub fn account(name: &'static str) -> Account {
    let role = vec![
        privileged(),
        rule("", "pods", "create get list watch delete"),
        rule(
            "nfd.k8s-sigs.io",
            "nodefeatures",
            "create get list watch update",
        ),
    ];
    Account {
        name,
        role,
        cluster_role: vec![cluster_versions(), rule("", "nodes pods", "get")],
        ..Account::default()
    }
}

pub fn passthrough_gate(validator: &Section<'_>) -> Value {
    gate(validator, "vfio-pci", "vm-passthrough", "vfio-pci-ready")
}

fn gate(
    validator: &Section<'_>,
    component: &str,
    workload: &'static str,
    result: &'static str,
) -> Value {
    let manifest = json!({"env": env().set("NVIDIA_VISIBLE_DEVICES", "void"), "volumeMounts": [validations_mount().host_to_container()]});
    validation(
        validator,
        component,
        &scripts::sandbox_gate(workload, result),
        manifest,
    )
}
