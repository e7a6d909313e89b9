//! The VFIO manager, which binds a node's GPUs to vfio-pci so that they can be passed to virtual machines.

use crate::driver::DriverKind;
use crate::image;
use crate::stack::manifest::host_paths;
use crate::stack::operands::prelude::*;

pub const NAME: &str = DriverKind::Vfio.name();

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    let cluster_role = vec![
        cluster_versions(),
        rule("", "nodes", "get list patch watch"),
        rule("", "pods", READ),
        rule("", "pods/eviction", "create"),
    ];
    Account {
        name: NAME,
        role: vec![privileged()],
        cluster_role,
        ..Account::default()
    }
    .objects(setup.namespace)
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    let spec = &setup.spec.vfio_manager;
    let vfio = setup.section("vfioManager", &spec.operand, "VFIO_MANAGER_IMAGE")?;
    let manager = setup.section(
        "vfioManager.driverManager",
        &spec.driver_manager,
        "DRIVER_MANAGER_IMAGE",
    )?;
    // Older releases name an image that lacks `vfio-manage`. The driver manager's has it, but does not load the module.
    let is_old = setup.release.is_up_to(25, 10);
    let (main, script) = match is_old {
        true => (&manager, scripts::vfio_manager_with_modprobe()),
        false => (&vfio, scripts::inline(scripts::VFIO_MANAGER)),
    };
    let pod = json!({
        "serviceAccountName": NAME,
        "initContainers": [sandbox_driver_manager(&manager)],
        "containers": [container(main, json!({
            "name": NAME,
            "command": ["/bin/sh", "-c"],
            "args": [script],
            "env": env().set("HOST_ROOT", host_paths::root(setup).unwrap_or("/host")).user(&spec.operand.env),
            "resources": {"requests": {"cpu": "100m", "memory": "200Mi"}, "limits": {"memory": "200Mi"}},
            "volumeMounts": [mount("host-sys", "/sys"), mount("host-lib-modules", "/lib/modules").read_only(), mount("host-root", "/host")],
            "lifecycle": {"preStop": {"exec": {"command": ["/bin/sh", "-c", "vfio-manage unbind --all"]}}},
            "securityContext": selinux_s0(),
        }))],
        "volumes": [
            host_dir("host-sys", "/sys"),
            host_dir("host-lib-modules", "/lib/modules"),
            host_dir_or_create("run-nvidia", "/run/nvidia"),
            host_path("host-root", "/"),
        ],
    });
    Ok(DaemonSet {
        helpers: vec![manager.operand],
        selects_by: "name",
        cannot_run_newest: is_old
            && image::name_and_tag(&vfio.image).0 != image::name_and_tag(&manager.image).0,
        shell_args: Some("spec.vfioManager.args"),
        ..DaemonSet::new(&spec.operand, "vfio-manager", pod)
    })
}
