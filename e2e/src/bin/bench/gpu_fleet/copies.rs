//! The fleet's nodes, and copies of the first node's pods for the others.

use std::time::Duration;

use flotilla_core::kind;
use flotilla_core::shapes::json::{fields, text};
use flotilla_e2e::fleet::GPU_NAMESPACE;
use flotilla_e2e::{Api, Kubelet, merged, path_of, within};
use serde_json::{Value, json};

use crate::plain::{Write, send, without_server_fields};

pub const DRIVER: &str = "nvidia-driver-daemonset";
const LABELS: usize = 150;
const IMAGES: usize = 50;
const OPERANDS: usize = 6;
/// The label on all but the first node and its pods.
const COPY: &str = "copy";
/// The DaemonSet controller makes this many pods at a time.
const BURST: usize = 250;
const PATIENCE: Duration = Duration::from_mins(20);

fn name(index: usize) -> String {
    format!("node-{index}")
}

/// A GPU node before the controller labels it. Three of its labels are its own, and the rest are as on other nodes.
pub fn node(index: usize) -> Value {
    let labels = json!({
        COPY: (index > 0).then_some("true"),
        "topology.kubernetes.io/zone": format!("zone-{}", index % 3),
        "example.com/instance-id": format!("i-{index:017x}"),
        "nvidia.com/gfd.timestamp": (1_700_000_000 + index).to_string(),
    });
    let image = |number: usize| {
        let image = format!("registry.example.com/team/image-{number}");
        let names = [
            format!("{image}@sha256:{number:064x}"),
            format!("{image}:v1"),
        ];
        json!({"names": names, "sizeBytes": 1 << 30})
    };
    let images = Value::from_iter((0..IMAGES).map(image));
    let patch = json!({"metadata": {"labels": labels}, "status": {"images": images}});
    let mut node = merged(Kubelet::gpu_node(&name(index)), &patch);
    let labels = &mut node["metadata"]["labels"];
    for feature in fields(labels).count()..LABELS {
        labels[format!("feature.node.kubernetes.io/cpu-cpuid.FEATURE{feature}")] = "true".into();
    }
    node
}

pub struct Copies<'a> {
    api: &'a Api,
    /// The first node's.
    pods: Vec<Value>,
}

impl<'a> Copies<'a> {
    pub fn of_first_node(api: &'a Api) -> Self {
        let pods = api.list(kind::POD, GPU_NAMESPACE);
        assert_eq!(pods.len(), OPERANDS, "pods on the first node");
        Self { api, pods }
    }

    /// Adds nodes until there are `size`.
    pub fn create_nodes(&self, size: usize) {
        let create = |index| Write::create(kind::NODE, node(index));
        send(self.api, (1..size).map(create));
    }

    /// Gives each added node its pods, and then reports them as running.
    pub fn start_pods(&self, size: usize) {
        let count_all = |ready| (self.pods.iter()).for_each(|pod| self.count(pod, ready, size));
        for first in (1..size).step_by(BURST) {
            count_all(first);
            let copy_all = |index| self.pods.iter().map(move |pod| copy(pod, index));
            let pods = Vec::from_iter((first..size).take(BURST).flat_map(copy_all));
            let create = |pod: &Value| Write::create(kind::POD, pod.clone());
            send(self.api, pods.iter().map(create));
            send(self.api, pods.iter().map(|pod| report(pod, true)));
        }
        count_all(size);
    }

    /// Reports one node's driver as ready or not, and counts it in its DaemonSet's status.
    pub fn set_driver_ready(&self, index: usize, is_ready: bool, size: usize) {
        let driver = self.pods.iter().find(|pod| daemon_set_of(pod) == DRIVER);
        let driver = driver.expect("a driver's pod");
        send(self.api, [report(&copy(driver, index), is_ready)]);
        self.count(driver, size - usize::from(!is_ready), size);
    }

    /// Deletes all but the first node and its pods.
    pub fn delete(&self) {
        for (kind, namespace) in [(kind::POD, GPU_NAMESPACE), (kind::NODE, "")] {
            let path = kind.collection_path(namespace);
            let path = format!("{path}?gracePeriodSeconds=0&labelSelector={COPY}");
            // The API server gives up on a large collection after a minute.
            within(PATIENCE, "the copies to go", || {
                self.api.request("DELETE", &path, None).map(drop)
            });
        }
        self.pods.iter().for_each(|pod| self.count(pod, 1, 1));
    }

    /// Writes the status of the pod's DaemonSet.
    fn count(&self, pod: &Value, ready: usize, size: usize) {
        let daemon_set = (self.api).object(kind::DAEMON_SET, GPU_NAMESPACE, daemon_set_of(pod));
        daemon_set.set_status(json!({
            "desiredNumberScheduled": size,
            "currentNumberScheduled": size,
            "updatedNumberScheduled": size,
            "numberReady": ready,
            "numberAvailable": ready,
        }));
    }
}

fn daemon_set_of(pod: &Value) -> &str {
    text(&pod["metadata"]["ownerReferences"][0]["name"])
}

/// One of the first node's pods, as it would be on another. Its affinity names its node too.
fn copy(pod: &Value, index: usize) -> Value {
    if index == 0 {
        return pod.clone();
    }
    let moved = pod.to_string().replace(&name(0), &name(index));
    let moved = serde_json::from_str(&moved).expect("a name needs no escaping");
    let name = format!("{}-{index}", daemon_set_of(pod));
    let metadata = json!({"name": name, "labels": {COPY: "true"}});
    merged(without_server_fields(moved), &json!({"metadata": metadata}))
}

fn report(pod: &Value, is_ready: bool) -> Write {
    let mut patch = Kubelet::running(pod);
    if !is_ready {
        let status = &mut patch["status"];
        status["containerStatuses"][0]["ready"] = false.into();
        status["conditions"] = json!([{"type": "Ready", "status": "False"}]);
    }
    Write::patch(path_of(kind::POD, pod) + "/status", patch)
}
