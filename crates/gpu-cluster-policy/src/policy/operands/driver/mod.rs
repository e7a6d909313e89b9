//! The kernel driver, built and loaded by a container.

mod digest;
pub mod files;
mod sidecars;

use serde_json::Value;

use self::files::Files;
use super::prelude::*;
use crate::api::{ProbeTimings, given, or};
use crate::driver::DriverKind;
use crate::policy::pools::Pool;
use crate::policy::setup::Section;

pub const NAME: &str = DriverKind::Gpu.name();
const ACCOUNT: &str = "nvidia-driver";
const CONTAINER: &str = "nvidia-driver-ctr";
const PROBE_SCRIPT: &str = "nvidia-driver-startup-probe";
const COMPONENT: &str = "app.kubernetes.io/component";

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    let cluster_role = vec![
        cluster_versions(),
        rule("", "nodes", "get list patch update watch"),
        rule("", "pods", READ),
        rule("", "pods/eviction", "create"),
        rule("resource.k8s.io", "resourceclaims", "get list"),
        rule("apps", "daemonsets", "get"),
    ];
    let mut objects = Account {
        name: ACCOUNT,
        role: vec![privileged()],
        cluster_role,
        ..Account::default()
    }
    .objects(setup.namespace);
    objects.push(config_map(
        PROBE_SCRIPT,
        json!({"app": NAME, COMPONENT: "nvidia-driver"}),
        "startup-probe.sh",
        scripts::DRIVER_STARTUP_PROBE,
    ));
    objects
}

pub fn daemon_set<'a>(setup: &Setup<'a>, pool: &Pool) -> Result<DaemonSet<'a>, Problem> {
    let spec = &setup.spec.driver;
    let manager = setup.section("driver.manager", &spec.manager, "DRIVER_MANAGER_IMAGE")?;
    let driver = image(setup, pool)?;
    let files = Files::of(setup, pool)?;
    let module_type = match or(&spec.kernel_module_type, "auto") {
        "auto" if spec.use_open_kernel_modules && setup.release.is_up_to(24, 9) => "open",
        given => given,
    };
    let has_host_mofed = spec.rdma.enabled && spec.rdma.use_host_mofed;
    let with_rdma = |env: Env| {
        env.flag("GPU_DIRECT_RDMA_ENABLED", spec.rdma.enabled)
            .flag("USE_HOST_MOFED", has_host_mofed)
    };
    let mellanox = mount("run-mellanox-drivers", "/run/mellanox/drivers").host_to_container();

    let manager_env = env()
        .node_name()
        .set("NVIDIA_VISIBLE_DEVICES", "void")
        .set("ENABLE_GPU_POD_EVICTION", "true")
        .set("ENABLE_AUTO_DRAIN", "false")
        .set("DRAIN_USE_FORCE", "false")
        .set("DRAIN_POD_SELECTOR_LABEL", "")
        .set("DRAIN_TIMEOUT_SECONDS", "0s")
        .set("DRAIN_DELETE_EMPTYDIR_DATA", "false")
        .namespace("OPERATOR_NAMESPACE")
        .then();
    let driver_env = env()
        .node_name()
        .field("NODE_IP", "status.hostIP")
        .then()
        .set("KERNEL_MODULE_TYPE", module_type)
        .flag("OPEN_KERNEL_MODULES_ENABLED", module_type == "open")
        .flag("GDRCOPY_ENABLED", setup.has_gdrcopy())
        .flag("GDS_ENABLED", setup.has_gds());
    let mut pod = json!({
        "serviceAccountName": ACCOUNT,
        "hostPID": true,
        "affinity": {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{
                "labelSelector": {"matchExpressions": [{"key": COMPONENT, "operator": "In", "values": ["nvidia-driver"]}]},
                "topologyKey": "kubernetes.io/hostname",
            }]},
        },
        "initContainers": [driver_manager(&manager, with_rdma(manager_env), std::slice::from_ref(&mellanox))],
        "containers": [container(&driver, json!({
            "name": CONTAINER,
            "command": ["nvidia-driver"],
            "args": ["init"],
            "env": with_rdma(driver_env).user(&spec.operand.env),
            "envFrom": files.env_from,
            "volumeMounts": [
                mount("run-nvidia", "/run/nvidia").bidirectional(),
                mount("run-nvidia-fabricmanager", "/run/nvidia-fabricmanager"),
                mount("run-nvidia-topologyd", "/run/nvidia-topologyd"),
                mount("var-log", "/var/log"),
                mount("dev-log", "/dev/log"),
                mount("host-os-release", "/host-etc/os-release").read_only(),
                mount("mlnx-ofed-usr-src", "/run/mellanox/drivers/usr/src").host_to_container(),
                mellanox,
                mount("host-sys-devices-system", "/sys/devices/system"),
                mount("firmware-search-path", "/sys/module/firmware_class/parameters/path"),
                mount("nv-firmware", "/lib/firmware"),
                mount("driver-startup-probe-script", "/usr/local/bin/startup-probe.sh").sub_path("startup-probe.sh"),
            ],
            "startupProbe": probe(&spec.startup_probe, 60, 120),
            "livenessProbe": spec.liveness_probe.as_ref().map(|timings| probe(timings, 0, 3)),
            "readinessProbe": spec.readiness_probe.as_ref().map(|timings| probe(timings, 0, 3)),
            "lifecycle": {"preStop": {"exec": {"command": [
                "/bin/sh", "-c", format!("rm -f {VALIDATIONS}/.driver-ctr-ready {VALIDATIONS}/.driver-daemons-status"),
            ]}}},
            "securityContext": selinux_s0(),
        }))],
        "volumes": [
            host_dir_or_create("run-nvidia", "/run/nvidia"),
            host_path("var-log", "/var/log"),
            host_path("dev-log", "/dev/log"),
            host_path("host-os-release", "/etc/os-release"),
            host_dir_or_create("run-nvidia-fabricmanager", "/run/nvidia-fabricmanager"),
            host_dir_or_create("run-nvidia-topologyd", "/run/nvidia-topologyd"),
            host_dir_or_create("mlnx-ofed-usr-src", if has_host_mofed { "/usr/src" } else { "/run/mellanox/drivers/usr/src" }),
            host_dir_or_create("run-mellanox-drivers", "/run/mellanox/drivers"),
            validations_volume(),
            host_path("host-root", "/"),
            host_dir("host-sys", "/sys"),
            host_path("firmware-search-path", "/sys/module/firmware_class/parameters/path"),
            host_dir("host-sys-devices-system", "/sys/devices/system"),
            host_dir_or_create("nv-firmware", "/run/nvidia/driver/lib/firmware"),
            {"name": "driver-startup-probe-script", "configMap": {"name": PROBE_SCRIPT, "defaultMode": 0o755}},
        ],
    });
    append(&mut pod["containers"][0]["volumeMounts"], &files.mounts);
    append(&mut pod["volumes"], &files.volumes);

    let mut helpers = vec![&spec.manager, &spec.operand];
    if spec.rdma.enabled {
        append(
            &mut pod["containers"],
            [sidecars::peermem(&driver, has_host_mofed, &files)],
        );
    }
    for (module, operand) in [
        (sidecars::GDS, &setup.spec.gds),
        (sidecars::GDRCOPY, &setup.spec.gdrcopy),
    ] {
        if operand.enabled == Some(true) {
            append(
                &mut pod["containers"],
                [module.sidecar(setup, operand, pool, &files)?],
            );
            helpers.push(operand);
        }
    }
    Ok(DaemonSet {
        helpers,
        app: Some(NAME),
        // The validator knows by the first of these that the driver is ours to manage.
        labels: vec![
            (COMPONENT, "nvidia-driver"),
            (
                "nvidia.com/precompiled",
                if spec.use_precompiled {
                    "true"
                } else {
                    "false"
                },
            ),
        ],
        scc: Some("nvidia-driver"),
        // Replacing a driver takes the GPUs from every pod on its node.
        is_on_delete: true,
        pod_annotations: [(
            "kubectl.kubernetes.io/default-container".into(),
            CONTAINER.into(),
        )]
        .into(),
        os: Some(pool.os.clone()),
        seal: if setup.release.restart_keeps_driver() {
            digest::seal
        } else {
            digest::omit
        },
        ..DaemonSet::new(&spec.operand, "driver", pod)
    })
}

fn image<'a>(setup: &Setup<'a>, pool: &Pool) -> Result<Section<'a>, Problem> {
    let section = setup.driver()?;
    let Some(kernel) = &pool.kernel else {
        return section.built_for(&pool.os.tag);
    };
    if given(&section.operand.image).is_none() || crate::image::is_pinned(&section.image) {
        return Err(Problem::invalid(
            "spec.driver.usePrecompiled",
            "needs spec.driver to name an image by a tag, to which each kernel's version is added",
        ));
    }
    section.built_for(&format!("{kernel}-{}", pool.os.tag))
}

/// All three probes ask the same question, and `nvidia-smi` can take long to answer it.
fn probe(timings: &ProbeTimings, delay: i32, failures: i32) -> Value {
    let or = |given: i32, default| if given == 0 { default } else { given };
    json!({
        "exec": {"command": ["sh", "/usr/local/bin/startup-probe.sh"]},
        "initialDelaySeconds": or(timings.initial_delay_seconds, delay),
        "periodSeconds": or(timings.period_seconds, 10),
        "timeoutSeconds": or(timings.timeout_seconds, 60),
        "successThreshold": or(timings.success_threshold, 1),
        "failureThreshold": or(timings.failure_threshold, failures),
    })
}
