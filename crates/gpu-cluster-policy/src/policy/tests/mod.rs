mod causes;
mod fleets;
mod keeping;
mod limits;
mod options;
mod releases;

use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::{Kubelet, merged, yaml};
use serde_json::json;

use super::*;
use crate::facts;
use crate::stack::operands;

type Preview = flotilla_core::Preview<PolicyPlanner>;

pub const NAMESPACE: &str = "gpu-operator";
pub const DRIVER_APP: &str = operands::driver::NAME;
pub const VALIDATOR_APP: &str = operands::validator::NAME;

pub fn policy(spec: Value) -> Value {
    merged(
        yaml(include_str!(
            "../../../../../examples/gpu-cluster-policy.yaml"
        )),
        &json!({"metadata": {"uid": "uid"}, "spec": spec}),
    )
}

pub fn empty_cluster() -> Preview {
    Preview::new(PolicyPlanner::new(NAMESPACE.into(), BTreeMap::new()).unwrap())
}

pub fn preview() -> Preview {
    empty_cluster().with([gpu_node("gpu", json!({}))])
}

/// One that has its labels.
pub fn gpu_node(name: &str, patch: Value) -> Value {
    let labels =
        json!({facts::GPU_PRESENT: "true", facts::DEPLOY_DRIVER: "true", facts::KERNEL: "6.8.0"});
    merged(
        merged(
            Kubelet::gpu_node(name),
            &json!({"metadata": {"labels": labels}}),
        ),
        &patch,
    )
}

pub fn owned_by(kind: &str, name: &str) -> Value {
    json!([{"apiVersion": "nvidia.com/v1", "kind": kind, "name": name, "uid": "uid", "controller": true}])
}

/// A child of the policy that exists.
pub fn live(kind: &str, manifest: Value) -> Value {
    let version = if kind == "DaemonSet" { "apps/v1" } else { "v1" };
    let metadata = json!({"namespace": NAMESPACE, "ownerReferences": owned_by("ClusterPolicy", "cluster-policy")});
    merged(
        manifest,
        &json!({"apiVersion": version, "kind": kind, "metadata": metadata}),
    )
}

fn config_map(name: &str, keys: &[&str]) -> Value {
    let data: Value = keys.iter().map(|key| (*key, "")).collect();
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": NAMESPACE}, "data": data})
}

pub fn daemon_set(plan: &Plan, name: &str) -> Option<Value> {
    plan.manifests(kind::DAEMON_SET)
        .into_iter()
        .find(|manifest| manifest["metadata"]["name"] == name)
        .cloned()
}

#[test]
fn the_objects_of_a_default_install() {
    let plan = preview().plan(&policy(json!({}))).unwrap().describe();
    let line = |child: &Value| {
        format!(
            "{}: {} {}",
            text(&child["part"]),
            text(&child["kind"]),
            text(&child["manifest"]["metadata"]["name"])
        )
    };
    insta::assert_yaml_snapshot!(items(&plan["children"]).map(line).collect::<Vec<_>>());
}

#[test]
fn a_config_map_may_be_named_like_one_of_our_volumes_and_hold_binary_data() {
    let binary = merged(
        config_map("device-plugin", &[]),
        &json!({"binaryData": {"any": ""}}),
    );
    let spec = json!({"devicePlugin": {"config": {"name": "device-plugin", "default": "any"}}});
    let plugin = daemon_set(
        &preview().with([binary]).plan(&policy(spec)).unwrap(),
        "nvidia-device-plugin-daemonset",
    );
    let volumes = plugin.unwrap()["spec"]["template"]["spec"]["volumes"].take();
    let count = |name: &str| {
        items(&volumes)
            .filter(|volume| volume["name"] == name)
            .count()
    };
    assert_eq!(["device-plugin", "available-configs"].map(count), [1, 1]);
}

#[test]
fn the_common_settings_reach_a_daemon_set() {
    let spec = json!({
        "daemonsets": {
            "labels": {"app": "not-on-pods", "team": "gpu"},
            "annotations": {"note": "everywhere"},
            "tolerations": [{"operator": "Exists"}],
            "priorityClassName": "gpu",
            "rollingUpdate": {"maxUnavailable": "25%"},
        },
        "validator": {"imagePullSecrets": ["shared"]},
        "gfd": {
            "version": format!("sha256:{}", "0".repeat(64)),
            "imagePullSecrets": ["own", "shared"],
            "hostNetwork": true,
            "args": ["--oneshot"],
            "resources": {"limits": {"memory": "64Mi"}},
            "env": [{"name": "NODE_NAME", "value": "wins"}, {"name": "MIG_STRATEGY", "value": "loses"}],
        },
    });
    insta::assert_yaml_snapshot!(daemon_set(
        &preview().plan(&policy(spec)).unwrap(),
        "gpu-feature-discovery"
    ));
}

#[test]
fn a_broken_state_names_the_field_keeps_its_objects_and_blocks_no_other() {
    let precompiled = |more: Value| merged(json!({"driver": {"usePrecompiled": true}}), &more);
    for (spec, state, cause) in [
        (
            json!({"toolkit": {"version": null}}),
            "state-container-toolkit",
            "spec.toolkit: set all of",
        ),
        (
            json!({"toolkit": {"repository": "https://a"}}),
            "state-container-toolkit",
            "spec.toolkit: \"https://a/",
        ),
        (
            json!({"gfd": {"resources": {"limits": {"memory": "1GB"}}}}),
            "gpu-feature-discovery",
            "spec.gfd.resources.limits.memory: ",
        ),
        (
            json!({"hostPaths": {"kubeletRootDir": "var"}}),
            "state-dcgm-exporter",
            "spec.hostPaths.kubeletRootDir: ",
        ),
        (
            json!({"dcgmExporter": {"config": {"name": "empty"}}}),
            "state-dcgm-exporter",
            "spec.dcgmExporter.config.name: ConfigMap gpu-operator/empty has no key",
        ),
        (
            json!({"migManager": {"config": {"name": "a,b=c"}}}),
            "state-mig-manager",
            "spec.migManager.config.name: \"a,b=c\" cannot",
        ),
        (
            json!({"driver": {"certConfig": {"name": "absent"}}}),
            "state-driver",
            "spec.driver.certConfig.name: ConfigMap gpu-operator/absent does not",
        ),
        (
            json!({"driver": {"licensingConfig": {"secretName": "absent"}}}),
            "state-driver",
            "spec.driver.licensingConfig.secretName: Secret ",
        ),
        (
            json!({"migManager": {"config": {"name": "empty"}}}),
            "state-mig-manager",
            "spec.migManager.config.name: ConfigMap gpu-operator/empty has no key",
        ),
        (
            json!({"toolkit": {"env": [{"name": "CONTAINERD_CONFIG", "value": "config.toml"}]}}),
            "state-container-toolkit",
            "spec.toolkit.env: must",
        ),
        (
            json!({"devicePlugin": {"args": ["--flag"]}}),
            "state-device-plugin",
            "spec.devicePlugin.args: \"--flag\" cannot work",
        ),
        (
            json!({"toolkit": {"installDir": "opt"}}),
            "state-container-toolkit",
            "spec.toolkit.installDir: must",
        ),
        (
            json!({"driver": {"secretEnv": "absent"}}),
            "state-driver",
            "spec.driver.secretEnv: Secret ",
        ),
        (
            json!({"driver": {"version": "5".repeat(120)}}),
            "state-driver",
            "spec.driver: ",
        ),
        (
            precompiled(json!({"gds": {"enabled": true}})),
            "state-driver",
            "spec.gds.enabled: ",
        ),
        (
            precompiled(json!({"driver": {"version": format!("sha256:{}", "0".repeat(64))}})),
            "state-driver",
            "spec.driver.usePrecompiled: ",
        ),
    ] {
        let plan = preview()
            .with([config_map("empty", &[])])
            .plan(&policy(spec))
            .unwrap();
        assert!(
            plan.health
                .message()
                .starts_with(&format!("Failed to reconcile {state}: {cause}")),
            "{:?}",
            plan.health
        );
        let described = plan.describe();
        assert!(items(&described["kept"]).any(|kept| *kept == format!("part {state:?}")));
        assert!(
            items(&described["status"]["states"])
                .all(|entry| (entry["state"] == "failed") == (entry["name"] == state))
        );
        assert_eq!(plan.manifests(kind::DAEMON_SET).len(), 7);
    }
}

#[test]
fn without_a_gpu_node_there_is_all_but_the_daemon_sets() {
    let plan = empty_cluster().plan(&policy(json!({}))).unwrap();
    assert_eq!(
        (
            plan.health.reason(),
            plan.manifests(kind::DAEMON_SET).len(),
            plan.manifests(kind::SERVICE_ACCOUNT).len()
        ),
        ("NFDLabelsMissing", 0, 8)
    );
    assert!(
        empty_cluster()
            .with([Kubelet::gpu_node("unlabelled")])
            .plan(&policy(json!({})))
            .unwrap()
            .health
            .problem()
            .is_some()
    );
}

#[test]
fn what_cannot_work_or_is_not_supported_is_refused_whole() {
    let other = |kind: &flotilla_core::Kind| {
        vec![
            json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": {"name": "one"}}),
        ]
    };
    for (spec, objects, cause) in [
        (
            json!({"cdi": {"enabled": false, "nriPluginEnabled": true}}),
            vec![],
            "spec.cdi.nriPluginEnabled: ",
        ),
        (
            json!({"operator": {"runtimeClass": "nvidia.gpu"}}),
            vec![],
            "spec.operator.runtimeClass: ",
        ),
        (
            json!({"operator": {"runtimeClass": "one"}}),
            other(kind::RUNTIME_CLASS),
            "spec.operator.runtimeClass: the RuntimeClass one",
        ),
        (
            json!({}),
            other(support::CLUSTER_VERSION),
            "OpenShift is not supported",
        ),
    ] {
        let plan = preview()
            .with(objects)
            .plan(&policy(spec))
            .unwrap_or_else(Plan::unchanged);
        assert!(
            plan.health.message().starts_with(cause)
                && status::is_refusal(plan.health.problem().unwrap()),
            "{:?}",
            plan.health
        );
        assert_eq!(
            (&plan.describe()["children"], &plan.describe()["kept"]),
            (&Value::Null, &json!(["everything"]))
        );
    }
}

#[test]
fn operands_in_another_namespace_are_not_deployed_a_second_time() {
    let owner = json!({"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "name": "cluster-policy", "uid": "uid", "controller": true});
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "nvidia-driver", "ownerReferences": [owner]},
        "subjects": [{"namespace": "nvidia"}],
    });
    assert_eq!(
        preview()
            .with([binding])
            .plan(&policy(json!({})))
            .unwrap_err()
            .reason,
        "WrongNamespace"
    );
}

#[test]
fn an_empty_spec_gets_one_message_that_says_what_to_set() {
    let mut empty = policy(json!({}));
    empty["spec"] = json!({});
    for preview in [empty_cluster(), preview()] {
        let plan = preview.plan(&empty).unwrap();
        let message = plan.health.message();
        assert!(
            message.contains("no image is set for validator, driver") && message.len() < 300,
            "{message}"
        );
        assert_eq!(plan.describe()["warnings"], Value::Null);
    }
}

#[test]
fn a_policy_needs_neither_of_the_other_two_crds() {
    use crate::api::{GPU_CLUSTER, NVIDIA_DRIVER};
    let without = || preview().without(NVIDIA_DRIVER).without(GPU_CLUSTER);
    assert_eq!(
        without().plan(&policy(json!({}))).unwrap().describe(),
        preview().plan(&policy(json!({}))).unwrap().describe()
    );
    let delegating = policy(json!({"driver": {"useNvidiaDriverCRD": true}}));
    let status = without().status(&delegating).unwrap().to_string();
    assert!(status.contains("nvidiadrivers.nvidia.com"), "{status}");
}
