//! The vGPU device manager, which creates the vGPUs that a node's label `nvidia.com/vgpu.config` asks for.

use serde_json::Value;

use crate::api::{given, or};
use crate::facts::Workload;
use crate::stack::operands::prelude::*;

pub const NAME: &str = "nvidia-vgpu-device-manager";
pub const CATALOGUE: &str = "default-vgpu-devices-config";
const FILE: &str = "config.yaml";
const NO_TYPES: &str = "version: v1\nvgpu-configs: {}\n";

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    let role = vec![privileged(), rule("", "pods", READ)];
    let cluster_role = vec![
        cluster_versions(),
        rule("", "nodes", "get list watch update"),
    ];
    let mut objects = Account {
        name: NAME,
        role,
        cluster_role,
        ..Account::default()
    }
    .objects(setup.namespace);
    // We do not ship NVIDIA's list of types, so what upstream or the user has put there is never written over.
    if own_catalogue(setup).is_none() && matches!(setup.cluster.own_config_map(CATALOGUE), Ok(None))
    {
        objects.push(
            config_map(CATALOGUE, Value::Null, FILE, NO_TYPES)
                .once()
                .unless_taken(),
        );
    }
    objects
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    let spec = &setup.spec.vgpu_device_manager;
    let (manager, validator) = (
        setup.section(
            "vgpuDeviceManager",
            &spec.operand,
            "VGPU_DEVICE_MANAGER_IMAGE",
        )?,
        setup.validator()?,
    );
    own_catalogue(setup)
        .map(|name| setup.require_keys("vgpuDeviceManager.config.name", name, &[FILE]))
        .transpose()?;
    let gate = json!({"volumeMounts": [validations_mount().bidirectional()]});
    let pod = json!({
        "serviceAccountName": NAME,
        "initContainers": [validation(&validator, "vgpu-manager", &scripts::inline(scripts::VGPU_GATE), gate)],
        "containers": [container(&manager, json!({
            "name": NAME,
            "env": env()
                .namespace("NAMESPACE")
                .node_name()
                .set("CONFIG_FILE", "/vgpu-config/config.yaml")
                .user(&spec.operand.env)
                .set("DEFAULT_VGPU_CONFIG", or(&spec.config.default, "default")),
            "volumeMounts": [
                mount("vgpu-config", "/vgpu-config"),
                mount("host-sys", "/sys"),
                mount("host-root", "/host").host_to_container(),
                mount("driver-install-dir", "/driver-root").host_to_container(),
            ],
        }))],
        "volumes": [
            config_map_volume("vgpu-config", own_catalogue(setup).unwrap_or(CATALOGUE)),
            host_dir("host-sys", "/sys"),
            host_path("host-root", "/"),
            host_dir_or_create("driver-install-dir", DRIVER_ROOT),
            validations_volume(),
        ],
    });
    Ok(DaemonSet {
        helpers: vec![validator.operand],
        scc: Some(NAME),
        ..DaemonSet::new(&spec.operand, "vgpu-device-manager", pod)
    })
}

/// Whether some node is to have vGPUs, and there is no type for it to choose.
pub fn lacks_types(setup: &Setup<'_>) -> bool {
    setup.has_sandbox(&setup.spec.vgpu_device_manager.operand)
        && setup
            .fleet
            .nodes
            .iter()
            .any(|node| node.workload == Workload::Vgpu)
        && own_catalogue(setup).is_none()
        && setup
            .cluster
            .config_yaml(setup.namespace, CATALOGUE)
            .is_ok_and(|types| types.is_none_or(|types| types == NO_TYPES))
}

fn own_catalogue<'a>(setup: &Setup<'a>) -> Option<&'a str> {
    given(&setup.spec.vgpu_device_manager.config.name).filter(|name| *name != CATALOGUE)
}
