//! The vGPU host driver.

use crate::driver::DriverKind;
use crate::stack::operands::driver::files::Files;
use crate::stack::operands::prelude::*;
use crate::stack::pools::Pool;

pub const NAME: &str = DriverKind::Vgpu.name();
const ACCOUNT: &str = "nvidia-vgpu-manager";
const CONTAINER: &str = "nvidia-vgpu-manager-ctr";

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    let cluster_role = vec![
        cluster_versions(),
        rule("", "nodes", "get list patch watch"),
        rule("", "pods", READ),
        rule("", "pods/eviction", "create"),
        rule("apps", "daemonsets", "get"),
    ];
    Account {
        name: ACCOUNT,
        role: vec![privileged()],
        cluster_role,
        ..Account::default()
    }
    .objects(setup.namespace)
}

pub fn daemon_set<'a>(setup: &Setup<'a>, pool: &Pool) -> Result<DaemonSet<'a>, Problem> {
    let spec = &setup.spec.vgpu_manager;
    let driver = setup.vgpu_manager()?.built_for(&pool.os.tag)?;
    let manager = setup.section(
        "vgpuManager.driverManager",
        &spec.driver_manager,
        "DRIVER_MANAGER_IMAGE",
    )?;
    let mut files = Files::default();
    let parameters = spec.kernel_module_config.name.as_str();
    files.add_parameters(setup, ("vgpuManager.kernelModuleConfig.name", parameters))?;
    let mut pod = json!({
        "serviceAccountName": ACCOUNT,
        "hostPID": true,
        "hostIPC": true,
        "terminationGracePeriodSeconds": 120,
        "initContainers": [sandbox_driver_manager(&manager)],
        "containers": [container(&driver, json!({
            "name": CONTAINER,
            "command": ["nvidia-driver"],
            "args": ["init"],
            "env": env().user(&spec.operand.env),
            "volumeMounts": [
                mount("run-nvidia", "/run/nvidia").bidirectional(),
                mount("host-os-release", "/host-etc/os-release"),
                mount("vfio", "/dev/vfio"),
                mount("cgroup", "/sys/fs/cgroup"),
                mount("var-log", "/var/log"),
                mount("dev-log", "/dev/log"),
                mount("firmware-search-path", "/sys/module/firmware_class/parameters/path"),
                mount("nv-firmware", "/lib/firmware"),
            ],
            "securityContext": selinux_s0(),
        }))],
        "volumes": [
            host_dir_or_create("run-nvidia", "/run/nvidia"),
            host_path("host-os-release", "/etc/os-release"),
            host_dir("cgroup", "/sys/fs/cgroup"),
            host_dir("vfio", "/dev/vfio"),
            host_path("host-root", "/"),
            host_dir("host-sys", "/sys"),
            host_dir("var-log", "/var/log"),
            host_path("dev-log", "/dev/log"),
            host_path("firmware-search-path", "/sys/module/firmware_class/parameters/path"),
            host_dir_or_create("nv-firmware", "/run/nvidia/driver/lib/firmware"),
        ],
    });
    append(&mut pod["containers"][0]["volumeMounts"], files.mounts);
    append(&mut pod["volumes"], files.volumes);
    Ok(DaemonSet {
        helpers: vec![manager.operand],
        app: Some(NAME),
        scc: Some(ACCOUNT),
        pod_annotations: [(
            "kubectl.kubernetes.io/default-container".into(),
            CONTAINER.into(),
        )]
        .into(),
        os: Some(pool.os.clone()),
        ..DaemonSet::new(&spec.operand, "vgpu-manager", pod)
    })
}
