//! The kernel driver, built and loaded by a container.

pub mod digest;
pub mod files;
pub mod pod;
pub mod sidecars;

use self::files::Files;
use self::pod::{CONTAINER, Pod, manager_env, probe, with_module_type, with_rdma};
use super::prelude::*;
use crate::api::{given, or};
use crate::driver::DriverKind;
use crate::stack::lookup::Section;
use crate::stack::pools::Pool;
use crate::stack::probe_script;

pub const NAME: &str = DriverKind::Gpu.name();
const ACCOUNT: &str = "nvidia-driver";

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    let mut objects = Account {
        name: ACCOUNT,
        role: vec![privileged()],
        cluster_role: pod::cluster_rules(),
        ..Account::default()
    }
    .objects(setup.namespace);
    if !setup
        .cluster
        .is_anothers(setup.namespace, probe_script::NAME)
    {
        objects.push(probe_script::config_map(
            json!({"app": NAME, COMPONENT: "nvidia-driver"}),
        ));
    }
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
    let driver_env = env().node_name().field("NODE_IP", "status.hostIP").then();
    let driver_env = with_module_type(driver_env, module_type)
        .flag("GDRCOPY_ENABLED", setup.has_gdrcopy())
        .flag("GDS_ENABLED", setup.has_gds());
    let mut pod = Pod {
        account: ACCOUNT,
        shuns: &["nvidia-driver"],
        manager: &manager,
        manager_env: with_rdma(manager_env(), &spec.rdma),
        driver: &driver,
        driver_env: with_rdma(driver_env, &spec.rdma).user(&spec.operand.env),
        rdma: &spec.rdma,
        files: &files,
        startup_probe: probe(&spec.startup_probe, 60, 120),
        liveness: spec.liveness_probe.as_ref(),
        readiness: spec.readiness_probe.as_ref(),
    }
    .manifest();

    let mut helpers = vec![&spec.manager, &spec.operand];
    if spec.rdma.enabled {
        let peermem = sidecars::peermem(&driver, env(), &spec.rdma, &files.parameters);
        append(&mut pod["containers"], [peermem]);
    }
    for (module, operand) in [
        (sidecars::GDS, &setup.spec.gds),
        (sidecars::GDRCOPY, &setup.spec.gdrcopy),
    ] {
        if operand.enabled != Some(true) {
            continue;
        }
        if spec.use_precompiled {
            return Err(module.needs_building("spec.driver.usePrecompiled"));
        }
        let section = setup
            .section(module.field, operand, module.image_variable)?
            .built_for(&pool.os.tag)?;
        let sidecar = module.sidecar(&section, &files.env_from, &files.package_sources);
        append(&mut pod["containers"], [sidecar]);
        helpers.push(operand);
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
