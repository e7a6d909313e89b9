//! The validator, whose init containers check one layer after another and leave a file for each that works.

use super::prelude::*;
use crate::api::given;
use crate::stack::lookup::Section;

pub const NAME: &str = crate::runtime::VALIDATOR;

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    const ALL: &str = "create get list watch update patch delete";
    let role = vec![
        privileged(),
        rule("", "pods", ALL),
        rule("apps", "daemonsets", READ),
    ];
    let cluster_role = vec![
        rule("", "nodes", READ),
        rule(
            "nvidia.com",
            "clusterpolicies/finalizers nvidiadrivers/finalizers",
            ALL,
        ),
    ];
    Account {
        name: NAME,
        role,
        cluster_role,
        ..Account::default()
    }
    .objects(setup.namespace)
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    let (spec, validator) = (&setup.spec.validator, setup.validator()?);
    let check = |component, env: Env| {
        validation(
            &validator,
            component,
            "nvidia-validator",
            json!({"env": env, "volumeMounts": [validations_mount().bidirectional()]}),
        )
    };
    // These checks start a pod of their own, from the same image.
    let with_test_pod = |env: Env| {
        env.node_name()
            .namespace("OPERATOR_NAMESPACE")
            .then()
            .set("VALIDATOR_IMAGE", &validator.image)
            .set(
                "VALIDATOR_IMAGE_PULL_POLICY",
                &spec.operand.image_pull_policy,
            )
            .set_some(
                "VALIDATOR_IMAGE_PULL_SECRETS",
                given(&spec.operand.image_pull_secrets.join(",")),
            )
            .set_some("VALIDATOR_RUNTIME_CLASS", setup.gpu_pod_class())
    };

    let driver_mounts = [
        host_root_mount(),
        mount("driver-install-dir", setup.driver_dir()).host_to_container(),
        validations_mount().bidirectional(),
        mount("host-dev-char", "/host-dev-char"),
    ];
    let mut checks = vec![
        driver_validation(setup, &validator, driver_mounts),
        check(
            "toolkit",
            env()
                .set("NVIDIA_VISIBLE_DEVICES", "all")
                .set("WITH_WAIT", "false")
                .set("COMPONENT", "toolkit")
                .user(&spec.toolkit.env),
        ),
        check(
            "cuda",
            with_test_pod(env().set("WITH_WAIT", "false").set("COMPONENT", "cuda"))
                .user(&spec.cuda.env),
        ),
    ];
    if setup.has_device_plugin() {
        let env = env()
            .set("COMPONENT", "plugin")
            .set("WITH_WAIT", "false")
            .set("WITH_WORKLOAD", "false")
            .set("MIG_STRATEGY", &setup.spec.mig.strategy);
        checks.push(check("plugin", with_test_pod(env).user(&spec.plugin.env)));
    }

    let pod = json!({
        "serviceAccountName": NAME,
        "initContainers": checks,
        "containers": [idle(&validator, NAME, "*-ready")],
        "volumes": [
            validations_volume(),
            host_path("driver-install-dir", DRIVER_ROOT),
            host_path("host-root", "/"),
            host_path("host-dev-char", "/dev/char"),
        ],
    });
    Ok(DaemonSet {
        part_of: Some("gpu-operator"),
        gpu_container: Some("toolkit-validation"),
        shell_args: Some("spec.validator.args"),
        ..DaemonSet::new(&spec.operand, "operator-validator", pod)
    })
}

/// The container that stays once the checks have passed. On stopping, it removes the results that match `pattern`.
pub fn idle(validator: &Section<'_>, name: &str, pattern: &str) -> serde_json::Value {
    container(
        validator,
        json!({
            "name": name,
            "command": ["sh", "-c"],
            "args": [scripts::inline(scripts::VALIDATOR_IDLE)],
            "env": env().user(&validator.operand.env),
            "volumeMounts": [validations_mount().bidirectional()],
            "lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", format!("rm -f {VALIDATIONS}/{pattern}")]}}},
            "securityContext": {"runAsUser": 0},
        }),
    )
}
