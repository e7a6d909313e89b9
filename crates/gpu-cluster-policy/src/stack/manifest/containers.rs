//! The containers that several operands have.

use serde_json::{Value, json};

use super::env::{Env, env};
use super::storage::{Mount, host_root_mount, mount};
use crate::api::given;
use crate::stack::lookup::Section;
use crate::stack::scripts;
use crate::stack::setup::{DRIVER_ROOT, Setup};

/// The rest of a container, from the section of the policy that it belongs to. Every container is privileged.
pub fn container(section: &Section<'_>, mut manifest: Value) -> Value {
    manifest["image"] = section.image.as_str().into();
    if let Some(policy) = given(&section.operand.image_pull_policy) {
        manifest["imagePullPolicy"] = policy.into();
    }
    manifest["securityContext"]["privileged"] = true.into();
    manifest
}

/// An init container that runs the validator's image.
pub fn validation(
    validator: &Section<'_>,
    component: &str,
    program: &str,
    mut manifest: Value,
) -> Value {
    manifest["name"] = format!("{component}-validation").into();
    manifest["command"] = json!(["sh", "-c"]);
    manifest["args"] = json!([program]);
    manifest["resources"] = json!(validator.operand.resources);
    manifest["securityContext"]["runAsUser"] = 0.into();
    container(validator, manifest)
}

/// Holds a pod back until the toolkit works on its node.
pub fn toolkit_gate(setup: &Setup<'_>, validator: &Section<'_>, mount: Mount) -> Value {
    let manifest = json!({"env": env().user(&setup.spec.validator.toolkit.env), "volumeMounts": [mount.host_to_container()]});
    validation(
        validator,
        "toolkit",
        &scripts::inline(scripts::TOOLKIT_GATE),
        manifest,
    )
}

/// Holds a pod back until the driver is loaded, and writes down where it is.
pub fn driver_validation(setup: &Setup<'_>, validator: &Section<'_>, mounts: [Mount; 4]) -> Value {
    let moved = Some(setup.driver_dir()).filter(|directory| *directory != DRIVER_ROOT);
    let env = env()
        .set("WITH_WAIT", "true")
        .set("COMPONENT", "driver")
        .namespace("OPERATOR_NAMESPACE")
        .then()
        .set_some("DRIVER_INSTALL_DIR", moved)
        .set_some("DRIVER_INSTALL_DIR_CTR_PATH", moved)
        .user(&setup.spec.validator.driver.env);
    validation(
        validator,
        "driver",
        "nvidia-validator",
        json!({"env": env, "volumeMounts": mounts, "securityContext": selinux_s0()}),
    )
}

/// Unloads whichever driver is there. `env` and `mounts` are all that differs between its three users.
pub fn driver_manager(manager: &Section<'_>, env: Env, mounts: &[Mount]) -> Value {
    let usual = [
        mount("run-nvidia", "/run/nvidia").bidirectional(),
        host_root_mount(),
        mount("host-sys", "/sys"),
    ];
    container(
        manager,
        json!({
            "name": "k8s-driver-manager",
            "imagePullPolicy": "IfNotPresent",
            "command": ["driver-manager"],
            "args": ["uninstall_driver"],
            "env": env.user(&manager.operand.env),
            "volumeMounts": ([&usual, mounts].concat()),
        }),
    )
}

/// The driver manager on a node for virtual machines, where there is no pod to evict.
pub fn sandbox_driver_manager(manager: &Section<'_>) -> Value {
    let env = env()
        .node_name()
        .set("NVIDIA_VISIBLE_DEVICES", "void")
        .set("ENABLE_GPU_POD_EVICTION", "false")
        .set("ENABLE_AUTO_DRAIN", "false")
        .namespace("OPERATOR_NAMESPACE");
    driver_manager(manager, env, &[])
}

pub fn selinux_s0() -> Value {
    json!({"seLinuxOptions": {"level": "s0"}})
}
