//! A fleet that runs only the driver and the validator, with the test as its kubelet.

use std::collections::BTreeMap;

use flotilla_core::kind;
use flotilla_core::shapes::json::text;
use flotilla_e2e::{Api, Cluster, Controller, Handle, Kubelet, crds, eventually, merged, sandbox};
use serde_json::{Value, json};

use crate::{NAMESPACE, subject};

pub const DRIVER: &str = "nvidia-driver-daemonset";
pub const VALIDATOR: &str = "nvidia-operator-validator";
pub const STATE: &str = "nvidia.com/gpu-driver-upgrade-state";

pub struct Rig {
    pub cluster: Cluster,
    pub policy: Handle,
}

impl Rig {
    pub fn new(nodes: impl IntoIterator<Item = Value>, upgrade_policy: Value) -> Self {
        let cluster = Cluster::start(&crds::ours(subject().binary));
        cluster.namespace(NAMESPACE);
        for node in nodes {
            cluster
                .request("POST", &kind::NODE.collection_path(""), Some(&node))
                .unwrap();
        }
        let others = [
            "toolkit",
            "devicePlugin",
            "dcgmExporter",
            "gfd",
            "migManager",
        ];
        let mut spec: Value = others
            .iter()
            .map(|operand| (*operand, json!({"enabled": false})))
            .collect();
        spec["driver"] = json!({"version": "1", "upgradePolicy": upgrade_policy});
        Self {
            policy: subject().create(&cluster, "policy", &json!({"spec": spec})),
            cluster,
        }
    }

    pub fn start(&self) -> Controller {
        subject().start(&self.cluster)
    }

    /// The warnings of `diff`, for the policy with `patch` applied to its spec.
    pub fn diff(&self, patch: Value) -> String {
        let file = sandbox::scratch_dir().join("policy.json");
        let edited = merged(
            self.policy.get(),
            &json!({"spec": patch, "status": null, "metadata": {"managedFields": null}}),
        );
        std::fs::write(&file, edited.to_string()).unwrap();
        let diff = self
            .cluster
            .launch(subject().binary)
            .env(subject().env)
            .args(&["diff", "-f", file.to_str().unwrap()]);
        diff.run().0.stderr
    }

    pub fn node(&self, name: &str) -> Handle {
        self.cluster.object(kind::NODE, "", name)
    }

    pub fn set_driver(&self, driver: Value) {
        self.policy.patch(json!({"spec": {"driver": driver}}));
    }

    #[track_caller]
    pub fn wait_for_step(&self, node: &str, step: &str) -> Value {
        self.node(node).wait(&format!("to be in {step}"), |now| {
            now["metadata"]["labels"][STATE] == step
        })
    }

    #[track_caller]
    pub fn wait_for_message(&self, phrase: &str) {
        self.policy.wait(&format!("to say {phrase:?}"), |now| {
            now["status"]["state"] == "notReady"
                && text(&now["status"]["conditions"][1]["message"]).contains(phrase)
        });
    }

    pub fn cordoned(&self) -> Vec<String> {
        let nodes = self
            .cluster
            .list(kind::NODE, "")
            .into_iter()
            .filter(|node| node["spec"]["unschedulable"] == true);
        nodes
            .map(|node| text(&node["metadata"]["name"]).to_owned())
            .collect()
    }

    /// The pods of an operand, by their node.
    pub fn pods(&self, app: &str) -> BTreeMap<String, Value> {
        let pods = self
            .cluster
            .list(kind::POD, NAMESPACE)
            .into_iter()
            .filter(|pod| pod["metadata"]["labels"]["app"] == app);
        pods.filter_map(|pod| Some((pod["spec"]["nodeName"].as_str()?.to_owned(), pod)))
            .collect()
    }

    /// The tag of each node's driver, in the order of the nodes' names.
    pub fn tags(&self) -> Vec<String> {
        self.pods(DRIVER)
            .values()
            .map(|pod| tag(pod).to_owned())
            .collect()
    }

    #[track_caller]
    pub fn wait_for_driver(&self, node: &str, wanted: &str) -> Handle {
        let pod = eventually(&format!("the driver {wanted} on {node}"), || {
            self.pods(DRIVER)
                .remove(node)
                .filter(|pod| tag(pod) == wanted)
                .ok_or_else(|| self.tags().join(" "))
        });
        self.cluster.place_of(&pod)
    }

    /// A running pod that has a GPU and no controller, changed by `patch`.
    pub fn gpu_pod(&self, node: &str, patch: Value) -> Handle {
        let container =
            json!({"name": "a", "image": "a", "resources": {"limits": {"nvidia.com/gpu": 1}}});
        let metadata = json!({"name": format!("on-{node}"), "labels": {"on": node}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": node, "containers": [container]}});
        self.cluster.create(&merged(pod, &patch))
    }

    /// A kubelet that never starts a driver on a node that has a GPU pod, so that doing so fails the test. Nor does it
    /// start an operand whose name is a label of its node.
    pub fn kubelet(&self) -> Kubelet {
        let api = Api::clone(&self.cluster);
        Kubelet::admitting(&self.cluster, move |pod| {
            let (app, node) = (
                text(&pod["metadata"]["labels"]["app"]),
                text(&pod["spec"]["nodeName"]),
            );
            let is_in_use = || {
                api.object(kind::POD, "default", &format!("on-{node}"))
                    .find()
                    .is_some()
            };
            assert!(
                app != DRIVER || !is_in_use(),
                "a driver was started under a GPU pod on {node}"
            );
            api.object(kind::NODE, "", node)
                .find()
                .is_some_and(|node| node["metadata"]["labels"][app].is_null())
        })
    }

    pub fn hold_back(&self, node: &str, app: &str, is_held: bool) {
        self.node(node)
            .patch(json!({"metadata": {"labels": {app: is_held.then_some("held")}}}));
    }
}

/// An Ubuntu node with a GPU.
pub fn node(name: &str, version: &str, kernel: &str) -> Value {
    let labels = json!({"feature.node.kubernetes.io/system-os_release.VERSION_ID": version, "feature.node.kubernetes.io/kernel-version.full": kernel});
    merged(
        Kubelet::gpu_node(name),
        &json!({"metadata": {"labels": labels}}),
    )
}

pub fn tag(pod: &Value) -> &str {
    text(&pod["spec"]["containers"][0]["image"])
        .rsplit(':')
        .next()
        .unwrap()
}

/// The UID of each pod in the operands' namespace, by its name.
pub fn pod_identities(cluster: &Cluster) -> BTreeMap<String, Value> {
    let pods = cluster
        .list(kind::POD, NAMESPACE)
        .into_iter()
        .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    pods.map(|mut pod| {
        (
            text(&pod["metadata"]["name"]).to_owned(),
            pod["metadata"]["uid"].take(),
        )
    })
    .collect()
}
