//! What the status says of an operand whose pods do not run.

use flotilla_core::kind;
use flotilla_core::shapes::json::text;
use flotilla_e2e::{Kubelet, eventually, sandbox};
use serde_json::json;

use crate::NAMESPACE;
use crate::rig::{Rig, VALIDATOR};

#[test]
fn the_status_names_the_pod_the_node_and_the_cause() {
    sandbox::test(|| {
        let rig = Rig::new(["gpu-1", "gpu-2"].map(Kubelet::gpu_node), json!({}));
        rig.hold_back("gpu-2", VALIDATOR, true);
        let (_kubelet, _controller) = (rig.kubelet(), rig.start());
        let pod = eventually("the validator's pod", || {
            rig.pods(VALIDATOR).remove("gpu-2").ok_or("none")
        });
        let (name, handle) = (text(&pod["metadata"]["name"]), rig.cluster.place_of(&pod));
        rig.wait_for_message(&format!("on node gpu-2, pod {name} has not started"));

        let involved = json!({"kind": "Pod", "namespace": NAMESPACE, "name": name, "uid": pod["metadata"]["uid"]});
        let event = json!({
            "metadata": {"name": "mount"}, "involvedObject": involved,
            "type": "Warning", "reason": "FailedMount", "message": "no such directory",
        });
        rig.cluster
            .request(
                "POST",
                &kind::EVENT.collection_path(NAMESPACE),
                Some(&event),
            )
            .unwrap();
        rig.wait_for_message(&format!(
            "on node gpu-2, pod {name} cannot start: no such directory"
        ));

        let waiting = json!({"waiting": {"reason": "ImagePullBackOff", "message": "not found"}});
        let container = json!({"name": "driver-validation", "image": "a:1", "imageID": "", "ready": false, "restartCount": 0, "state": waiting});
        handle.set_status(json!({"initContainerStatuses": [container]}));
        rig.wait_for_message(&format!(
            "on node gpu-2, init container driver-validation of pod {name} cannot pull a:1"
        ));

        rig.hold_back("gpu-2", VALIDATOR, false);
        handle.delete();
        rig.policy.wait_for_condition("Ready", "True");
    });
}
