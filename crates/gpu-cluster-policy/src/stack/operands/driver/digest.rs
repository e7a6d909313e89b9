//! `DRIVER_CONFIG_DIGEST`. The driver's container reinstalls the driver when this changes, so for the same pod it has
//! to equal upstream's to the digit. That fixes the text below, which is how Go prints a structure with its types.

use flotilla_core::shapes::json::{items, text};
use serde_json::{Value, json};

use super::sidecars::{GDRCOPY, GDS, PEERMEM};
use crate::driver::DIGEST_VARIABLE as VARIABLE;
use crate::stack::manifest::append;
use crate::template::containers_mut;

/// Gives the finished pod its digest.
pub fn seal(pod: &mut Value) {
    let digest = compute(pod);
    set(pod, &digest);
}

pub fn set(pod: &mut Value, digest: &str) {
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
    let (manager, driver) = (&pod["initContainers"][0], &pod["containers"][0]);
    let host_root = items(&pod["volumes"])
        .find(|volume| volume["name"] == "host-root")
        .unwrap_or(&Value::Null);
    let image = |container: &Value| string(text(&container["image"]));
    let strings = |list: &Value| words(items(list).map(text));
    of_fields(vec![
        ("AdditionalVolumeMounts", mounts(&driver["volumeMounts"])),
        ("AdditionalVolumes", volumes(&pod["volumes"])),
        ("DriverArgs", strings(&driver["args"])),
        ("DriverCommand", strings(&driver["command"])),
        ("DriverEnv", literal_env(driver)),
        ("DriverImage", image(driver)),
        ("DriverManagerImage", image(manager)),
        ("GDRCopyEnabled", flag(gdrcopy.is_object())),
        ("GDRCopyEnv", literal_env(gdrcopy)),
        ("GDRCopyImage", image(gdrcopy)),
        ("GDSEnabled", flag(gds.is_object())),
        ("GDSEnv", literal_env(gds)),
        ("GDSImage", image(gds)),
        ("GPUDirectRDMAEnabled", flag(peermem.is_object())),
        ("HostRoot", string(text(&host_root["hostPath"]["path"]))),
        ("ManagerEnv", literal_env(manager)),
        ("PeermemImage", image(peermem)),
        (
            "SecretEnvSource",
            string(text(&driver["envFrom"][0]["secretRef"]["name"])),
        ),
    ])
}

/// The digest of these fields. The functions below encode their values, and give `None` for one that is left out.
pub fn of_fields(mut fields: Vec<(&str, Option<String>)>) -> String {
    fields.sort();
    let described: String = fields
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name}:{}", value?)))
        .collect();
    fnv_1a(&described).to_string()
}

pub fn string(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| format!("(string){text}"))
}

pub fn flag(is_set: bool) -> Option<String> {
    is_set.then(|| "(bool)true".to_owned())
}

pub fn words<'a>(list: impl Iterator<Item = &'a str>) -> Option<String> {
    slice("string", list.map(str::to_owned).collect())
}

/// Each is a name and a value.
pub fn variables<'a>(list: impl Iterator<Item = (&'a str, &'a str)>) -> Option<String> {
    let describe = |(name, value): (&str, &str)| {
        (
            name.to_owned(),
            format!("{{Name:(string){name} Value:(string){value}}}"),
        )
    };
    sorted("config.EnvVar", list.map(describe))
}

pub fn mounts(list: &Value) -> Option<String> {
    let describe = |mount: &Value| {
        let (name, path) = (text(&mount["name"]), text(&mount["mountPath"]));
        let (sub_path, read_only) = (text(&mount["subPath"]), mount["readOnly"] == true);
        (
            format!("{name}\0{path}"),
            format!(
                "{{Name:(string){name} MountPath:(string){path} SubPath:(string){sub_path} ReadOnly:(bool){read_only}}}"
            ),
        )
    };
    sorted("config.VolumeMountConfig", items(list).map(describe))
}

pub fn volumes(list: &Value) -> Option<String> {
    let describe = |volume: &Value| {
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
    sorted("config.VolumeConfig", items(list).map(describe))
}

fn literal_env(container: &Value) -> Option<String> {
    let literals = items(&container["env"]).filter(|variable| variable["valueFrom"].is_null());
    variables(literals.map(|variable| (text(&variable["name"]), text(&variable["value"]))))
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

pub fn fnv_1a(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}
