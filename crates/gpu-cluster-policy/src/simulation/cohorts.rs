//! A plan that reads cohorts against one that reads every node, and how much the first reads.

use flotilla_core::shapes::json::{items, text};
use flotilla_core::{Planner, Preview};
use flotilla_e2e::{documents, merged};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::cluster::{Cluster, name};
use super::controller::{objects_of, plan_of};
use super::scenario::{PCI, STATE};
use crate::driver::{ASSIGNED, MAX_NAMED, OWNER, marks};
use crate::facts::{self, KERNEL, OS_VERSION};
use crate::gpu_cluster::ClusterPlanner;
use crate::node::NodePlanner;
use crate::nvidia_driver::tests::{self as drivers, child_of, nvidia_driver};
use crate::policy::tests::{
    DRIVER_APP, NAMESPACE, VALIDATOR_APP, empty_cluster, gpu_node, owned_by, policy,
};

/// Checks each plan on a fleet that has several copies of each of the cluster's nodes, with their pods.
pub fn check(cluster: &Cluster) -> Result<(), String> {
    let copies = |object: Value| {
        let node = object["spec"]["nodeName"].as_str();
        if object["kind"] != "Node" && node.is_none() {
            return vec![object];
        }
        let copy = |number| {
            let metadata = json!({"name": format!("{number}-{}", name(&object))});
            let spec = json!({"nodeName": node.map(|node| format!("{number}-{node}"))});
            merged(object.clone(), &json!({"metadata": metadata, "spec": spec}))
        };
        (0..=MAX_NAMED).map(copy).collect()
    };
    let objects = Vec::from_iter(objects_of(cluster).into_iter().flat_map(copies));
    (cluster.nvidia_drivers.values().chain([&cluster.policy]))
        .try_for_each(|resource| compare(resource, &objects, cluster.now).map(drop))
}

/// Returns the plan, if it is the same as when each node is a cohort of its own.
fn compare(resource: &Value, objects: &[Value], now: Timestamp) -> Result<Value, String> {
    let set_apart = |object: &Value| {
        let mut object = object.clone();
        if object["kind"] == "Node" {
            object["metadata"]["annotations"]["flotilla.dev/alone"] = name(&object).into();
        }
        object
    };
    let [together, apart] = [objects.to_vec(), objects.iter().map(set_apart).collect()]
        .map(|objects| plan_of(resource, objects, now).describe());
    let differs = |field: &&String| together[field] != apart[field];
    let fields = [&together, &apart].map(|plan| plan.as_object().unwrap().keys());
    let different = fields.into_iter().flatten().find(differs);
    match different {
        Some(field) => Err(format!(
            "by cohorts {} plans the {field} {}, and by nodes {}",
            name(resource),
            together[field],
            apart[field]
        )),
        None => Ok(together),
    }
}

/// A fleet at rest, with a driver from `resource` and a validator on each node. `others` are further resources.
fn fleet(size: usize, resource: &Value, others: &[Value]) -> Vec<Value> {
    let is_delegated = resource["kind"] == "NVIDIADriver";
    let node = |number: usize, labels: &Value| {
        let created = Timestamp::from_second(1000 - number as i64).unwrap();
        let metadata = json!({"labels": labels, "creationTimestamp": created});
        gpu_node(&format!("node-{number:03}"), json!({"metadata": metadata}))
    };
    let mut objects = [others, std::slice::from_ref(resource)].concat();
    let seed = [&objects[..], &[node(0, &json!({}))]].concat();
    let plan = plan_of(resource, seed, Timestamp::UNIX_EPOCH).describe();
    let child = items(&plan["children"])
        .find(|child| child["kind"] == "DaemonSet" && child["part"] == "state-driver")
        .unwrap();
    let (manifest, set) = (&child["manifest"], name(&child["manifest"]));
    let app = text(&manifest["spec"]["template"]["metadata"]["labels"]["app"]);

    let made_by = |set: &str, app: &str, name: &str| {
        let labels = json!({"app": app, "controller-revision-hash": "first"});
        json!({"name": name, "namespace": NAMESPACE, "labels": labels, "ownerReferences": owned_by("DaemonSet", set)})
    };
    let live = json!({
        "metadata": {"annotations": {"flotilla.dev/part": "state-driver"}},
        "status": {"desiredNumberScheduled": size, "currentNumberScheduled": size, "numberAvailable": size},
    });
    objects.extend([
        child_of(resource, "DaemonSet", merged(manifest.clone(), &live)),
        json!({"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": made_by(set, app, "first"), "data": {"spec": manifest["spec"]}}),
    ]);
    let labels = json!({STATE: marks::DONE, OWNER: is_delegated.then(|| name(resource)), ASSIGNED: is_delegated.then_some(set)});
    for number in 0..size {
        let mut node = node(number, &labels);
        for (set, app) in [(set, app), (VALIDATOR_APP, VALIDATOR_APP)] {
            objects.push(json!({
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": made_by(set, app, &format!("{set}-{number:03}")),
                "spec": {"nodeName": name(&node)},
                "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{"ready": true}]},
            }));
        }
        node["metadata"]["labels"]["nvidia.com/gfd.timestamp"] = number.to_string().into();
        objects.push(node);
    }
    objects
}

/// Merges `patch` into each object whose name starts with `start`.
fn edited(mut objects: Vec<Value>, start: &str, patch: &Value) -> Vec<Value> {
    for object in objects.iter_mut().filter(|it| name(it).starts_with(start)) {
        *object = merged(object.take(), patch);
    }
    objects
}

fn delegating() -> Value {
    policy(json!({"driver": {"useNvidiaDriverCRD": true}}))
}

fn labelled(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

/// The edit that makes a DaemonSet's pods outdated, when it is merged into their revision.
fn outdated() -> Value {
    json!({"data": {"spec": {"template": {"spec": {"containers": [{"image": "old"}]}}}}})
}

/// As [`outdated`], with the revision of the present template beside theirs.
fn upgrading(objects: Vec<Value>) -> Vec<Value> {
    let first = objects.iter().find(|it| name(it) == "first").unwrap();
    let metadata = json!({"name": "second", "labels": {"controller-revision-hash": "second"}});
    let second = merged(first.clone(), &json!({"metadata": metadata}));
    [edited(objects, "first", &outdated()), vec![second]].concat()
}

/// A policy that lets `max_unavailable` nodes upgrade at once, and its fleet of 100 nodes that all wait for that.
fn awaiting_upgrade(max_unavailable: &str) -> (Value, Vec<Value>) {
    let limits = json!({"maxParallelUpgrades": 0, "maxUnavailable": max_unavailable});
    let policy = policy(json!({"driver": {"upgradePolicy": limits}}));
    let required = labelled(json!({STATE: "upgrade-required"}));
    let objects = edited(upgrading(fleet(100, &policy, &[])), "node-", &required);
    (policy, objects)
}

#[test]
fn one_node_that_differs_is_planned_as_if_every_node_were_read() {
    let annotated = |key: &str| json!({"metadata": {"annotations": {key: "true"}}});
    let default = nvidia_driver("default", json!({}));
    let canary = json!({"nodeSelector": {"pool": "canary"}});
    let others = [delegating(), nvidia_driver("canary", canary)];
    let precompiled = policy(json!({"driver": {"usePrecompiled": true}}));
    let patches = [
        labelled(json!({"pool": "canary"})),
        labelled(json!({OS_VERSION: "22.04"})),
        labelled(json!({KERNEL: "6.9.0"})),
        labelled(json!({PCI: null, facts::GPU_PRESENT: null})),
        labelled(json!({facts::DEPLOY_DRIVER: "false"})),
        labelled(json!({STATE: "upgrade-failed"})),
        annotated("nvidia.com/gpu-driver-upgrade-requested"),
        annotated("flotilla.dev/cordoned"),
        json!({"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}}),
        json!({"status": {"nodeInfo": {"containerRuntimeVersion": "cri-o://1"}}}),
    ];
    for (resource, others) in [(&precompiled, &[][..]), (&default, &others)] {
        let fleet = fleet(8, resource, others);
        for patch in &patches {
            let objects = edited(fleet.clone(), "node-006", patch);
            let compared = compare(resource, &objects, Timestamp::UNIX_EPOCH);
            assert_eq!(compared.err(), None, "{patch}");
        }
    }
}

#[test]
fn the_oldest_node_decides_which_os_gets_the_plain_name_although_it_is_not_the_first_of_its_cohort()
{
    let policy = policy(json!({}));
    let mut nodes = fleet(4, &policy, &[]);
    nodes.retain(|object| object["kind"] == "Node");
    let other_os = labelled(json!({OS_VERSION: "22.04"}));
    let nodes = edited(nodes, "node-002", &other_os);
    let plan = compare(&policy, &nodes, Timestamp::UNIX_EPOCH).unwrap();
    let mut manifests = items(&plan["children"]).map(|child| &child["manifest"]);
    let plain = manifests.find(|it| name(it) == DRIVER_APP).unwrap();
    assert_eq!(
        plain["metadata"]["annotations"]["flotilla.dev/os"],
        "ubuntu24.04"
    );
}

#[test]
fn the_limits_and_the_status_of_an_upgrade_count_the_nodes_that_are_not_read() {
    let (policy, objects) = awaiting_upgrade("10%");
    // Of the ten nodes that may be out of service, these are two.
    let objects = edited(
        objects,
        "node-098",
        &json!({"spec": {"unschedulable": true}}),
    );
    let objects = edited(objects, "node-099", &json!({"status": {"conditions": []}}));
    let plan = compare(&policy, &objects, Timestamp::UNIX_EPOCH).unwrap();
    let edits = items(&plan["actions"]).filter(|it| text(&it["patch"]).contains("cordon-required"));
    assert_eq!(edits.count(), 8 + 1, "{}", plan["actions"]);
    let message = text(&plan["message"]);
    assert!(
        message.contains("0 done, 0 in progress, 100 pending"),
        "{message}"
    );
    assert!(
        message.contains("node-012 and 85 more each wait"),
        "{message}"
    );
}

#[test]
fn one_plan_gives_every_free_slot_to_the_first_nodes_by_name() {
    let (policy, objects) = awaiting_upgrade("30%");
    let objects = edited(objects, "node-09", &labelled(json!({KERNEL: "6.9.0"})));
    let plan = compare(&policy, &objects, Timestamp::UNIX_EPOCH).unwrap();
    let edits = items(&plan["actions"]).filter(|it| text(&it["patch"]).contains("cordon-required"));
    assert_eq!(
        Vec::from_iter(edits.map(|it| text(&it["edit"]).to_owned())),
        Vec::from_iter((0..30).map(|number| format!("Node node-{number:03}")))
    );
}

#[test]
fn every_node_of_a_cohort_is_looked_at_for_jobs_before_its_driver_goes() {
    let objects = fleet(30, &policy(json!({})), &[]);
    let job = |number: usize| {
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": format!("job-{number}"), "namespace": "team"},
            "spec": {"nodeName": format!("node-{number:03}"), "containers": [{"resources": {"limits": {"nvidia.com/gpu": 1}}}]},
        })
    };
    let objects = [objects, (0..29).map(job).collect()].concat();
    let without_driver = policy(json!({"driver": {"enabled": false}}));
    let objects = edited(objects, "cluster-policy", &without_driver);
    // The first plans label the nodes, and then narrow and retire the DaemonSet.
    let objects = edited(objects, "node-", &labelled(json!({ASSIGNED: DRIVER_APP})));
    let pod = json!({"nodeSelector": {ASSIGNED: DRIVER_APP}, "schedulingGates": crate::driver::retirement(true)});
    let mut objects = objects;
    let set = objects
        .iter_mut()
        .find(|it| it["kind"] == "DaemonSet")
        .unwrap();
    *set = merged(set.take(), &json!({"spec": {"template": {"spec": pod}}}));

    let plan = compare(&without_driver, &objects, Timestamp::UNIX_EPOCH).unwrap();
    let cordoned =
        items(&plan["actions"]).filter(|it| text(&it["patch"]).contains("unschedulable"));
    assert_eq!(
        Vec::from_iter(cordoned.map(|it| &it["edit"])),
        ["Node node-029"]
    );
}

/// Asserts that a plan reads as many objects of a large fleet as of a smaller one, and at most `limit`.
#[track_caller]
fn assert_reads<P: Planner>(
    limit: usize,
    preview: impl Fn() -> Preview<P>,
    resource: &Value,
    fleet: impl Fn(usize) -> Vec<Value>,
) {
    let read = |size| preview().with(fleet(size)).objects_read(resource).unwrap();
    let (smaller, larger) = (read(110), read(330));
    assert_eq!(smaller, larger);
    assert!(larger <= limit, "{larger} objects are read");
}

/// The fleet after the driver's pod on one node has crashed.
fn after_a_crash(mut fleet: Vec<Value>) -> Vec<Value> {
    let set = fleet
        .iter_mut()
        .find(|it| it["kind"] == "DaemonSet")
        .unwrap();
    set["status"]["numberAvailable"] = 100.into();
    let pod = format!("{}-077", name(set));
    let container = json!({"name": "driver", "state": {"terminated": {"exitCode": 1}}});
    let status = json!({"conditions": [], "containerStatuses": [container]});
    edited(fleet, &pod, &json!({"status": status}))
}

#[test]
fn what_a_policy_reads_does_not_grow_with_the_fleet() {
    let policy = policy(json!({}));
    let at_rest = |size| fleet(size, &policy, &[]);
    assert_reads(30, empty_cluster, &policy, at_rest);
    assert_reads(30, empty_cluster, &policy, |size| {
        after_a_crash(at_rest(size))
    });
    assert_reads(100, empty_cluster, &policy, |size| upgrading(at_rest(size)));
    let pending = json!({"spec": {"nodeName": null}, "status": null});
    let starting = |size| {
        edited(
            after_a_crash(at_rest(size)),
            "nvidia-driver-daemonset-",
            &pending,
        )
    };
    assert_reads(100, empty_cluster, &policy, starting);

    let plan = plan_of(&policy, after_a_crash(at_rest(110)), Timestamp::UNIX_EPOCH);
    assert!(
        plan.health.message().contains("on node node-077"),
        "{:?}",
        plan.health
    );
}

#[test]
fn what_a_policy_reads_does_not_grow_with_the_nodes_that_the_autoscaler_has_marked() {
    let policy = policy(json!({}));
    let marked = |size: usize| {
        let mut objects = fleet(size, &policy, &[]);
        let nodes = objects.iter_mut().filter(|it| it["kind"] == "Node");
        for (time, node) in nodes.enumerate() {
            let taint = json!({"key": "DeletionCandidateOfClusterAutoscaler", "value": time.to_string(), "effect": "PreferNoSchedule"});
            node["spec"]["taints"] = json!([taint]);
        }
        objects
    };
    assert_reads(30, empty_cluster, &policy, marked);
}

#[test]
fn what_an_nvidia_driver_reads_does_not_grow_with_the_fleet_even_if_another_selects_by_host_name() {
    let default = nvidia_driver("default", json!({}));
    let one_host = json!({"nodeSelector": {"kubernetes.io/hostname": "node-005"}});
    let others = [delegating(), nvidia_driver("canary", one_host)];
    let fleet = |size| after_a_crash(fleet(size, &default, &others));
    assert_reads(50, drivers::empty_cluster, &default, fleet);
    assert_reads(50, empty_cluster, &delegating(), fleet);
}

#[test]
fn what_a_gpu_cluster_reads_does_not_grow_with_the_fleet() {
    let example = include_str!("../../../../examples/advanced/gpu-cluster.yaml");
    let cluster = documents(example).remove(0);
    let preview = || {
        Preview::new(ClusterPlanner {
            namespace: NAMESPACE.into(),
            default_images: Default::default(),
            is_offline: false,
        })
    };
    let default = nvidia_driver("default", json!({}));
    let fleet = |size| fleet(size, &default, std::slice::from_ref(&cluster));
    assert_reads(15, preview, &cluster, fleet);
}

#[test]
fn what_a_node_reads_does_not_grow_with_a_fleet_that_has_two_runtimes() {
    let runtime = json!({"status": {"nodeInfo": {"containerRuntimeVersion": "cri-o://1"}}});
    let preview = || Preview::new(NodePlanner::default());
    let fleet = |size| fleet(size, &policy(json!({})), &[]);
    assert_reads(10, preview, &gpu_node("other", runtime), fleet);
}
