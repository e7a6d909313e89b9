//! A cluster whose pods do what the test says.

use std::ops::Deref;

use flotilla_core::shapes::json::text;
use flotilla_core::{Kind, kind};
use flotilla_e2e::{Cluster, Gateway, Handle, Kubelet, crds, eventually, merged, sandbox};
use serde_json::{Value, json};

use crate::BINARY;

/// A cluster in which a pod becomes ready unless its image starts with `manual`, and an HTTPRoute is accepted unless
/// its first parent is called `manual`.
pub struct TestEnv {
    cluster: Cluster,
    _kubelet: Kubelet,
    _gateway: Option<Gateway>,
}

impl Deref for TestEnv {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl TestEnv {
    pub fn test(needs: &[&Kind], body: impl FnOnce(&Self)) {
        sandbox::test(|| body(&Self::under(crds::ours(BINARY), needs)));
    }

    pub fn under(mut own_crds: Vec<Value>, needs: &[&Kind]) -> Self {
        own_crds.extend(needs.iter().map(|kind| crds::third_party(kind)));
        let cluster = Cluster::start(&own_crds);
        cluster.create(&Kubelet::node("worker"));
        let kubelet = Kubelet::admitting(&cluster, |pod| !image_of(pod).starts_with("manual"));
        let accepts = |route: &Value| route["spec"]["parentRefs"][0]["name"] != "manual";
        let gateway = needs
            .contains(&kind::HTTP_ROUTE)
            .then(|| Gateway::accepting(&cluster, accepts));
        Self {
            cluster,
            _kubelet: kubelet,
            _gateway: gateway,
        }
    }

    /// Waits for a scheduled pod with this image that has not ended.
    #[track_caller]
    pub fn pod(&self, image: &str) -> Handle {
        let is_live = |pod: &Value| {
            pod["spec"]["nodeName"].is_string()
                && pod["metadata"]["deletionTimestamp"].is_null()
                && ["Pending", "Running"].contains(&text(&pod["status"]["phase"]))
        };
        let find = || {
            self.list(kind::POD, "")
                .into_iter()
                .find(|pod| image_of(pod) == image && is_live(pod))
        };
        self.place_of(&eventually(&format!("a pod of {image}"), || {
            find().ok_or("none")
        }))
    }
}

pub fn image_of(pod: &Value) -> &str {
    text(&pod["spec"]["containers"][0]["image"])
}

fn report(pod: &Handle, phase: &str, container: Value) {
    let spec = &pod.get()["spec"]["containers"][0];
    let is_ready = container["state"]["running"].is_object();
    let base = json!({"name": spec["name"], "image": spec["image"], "imageID": "", "ready": is_ready, "restartCount": 0});
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": "2020-01-01T00:00:00Z"});
    pod.set_status(json!({"phase": phase, "conditions": [ready], "containerStatuses": [merged(base, &container)]}));
}

pub fn run(pod: &Handle) {
    report(pod, "Running", json!({"state": {"running": {}}}));
}

pub fn exit(pod: &Handle, code: u8, reason: &str) {
    let phase = if code == 0 { "Succeeded" } else { "Failed" };
    report(
        pod,
        phase,
        json!({"state": {"terminated": {"exitCode": code, "reason": reason}}}),
    );
}

/// Reports that the pod has run out of memory `restarts` times.
pub fn crash_loop(pod: &Handle, restarts: u8) {
    let last = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
    report(
        pod,
        "Running",
        json!({"restartCount": restarts, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last}),
    );
}

/// Reports that the pod's node has restarted, and that the pod runs again or is about to.
pub fn reboot(pod: &Handle, is_back: bool) {
    let ended = json!({"terminated": {"exitCode": 255, "reason": "Unknown"}});
    let back = json!({"restartCount": 1, "state": {"running": {}}, "lastState": ended});
    report(
        pod,
        "Running",
        if is_back {
            back
        } else {
            json!({"state": ended})
        },
    );
}

pub fn fail_to_pull(pod: &Handle) {
    report(
        pod,
        "Pending",
        json!({"state": {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}}),
    );
}
