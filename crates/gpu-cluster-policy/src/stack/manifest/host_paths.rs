//! `spec.hostPaths`. The manifests name the usual paths, and here they are moved.

use flotilla_core::Problem;
use flotilla_core::shapes::json::{items, text};
use serde_json::{Value, json};

use crate::api::or;
use crate::stack::setup::Setup;
use crate::template::containers_mut;

const HOST_ROOT: &str = "HOST_ROOT";

pub fn root<'a>(setup: &Setup<'a>) -> Option<&'a str> {
    Some(or(&setup.spec.host_paths.root_fs, "/")).filter(|root| *root != "/")
}

pub fn apply(pod: &mut Value, setup: &Setup<'_>) -> Result<(), Problem> {
    let kubelet = or(&setup.spec.host_paths.kubelet_root_dir, "/var/lib/kubelet");
    let under = |directory: &str, path: &str| format!("{}/{path}", directory.trim_end_matches('/'));
    let root_fs = root(setup).unwrap_or("/");
    for volume in pod["volumes"]
        .as_array_mut()
        .into_iter()
        .flatten()
        .filter(|volume| volume["hostPath"].is_object())
    {
        let given = text(&volume["hostPath"]["path"]).to_owned();
        let (field, path) = match text(&volume["name"]) {
            "host-root" => ("hostPaths.rootFS", root_fs.to_owned()),
            "host-dev-char" => ("hostPaths.rootFS", under(root_fs, "dev/char")),
            "driver-install-dir" => ("hostPaths.driverInstallDir", setup.driver_dir().to_owned()),
            "pod-gpu-resources" => ("hostPaths.kubeletRootDir", under(kubelet, "pod-resources")),
            "toolkit-install-dir" => ("toolkit.installDir", given),
            "mps-root" | "mps-shm" => ("devicePlugin.mps.root", given),
            "hpc-job-mapping" => ("dcgmExporter.hpcJobMapping.directory", given),
            // The runtime's files are the only others that a policy can move.
            _ => ("toolkit.env", given),
        };
        if !path.starts_with('/') {
            return Err(Problem::invalid(
                &format!("spec.{field}"),
                "must give an absolute path",
            ));
        }
        volume["hostPath"]["path"] = path.into();
    }

    let moved =
        root(setup).filter(|_| items(&pod["volumes"]).any(|volume| volume["name"] == "host-root"));
    finish_env(pod, moved);
    Ok(())
}

/// Removes the place that each container's variables keep for `HOST_ROOT`, or fills it if the root has `moved`.
pub fn finish_env(pod: &mut Value, moved: Option<&str>) {
    for container in containers_mut(pod) {
        let mut env = match container["env"].take() {
            Value::Array(env) => env,
            _ => Vec::new(),
        };
        if let Some(root) =
            moved.filter(|_| env.iter().all(|variable| variable["name"] != HOST_ROOT))
        {
            let place = env.iter().position(Value::is_null).unwrap_or(env.len());
            env.insert(place, json!({"name": HOST_ROOT, "value": root}));
        }
        env.retain(|variable| !variable.is_null());
        container["env"] = Value::from((!env.is_empty()).then_some(env));
    }
}
