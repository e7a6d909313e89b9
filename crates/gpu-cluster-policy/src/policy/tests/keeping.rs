//! Which pod templates are kept, and for how long.

use super::releases::{of_release, with_vfio};
use super::*;
use crate::release;

const PLUGIN: &str = "nvidia-device-plugin-daemonset";
const ENTRYPOINT: &str = "nvidia-device-plugin-entrypoint";
const SCRIPT: &str = "/spec/template/spec/initContainers/0/args/0";

fn next(name: &str, previous: Option<&Value>, resource: &Value) -> Value {
    let plan = preview()
        .with(previous.map(|it| live("DaemonSet", it.clone())))
        .plan(resource)
        .unwrap();
    daemon_set(&plan, name).unwrap()
}

fn with_script(mut manifest: Value, script: &str) -> Value {
    *manifest.pointer_mut(SCRIPT).unwrap() = script.into();
    manifest
}

fn as_upstream(name: &str, resource: &Value) -> Value {
    let mut manifest = with_script(next(name, None, resource), "theirs");
    manifest["metadata"]["annotations"] = json!({"nvidia.com/last-applied-hash": "1"});
    manifest
}

/// What Flotilla 0.1 made of this spec, whatever the release of its images.
fn as_flotilla_0_1(name: &str, spec: Value) -> Value {
    merged(
        next(name, None, &policy(spec)),
        &json!({"metadata": {"annotations": {release::ANNOTATION: null}}}),
    )
}

#[test]
fn an_adopted_template_is_repaired_and_placed_until_an_edit_reaches_it() {
    let unchanged = policy(json!({}));
    let (ours, theirs) = (
        next(PLUGIN, None, &unchanged),
        as_upstream(PLUGIN, &unchanged),
    );
    let adopted = next(PLUGIN, Some(&theirs), &unchanged);
    assert_eq!(merged(json!({}), &adopted["spec"]), theirs["spec"]);
    assert_eq!(
        next(
            PLUGIN,
            Some(&with_script(adopted.clone(), "edited")),
            &unchanged
        ),
        adopted
    );
    assert_eq!(
        next(
            PLUGIN,
            Some(&adopted),
            &policy(json!({"gfd": {"version": "v2"}}))
        ),
        adopted
    );

    let tolerations = json!([{"operator": "Exists"}]);
    let placed = next(
        PLUGIN,
        Some(&adopted),
        &policy(json!({"daemonsets": {"tolerations": tolerations}})),
    );
    assert_eq!(
        placed["spec"]["template"]["spec"]["tolerations"],
        tolerations
    );
    assert_eq!(placed.pointer(SCRIPT).unwrap(), "theirs");

    let edited = policy(json!({"devicePlugin": {"env": [{"name": "A", "value": "1"}]}}));
    let replaced = next(PLUGIN, Some(&adopted), &edited);
    assert_eq!(replaced, next(PLUGIN, None, &edited));
    assert_eq!(next(PLUGIN, Some(&replaced), &unchanged), ours);
}

#[test]
fn a_template_is_not_kept_without_upstreams_mark_or_the_policys_image() {
    let (unchanged, newer) = (
        policy(json!({})),
        policy(json!({"devicePlugin": {"version": "v2"}})),
    );
    let theirs = as_upstream(PLUGIN, &unchanged);
    assert_eq!(
        next(PLUGIN, Some(&theirs), &newer),
        next(PLUGIN, None, &newer)
    );
    let unmarked = merged(theirs, &json!({"metadata": {"annotations": null}}));
    assert_eq!(
        next(PLUGIN, Some(&unmarked), &unchanged),
        next(PLUGIN, None, &unchanged)
    );
}

#[test]
fn the_config_maps_of_a_kept_template_are_neither_written_nor_deleted() {
    let unchanged = policy(json!({}));
    let adopted = live(
        "DaemonSet",
        next(PLUGIN, Some(&as_upstream(PLUGIN, &unchanged)), &unchanged),
    );
    let script = live("ConfigMap", json!({"metadata": {"name": ENTRYPOINT}}));
    let writes_script = |plan: &Plan| {
        plan.manifests(kind::CONFIG_MAP)
            .iter()
            .any(|it| it["metadata"]["name"] == ENTRYPOINT)
    };
    let cluster = preview().with([adopted.clone(), script]);
    let plan = cluster.plan(&unchanged).unwrap();
    assert!(!writes_script(&plan) && plan.describe()["kept"].to_string().contains(ENTRYPOINT));
    assert_eq!(plan.describe()["status"]["keptDaemonSets"], json!([PLUGIN]));
    assert!(writes_script(
        &cluster
            .plan(&policy(json!({"devicePlugin": {"version": "v2"}})))
            .unwrap()
    ));
    assert!(
        writes_script(&preview().with([adopted]).plan(&unchanged).unwrap()),
        "one that is missing is made"
    );
}

#[test]
fn what_flotilla_0_1_made_is_kept_unless_it_cannot_run_or_awaits_an_edit() {
    let is_kept = |name: &str, made: &Value, resource: &Value| {
        let upgraded = next(name, Some(made), resource);
        // The VFIO manager's strategy differs while its template changes.
        let lasting =
            |manifest: &Value| merged(manifest.clone(), &json!({"spec": {"updateStrategy": null}}));
        assert_eq!(
            lasting(&next(name, Some(&upgraded), resource)),
            lasting(&upgraded)
        );
        merged(json!({}), &upgraded["spec"]["template"]) == made["spec"]["template"]
    };
    let older = of_release("24.9.2", with_vfio());
    for (name, expected) in [
        (DRIVER_APP, true),
        (PLUGIN, true),
        ("nvidia-dcgm-exporter", true),
        ("nvidia-mig-manager", false),
        ("nvidia-vfio-manager", false),
    ] {
        assert_eq!(
            is_kept(name, &as_flotilla_0_1(name, with_vfio()), &older),
            expected,
            "{name}"
        );
    }
    let made = as_flotilla_0_1(PLUGIN, json!({}));
    assert!(!is_kept(
        PLUGIN,
        &made,
        &of_release(
            "24.9.2",
            json!({"devicePlugin": {"imagePullPolicy": "Always"}})
        )
    ));
    let inherited = json!({"metadata": {"annotations": {"flotilla.dev/inherited-scripts": "{}"}}});
    assert!(is_kept(
        PLUGIN,
        &with_script(merged(made, &inherited), "theirs"),
        &policy(json!({}))
    ));
    // From now on a change of release is an edit like any other.
    assert!(!is_kept(
        PLUGIN,
        &next(PLUGIN, None, &policy(json!({}))),
        &older
    ));
}

#[test]
fn a_mig_manager_that_was_given_its_file_by_hand_is_kept_only_if_it_can_read_that() {
    let spec = json!({"migManager": {"env": [{"name": "CONFIG_FILE", "value": "/mig-parted-config/config-default.yaml"}]}});
    let made = live(
        "DaemonSet",
        as_flotilla_0_1("nvidia-mig-manager", spec.clone()),
    );
    let cluster = preview().with([
        made,
        live(
            "ConfigMap",
            json!({"metadata": {"name": "default-mig-parted-config"}}),
        ),
    ]);
    let writes_layouts = |release| {
        let plan = cluster.plan(&of_release(release, spec.clone())).unwrap();
        plan.manifests(kind::CONFIG_MAP)
            .iter()
            .any(|it| it["data"]["config.yaml"].is_string())
    };
    assert_eq!(["25.3.2", "25.3.4"].map(writes_layouts), [true, false]);
}

#[test]
fn a_driver_that_is_named_by_the_minor_version_of_its_os_is_kept() {
    const IMAGE: &str = "/spec/template/spec/containers/0/image";
    let node = gpu_node(
        "gpu",
        json!({"metadata": {"labels": {facts::OS_ID: "rhel", facts::OS_VERSION: "9.6"}}}),
    );
    let next = |previous: Option<&Value>, version: &str| {
        let cluster = empty_cluster()
            .with([node.clone()])
            .with(previous.map(|it| live("DaemonSet", it.clone())));
        let plan = cluster
            .plan(&of_release(
                "25.3.4",
                json!({"driver": {"version": version}}),
            ))
            .unwrap();
        daemon_set(&plan, DRIVER_APP).unwrap()
    };
    let tag = |manifest: &Value| {
        text(manifest.pointer(IMAGE).unwrap())
            .rsplit(':')
            .next()
            .unwrap()
            .to_owned()
    };
    let mut theirs = next(None, "570.1");
    *theirs.pointer_mut(IMAGE).unwrap() =
        format!("{}.4", text(theirs.pointer(IMAGE).unwrap())).into();
    theirs["metadata"]["annotations"] = json!({"nvidia.com/last-applied-hash": "1"});
    let adopted = next(Some(&theirs), "570.1");
    assert_eq!(
        [tag(&adopted), tag(&next(Some(&adopted), "570.1"))],
        ["570.1-rhel9.4"; 2]
    );
    assert_eq!(tag(&next(Some(&theirs), "570.2")), "570.2-rhel9");
}
