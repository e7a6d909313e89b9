//! The DaemonSet of one pool, and its account.

use flotilla_core::marks::TEMPLATE;
use flotilla_core::shapes::json::strings;
use flotilla_core::{Child, Problem, kind, names};
use serde_json::{Value, json};

use super::pod;
use super::setup::{Pool, STATE, Setup, bad_image};
use crate::api::or;
use crate::driver::{DriverSet, KERNEL, OS};
use crate::image;
use crate::runtime::RUNTIME;
use crate::stack::keeping;
use crate::stack::lookup::Section;
use crate::stack::manifest::rbac::{grant, privileged};
use crate::stack::manifest::{COMPONENT, STATE_LABEL};
use crate::stack::operands::driver::pod::{CONTAINER, cluster_rules};
use crate::stack::pools::without_architecture;

pub const OS_LABEL: &str = "nvidia.com/node.os-version";
pub const PRECOMPILED: &str = "nvidia.com/precompiled";

/// The ServiceAccount of the pools of one OS, with its roles.
pub fn account(setup: &Setup<'_>, os_tag: &str) -> Vec<Child> {
    let name = setup.account_name(os_tag);
    let metadata = json!({"name": name, "labels": {STATE_LABEL: STATE}});
    let mut objects = vec![Child::new(
        kind::SERVICE_ACCOUNT,
        json!({"metadata": metadata}),
    )];
    for (role, rules) in [
        (kind::ROLE, vec![privileged()]),
        (kind::CLUSTER_ROLE, cluster_rules()),
    ] {
        objects.extend(grant(role, &metadata, &rules, &name, setup.namespace));
    }
    objects
}

/// Two inputs of the digest can change by themselves, and neither is worth an upgrade: the manager's image where that
/// comes from the controller's environment, and the spelling of the usual root. Both stay until something else changes.
pub fn manifest(
    setup: &Setup<'_>,
    pool: &Pool,
    live: Option<&DriverSet>,
) -> Result<Value, Problem> {
    let (operand, root) = (&setup.spec.manager, setup.surroundings.host_root());
    let present_manager = || {
        let image = live
            .filter(|_| image::is_unnamed(operand))?
            .pod()
            .init_image()?;
        Section::new("manager", operand, image.to_owned()).ok()
    };
    let named_manager = || {
        setup
            .section("manager", operand, "DRIVER_MANAGER_IMAGE")
            .map_err(bad_image)
    };
    let Some(live) = live else {
        return build(setup, pool, &named_manager()?, root);
    };
    let manager = present_manager().map_or_else(named_manager, Ok)?;
    let mut manifest = build(setup, pool, &manager, root)?;
    let is_changed = |manifest: &Value| {
        let planned = &manifest["metadata"]["annotations"][TEMPLATE];
        live.object
            .annotation(TEMPLATE)
            .is_some_and(|applied| planned != applied)
    };
    if is_changed(&manifest) && or(root, "/") == "/" {
        manifest = build(
            setup,
            pool,
            &manager,
            if root.is_empty() { "/" } else { "" },
        )?;
    }
    if is_changed(&manifest) {
        manifest = build(setup, pool, &named_manager().unwrap_or(manager), root)?;
    }
    keeping::keep_template(&mut manifest, &live.object, false, || None);
    Ok(manifest)
}

fn build(
    setup: &Setup<'_>,
    pool: &Pool,
    manager: &Section<'_>,
    host_root: &str,
) -> Result<Value, Problem> {
    let (spec, name) = (setup.spec, pool.name.as_str());
    let kernel = (pool.kernel.as_deref()).map(|it| names::label_value(&without_architecture(it)));
    let mut pod_labels = spec.labels.clone();
    pod_labels.retain(|key, _| !key.starts_with("app.kubernetes.io/"));
    pod_labels.extend(strings([
        ("app", name),
        (COMPONENT, pod::component(setup.kind)),
        (OS_LABEL, &pool.os.tag),
        (PRECOMPILED, &spec.use_precompiled.to_string()),
    ]));
    pod_labels
        .extend(kernel.map(|kernel| ("nvidia.com/precompiled.kernel-version".to_owned(), kernel)));
    let mut pod_annotations = strings([("kubectl.kubernetes.io/default-container", CONTAINER)]);
    pod_annotations.extend(spec.annotations.clone());

    let mut manifest = json!({
        "metadata": {"name": name, "namespace": setup.namespace, "labels": pod_labels, "annotations": spec.annotations},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            // Replacing a driver takes the GPUs from every pod on its node.
            "updateStrategy": {"type": "OnDelete"},
            "template": {"metadata": {"labels": pod_labels, "annotations": pod_annotations}},
        },
    });
    // `json!` would copy the pod.
    manifest["spec"]["template"]["spec"] = pod::build(setup, pool, manager, host_root)?;
    let metadata = &mut manifest["metadata"];
    metadata["labels"][STATE_LABEL] = STATE.into();
    for (key, value) in [
        (
            "openshift.io/scc",
            Some(setup.account_name(&pool.os.tag).as_str()),
        ),
        (OS, Some(&pool.os.tag)),
        (KERNEL, pool.kernel.as_deref()),
        (RUNTIME, Some(pool.runtime.name())),
    ] {
        metadata["annotations"][key] = value.into();
    }
    keeping::mark(&mut manifest, setup.surroundings.release);
    Ok(manifest)
}
