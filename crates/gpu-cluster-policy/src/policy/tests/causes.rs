//! What the status says of a policy that does not work.

use super::*;

fn error_message(preview: &Preview, spec: Value) -> String {
    text(&preview.status(&policy(spec)).unwrap()["conditions"][1]["message"]).to_owned()
}

#[test]
fn a_config_map_that_three_operands_lack_is_named_once() {
    let message = error_message(
        &preview(),
        json!({"devicePlugin": {"config": {"name": "absent"}}}),
    );
    assert_eq!(message.matches("absent").count(), 1, "{message}");
    assert!(
        message.contains("state-device-plugin, state-mps-control-daemon, gpu-feature-discovery: "),
        "{message}"
    );
}

#[test]
fn a_policy_that_serves_no_node_says_why_where_kubectl_shows_it() {
    assert_eq!(
        error_message(&empty_cluster(), json!({})),
        "No NFD labels found"
    );
    let labelled = json!({"metadata": {"labels": {facts::KERNEL: "6.8.0"}}});
    let without_gpu = empty_cluster().with([merged(Kubelet::node("cpu"), &labelled)]);
    assert!(error_message(&without_gpu, json!({})).starts_with("No GPU node found"));
}
