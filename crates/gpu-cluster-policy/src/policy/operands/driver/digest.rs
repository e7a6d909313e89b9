//! `DRIVER_CONFIG_DIGEST`. The driver's container reinstalls the driver when this changes, so for the same pod it has
//! to equal upstream's to the digit. That fixes the text below, which is how Go prints a structure with its types.

use flotilla_core::shapes::json::{items, text};
use serde_json::{Value, json};

use super::sidecars::{GDRCOPY, GDS, PEERMEM};
use crate::driver::DIGEST_VARIABLE as VARIABLE;
use crate::policy::manifest::append;
use crate::template::containers_mut;

/// Gives the finished pod its digest.
pub fn seal(pod: &mut Value) {
    let digest = compute(pod);
    for list in ["initContainers", "containers"] {
        let env = &mut pod[list][0]["env"];
        let variable = json!({"name": VARIABLE, "value": digest});
        match env
            .as_array_mut()
            .into_iter()
            .flatten()
            .find(|known| known["name"] == VARIABLE)
        {
            Some(known) => *known = variable,
            None => append(env, [variable]),
        }
    }
}

/// Used for images that ignore the digest, where having one would make a restart look harmless.
pub fn omit(pod: &mut Value) {
    for container in containers_mut(pod) {
        if let Some(env) = container.get_mut("env").and_then(Value::as_array_mut) {
            env.retain(|variable| variable["name"] != VARIABLE);
        }
    }
}

fn compute(pod: &Value) -> String {
    let [peermem, gds, gdrcopy] = [PEERMEM, GDS.container, GDRCOPY.container].map(|name| {
        items(&pod["containers"])
            .find(|container| container["name"] == name)
            .unwrap_or(&Value::Null)
    });
    let presence = |container: &Value| container.is_object().then(|| "(bool)true".to_owned());
    let (manager, driver) = (&pod["initContainers"][0], &pod["containers"][0]);
    let host_root = items(&pod["volumes"])
        .find(|volume| volume["name"] == "host-root")
        .unwrap_or(&Value::Null);
    let mount = |mount: &Value| {
        let (name, path) = (text(&mount["name"]), text(&mount["mountPath"]));
        let (sub_path, read_only) = (text(&mount["subPath"]), mount["readOnly"] == true);
        (
            format!("{name}\0{path}"),
            format!(
                "{{Name:(string){name} MountPath:(string){path} SubPath:(string){sub_path} ReadOnly:(bool){read_only}}}"
            ),
        )
    };
    let volume = |volume: &Value| {
        let [name, config_map, secret, host] = [
            &volume["name"],
            &volume["configMap"]["name"],
            &volume["secret"]["secretName"],
            &volume["hostPath"]["path"],
        ]
        .map(text);
        (
            name.to_owned(),
            format!(
                "{{Name:(string){name} ConfigMapName:(string){config_map} SecretName:(string){secret} HostPath:(string){host}}}"
            ),
        )
    };
    // In byte order of their names.
    let fields = [
        (
            "AdditionalVolumeMounts",
            sorted(
                "config.VolumeMountConfig",
                items(&driver["volumeMounts"]).map(mount),
            ),
        ),
        (
            "AdditionalVolumes",
            sorted("config.VolumeConfig", items(&pod["volumes"]).map(volume)),
        ),
        ("DriverArgs", words(&driver["args"])),
        ("DriverCommand", words(&driver["command"])),
        ("DriverEnv", literal_env(driver)),
        ("DriverImage", string(&driver["image"])),
        ("DriverManagerImage", string(&manager["image"])),
        ("GDRCopyEnabled", presence(gdrcopy)),
        ("GDRCopyEnv", literal_env(gdrcopy)),
        ("GDRCopyImage", string(&gdrcopy["image"])),
        ("GDSEnabled", presence(gds)),
        ("GDSEnv", literal_env(gds)),
        ("GDSImage", string(&gds["image"])),
        ("GPUDirectRDMAEnabled", presence(peermem)),
        ("HostRoot", string(&host_root["hostPath"]["path"])),
        ("ManagerEnv", literal_env(manager)),
        ("PeermemImage", string(&peermem["image"])),
        (
            "SecretEnvSource",
            string(&driver["envFrom"][0]["secretRef"]["name"]),
        ),
    ];
    let described: String = fields
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name}:{}", value?)))
        .collect();
    fnv_1a(&described).to_string()
}

fn string(value: &Value) -> Option<String> {
    value
        .as_str()
        .filter(|text| !text.is_empty())
        .map(|text| format!("(string){text}"))
}

fn words(list: &Value) -> Option<String> {
    slice(
        "string",
        items(list).map(|word| text(word).to_owned()).collect(),
    )
}

fn literal_env(container: &Value) -> Option<String> {
    let literals = items(&container["env"]).filter(|variable| variable["valueFrom"].is_null());
    let describe = |variable: &Value| {
        let (name, value) = (text(&variable["name"]), text(&variable["value"]));
        (
            name.to_owned(),
            format!("{{Name:(string){name} Value:(string){value}}}"),
        )
    };
    sorted("config.EnvVar", literals.map(describe))
}

/// Each item comes with the key to sort it by.
fn sorted(element: &str, items: impl Iterator<Item = (String, String)>) -> Option<String> {
    let mut items: Vec<_> = items.collect();
    items.sort();
    slice(element, items.into_iter().map(|(_, item)| item).collect())
}

fn slice(element: &str, items: Vec<String>) -> Option<String> {
    (!items.is_empty()).then(|| format!("([]{element})[{}]", items.join(" ")))
}

fn fnv_1a(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}
