//! Volumes, mounts and ConfigMaps.

use flotilla_core::{Child, kind, names};
use serde::Serialize;
use serde_json::{Value, json};

pub const VALIDATIONS: &str = "/run/nvidia/validations";

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    name: String,
    mount_path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    read_only: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mount_propagation: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sub_path: Option<String>,
}

pub fn mount(volume: &str, path: &str) -> Mount {
    Mount {
        name: volume.to_owned(),
        mount_path: path.to_owned(),
        ..Mount::default()
    }
}

impl Mount {
    pub fn read_only(mut self) -> Self {
        self.read_only = Some(true);
        self
    }

    pub fn host_to_container(mut self) -> Self {
        self.mount_propagation = Some("HostToContainer");
        self
    }

    pub fn bidirectional(mut self) -> Self {
        self.mount_propagation = Some("Bidirectional");
        self
    }

    pub fn sub_path(mut self, key: &str) -> Self {
        self.sub_path = Some(key.to_owned());
        self
    }
}

pub fn host_root_mount() -> Mount {
    mount("host-root", "/host").read_only().host_to_container()
}

pub fn validations_mount() -> Mount {
    mount("run-nvidia-validations", VALIDATIONS)
}

pub fn entrypoint_mount(config_map: &str) -> Mount {
    mount(config_map, "/bin/entrypoint.sh")
        .read_only()
        .sub_path("entrypoint.sh")
}

/// A path on the node, of any type.
pub fn host_path(volume: &str, path: &str) -> Value {
    json!({"name": volume, "hostPath": {"path": path}})
}

pub fn host_path_of_type(volume: &str, path: &str, kind: &str) -> Value {
    json!({"name": volume, "hostPath": {"path": path, "type": kind}})
}

/// A directory that must exist on the node.
pub fn host_dir(volume: &str, path: &str) -> Value {
    host_path_of_type(volume, path, "Directory")
}

pub fn host_dir_or_create(volume: &str, path: &str) -> Value {
    host_path_of_type(volume, path, "DirectoryOrCreate")
}

pub fn validations_volume() -> Value {
    host_dir_or_create("run-nvidia-validations", VALIDATIONS)
}

pub fn entrypoint_volume(config_map: &str) -> Value {
    json!({"name": config_map, "configMap": {"name": config_map, "defaultMode": 0o700}})
}

pub fn config_map_volume(volume: &str, config_map: &str) -> Value {
    json!({"name": volume, "configMap": {"name": config_map}})
}

/// Some keys of a ConfigMap, each as a file of its name.
pub fn keys_volume(volume: &str, config_map: &str, keys: &[impl AsRef<str>]) -> Value {
    json!({"name": volume, "configMap": {"name": config_map, "items": key_items(keys)}})
}

pub fn key_items(keys: &[impl AsRef<str>]) -> Value {
    keys.iter()
        .map(|key| json!({"key": key.as_ref(), "path": key.as_ref()}))
        .collect()
}

/// One key of a volume, as a file in `directory`.
pub fn key_mount(volume: &str, directory: &str, key: &str) -> Mount {
    mount(volume, &format!("{directory}/{key}"))
        .read_only()
        .sub_path(key)
}

/// A volume is named after the user's ConfigMap, whose name may have dots or be longer than a volume's.
pub fn volume_name(config_map: &str) -> String {
    if names::is_label(config_map) {
        config_map.to_owned()
    } else {
        names::hashed(config_map, config_map)
    }
}

pub fn config_map(name: &str, labels: Value, key: &str, content: &str) -> Child {
    Child::new(
        kind::CONFIG_MAP,
        json!({"metadata": {"name": name, "labels": labels}, "data": {key: content}}),
    )
}
