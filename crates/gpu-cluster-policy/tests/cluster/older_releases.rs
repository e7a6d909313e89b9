//! What older releases of upstream made, as the measure of a fresh install and as the start of a takeover.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use flotilla_core::kind;
use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::recorded::Case;
use flotilla_e2e::{Cluster, Handle, Kubelet, crds, merged, sandbox};
use serde_json::{Value, json};

use crate::recorded::{ENV, build_as_upstream, for_each_case, start};
use crate::rig::{DRIVER, Rig, pod_identities};
use crate::{CLUSTER_POLICY, NAMESPACE, subject};

const CASES: &str = "gpu-older-releases";
const MIG_MANAGER: &str = "nvidia-mig-manager";

fn recorded<'a>(case: &'a Case, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    items(&case.expected["objects"]).filter(move |object| object["kind"] == kind)
}

#[track_caller]
fn wait_until_ready(policy: &Handle) -> Value {
    let generation = policy.get()["metadata"]["generation"].take();
    let is_current =
        |now: &Value| now["status"]["conditions"][0]["observedGeneration"] == generation;
    policy.wait("to be ready", |now| {
        now["status"]["state"] == "ready" && is_current(now)
    })
}

/// The variables that have a value, by container and name.
fn literal_variables(pod: &Value) -> BTreeMap<(&str, &str), &str> {
    let containers = items(&pod["initContainers"]).chain(items(&pod["containers"]));
    let all = containers.flat_map(|container| {
        items(&container["env"]).map(move |it| {
            (
                (text(&container["name"]), text(&it["name"])),
                text(&it["value"]),
            )
        })
    });
    all.filter(|(_, value)| !value.is_empty()).collect()
}

#[test]
#[ignore = "needs FLOTILLA_REFERENCE_DIR"]
fn a_fresh_install_has_the_recorded_placement_and_variables() {
    sandbox::test(|| {
        let controller = OnceCell::new();
        for_each_case(
            CASES,
            crds::ours(subject().binary).remove(0),
            |cluster, case, policy| {
                controller.get_or_init(|| start(cluster));
                let release = wait_until_ready(policy)["status"]["release"].take();
                assert_eq!(format!("v{}", text(&release)), case.expected["release"]);
                assert_eq!(
                    cluster.list(kind::DAEMON_SET, NAMESPACE).len(),
                    recorded(case, "DaemonSet").count()
                );
                for theirs in recorded(case, "DaemonSet") {
                    let (ours, name) = (
                        cluster.place_of(theirs).get(),
                        (&case.name, text(&theirs["metadata"]["name"])),
                    );
                    for field in [
                        "selector",
                        "template/spec/nodeSelector",
                        "template/spec/runtimeClassName",
                    ] {
                        let pointer = format!("/spec/{field}");
                        assert_eq!(ours.pointer(&pointer), theirs.pointer(&pointer), "{name:?}");
                    }
                    let [ours, theirs] = [&ours, theirs]
                        .map(|it| literal_variables(&it["spec"]["template"]["spec"]));
                    for (key, value) in &theirs {
                        let may_differ = ["DRIVER_CONFIG_DIGEST", "CONFIG_FILE"].contains(&key.1);
                        assert!(
                            ours.get(key)
                                .is_some_and(|ours| may_differ || ours == value),
                            "{name:?} {key:?}"
                        );
                    }
                    let has_digest = |all: &BTreeMap<(&str, &str), &str>| {
                        all.keys().any(|key| key.1 == "DRIVER_CONFIG_DIGEST")
                    };
                    assert_eq!(has_digest(&ours), has_digest(&theirs), "{name:?}");
                }
            },
        );
    });
}

/// Each recorded DaemonSet's pod template and each recorded ConfigMap's data, as they are now.
fn templates_and_files(cluster: &Cluster, case: &Case) -> BTreeMap<String, Value> {
    let now = recorded(case, "DaemonSet")
        .chain(recorded(case, "ConfigMap"))
        .map(|it| cluster.place_of(it).get());
    now.map(|it| {
        (
            format!("{} {}", text(&it["kind"]), text(&it["metadata"]["name"])),
            json!([it["spec"]["template"], it["data"]]),
        )
    })
    .collect()
}

#[test]
#[ignore = "needs FLOTILLA_REFERENCE_DIR"]
fn a_takeover_changes_no_template_or_file_until_an_edit_reaches_one_operand() {
    sandbox::test(|| {
        for_each_case(
            CASES,
            crds::real(CLUSTER_POLICY),
            |cluster, case, policy| {
                build_as_upstream(cluster, case, policy);
                let (pods, before) = (pod_identities(cluster), templates_and_files(cluster, case));
                let (diff, _) = cluster
                    .launch(subject().binary)
                    .env(ENV)
                    .args(&["diff"])
                    .run();
                assert_eq!((diff.code, diff.stderr.as_str()), (1, ""), "{}", case.name);
                let kept = diff
                    .stdout
                    .lines()
                    .find(|line| line.contains("keep their pod templates"))
                    .unwrap();
                assert!(
                    recorded(case, "DaemonSet")
                        .all(|it| kept.contains(text(&it["metadata"]["name"]))),
                    "{kept}"
                );

                let controller = start(cluster);
                wait_until_ready(policy);
                controller.wait_until_quiet();
                assert_eq!(
                    policy
                        .events()
                        .into_iter()
                        .find(|event| event.contains("Forbidden")),
                    None
                );
                controller.stop();
                let controller = start(cluster);
                controller.wait_until_quiet();
                assert_eq!(
                    controller.writes().first().map(|write| &write.uri),
                    None,
                    "{}",
                    case.name
                );
                assert_eq!(templates_and_files(cluster, case), before, "{}", case.name);
                assert_eq!(pod_identities(cluster), pods, "{}", case.name);

                let manager = cluster.object(kind::DAEMON_SET, NAMESPACE, MIG_MANAGER);
                manager.patch(
                json!([{"op": "replace", "path": "/spec/template/spec/containers/0/args", "value": ["edited"]}]),
            );
                manager.wait("to be repaired", |now| {
                    now["spec"]["template"] == before[&format!("DaemonSet {MIG_MANAGER}")][0]
                });

                policy.patch(
                    json!({"spec": {"migManager": {"env": [{"name": "EDITED", "value": "1"}]}}}),
                );
                manager.wait("to be edited", |now| {
                    now["spec"]["template"].to_string().contains("EDITED")
                });
                wait_until_ready(policy);
                let changed = templates_and_files(cluster, case)
                    .into_iter()
                    .filter(|(name, now)| before[name] != *now);
                assert_eq!(
                    changed.map(|(name, _)| name).collect::<Vec<_>>(),
                    [
                        "ConfigMap default-gpu-clients",
                        "ConfigMap default-mig-parted-config",
                        "ConfigMap nvidia-mig-manager-entrypoint",
                        "DaemonSet nvidia-mig-manager"
                    ],
                );
            },
        );
    });
}

#[test]
fn no_restart_of_an_older_driver_counts_as_harmless_even_if_its_pods_have_a_digest() {
    sandbox::test(|| {
        let rig = Rig::new([Kubelet::gpu_node("gpu-1")], json!({"autoUpgrade": true}));
        let (_kubelet, controller) = (rig.kubelet(), rig.start());
        crate::wait_for_state(&rig.policy, "ready");
        let (driver, _job) = (
            rig.wait_for_driver("gpu-1", "1-ubuntu24.04"),
            rig.gpu_pod("gpu-1", json!({})),
        );
        let paused = json!({"spec": {"driver": {"upgradePolicy": {"autoUpgrade": false}}}});
        rig.policy.patch(merged(
            paused,
            &json!({"spec": {"daemonsets": {"annotations": {"a": "1"}}}}),
        ));
        let daemon_set = rig.cluster.object(kind::DAEMON_SET, NAMESPACE, DRIVER);
        daemon_set.wait("to be edited", |now| {
            now["spec"]["template"]["metadata"]["annotations"]["a"] == "1"
        });
        controller.stop();

        // Flotilla 0.1 left this behind for an older policy: a harmless-looking restart that has yet to be made.
        let release = |value: Value| json!({"metadata": {"annotations": {"flotilla.dev/gpu-operator-release": value}}});
        daemon_set.patch(release(Value::Null));
        rig.policy.patch(merged(
            release(json!("25.3.4")),
            &json!({"spec": {"driver": {"upgradePolicy": {"autoUpgrade": true}}}}),
        ));
        let _controller = rig.start();
        rig.wait_for_message("gpu-1 failed: pod default/on-gpu-1 cannot be evicted");
        assert!(
            daemon_set.get()["spec"]["template"]
                .to_string()
                .contains("DRIVER_CONFIG_DIGEST")
        );
        assert_eq!(driver.get()["metadata"]["deletionTimestamp"], Value::Null);
    });
}
