//! The parts of a driver's DaemonSet by which Kubernetes would end its pods: where they may run, and how they roll.

use flotilla_core::names;
use flotilla_core::shapes::json::{drop_nulls, items, text};
use serde_json::{Value, json};

use crate::driver::{ASSIGNED, DriverNode, DriverSet, KERNEL, OWNER, assignment, taints};
use crate::template::normalized;
use crate::views::{self, Taint, Toleration};

/// On a DaemonSet that Kubernetes may roll: a hash of its exact template. Kubernetes also rolls for what
/// changes nothing in a pod, such as another spelling of a quantity.
const SPELLING: &str = "flotilla.dev/template-spelling";

fn pod_of(manifest: &mut Value) -> &mut Value {
    &mut manifest["spec"]["template"]["spec"]
}

pub fn narrow(manifest: &mut Value) {
    let assignment = assignment(text(&manifest["metadata"]["name"]));
    pod_of(manifest)["nodeSelector"][ASSIGNED] = assignment.into();
}

/// What [`narrow`] does, as a merge patch for a DaemonSet that we no longer have a manifest for.
pub fn narrowing(set: &DriverSet) -> Value {
    let mut patch = json!({
        "metadata": {"annotations": {KERNEL: set.kernel()}},
        "spec": {"updateStrategy": {"type": "OnDelete"}},
    });
    let mut selector = json!({ASSIGNED: set.assignment});
    for key in set.pod().node_selector.keys() {
        if ![ASSIGNED, OWNER, set.kind.deploy_label()].contains(&key.as_str()) {
            selector[key] = Value::Null;
        }
    }
    pod_of(&mut patch)["nodeSelector"] = selector;
    if set.pod().has_node_affinity() {
        pod_of(&mut patch)["affinity"] = json!({"nodeAffinity": null});
    }
    patch
}

pub fn keep_selection(manifest: &mut Value, set: &DriverSet) {
    let (pod, live) = (pod_of(manifest), &set.template().json["spec"]);
    pod["nodeSelector"] = live["nodeSelector"].clone();
    if set.pod().has_node_affinity() {
        pod["affinity"]["nodeAffinity"] = live["affinity"]["nodeAffinity"].clone();
    }
}

/// A toleration stays for as long as one of the DaemonSet's `nodes` would lose its pod without it.
pub fn keep_tolerations(manifest: &mut Value, set: &DriverSet, nodes: &[&DriverNode]) {
    let planned = pod_of(manifest)["tolerations"].take();
    let tolerations: Vec<Toleration> = views::of_manifest(&planned);
    let evicting: Vec<&Taint> = nodes
        .iter()
        .flat_map(|node| &node.taints)
        .filter(|taint| taints::evicts(taint, &tolerations))
        .collect();
    // A toleration is copied as it is stored, with the fields that its view leaves out.
    let live = items(&set.template().json["spec"]["tolerations"]).zip(&set.pod().tolerations);
    let needed = live
        .filter(|(_, toleration)| evicting.iter().any(|taint| toleration.tolerates(taint)))
        .map(|(stored, _)| stored);
    pod_of(manifest)["tolerations"] = items(&planned).chain(needed).cloned().collect();
}

pub fn note_spelling(manifest: &mut Value) {
    manifest["metadata"]["annotations"][SPELLING] =
        names::fingerprint(&manifest["spec"]["template"]).into();
}

/// Upstream lets Kubernetes roll the VFIO and vGPU managers. Ours are `OnDelete` whenever there is a pod to roll.
pub fn prevent_rolling(manifest: &mut Value, set: &DriverSet, has_old_pods: bool) {
    let whole = |template: &Value| {
        let pod = &template["spec"];
        let placement = [
            &pod["nodeSelector"],
            &pod["affinity"]["nodeAffinity"],
            &pod["tolerations"],
            &pod["schedulingGates"],
        ];
        let mut whole = json!([normalized(template), placement]);
        drop_nulls(&mut whole);
        whole
    };
    let spelling = manifest["metadata"]["annotations"][SPELLING].as_str();
    let is_respelled = set
        .object
        .annotation(SPELLING)
        .is_some_and(|old| Some(old) != spelling);
    let spec = &mut manifest["spec"];
    if spec["updateStrategy"]["type"] != "OnDelete"
        && (has_old_pods || is_respelled || whole(&spec["template"]) != whole(&set.template().json))
    {
        spec["updateStrategy"] = json!({"type": "OnDelete"});
    }
}
