//! The validator of nodes for virtual machines. Each check passes at once on a node for another workload.

use crate::api::{Validation, or};
use crate::stack::operands::prelude::*;
use crate::stack::operands::validator::idle;

pub const NAME: &str = "nvidia-sandbox-validator";

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    Account {
        name: NAME,
        role: vec![privileged()],
        cluster_role: vec![rule("", "nodes", "get")],
        ..Account::default()
    }
    .objects(setup.namespace)
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    let (spec, validator) = (&setup.spec.validator, setup.validator()?);
    let results = || validations_mount().bidirectional();
    let check = |component, settings: Option<&Validation>, mut manifest: serde_json::Value| {
        let env = env()
            .set("WITH_WAIT", "true")
            .set("COMPONENT", component)
            .node_name()
            .then();
        let default = or(&setup.spec.sandbox_workloads.default_workload, "container");
        manifest["env"] = json!(match settings {
            Some(settings) => env
                .set("DEFAULT_GPU_WORKLOAD_CONFIG", default)
                .user(&settings.env),
            None => env,
        });
        validation(&validator, component, "nvidia-validator", manifest)
    };
    let labelled =
        |mounts: &[Mount]| json!({"volumeMounts": mounts, "securityContext": selinux_s0()});
    let driver = mount("driver-install-path", DRIVER_ROOT).host_to_container();

    let mut checks = Vec::new();
    if setup.has_sandbox(&setup.spec.cc_manager.operand) {
        checks.push(check("cc-manager", None, labelled(&[results()])));
    }
    checks.extend([
        check(
            "vfio-pci",
            Some(&spec.vfio_pci),
            labelled(&[host_root_mount(), results()]),
        ),
        check(
            "vgpu-manager",
            Some(&spec.vgpu_manager),
            labelled(&[host_root_mount(), driver, results()]),
        ),
        check(
            "vgpu-devices",
            Some(&spec.vgpu_devices),
            json!({"volumeMounts": [results()]}),
        ),
    ]);
    let pod = json!({
        "serviceAccountName": NAME,
        "initContainers": checks,
        "containers": [idle(&validator, NAME, "*")],
        "volumes": [validations_volume(), host_path("driver-install-path", DRIVER_ROOT), host_path("host-root", "/")],
    });
    Ok(DaemonSet {
        part_of: Some("gpu-operator"),
        shell_args: Some("spec.validator.args"),
        ..DaemonSet::new(&spec.operand, "sandbox-validator", pod)
    })
}
