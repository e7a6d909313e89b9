//! The device plugin, which offers GPUs to the kubelet.

use super::plugin_config;
use super::prelude::*;
use super::toolkit::EARLY_CDI_PREFIX;

pub const NAME: &str = "nvidia-device-plugin-daemonset";
pub const ACCOUNT: &str = "nvidia-device-plugin";
const ENTRYPOINT: &str = "nvidia-device-plugin-entrypoint";

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    let account = Account {
        name: ACCOUNT,
        role: vec![privileged()],
        cluster_role: vec![rule("", "nodes", READ)],
        ..Account::default()
    };
    let mut objects = account.objects(setup.namespace);
    objects.push(config_map(
        ENTRYPOINT,
        json!({"app": NAME}),
        "entrypoint.sh",
        &scripts::entrypoint(scripts::DEVICE_PLUGIN),
    ));
    objects
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    const CONTAINER: &str = "nvidia-device-plugin";
    let (plugin, validator) = (setup.device_plugin()?, setup.validator()?);
    let with_cdi = |value| setup.uses_cdi().then_some(value);
    let (strategy, prefix) = match setup.uses_early_cdi() {
        true => ("envvar,cdi-annotations", EARLY_CDI_PREFIX),
        false => ("cdi-annotations,cdi-cri", "cdi.k8s.io/"),
    };
    // The chart of 24.9 always puts a strategy without CDI in the policy's variables.
    let overriding = |value| with_cdi(value).filter(|_| setup.release.is_up_to(24, 9));
    let pod = json!({
        "serviceAccountName": ACCOUNT,
        "initContainers": [toolkit_gate(setup, &validator, validations_mount())],
        "containers": [container(&plugin, json!({
            "name": CONTAINER,
            "command": ["/bin/sh", "-c"],
            "args": ["/bin/entrypoint.sh"],
            "env": env()
                .set("PASS_DEVICE_SPECS", "true")
                .set("FAIL_ON_INIT_ERROR", "true")
                .set("DEVICE_LIST_STRATEGY", with_cdi(strategy).unwrap_or("envvar"))
                .set("DEVICE_ID_STRATEGY", "uuid")
                .set("NVIDIA_VISIBLE_DEVICES", "all")
                .set("NVIDIA_DRIVER_CAPABILITIES", "all")
                .set("MPS_ROOT", setup.mps_root())
                .then()
                .flag("GDS_ENABLED", setup.has_gds())
                .flag("MOFED_ENABLED", setup.has_gds())
                .flag("GDRCOPY_ENABLED", setup.has_gdrcopy())
                .set_some("CONFIG_FILE", plugin_config::file(setup))
                .mig(setup)
                .set_some("CDI_ENABLED", with_cdi("true"))
                .set_some("CDI_ANNOTATION_PREFIX", with_cdi(prefix))
                .cdi_hook(setup)
                .user(&plugin.operand.env)
                .set_some("DEVICE_LIST_STRATEGY", overriding(strategy))
                .set_some("CDI_ANNOTATION_PREFIX", overriding(prefix)),
            "volumeMounts": [
                entrypoint_mount(ENTRYPOINT),
                mount("device-plugin", "/var/lib/kubelet/device-plugins"),
                validations_mount(),
                mount("driver-install-dir", "/driver-root").host_to_container(),
                host_root_mount(),
                mount("cdi-root", "/var/run/cdi"),
                mount("mps-shm", "/dev/shm"),
                mount("mps-root", "/mps"),
            ],
        }))],
        "volumes": [
            entrypoint_volume(ENTRYPOINT),
            host_path("device-plugin", "/var/lib/kubelet/device-plugins"),
            validations_volume(),
            host_dir_or_create("driver-install-dir", DRIVER_ROOT),
            host_path("host-root", "/"),
            host_dir_or_create("cdi-root", "/var/run/cdi"),
            host_dir_or_create("mps-root", setup.mps_root()),
            host_path("mps-shm", &format!("{}/shm", setup.mps_root())),
        ],
    });
    let pod = plugin_config::add_to(pod, setup, CONTAINER)?;
    Ok(DaemonSet {
        helpers: vec![validator.operand],
        scc: Some("hostmount-anyuid"),
        gpu_container: Some(CONTAINER),
        shell_args: Some("spec.devicePlugin.args"),
        ..DaemonSet::new(plugin.operand, "device-plugin", pod)
    })
}
