//! The parts of a driver's DaemonSet by which Kubernetes would end its pods: where they may run, and how they roll.

use flotilla_core::names;
use flotilla_core::shapes::json::{drop_nulls, items, text};
use serde_json::{Value, json};

use crate::driver::{ASSIGNED, DriverNode, DriverSet, KERNEL, assignment, taints};
use crate::facts;
use crate::template::essence;

/// On a DaemonSet that Kubernetes may roll: a hash of its template to the letter. Kubernetes also rolls for what
/// changes nothing in a pod, such as another spelling of a quantity.
const SPELLING: &str = "flotilla.dev/template-spelling";

fn pod_of(manifest: &mut Value) -> &mut Value {
    &mut manifest["spec"]["template"]["spec"]
}

pub fn narrow(manifest: &mut Value) {
    let assignment = assignment(text(&manifest["metadata"]["name"]));
    pod_of(manifest)["nodeSelector"][ASSIGNED] = assignment.into();
}

/// The same as a merge patch, for a DaemonSet that we no longer have a manifest for.
pub fn narrowing(set: &DriverSet) -> Value {
    let mut patch = json!({
        "metadata": {"annotations": {KERNEL: set.kernel()}},
        "spec": {"updateStrategy": {"type": "OnDelete"}},
    });
    pod_of(&mut patch)["nodeSelector"] = json!({ASSIGNED: set.assignment, facts::KERNEL: null});
    if set.pod()["affinity"]["nodeAffinity"].is_object() {
        pod_of(&mut patch)["affinity"] = json!({"nodeAffinity": null});
    }
    patch
}

pub fn keep_selection(manifest: &mut Value, set: &DriverSet) {
    let pod = pod_of(manifest);
    pod["nodeSelector"] = set.pod()["nodeSelector"].clone();
    if set.pod()["affinity"]["nodeAffinity"].is_object() {
        pod["affinity"]["nodeAffinity"] = set.pod()["affinity"]["nodeAffinity"].clone();
    }
}

/// A toleration stays for as long as one of the DaemonSet's `nodes` would lose its pod without it.
pub fn keep_tolerations(manifest: &mut Value, set: &DriverSet, nodes: &[&DriverNode]) {
    let planned = pod_of(manifest)["tolerations"].take();
    let expelling: Vec<&Value> = nodes
        .iter()
        .flat_map(|node| &node.taints)
        .filter(|taint| taints::expels(taint, &planned))
        .collect();
    let is_needed = |toleration: &&Value| {
        expelling
            .iter()
            .any(|taint| taints::tolerates(toleration, taint))
    };
    pod_of(manifest)["tolerations"] = items(&planned)
        .chain(items(&set.pod()["tolerations"]).filter(is_needed))
        .cloned()
        .collect();
}

pub fn note_spelling(manifest: &mut Value) {
    manifest["metadata"]["annotations"][SPELLING] =
        names::fingerprint(&manifest["spec"]["template"]).into();
}

/// Upstream lets Kubernetes roll the VFIO and vGPU managers. Ours say so only while there is nothing to roll.
pub fn prevent_rolling(manifest: &mut Value, set: &DriverSet, has_old_pods: bool) {
    let whole = |template: &Value| {
        let pod = &template["spec"];
        let placement = [
            &pod["nodeSelector"],
            &pod["affinity"]["nodeAffinity"],
            &pod["tolerations"],
            &pod["schedulingGates"],
        ];
        let mut whole = json!([essence(template), placement]);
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
        && (has_old_pods || is_respelled || whole(&spec["template"]) != whole(&set.template))
    {
        spec["updateStrategy"] = json!({"type": "OnDelete"});
    }
}
