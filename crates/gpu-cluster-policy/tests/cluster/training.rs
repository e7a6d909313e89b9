//! A fleet at work: jobs that the real scheduler places, and a kubelet that notes which drivers start under them.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::mpsc::{self, Receiver};

use flotilla_core::kind;
use flotilla_core::shapes::json::text;
use flotilla_e2e::{Api, Controller, Handle, Kubelet, eventually, merged};
use serde_json::{Value, json};

use crate::rig::{DRIVER, Rig, tag};
use crate::{NAMESPACE, subject, wait_for_state};

/// While a node has this label, no pod of the operands ends there.
const SLOW: &str = "slow";

pub struct Training {
    pub controller: Controller,
    _kubelet: Kubelet,
    starts: Receiver<String>,
    rig: Rig,
}

impl Deref for Training {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Training {
    /// Every node may be upgraded at once, and evictions never time out.
    pub fn start(nodes: impl IntoIterator<Item = Value>, spec: Value) -> Self {
        let limits = json!({"autoUpgrade": true, "maxParallelUpgrades": 0, "maxUnavailable": "100%", "podDeletion": {"timeoutSeconds": 0}});
        let rig = Rig::new(nodes, limits);
        rig.policy.patch(json!({"spec": spec}));
        let (api, (started, starts)) = (Api::clone(&rig.cluster), mpsc::channel());
        let kubelet = Kubelet::gating(&rig.cluster, move |pod| {
            let node = text(&pod["spec"]["nodeName"]);
            if pod["metadata"]["deletionTimestamp"].is_string() {
                let is_slow =
                    api.object(kind::NODE, "", node).get()["metadata"]["labels"][SLOW].is_string();
                return !is_slow || pod["metadata"]["namespace"] != NAMESPACE;
            }
            if is_driver(pod)
                && api
                    .list(kind::POD, "default")
                    .iter()
                    .any(|job| job["spec"]["nodeName"] == node)
            {
                started.send(format!("{node} {}", tag(pod))).ok();
            }
            true
        });
        let launch = rig.cluster.launch(subject().binary).env(subject().env);
        let controller = launch.args(&["--gpu-label-grace", "0s"]).start();
        wait_for_state(&rig.policy, "ready");
        Self {
            controller,
            _kubelet: kubelet,
            starts,
            rig,
        }
    }

    /// A ReplicaSet of one GPU pod for `node`, with `patch` applied to the pod's spec. Returns once that runs.
    pub fn job(&self, node: &str, patch: Value) -> Handle {
        let container =
            json!({"name": "a", "image": "a", "resources": {"limits": {"nvidia.com/gpu": 1}}});
        let spec = merged(
            json!({"nodeSelector": {"kubernetes.io/hostname": node}, "containers": [container]}),
            &patch,
        );
        let (name, labels) = (format!("job-{node}"), json!({"job": node}));
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}});
        let job = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": name}, "spec": spec});
        let job = self.cluster.create(&job);
        job.wait("to run", |now| now["status"]["readyReplicas"] == 1);
        job
    }

    /// As [`Self::job`], with a budget that forbids its eviction. Returns the budget.
    pub fn protected_job(&self, node: &str, patch: Value) -> Handle {
        self.job(node, patch);
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"job": node}}});
        let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": node}, "spec": spec});
        let budget = self.cluster.create(&budget);
        budget.wait("to count its pod", |now| {
            now["status"]["currentHealthy"] == 1
        });
        budget
    }

    pub fn end_job(&self, node: &str) {
        self.cluster
            .object(flotilla_e2e::REPLICA_SET, "default", &format!("job-{node}"))
            .delete();
    }

    /// The names of the drivers' pods that have a node and are not ending, by that node.
    pub fn drivers(&self) -> BTreeMap<String, Vec<String>> {
        let mut drivers = BTreeMap::<String, Vec<String>>::new();
        for pod in self
            .cluster
            .list(kind::POD, NAMESPACE)
            .iter()
            .filter(|pod| is_driver(pod))
        {
            if let (Some(node), None) = (
                pod["spec"]["nodeName"].as_str(),
                pod["metadata"]["deletionTimestamp"].as_str(),
            ) {
                drivers
                    .entry(node.to_owned())
                    .or_default()
                    .push(text(&pod["metadata"]["name"]).to_owned());
            }
        }
        drivers
    }

    /// The node and the tag of each driver that has started under a job since the last call.
    pub fn started_under_jobs(&self) -> Vec<String> {
        self.starts.try_iter().collect()
    }

    pub fn slow_down(&self, node: &str, is_slow: bool) {
        self.node(node)
            .patch(json!({"metadata": {"labels": {SLOW: is_slow.then_some("true")}}}));
    }

    #[track_caller]
    pub fn wait_for_driver_to_end(&self, node: &str) {
        eventually(&format!("the driver on {node} to end"), || {
            self.drivers()
                .remove(node)
                .map_or(Ok(()), |it| Err(it.join(" ")))
        });
    }
}

fn is_driver(pod: &Value) -> bool {
    let owner = text(&pod["metadata"]["ownerReferences"][0]["name"]);
    [DRIVER, "nvidia-vfio-manager", "nvidia-vgpu-manager"]
        .iter()
        .any(|name| owner.starts_with(name))
}
