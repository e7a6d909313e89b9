//! `devicePlugin.config`, as for time-slicing and MPS. In each of the three pods that read it, a config manager picks
//! the key that the node's label names, and signals the main process when that changes.

use flotilla_core::shapes::json::items;
use serde_json::Value;

use super::prelude::*;
use crate::api::given;

const FILE: &str = "/config/config.yaml";

/// The value of the main container's `CONFIG_FILE`.
pub fn file(setup: &Setup<'_>) -> Option<&'static str> {
    given(&setup.spec.device_plugin.config.name).map(|_| FILE)
}

/// `process` is the one to signal.
pub fn add_to(mut pod: Value, setup: &Setup<'_>, process: &str) -> Result<Value, Problem> {
    let config = &setup.spec.device_plugin.config;
    let Some(name) = given(&config.name) else {
        return Ok(pod);
    };
    setup.require_keys(
        "devicePlugin.config.name",
        name,
        given(&config.default).as_slice(),
    )?;
    let plugin = setup.device_plugin()?;
    let is_free = |volume: &String| {
        volume != "config" && items(&pod["volumes"]).all(|own| own["name"] != **volume)
    };
    let volume = Some(volume_name(name))
        .filter(is_free)
        .unwrap_or_else(|| "available-configs".to_owned());
    let mounts = [
        mount("config", "/config"),
        mount(&volume, "/available-configs"),
    ];
    let manager = |name: &str, signalled: Option<&str>| {
        let env = env()
            .set("ONESHOT", &signalled.is_none().to_string())
            .set("KUBECONFIG", "")
            .node_name()
            .set("NODE_LABEL", "nvidia.com/device-plugin.config")
            .set("CONFIG_FILE_SRCDIR", "/available-configs")
            .set("CONFIG_FILE_DST", FILE)
            .set("DEFAULT_CONFIG", &config.default)
            .set("SEND_SIGNAL", &signalled.is_some().to_string())
            .set("SIGNAL", signalled.map_or("", |_| "1"))
            .set("PROCESS_TO_SIGNAL", signalled.unwrap_or_default())
            .then()
            .set("FALLBACK_STRATEGIES", "empty");
        container(
            &plugin,
            json!({"name": name, "command": ["config-manager"], "env": env, "volumeMounts": mounts}),
        )
    };
    let mut first_choice = manager("config-manager-init", None);
    first_choice["securityContext"] = Value::Null;

    append(&mut pod["initContainers"], [first_choice]);
    append(&mut pod["containers"][0]["volumeMounts"], &mounts);
    append(
        &mut pod["containers"],
        [manager("config-manager", Some(process))],
    );
    append(
        &mut pod["volumes"],
        [
            config_map_volume(&volume, name),
            json!({"name": "config", "emptyDir": {}}),
        ],
    );
    pod["shareProcessNamespace"] = json!((pod["hostPID"] != true).then_some(true));
    Ok(pod)
}
