//! Plays the kubelet: reports pods as running and ready, and finishes their deletion. No container runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use flotilla_core::kind;
use flotilla_core::shapes::json::items;
use serde_json::{Value, json};

use crate::Api;

pub struct Kubelet {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Kubelet {
    /// Tends the pods that the scheduler has placed, until it is dropped.
    pub fn start(api: &Api) -> Self {
        Self::admitting(api, |_| true)
    }

    /// As [`Self::start`], but a pod stays pending for as long as `admit` refuses it.
    pub fn admitting(api: &Api, admit: impl Fn(&Value) -> bool + Send + 'static) -> Self {
        Self::tending(api, move |pod| {
            pod["metadata"]["deletionTimestamp"].is_string() || admit(pod)
        })
    }

    /// As [`Self::start`], but a pod neither starts nor ends for as long as `admit` refuses it.
    pub fn tending(api: &Api, admit: impl Fn(&Value) -> bool + Send + 'static) -> Self {
        let (api, stop) = (api.named("kubelet"), Arc::new(AtomicBool::new(false)));
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            while !stopped.load(Ordering::SeqCst) {
                // A test may restart the API server.
                let pods = api
                    .request("GET", &kind::POD.collection_path(""), None)
                    .unwrap_or_default();
                items(&pods["items"])
                    .filter(|pod| pod["spec"]["nodeName"].is_string())
                    .for_each(|pod| tend(&api, pod, &admit));
                thread::sleep(Duration::from_millis(150));
            }
        });
        Self {
            stop,
            thread: Some(thread),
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
        crate::merged(Self::node(name), &json!({"metadata": {"labels": labels}}))
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        self.thread.take().map(JoinHandle::join);
    }
}

/// The pod may go at any moment, so a failed request is no error.
fn tend(api: &Api, pod: &Value, admit: impl Fn(&Value) -> bool) {
    let path = crate::path_of(kind::POD, pod);
    if pod["metadata"]["deletionTimestamp"].is_string() {
        if admit(pod) {
            api.request("DELETE", &format!("{path}?gracePeriodSeconds=0"), None)
                .ok();
        }
    } else if pod["status"]["phase"] == "Pending" && admit(pod) {
        api.request(
            "PATCH",
            &format!("{path}/status"),
            Some(&Kubelet::running(pod)),
        )
        .ok();
    }
}
