use flotilla_core::Preview;
use flotilla_core::shapes::json::text;
use flotilla_e2e::{Kubelet, merged, yaml};

use super::operands::CONTAINER;
use super::policy::MIG_CONFIG;
use super::*;
use crate::facts::{DEPLOY, DEPLOY_TOOLKIT};

const PCI: &str = "feature.node.kubernetes.io/pci-10de.present";

fn policy(patch: Value) -> Value {
    merged(
        yaml(include_str!("../../../../examples/gpu-cluster-policy.yaml")),
        &patch,
    )
}

/// The metadata of a GPU node, changed by `patch`, once its plan is carried out.
fn after(policy: Value, patch: Value) -> Value {
    let node = merged(Kubelet::gpu_node("gpu"), &json!({"metadata": patch}));
    let plan = Preview::new(NodePlanner {
        grace: SignedDuration::from_mins(5),
        ..NodePlanner::default()
    })
    .with([policy])
    .plan(&node)
    .unwrap()
    .describe();
    let edit = serde_json::from_str(text(&plan["actions"][0]["patch"])).unwrap_or(json!({}));
    merged(node, &edit)["metadata"].take()
}

fn deployed(metadata: &Value) -> Vec<String> {
    let labels = metadata["labels"].as_object().unwrap().iter();
    labels
        .filter_map(|(key, value)| Some(format!("{}={}", key.strip_prefix(DEPLOY)?, text(value))))
        .collect()
}

#[test]
fn opt_outs_stay_and_empty_values_are_filled() {
    let labels = json!({"nvidia.com/gpu.deploy.driver": "false", "nvidia.com/gpu.deploy.dcgm": "", "nvidia.com/gpu.deploy.cc-manager": "true"});
    let labels = deployed(&after(policy(json!({})), json!({"labels": labels})));
    assert!(
        labels.len() == CONTAINER.len()
            && labels.contains(&"driver=false".into())
            && labels.contains(&"dcgm=true".into()),
        "{labels:?}"
    );
    assert_eq!(
        deployed(&after(
            policy(json!({})),
            json!({"labels": {"nvidia.com/gpu.deploy.operands": "false"}})
        )),
        ["operands=false"]
    );
}

#[test]
fn a_gpu_is_known_by_any_of_nfds_spellings() {
    for (device, is_gpu) in [
        ("0302_10de", true),
        ("0300_10de_2204", true),
        ("10de_20b0", true),
        ("0200_10de", false),
        ("0302_1002_10de", false),
    ] {
        let labels =
            json!({PCI: null, format!("feature.node.kubernetes.io/pci-{device}.present"): "true"});
        assert_eq!(
            after(policy(json!({})), json!({"labels": labels}))["labels"][GPU_PRESENT] == "true",
            is_gpu,
            "{device}"
        );
    }
}

#[test]
fn a_mig_capable_node_gets_the_manager_and_a_layout() {
    let policy = policy(json!({"spec": {"migManager": {"config": {}}}}));
    let metadata = after(
        policy.clone(),
        json!({"labels": {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4"}}),
    );
    assert!(
        deployed(&metadata).contains(&"mig-manager=true".into())
            && metadata["labels"][MIG_CONFIG] == "all-disabled"
    );
    let metadata = after(
        policy,
        json!({"labels": {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4", "nvidia.com/mig.capable": "false"}}),
    );
    assert!(
        !deployed(&metadata).contains(&"mig-manager=true".into())
            && metadata["labels"][MIG_CONFIG].is_null()
    );
}

#[test]
fn a_lost_pci_label_changes_nothing_until_the_grace_is_over() {
    let lost = |since: Option<&str>| {
        let labels = json!({PCI: null, GPU_PRESENT: "true", DEPLOY_TOOLKIT: "true"});
        after(
            policy(json!({})),
            json!({"labels": labels, "annotations": {LABEL_LOST_AT: since}}),
        )
    };
    // The preview's clock stands at the start of 1970.
    assert_eq!(
        lost(None)["annotations"][LABEL_LOST_AT],
        "1970-01-01T00:00:00Z"
    );
    assert_eq!(
        deployed(&lost(Some("1969-12-31T23:55:01Z"))),
        ["container-toolkit=true"]
    );
    let over = lost(Some("1969-12-31T23:55:00Z"));
    assert!(
        deployed(&over).is_empty()
            && over["labels"][GPU_PRESENT] == "false"
            && over["annotations"][LABEL_LOST_AT].is_null()
    );
}

#[test]
fn no_value_but_true_is_ever_erased() {
    let without_nfd = json!({PCI: null, facts::OS_ID: null, facts::OS_VERSION: null});
    let machines =
        json!({"spec": {"sandboxWorkloads": {"enabled": true, "defaultWorkload": "vm-vgpu"}}});
    for (spec, mut labels) in [
        (json!({}), without_nfd),
        (json!({}), json!({PCI: null})),
        (
            json!({}),
            json!({"nvidia.com/gpu.deploy.operands": "false"}),
        ),
        (machines, json!({})),
    ] {
        labels[DEPLOY_DRIVER] = "false".into();
        let metadata = after(policy(spec), json!({"labels": labels}));
        assert_eq!(metadata["labels"][DEPLOY_DRIVER], "false", "{metadata}");
    }
}

#[test]
fn a_node_without_any_label_of_nfds_keeps_its_operands_for_good() {
    let labels = json!({PCI: null, facts::OS_ID: null, facts::OS_VERSION: null, GPU_PRESENT: "true", DEPLOY_TOOLKIT: "true"});
    let metadata = after(
        policy(json!({})),
        json!({"labels": labels, "annotations": {LABEL_LOST_AT: "1960-01-01T00:00:00Z"}}),
    );
    assert_eq!(
        (deployed(&metadata), &metadata["labels"][GPU_PRESENT]),
        (vec!["container-toolkit=true".into()], &json!("true"))
    );
    assert!(metadata["annotations"][LABEL_LOST_AT].is_null());
}

#[test]
fn only_a_persons_switch_takes_a_drivers_label_off_here() {
    let left = |spec: Value, mut labels: Value| {
        (labels[DEPLOY_DRIVER], labels[DEPLOY_TOOLKIT]) = ("true".into(), "true".into());
        deployed(&after(
            policy(json!({"spec": spec})),
            json!({"labels": labels}),
        ))
        .join(" ")
    };
    let machines =
        json!({"sandboxWorkloads": {"enabled": true, "defaultWorkload": "vm-passthrough"}});
    assert_eq!(
        left(machines, json!({})),
        "container-toolkit=true driver=true"
    );
    assert_eq!(left(json!({}), json!({PCI: null})), "driver=true");
    assert_eq!(
        left(
            json!({}),
            json!({"nvidia.com/gpu.deploy.operands": "false"})
        ),
        "operands=false"
    );
}

#[test]
fn a_node_is_labelled_although_another_cannot_be_read() {
    let unreadable = merged(Kubelet::gpu_node("bad"), &json!({"spec": {"taints": "x"}}));
    let plan = Preview::new(NodePlanner::default())
        .with([policy(json!({})), unreadable])
        .plan(&Kubelet::gpu_node("gpu"))
        .unwrap()
        .describe();
    let patch = text(&plan["actions"][0]["patch"]);
    assert!(patch.contains(DEPLOY_TOOLKIT), "{patch}");
}

#[test]
fn a_node_of_a_second_runtime_is_left_out_until_it_opts_out_of_the_toolkit() {
    let labels_of = |labels: Value| {
        let patch = json!({"metadata": {"labels": labels}, "status": {"nodeInfo": {"containerRuntimeVersion": "cri-o://1"}}});
        let node = merged(Kubelet::gpu_node("crio"), &patch);
        let preview = Preview::new(NodePlanner::default());
        let plan = preview
            .with([policy(json!({})), Kubelet::gpu_node("containerd")])
            .plan(&node)
            .unwrap()
            .describe();
        deployed(
            &merged(
                node,
                &serde_json::from_str(text(&plan["actions"][0]["patch"])).unwrap(),
            )["metadata"],
        )
    };
    assert_eq!(labels_of(json!({})), [""; 0]);
    assert_eq!(
        labels_of(json!({DEPLOY_TOOLKIT: "true", DEPLOY_DRIVER: "true"})),
        ["driver=true"]
    );
    assert_eq!(
        labels_of(json!({DEPLOY_TOOLKIT: "false"})).len(),
        CONTAINER.len()
    );
}

#[test]
fn without_a_policy_a_fence_is_lifted_and_anothers_cordon_stays() {
    let taints = json!([{"key": "theirs"}, crate::driver::taints::fence()]);
    let labels = json!({DEPLOY_DRIVER: crate::driver::FENCED, ASSIGNED: "any"});
    let node = merged(
        Kubelet::gpu_node("gpu"),
        &json!({"metadata": {"labels": labels}, "spec": {"taints": taints, "unschedulable": true}}),
    );
    let plan = Preview::new(NodePlanner::default())
        .plan(&node)
        .unwrap()
        .describe();
    assert_eq!(
        serde_json::from_str::<Value>(text(&plan["actions"][0]["patch"])).unwrap(),
        json!({"metadata": {"labels": {DEPLOY_DRIVER: "true", ASSIGNED: null}}, "spec": {"taints": [{"key": "theirs"}]}})
    );
}

#[test]
fn a_paused_policy_labels_nothing() {
    let paused = policy(json!({"metadata": {"annotations": {"flotilla.dev/paused": "true"}}}));
    assert_eq!(
        after(paused, json!({})),
        Kubelet::gpu_node("gpu")["metadata"]
    );
}

#[test]
fn a_node_gets_the_operands_of_its_workload() {
    let on = |mode: &str, workload: &str| {
        let sandbox = json!({"enabled": true, "mode": mode, "defaultWorkload": "vm-passthrough"});
        let labels =
            json!({"nvidia.com/gpu.workload.config": workload, "nvidia.com/mig.capable": "true"});
        deployed(&after(
            policy(json!({"spec": {"sandboxWorkloads": sandbox}})),
            json!({"labels": labels}),
        ))
        .join(" ")
        .replace("=true", "")
    };
    assert_eq!(
        on("kubevirt", "nonsense"),
        "cc-manager client kata-manager sandbox-device-plugin sandbox-validator vfio-manager"
    );
    assert_eq!(
        on("kata", ""),
        "cc-manager client kata-manager kata-sandbox-device-plugin sandbox-validator vfio-manager"
    );
    assert_eq!(
        on("kata", "vm-vgpu"),
        "cc-manager client sandbox-device-plugin sandbox-validator vgpu-device-manager vgpu-manager"
    );
    assert_eq!(
        on("kata", "container").split(' ').count(),
        CONTAINER.len() + 1
    );
}

#[test]
fn a_refused_policy_labels_nothing() {
    let refused =
        policy(json!({"metadata": {"annotations": {"flotilla.dev/gpu-operator-release": "next"}}}));
    assert_eq!(
        after(refused, json!({})),
        Kubelet::gpu_node("gpu")["metadata"]
    );
}

#[test]
fn without_a_policy_only_our_own_cordon_is_lifted_and_only_once_the_driver_has_gone() {
    let edit = |annotations: Value, left: Option<Value>| {
        let patch = json!({"metadata": {"labels": {marks::STATE: "drain-required"}, "annotations": annotations}, "spec": {"unschedulable": true}});
        let plan = Preview::new(NodePlanner::default())
            .with(left)
            .plan(&merged(Kubelet::gpu_node("gpu"), &patch));
        plan.unwrap().describe()["actions"][0]["patch"].clone()
    };
    let ours = json!({"flotilla.dev/cordoned": "true"});
    let driver = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "nvidia-driver-daemonset"}});
    assert!(text(&edit(ours.clone(), None)).contains(r#""unschedulable":null"#));
    assert_eq!(
        [edit(json!({}), None), edit(ours, Some(driver))],
        [Value::Null, Value::Null]
    );
}
