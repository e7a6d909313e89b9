//! GPU feature discovery, which has NFD label a node with the properties of its GPUs.

use super::plugin_config;
use super::prelude::*;

pub const NAME: &str = "gpu-feature-discovery";
const ACCOUNT: &str = "nvidia-gpu-feature-discovery";
const FEATURES: &str = "/etc/kubernetes/node-feature-discovery/features.d";

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    let role = vec![
        privileged(),
        rule(
            "nfd.k8s-sigs.io",
            "nodefeatures",
            "get list watch create update",
        ),
        rule("", "pods", "get"),
    ];
    Account {
        name: ACCOUNT,
        role,
        cluster_role: vec![rule("", "nodes", READ)],
        ..Account::default()
    }
    .objects(setup.namespace)
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    let (gfd, validator) = (
        setup.section("gfd", &setup.spec.gfd, "GFD_IMAGE")?,
        setup.validator()?,
    );
    let pod = json!({
        "serviceAccountName": ACCOUNT,
        "initContainers": [toolkit_gate(setup, &validator, mount("run-nvidia", "/run/nvidia"))],
        "containers": [container(&gfd, json!({
            "name": NAME,
            "command": [NAME],
            "env": env()
                .set("GFD_SLEEP_INTERVAL", "60s")
                .set("GFD_FAIL_ON_INIT_ERROR", "true")
                .namespace("NAMESPACE")
                .node_name()
                .field("POD_NAME", "metadata.name")
                .user(&gfd.operand.env)
                // This overrides the user's variables, as the labels must agree with what the device plugin offers.
                .set_some("CONFIG_FILE", plugin_config::file(setup))
                .mig(setup),
            "volumeMounts": [mount("output-dir", FEATURES), mount("host-sys", "/sys").read_only()],
        }))],
        "volumes": [host_path("output-dir", FEATURES), host_path("host-sys", "/sys"), host_dir("run-nvidia", "/run/nvidia")],
    });
    let pod = plugin_config::add_to(pod, setup, NAME)?;
    Ok(DaemonSet {
        helpers: vec![validator.operand],
        part_of: Some("nvidia-gpu"),
        gpu_container: Some(NAME),
        ..DaemonSet::new(gfd.operand, "gpu-feature-discovery", pod)
    })
}
