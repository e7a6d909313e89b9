//! Plays the kubelet: reports pods as running and ready, and finishes their deletion. No container runs.

use flotilla_core::kind;
use flotilla_core::shapes::json::items;
use serde_json::{Value, json};

use super::sync_loop::SyncLoop;
use crate::{Api, merged, path_of};

pub struct Kubelet {
    _pods: SyncLoop,
}

impl Kubelet {
    /// Starts and ends the pods that the scheduler has placed, until it is dropped.
    pub fn start(api: &Api) -> Self {
        Self::admitting(api, |_| true)
    }

    /// As [`Self::start`], but a pod stays pending for as long as `admit` refuses it.
    pub fn admitting(api: &Api, admit: impl Fn(&Value) -> bool + Send + 'static) -> Self {
        Self::gating(api, move |pod| {
            pod["metadata"]["deletionTimestamp"].is_string() || admit(pod)
        })
    }

    /// As [`Self::start`], but a pod neither starts nor ends for as long as `admit` refuses it.
    pub fn gating(api: &Api, admit: impl Fn(&Value) -> bool + Send + 'static) -> Self {
        let sync = move |api: &Api, pod: &Value| {
            if pod["spec"]["nodeName"].is_string() {
                sync_pod(api, pod, &admit);
            }
        };
        Self {
            _pods: SyncLoop::start(api.named("kubelet"), kind::POD, sync),
        }
    }

    /// The patch to a pod's status that reports it as running and ready.
    pub fn running(pod: &Value) -> Value {
        let since = &pod["metadata"]["creationTimestamp"];
        let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
            .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": since}));
        let running = |container: &Value| json!({"name": container["name"], "image": container["image"], "imageID": "", "ready": true, "restartCount": 0, "state": {"running": {"startedAt": since}}});
        let containers: Value = items(&pod["spec"]["containers"]).map(running).collect();
        json!({"status": {"phase": "Running", "conditions": conditions, "containerStatuses": containers}})
    }

    /// A Node with room for any test's pods.
    pub fn node(name: &str) -> Value {
        let room = json!({"cpu": "64", "memory": "256Gi", "pods": "250", "nvidia.com/gpu": "8"});
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
            "status": {
                "capacity": room,
                "allocatable": room,
                "conditions": [{"type": "Ready", "status": "True"}],
                "nodeInfo": {"containerRuntimeVersion": "containerd://2.1.4"},
            },
        })
    }

    /// A Node as Node Feature Discovery labels one with Ubuntu and an NVIDIA GPU.
    pub fn gpu_node(name: &str) -> Value {
        let labels = json!({
            "feature.node.kubernetes.io/pci-10de.present": "true",
            "feature.node.kubernetes.io/system-os_release.ID": "ubuntu",
            "feature.node.kubernetes.io/system-os_release.VERSION_ID": "24.04",
        });
        merged(Self::node(name), &json!({"metadata": {"labels": labels}}))
    }
}

/// `pod` may be out of date, so each request has a precondition, and a request that fails is no error.
fn sync_pod(api: &Api, pod: &Value, admit: impl Fn(&Value) -> bool) {
    let (path, metadata) = (path_of(kind::POD, pod), &pod["metadata"]);
    if metadata["deletionTimestamp"].is_string() {
        if admit(pod) {
            let options =
                json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
            api.request("DELETE", &path, Some(&options)).ok();
        }
    } else if pod["status"]["phase"] == "Pending" && admit(pod) {
        let version = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}});
        let patch = merged(Kubelet::running(pod), &version);
        api.request("PATCH", &format!("{path}/status"), Some(&patch))
            .ok();
    }
}
