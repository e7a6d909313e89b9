//! The CC manager, which sets the confidential computing mode that a node's label `nvidia.com/cc.mode` asks for.

use crate::api::given;
use crate::stack::operands::prelude::*;

pub const NAME: &str = "nvidia-cc-manager";

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    let (role, cluster_role) = (
        vec![privileged(), rule("", "pods", READ)],
        vec![rule("", "nodes", "get list patch watch")],
    );
    Account {
        name: NAME,
        role,
        cluster_role,
        ..Account::default()
    }
    .objects(setup.namespace)
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    let spec = &setup.spec.cc_manager;
    let manager = setup.section("ccManager", &spec.operand, "CC_MANAGER_IMAGE")?;
    let pod = json!({
        "serviceAccountName": NAME,
        "containers": [container(&manager, json!({
            "name": NAME,
            "env": env()
                .node_name()
                .set("NVIDIA_VISIBLE_DEVICES", "void")
                .set_some("DEFAULT_CC_MODE", given(&spec.default_mode))
                .user(&spec.operand.env),
            "resources": {"requests": {"cpu": "100m", "memory": "200Mi"}, "limits": {"memory": "200Mi"}},
            "volumeMounts": [mount("host-sys", "/sys"), mount("run-nvidia", "/run/nvidia")],
            "lifecycle": {"preStop": {"exec": {"command": ["/bin/rm", "-f", format!("{VALIDATIONS}/.cc-manager-ctr-ready")]}}},
            "securityContext": selinux_s0(),
        }))],
        "volumes": [host_dir("host-sys", "/sys"), host_dir_or_create("run-nvidia", "/run/nvidia")],
    });
    Ok(DaemonSet {
        selects_by: "name",
        ..DaemonSet::new(&spec.operand, "cc-manager", pod)
    })
}
