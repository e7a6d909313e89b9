//! Fleets with several operating systems, kernels or runtimes.

use jiff::Timestamp;

use super::*;
use crate::driver::ASSIGNED;

fn node(name: &str, id: &str, version: &str, kernel: &str) -> Value {
    gpu_node(
        name,
        json!({"metadata": {"labels": {facts::OS_ID: id, facts::OS_VERSION: version, facts::KERNEL: kernel}}}),
    )
}

/// The plan for `nodes`, once `before` has been carried out.
fn after(before: Option<&Plan>, nodes: &[Value], spec: Value) -> Plan {
    empty_cluster()
        .with(made_by(before).chain(nodes.iter().cloned()))
        .plan(&policy(spec))
        .unwrap()
}

fn made_by(plan: Option<&Plan>) -> impl Iterator<Item = Value> {
    let manifests = plan
        .into_iter()
        .flat_map(|plan| plan.manifests(kind::DAEMON_SET));
    manifests.map(|manifest| live("DaemonSet", manifest.clone()))
}

/// Each driver's name, its image tag, and whether it selects only the nodes that are assigned to it.
fn drivers(plan: &Plan) -> Vec<String> {
    let describe = |manifest: &Value| {
        let pod = &manifest["spec"]["template"]["spec"];
        let name = text(&manifest["metadata"]["name"]).strip_prefix(DRIVER_APP)?;
        let (_, tag) = text(&pod["containers"][0]["image"]).split_once("595.91.07-")?;
        Some(format!(
            "*{name} {tag} {}",
            if pod["nodeSelector"][ASSIGNED].is_string() {
                "assigned"
            } else {
                "all"
            }
        ))
    };
    plan.manifests(kind::DAEMON_SET)
        .into_iter()
        .filter_map(describe)
        .collect()
}

/// `objects` with a plan's edits.
fn edited(objects: &[Value], plan: &Plan) -> Vec<Value> {
    let actions = plan.describe()["actions"].take();
    let edit = |object: &Value| {
        let is_its = |action: &&Value| {
            text(&action["edit"]).split([' ', '/']).next_back()
                == object["metadata"]["name"].as_str()
        };
        let patches = items(&actions)
            .filter(is_its)
            .map(|it| serde_json::from_str(text(&it["patch"])).unwrap());
        patches.fold(object.clone(), |object, patch| merged(object, &patch))
    };
    objects.iter().map(edit).collect()
}

fn plan_at(second: i64, objects: &[Value], spec: &Value) -> Plan {
    let preview = empty_cluster()
        .with(objects.to_vec())
        .at(Timestamp::from_second(second).unwrap());
    preview.plan(&policy(spec.clone())).unwrap()
}

/// A node as it is before the node planner has given it a driver.
fn new(node: Value) -> Value {
    merged(
        node,
        &json!({"metadata": {"labels": {facts::DEPLOY_DRIVER: null}}}),
    )
}

#[test]
fn a_selector_changes_only_a_while_after_every_node_has_its_label() {
    let old = node("old", "ubuntu", "24.04", "6");
    let alone = after(None, std::slice::from_ref(&old), json!({}));
    let mut objects: Vec<Value> = made_by(Some(&alone))
        .chain([old, new(node("new", "rhel", "9.4", "5"))])
        .collect();
    // However long the labels take, the wait begins only once they are there.
    for (second, selection) in [(0, "all"), (100, "all"), (102, "all"), (103, "assigned")] {
        let plan = plan_at(second, &objects, &json!({}));
        assert_eq!(
            drivers(&plan),
            [
                &format!("* ubuntu24.04 {selection}"),
                "*-rhel9 rhel9 assigned"
            ],
            "at {second}"
        );
        objects = edited(&objects, &plan);
        assert_eq!(
            objects[objects.len() - 2]["metadata"]["labels"][ASSIGNED],
            DRIVER_APP
        );
    }
}

#[test]
fn a_driver_is_not_ready_while_its_daemon_set_has_yet_to_count_an_assigned_node() {
    let spec = json!({"driver": {"usePrecompiled": true}});
    let nodes = [node("a", "ubuntu", "24.04", "6")];
    let first = after(None, &nodes, spec.clone());
    let state = |pods: u8| {
        let status = json!({"status": {"desiredNumberScheduled": pods, "currentNumberScheduled": pods, "numberAvailable": pods}});
        let objects = made_by(Some(&first))
            .map(|set| merged(set, &status))
            .chain(edited(&nodes, &first));
        plan_at(0, &objects.collect::<Vec<_>>(), &spec).describe()["status"]["states"][2]["state"]
            .take()
    };
    assert_eq!([state(0), state(1)], ["notReady", "ready"]);
}

#[test]
fn other_keys_in_a_config_map_reach_the_driver_only_once_they_have_stood() {
    let spec = json!({"driver": {"certConfig": {"name": "roots"}}});
    let full = [
        config_map("roots", &["ca.crt"]),
        node("a", "ubuntu", "24.04", "6"),
    ];
    let mut objects: Vec<Value> = full
        .iter()
        .cloned()
        .chain(made_by(Some(&after(None, &full, spec.clone()))))
        .collect();
    let [same, empty, other] = [&["ca.crt"][..], &[], &["new.crt"]];
    for (second, keys, is_applied) in [
        (0, empty, false),
        (5, same, true),
        (20, empty, false),
        (30, other, false),
        (44, other, false),
        (45, other, true),
    ] {
        objects[0] = config_map("roots", keys);
        let plan = plan_at(second, &objects, &spec);
        assert_eq!(
            daemon_set(&plan, DRIVER_APP).is_some(),
            is_applied,
            "at {second}"
        );
        assert_eq!(
            plan.health
                .message()
                .contains("ConfigMap roots has other keys"),
            !is_applied
        );
        objects = edited(&objects, &plan);
    }
}

#[test]
fn each_os_of_the_vgpu_nodes_has_its_own_manager() {
    let image = |name: &str| json!({"repository": "example.com", "image": name, "version": "1"});
    let manager = merged(
        image("vgpu"),
        &json!({"enabled": true, "driverManager": image("manager")}),
    );
    let spec = json!({"sandboxWorkloads": {"enabled": true, "defaultWorkload": "vm-vgpu"}, "vgpuManager": manager});
    let plan = after(
        None,
        &[
            new(node("a", "ubuntu", "24.04", "6")),
            new(node("b", "rhel", "9.4", "5")),
        ],
        spec,
    );
    for (suffix, tag) in [("", "ubuntu24.04"), ("-rhel9", "rhel9")] {
        let name = format!("nvidia-vgpu-manager-daemonset{suffix}");
        let pod = daemon_set(&plan, &name).unwrap()["spec"]["template"]["spec"].take();
        assert_eq!(
            pod["containers"][0]["image"],
            format!("example.com/vgpu:1-{tag}")
        );
        assert_eq!(pod["nodeSelector"][ASSIGNED], name);
    }
}

#[test]
fn each_os_has_a_driver_that_keeps_its_name() {
    let ubuntu = new(node("z", "ubuntu", "24.04", "6"));
    let rhel = [node("a", "rhel", "9.4", "5"), node("b", "rhel", "9.6", "5")].map(new);
    let alone = after(None, std::slice::from_ref(&ubuntu), json!({}));
    assert_eq!(drivers(&alone), ["* ubuntu24.04 all"]);
    let mixed = after(Some(&alone), &[&rhel[..], &[ubuntu]].concat(), json!({}));
    assert_eq!(
        drivers(&mixed),
        ["* ubuntu24.04 assigned", "*-rhel9 rhel9 assigned"]
    );
    let fingerprint = |plan| {
        daemon_set(plan, DRIVER_APP).unwrap()["metadata"]["annotations"]
            [flotilla_core::marks::TEMPLATE]
            .take()
    };
    assert_eq!(fingerprint(&mixed), fingerprint(&alone));
    let left = after(Some(&mixed), &rhel, json!({}));
    assert!(
        left.describe()["actions"]
            .to_string()
            .contains("DaemonSet gpu-operator/nvidia-driver-daemonset\"")
    );
    assert_eq!(
        drivers(&after(Some(&left), &rhel, json!({}))),
        ["*-rhel9 rhel9 all"]
    );
}

#[test]
fn a_node_that_wants_no_driver_or_names_no_os_changes_no_driver() {
    let opted_out = merged(
        node("a", "talos", "1", "6"),
        &json!({"metadata": {"labels": {facts::DEPLOY_DRIVER: "false"}}}),
    );
    let mut nodes = vec![
        opted_out,
        node("b", "", "", ""),
        node("c", "ubuntu", "24.04", "6"),
    ];
    assert_eq!(
        drivers(&after(None, &nodes, json!({}))),
        ["* ubuntu24.04 all"]
    );
    nodes.push(node("d", "ubuntu", "22.04", "6"));
    let mixed = after(None, &nodes, json!({}));
    assert!(
        mixed
            .health
            .message()
            .contains("no driver can be chosen for b: "),
        "{:?}",
        mixed.health
    );
    assert_eq!(mixed.manifests(kind::DAEMON_SET).len(), 9);
}

#[test]
fn precompiled_drivers_go_by_kernel_and_have_their_own_os() {
    let nodes = [
        node("a", "rhel", "9.4", "5.14.0-427.el9_4.x86_64"),
        node("b", "rhel", "9.4", "5.14.0-427.el9_4.aarch64_64k"),
        node("c", "ubuntu", "22.04", "6.8.0"),
        node("d", "ubuntu", "24.04", "6.8.0"),
    ];
    let spec = json!({"driver": {"usePrecompiled": true}});
    let plan = after(None, &nodes, spec.clone());
    insta::assert_yaml_snapshot!(drivers(&plan));
    assert_eq!(
        drivers(&after(Some(&plan), &nodes[1..], spec)),
        drivers(&plan)[1..]
    );
}

#[test]
fn a_node_of_another_os_waits_until_the_driver_is_narrowed_and_that_is_seen() {
    let newcomer = merged(
        node("new", "rhel", "9.4", "5"),
        &json!({"metadata": {"labels": {facts::DEPLOY_DRIVER: null}}}),
    );
    let gets_driver = |plan: &Plan, observed: u8| {
        let patch =
            json!({"metadata": {"generation": 2}, "status": {"observedGeneration": observed}});
        let driver = live(
            "DaemonSet",
            merged(daemon_set(plan, DRIVER_APP).unwrap(), &patch),
        );
        let planner = crate::node::NodePlanner::default();
        let plan = flotilla_core::Preview::new(planner)
            .with([policy(json!({})), driver])
            .plan(&newcomer)
            .unwrap();
        text(&plan.describe()["actions"][0]["patch"]).contains(facts::DEPLOY_DRIVER)
    };
    let old = new(gpu_node("old", json!({})));
    let wide = after(None, std::slice::from_ref(&old), json!({}));
    let narrowed = after(Some(&wide), &[old, newcomer.clone()], json!({}));
    assert_eq!(
        [
            gets_driver(&wide, 2),
            gets_driver(&narrowed, 1),
            gets_driver(&narrowed, 2)
        ],
        [false, false, true]
    );
}

#[test]
fn a_node_of_a_second_runtime_is_named_and_changes_nothing() {
    let crio = gpu_node(
        "crio",
        json!({"status": {"nodeInfo": {"containerRuntimeVersion": "cri-o://1"}}}),
    );
    let alone = after(None, std::slice::from_ref(&crio), json!({}));
    let mixed = after(
        Some(&alone),
        &[gpu_node("containerd", json!({})), crio],
        json!({}),
    );
    assert_eq!(
        mixed.manifests(kind::DAEMON_SET),
        alone.manifests(kind::DAEMON_SET)
    );
    assert!(
        text(&mixed.describe()["warnings"][0])
            .contains("runtime crio, so these nodes are left out: containerd (containerd);")
    );
}

#[test]
fn an_os_that_the_policy_does_not_fit_gets_no_driver_and_stops_no_other() {
    let mut objects = vec![
        config_map("roots", &["ca.crt"]),
        new(node("a", "ubuntu", "24.04", "6")),
    ];
    let spec = json!({"driver": {"certConfig": {"name": "roots"}}});
    let alone = after(None, &objects, spec.clone());
    objects.extend(
        [
            node("b", "flatcar", "4", "6"),
            node("c", "rhel", "9.4", "5"),
        ]
        .map(new),
    );
    let mixed = after(Some(&alone), &objects, spec);
    assert_eq!(
        drivers(&mixed),
        ["* ubuntu24.04 assigned", "*-rhel9 rhel9 assigned"]
    );
    assert!(
        mixed
            .health
            .message()
            .ends_with("cannot be used on nodes that run flatcar"),
        "{:?}",
        mixed.health
    );
}

#[test]
fn a_driver_that_is_pinned_by_its_digest_serves_every_os() {
    let spec = json!({"driver": {"version": format!("sha256:{}", "0".repeat(64))}});
    let nodes = [
        node("a", "ubuntu", "22.04", "6"),
        node("b", "ubuntu", "24.04", "6"),
    ];
    let alone = after(None, &nodes[1..], spec.clone());
    assert_eq!(
        after(Some(&alone), &nodes, spec).manifests(kind::DAEMON_SET),
        alone.manifests(kind::DAEMON_SET)
    );
}

#[test]
fn a_digest_in_the_controllers_variable_pins_the_driver_too() {
    let images = [(
        "DRIVER_IMAGE".to_owned(),
        format!("example.com/driver@sha256:{}", "0".repeat(64)),
    )];
    let nodes = [
        node("a", "ubuntu", "22.04", "6"),
        node("b", "ubuntu", "24.04", "6"),
    ];
    let preview =
        Preview::new(PolicyPlanner::new(NAMESPACE.into(), images.into()).unwrap()).with(nodes);
    let plan = preview
        .plan(&policy(
            json!({"driver": {"repository": null, "image": null, "version": null}}),
        ))
        .unwrap();
    let is_driver = |manifest: &&Value| text(&manifest["metadata"]["name"]).starts_with(DRIVER_APP);
    assert_eq!(
        plan.manifests(kind::DAEMON_SET)
            .into_iter()
            .filter(is_driver)
            .count(),
        1
    );
}
