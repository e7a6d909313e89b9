//! The MIG manager, which partitions a node's GPUs as its label `nvidia.com/mig.config` says.

use serde_json::Value;

use super::mig_layouts;
use super::prelude::*;
use crate::api::given;

pub const NAME: &str = "nvidia-mig-manager";
const ENTRYPOINT: &str = "nvidia-mig-manager-entrypoint";
pub const LAYOUTS: &str = "default-mig-parted-config";
pub const CLIENTS: &str = "default-gpu-clients";

/// The systemd units that may hold a GPU open.
const CLIENT_UNITS: [&str; 9] = [
    "nvsm",
    "nvsm-mqtt",
    "nvsm-core",
    "nvsm-api-gateway",
    "nvsm-notifier",
    "nv_peer_mem",
    "nvidia-dcgm",
    "dcgm",
    "dcgm-exporter",
];

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    let role = vec![
        privileged(),
        rule("", "pods", "get list watch delete"),
        rule("", "configmaps", "create get list update patch"),
    ];
    let cluster_role = vec![
        rule("", "nodes", "get list watch update patch"),
        rule("", "pods", "list"),
    ];
    let clients = json!({"version": "v1", "systemd-services": CLIENT_UNITS.map(|unit| format!("{unit}.service"))});
    let mut objects = Account {
        name: NAME,
        role,
        cluster_role,
        ..Account::default()
    }
    .objects(setup.namespace);
    if own_layouts(setup).is_none() {
        objects.push(config_map(
            LAYOUTS,
            Value::Null,
            "config.yaml",
            mig_layouts::config(setup.release),
        ));
    }
    if own_clients(setup).is_none() {
        objects.push(config_map(
            CLIENTS,
            Value::Null,
            "clients.yaml",
            &format!("{clients:#}\n"),
        ));
    }
    objects.push(config_map(
        ENTRYPOINT,
        json!({"app": NAME}),
        "entrypoint.sh",
        &scripts::entrypoint(scripts::MIG_MANAGER),
    ));
    objects
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    let (manager, validator) = (
        setup.section(
            "migManager",
            &setup.spec.mig_manager.operand,
            "MIG_MANAGER_IMAGE",
        )?,
        setup.validator()?,
    );
    // Older managers do not know the variable for a fallback, and exit at once without a file.
    let needs_file = setup.release.is_up_to(25, 10) && own_layouts(setup).is_none();
    let (layouts, variable, file) = match own_layouts(setup) {
        Some(name) => {
            setup.require_keys("migManager.config.name", name, &["config.yaml"])?;
            (json!({"name": name}), "CONFIG_FILE", "config.yaml")
        }
        None => {
            const FILE: &str = "config-default.yaml";
            let variable = if needs_file {
                "CONFIG_FILE"
            } else {
                "DEFAULT_CONFIG_FILE"
            };
            (
                json!({"name": LAYOUTS, "items": [{"key": "config.yaml", "path": FILE}]}),
                variable,
                FILE,
            )
        }
    };
    own_clients(setup)
        .map(|name| setup.require_keys("migManager.gpuClientsConfig.name", name, &["clients.yaml"]))
        .transpose()?;
    let pod = json!({
        "serviceAccountName": NAME,
        "hostPID": true,
        "hostIPC": true,
        "initContainers": [toolkit_gate(setup, &validator, validations_mount())],
        "containers": [container(&manager, json!({
            "name": NAME,
            "command": ["/bin/sh", "-c"],
            "args": ["/bin/entrypoint.sh"],
            "env": env()
                .node_name()
                .field("POD_NAME", "metadata.name")
                .namespace("POD_NAMESPACE")
                .set("GPU_CLIENTS_FILE", "/gpu-clients/clients.yaml")
                .namespace("DEFAULT_GPU_CLIENTS_NAMESPACE")
                .then()
                .set(variable, &format!("/mig-parted-config/{file}"))
                .flag("CDI_ENABLED", setup.uses_cdi())
                .cdi_hook(setup)
                .user(&manager.operand.env),
            "volumeMounts": [
                entrypoint_mount(ENTRYPOINT),
                validations_mount(),
                mount("host-sys", "/sys"),
                mount("host-root", "/host").host_to_container(),
                mount("gpu-clients", "/gpu-clients"),
                mount("mig-parted-config", "/mig-parted-config"),
                mount("driver-install-dir", "/driver-root").host_to_container(),
                mount("cdi-root", "/var/run/cdi"),
            ],
        }))],
        "volumes": [
            entrypoint_volume(ENTRYPOINT),
            host_dir("host-sys", "/sys"),
            validations_volume(),
            host_dir_or_create("driver-install-dir", DRIVER_ROOT),
            host_path("host-root", "/"),
            config_map_volume("gpu-clients", own_clients(setup).unwrap_or(CLIENTS)),
            {"name": "mig-parted-config", "configMap": layouts},
            host_dir_or_create("cdi-root", "/var/run/cdi"),
        ],
    });
    Ok(DaemonSet {
        helpers: vec![validator.operand],
        gpu_container: Some(NAME),
        cannot_run_newest: needs_file
            && (manager.operand.variable("CONFIG_FILE").is_none()
                || !setup.release.knows_all_mig_profiles()),
        shell_args: Some("spec.migManager.args"),
        ..DaemonSet::new(manager.operand, "mig-manager", pod)
    })
}

fn own_layouts<'a>(setup: &Setup<'a>) -> Option<&'a str> {
    given(&setup.spec.mig_manager.config.as_ref()?.name).filter(|name| *name != LAYOUTS)
}

fn own_clients<'a>(setup: &Setup<'a>) -> Option<&'a str> {
    given(&setup.spec.mig_manager.gpu_clients_config.name).filter(|name| *name != CLIENTS)
}
