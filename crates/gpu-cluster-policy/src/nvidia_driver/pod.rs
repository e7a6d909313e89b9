//! The pod of one pool. The order of variables and mounts is upstream's for this resource.

use flotilla_core::Problem;
use serde_json::{Value, json};

use super::digest::{self, Resolved};
use super::setup::{Pool, Setup, bad_image};
use crate::api::or;
use crate::driver::{DIGEST_VARIABLE, DriverKind, OWNER};
use crate::stack::daemonset::{pull_secrets, set_network};
use crate::stack::lookup::Section;
use crate::stack::manifest::{append, env, host_dir, host_paths, mount};
use crate::stack::operands::driver::files::Files;
use crate::stack::operands::driver::pod::{self, PROBE_VOLUME, Pod};
use crate::stack::operands::driver::{digest as pod_digest, sidecars};
use crate::template;

/// Anti-affinity holds both ways, so it is enough that a host manager, whose component is the last, shuns them all.
const COMPONENTS: [&str; 3] = [
    "nvidia-driver",
    "nvidia-vgpu-manager",
    "nvidia-vgpu-host-manager",
];

/// The value of the pod's label `app.kubernetes.io/component`.
pub fn component(kind: DriverKind) -> &'static str {
    if kind == DriverKind::Vgpu {
        COMPONENTS[2]
    } else {
        COMPONENTS[0]
    }
}

pub fn build(
    setup: &Setup<'_>,
    pool: &Pool,
    manager: &Section<'_>,
    host_root: &str,
) -> Result<Value, Problem> {
    let (spec, tag) = (setup.spec, &pool.os.tag);
    let suffix =
        (pool.kernel.as_ref()).map_or_else(|| tag.clone(), |kernel| format!("{kernel}-{tag}"));
    let driver = setup.driver()?.built_for(&suffix).map_err(bad_image)?;
    let mut modules = Vec::new();
    for (module, operand) in setup.modules() {
        let section = setup.module_image(&module, operand)?.built_for(tag);
        modules.push((module, section.map_err(bad_image)?));
    }
    let mut files = files(setup, pool)?;
    let resolved = Resolved {
        driver: &driver.image,
        manager: &manager.image,
        modules: &modules,
        kernel: pool.kernel.as_deref(),
        host_root,
        files: &files,
    };
    // Older images ignore the digest, and having one would make a restart look harmless.
    let digest = (setup.surroundings.release.restart_keeps_driver())
        .then(|| digest::compute(setup, &resolved));
    // Upstream forgets this mount, so it is not in the digest.
    if spec.use_precompiled {
        files.add_host_modules(&pool.os.id);
    }

    let hidden = || env().set("NVIDIA_VISIBLE_DEVICES", "void");
    let driver_env = hidden().node_name().field("NODE_IP", "status.hostIP");
    let driver_env = pod::with_module_type(
        driver_env.set_some(DIGEST_VARIABLE, digest.as_deref()),
        setup.module_type(),
    )
    .flag("GDS_ENABLED", spec.gds.enabled == Some(true))
    .flag("GDRCOPY_ENABLED", spec.gdrcopy.enabled == Some(true))
    .user(&spec.operand.env);
    let is_host_manager = setup.kind == DriverKind::Vgpu;
    let mut pod = Pod {
        account: &setup.account_name(tag),
        shuns: &COMPONENTS[..if is_host_manager { 3 } else { 2 }],
        manager,
        manager_env: pod::with_rdma(
            pod::manager_env().set_some(DIGEST_VARIABLE, digest.as_deref()),
            &spec.rdma,
        ),
        driver: &driver,
        // The user's variables have their place before RDMA's, and win over those too.
        driver_env: pod::with_rdma(driver_env, &spec.rdma).user(&spec.operand.env),
        rdma: &spec.rdma,
        files: &files,
        startup_probe: pod::probe(
            &spec.startup_probe,
            if spec.use_precompiled { 5 } else { 60 },
            120,
        ),
        liveness: spec.liveness_probe.as_ref(),
        readiness: spec.readiness_probe.as_ref(),
    }
    .manifest();
    let main = &mut pod["containers"][0];
    append(&mut main["args"], &spec.operand.args);
    swap_mounts(main, "host-sys-devices-system", "firmware-search-path");
    if is_host_manager {
        make_host_manager(&mut pod);
    }
    if spec.rdma.enabled {
        append(
            &mut pod["containers"],
            [sidecars::peermem(
                &driver,
                hidden(),
                &spec.rdma,
                &files.mounts,
            )],
        );
    }
    for (module, section) in &modules {
        let mut sidecar = module.sidecar(section, &files.env_from, &files.mounts);
        if module.field == sidecars::GDS.field {
            sidecar["imagePullPolicy"] = or(&spec.operand.image_pull_policy, "IfNotPresent").into();
        }
        append(&mut pod["containers"], [sidecar]);
    }
    finish(&mut pod, setup, digest.as_deref())?;
    Ok(pod)
}

/// The settings that hold for the whole pod.
fn finish(pod: &mut Value, setup: &Setup<'_>, digest: Option<&str>) -> Result<(), Problem> {
    let spec = setup.spec;
    // The DaemonSet selects only by labels that the upgrade sets. By the user's or NFD's, Kubernetes would end the
    // driver as soon as one of those changed.
    pod["nodeSelector"] = json!({OWNER: setup.resource.name(), setup.kind.deploy_label(): "true"});
    pod["tolerations"] = setup.tolerations();
    pod["priorityClassName"] = or(&spec.priority_class_name, "system-node-critical").into();
    pod["securityContext"] = json!(spec.pod_security_context);
    let modules = setup.modules().map(|(_, operand)| operand);
    pod["imagePullSecrets"] =
        pull_secrets([&spec.operand, &spec.manager].into_iter().chain(modules));
    set_network(pod, &spec.operand);
    pod["containers"][0]["imagePullPolicy"] =
        or(&spec.operand.image_pull_policy, "IfNotPresent").into();
    for container in template::containers_mut(pod) {
        container["resources"] = json!(spec.operand.resources);
    }
    let root = or(setup.surroundings.host_root(), "/");
    if !root.starts_with('/') {
        return Err(Problem::invalid(
            "the ClusterPolicy's spec.hostPaths.rootFS",
            "must give an absolute path",
        ));
    }
    let mut volumes = pod["volumes"].as_array_mut().into_iter().flatten();
    if let Some(volume) = volumes.find(|volume| volume["name"] == "host-root") {
        volume["hostPath"]["path"] = root.into();
    }
    host_paths::finish_env(pod, None);
    // A digest of the user's would make a new driver pass for the loaded one.
    match digest {
        Some(digest) => pod_digest::set(pod, digest),
        None => pod_digest::omit(pod),
    }
    Ok(())
}

fn files(setup: &Setup<'_>, pool: &Pool) -> Result<Files, Problem> {
    let (spec, os, mut files) = (setup.spec, pool.os.id.as_str(), Files::default());
    let licensing = &spec.licensing_config;
    // A precompiled driver installs no packages.
    if !spec.use_precompiled {
        let repositories = ("repoConfig.name", spec.repo_config.name.as_str());
        files.add_package_sources(
            setup,
            os,
            repositories,
            ("certConfig.name", &spec.cert_config.name),
        )?;
        files.add_subscription(os, pool.runtime, &spec.repo_config.name);
    }
    files.add_parameters(
        setup,
        ("kernelModuleConfig.name", &spec.kernel_module_config.name),
    )?;
    files.add_licence(
        setup,
        ("licensingConfig.secretName", &licensing.secret_name),
        ("licensingConfig.name", &licensing.name),
        licensing.nls_enabled != Some(false),
    )?;
    files.add_topology(
        setup,
        (
            "virtualTopologyConfig.name",
            &spec.virtual_topology_config.name,
        ),
    )?;
    files.add_variables(setup, ("secretEnv", &spec.secret_env))?;
    Ok(files)
}

fn swap_mounts(container: &mut Value, one: &str, other: &str) {
    let Some(mounts) = container["volumeMounts"].as_array_mut() else {
        return;
    };
    let place = |name| mounts.iter().position(|mount| mount["name"] == name);
    if let Some((one, other)) = place(one).zip(place(other)) {
        mounts.swap(one, other);
    }
}

/// A host manager has no probes, and leaves no file for the validator.
fn make_host_manager(pod: &mut Value) {
    let is_needed = |item: &Value| item["name"] != PROBE_VOLUME;
    let main = &mut pod["containers"][0];
    for field in [
        "startupProbe",
        "livenessProbe",
        "readinessProbe",
        "lifecycle",
    ] {
        main[field] = Value::Null;
    }
    main["volumeMounts"]
        .as_array_mut()
        .into_iter()
        .for_each(|it| it.retain(is_needed));
    append(
        &mut main["volumeMounts"],
        [
            mount("cgroup", "/sys/fs/cgroup"),
            mount("vfio", "/dev/vfio"),
        ],
    );
    pod["volumes"]
        .as_array_mut()
        .into_iter()
        .for_each(|it| it.retain(is_needed));
    append(
        &mut pod["volumes"],
        [
            host_dir("cgroup", "/sys/fs/cgroup"),
            host_dir("vfio", "/dev/vfio"),
        ],
    );
    pod["terminationGracePeriodSeconds"] = 120.into();
}
