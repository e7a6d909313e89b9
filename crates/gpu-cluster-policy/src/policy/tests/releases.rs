//! What the images of older releases need of their pods.

use super::*;
use crate::release;

const ANNOTATION: &str = release::ANNOTATION;

pub fn of_release(release: &str, spec: Value) -> Value {
    merged(
        policy(spec),
        &json!({"metadata": {"annotations": {ANNOTATION: release}}}),
    )
}

fn pod(release: &str, spec: Value, name: &str) -> Value {
    let plan = preview().plan(&of_release(release, spec)).unwrap();
    daemon_set(&plan, name).unwrap()["spec"]["template"]["spec"].take()
}

fn variable<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    items(&pod["containers"][0]["env"])
        .find(|it| it["name"] == name)
        .map(|it| text(&it["value"]))
}

#[test]
fn the_first_signal_that_names_a_release_counts() {
    let chart = |name: &str| json!({"spec": {"daemonsets": {"labels": {"helm.sh/chart": name}}}});
    let validator = |image: &str| json!({"spec": {"validator": {"repository": null, "version": null, "image": image}}});
    let digest = format!("@sha256:{}", "0".repeat(64));
    let annotated = json!({"metadata": {"annotations": {ANNOTATION: "v25.10"}}});
    for (patch, release, signal, warning) in [
        (
            merged(chart("gpu-operator-v24.9.2"), &annotated),
            "25.10.0",
            "annotation",
            "",
        ),
        (
            merged(
                chart("gpu-operator-v25.3.4_build.1"),
                &validator("a/b:v26.3.3"),
            ),
            "25.3.4",
            "spec.daemonsets",
            "",
        ),
        (
            json!({"metadata": {"labels": {"helm.sh/chart": "gpu-operator-26.3.0-rc.1"}}}),
            "26.3.0",
            "policy's label",
            "",
        ),
        (
            merged(
                chart("gpu-operator-v1.0.0-devel"),
                &validator("a:5000/b:v25.10.1-ubi9"),
            ),
            "25.10.1",
            "tag",
            "",
        ),
        (
            merged(
                chart("platform-25.3.0"),
                &validator(&format!("a/b:v26.3.3{digest}")),
            ),
            "26.3.3",
            "tag",
            "",
        ),
        (
            validator(&format!("a/gpu-operator-validator{digest}")),
            "24.9.0",
            "name",
            "",
        ),
        (
            validator("a/gpu-operator-validator:2025.1"),
            "24.9.0",
            "name",
            "",
        ),
        (
            chart("gpu-operator-v23.9.1"),
            "24.9.0",
            "spec.daemonsets",
            "23.9.1",
        ),
        (
            chart("gpu-operator-v1.11.1"),
            "24.9.0",
            "spec.daemonsets",
            "1.11.1",
        ),
        (json!({}), "26.7.0", "default", ""),
        (
            json!({"spec": {"vfioManager": {"image": "cuda"}}}),
            "26.7.0",
            "default",
            "cuda",
        ),
        (
            json!({"spec": {"driver": {"useOpenKernelModules": true}}}),
            "26.7.0",
            "default",
            "useOpenKernelModules",
        ),
    ] {
        let unreleased = policy(json!({"validator": {"version": "main-latest"}}));
        let plan = preview()
            .plan(&merged(unreleased, &patch))
            .unwrap()
            .describe();
        assert_eq!(plan["status"]["release"], release, "{patch}");
        assert!(
            text(&plan["status"]["releaseSignal"]).contains(signal),
            "{patch}"
        );
        let said = text(&plan["warnings"][0]);
        assert!(
            said.contains(warning) && said.is_empty() == warning.is_empty(),
            "{patch}: {said}"
        );
    }

    let from_variable = BTreeMap::from([("VALIDATOR_IMAGE".to_owned(), "a/b:v25.3.4".to_owned())]);
    let preview = Preview::new(PolicyPlanner::new(NAMESPACE.into(), from_variable).unwrap());
    assert_eq!(
        preview.status(&policy(json!({"validator": null}))).unwrap()["release"],
        "25.3.4"
    );
    assert!(
        preview
            .plan(&of_release("latest", json!({})))
            .unwrap_err()
            .message
            .contains(ANNOTATION)
    );
}

#[test]
fn an_older_mig_manager_gets_a_file_with_only_the_profiles_that_it_knows() {
    let manager = |release| pod(release, json!({}), "nvidia-mig-manager");
    assert_eq!(
        variable(&manager("25.10.1"), "CONFIG_FILE"),
        Some("/mig-parted-config/config-default.yaml")
    );
    assert_eq!(variable(&manager("26.3.0"), "CONFIG_FILE"), None);
    let layouts = |release| {
        let plan = preview().plan(&of_release(release, json!({}))).unwrap();
        let file = plan
            .manifests(kind::CONFIG_MAP)
            .into_iter()
            .find_map(|it| it["data"]["config.yaml"].as_str());
        let names = serde_json::from_str::<Value>(file.unwrap()).unwrap()["mig-configs"].take();
        names
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect::<Vec<_>>()
    };
    let (older, mut left_out) = (layouts("25.3.2"), layouts("25.3.3"));
    left_out.retain(|name| !older.contains(name));
    assert_eq!(
        left_out,
        [
            "all-1g.24gb-me",
            "all-1g.24gb.me.all",
            "all-2g.48gb-me",
            "all-2g.48gb.me.all"
        ]
    );
}

pub fn with_vfio() -> Value {
    let manager = json!({"enabled": true, "image": "a/cuda:12", "driverManager": {"image": "a/k8s-driver-manager:v0.7.0"}});
    json!({"sandboxWorkloads": {"enabled": true}, "vfioManager": manager})
}

#[test]
fn an_older_vfio_manager_runs_from_the_driver_managers_image() {
    let main = |release| pod(release, with_vfio(), "nvidia-vfio-manager")["containers"][0].take();
    assert_eq!(main("25.10.1")["image"], "a/k8s-driver-manager:v0.7.0");
    assert!(text(&main("25.10.1")["args"][0]).starts_with("chroot /host modprobe vfio-pci"));
    assert_eq!(main("26.3.0")["image"], "a/cuda:12");
}

#[test]
fn an_older_driver_has_no_digest_and_the_oldest_keeps_its_open_modules() {
    let spec = json!({"driver": {"useOpenKernelModules": true, "kernelModuleType": "auto"}});
    let driver = |release| pod(release, spec.clone(), DRIVER_APP);
    assert!(
        !driver("25.10.1")
            .to_string()
            .contains("DRIVER_CONFIG_DIGEST")
    );
    assert!(variable(&driver("26.3.0"), "DRIVER_CONFIG_DIGEST").is_some());
    assert_eq!(
        variable(&driver("24.9.2"), "OPEN_KERNEL_MODULES_ENABLED"),
        Some("true")
    );
    assert_eq!(
        variable(&driver("25.3.0"), "OPEN_KERNEL_MODULES_ENABLED"),
        None
    );
}

#[test]
fn up_to_25_3_cdi_is_off_by_default_and_leaves_nvidias_runtime_the_default() {
    let toolkit = |release, cdi: Value| {
        pod(
            release,
            json!({"cdi": cdi}),
            "nvidia-container-toolkit-daemonset",
        )
    };
    assert_eq!(variable(&toolkit("25.3.4", json!({})), "CDI_ENABLED"), None);
    assert_eq!(
        variable(
            &toolkit("25.10.0", json!({})),
            "NVIDIA_RUNTIME_SET_AS_DEFAULT"
        ),
        Some("false")
    );
    let on = toolkit("25.3.4", json!({"enabled": true}));
    let names = [
        "NVIDIA_CONTAINER_RUNTIME_MODES_CDI_ANNOTATION_PREFIXES",
        "NVIDIA_RUNTIME_SET_AS_DEFAULT",
        "NVIDIA_CONTAINER_RUNTIME_MODE",
    ];
    assert_eq!(
        names.map(|name| variable(&on, name)),
        [Some("nvidia.cdi.k8s.io/"), None, None]
    );
    assert_eq!(
        variable(
            &toolkit("25.3.4", json!({"enabled": true, "default": true})),
            names[2]
        ),
        Some("cdi")
    );

    let plugin = |release, env: Value| {
        pod(
            release,
            json!({"cdi": {"enabled": true}, "devicePlugin": {"env": env}}),
            "nvidia-device-plugin-daemonset",
        )
    };
    let (strategy, own) = (
        "DEVICE_LIST_STRATEGY",
        json!([{"name": "DEVICE_LIST_STRATEGY", "value": "envvar"}]),
    );
    assert_eq!(
        variable(&plugin("25.3.4", json!([])), strategy),
        Some("envvar,cdi-annotations")
    );
    assert_eq!(
        variable(&plugin("25.3.4", json!([])), "CDI_ANNOTATION_PREFIX"),
        Some("nvidia.cdi.k8s.io/")
    );
    assert_eq!(
        variable(&plugin("25.3.4", own.clone()), strategy),
        Some("envvar")
    );
    assert_eq!(
        variable(&plugin("24.9.2", own), strategy),
        Some("envvar,cdi-annotations")
    );
}

#[test]
fn an_older_toolkit_writes_a_drop_in_for_cri_o_and_pods_there_have_no_class() {
    let node = gpu_node(
        "gpu",
        json!({"status": {"nodeInfo": {"containerRuntimeVersion": "cri-o://1.30"}}}),
    );
    let pods = |release| {
        let plan = empty_cluster()
            .with([node.clone()])
            .plan(&of_release(release, json!({"cdi": {"enabled": true}})))
            .unwrap();
        [
            "nvidia-container-toolkit-daemonset",
            "nvidia-device-plugin-daemonset",
        ]
        .map(|name| daemon_set(&plan, name).unwrap()["spec"]["template"]["spec"].take())
    };
    let [toolkit, plugin] = pods("25.3.4");
    assert_eq!(
        variable(&toolkit, "RUNTIME_CONFIG"),
        Some("/runtime/config-dir/99-nvidia.conf")
    );
    let volume = items(&toolkit["volumes"])
        .find(|it| it["name"] == "crio-config")
        .unwrap();
    assert_eq!(volume["hostPath"]["path"], "/etc/crio/crio.conf.d");
    assert_eq!(plugin["runtimeClassName"], Value::Null);
    assert_eq!(pods("25.10.0")[1]["runtimeClassName"], "nvidia");
}

#[test]
fn the_oldest_exporter_has_no_liveness_probe() {
    let has_probe = |release| {
        pod(release, json!({}), "nvidia-dcgm-exporter")["containers"][0]["livenessProbe"]
            .is_object()
    };
    assert_eq!(["24.9.2", "25.3.0"].map(has_probe), [false, true]);
}

#[test]
fn an_older_policy_that_runs_the_kata_or_cc_manager_is_refused_whole() {
    let is_refused = |release, manager: &str, has_sandbox: bool| {
        let spec =
            json!({"sandboxWorkloads": {"enabled": has_sandbox}, manager: {"enabled": true}});
        let refusal = preview().plan(&of_release(release, spec)).err();
        refusal.is_some_and(|it| it.reason == "Unsupported" && it.message.contains(manager))
    };
    assert!(is_refused("26.3.3", "kataManager", true) && is_refused("25.10.1", "ccManager", true));
    assert!(!is_refused("26.7.0", "kataManager", true) && !is_refused("26.3.3", "ccManager", true));
    assert!(!is_refused("24.9.2", "kataManager", false));
}

#[test]
fn a_pod_without_a_class_uses_the_devices_that_it_names_wherever_nvidias_runtime_is_the_default() {
    let container = json!({"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]});
    let job = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "job", "namespace": "team"},
        "spec": {"nodeName": "gpu", "containers": [container]},
        "status": {"phase": "Running"},
    });
    let node = gpu_node(
        "gpu",
        json!({"metadata": {"labels": {facts::DEPLOY_DRIVER: crate::driver::FENCED}}}),
    );
    let is_awaited = |release, toolkit: Value| {
        let spec = json!({"cdi": {"enabled": true}, "toolkit": toolkit, "driver": {"upgradePolicy": {"autoUpgrade": false}}});
        let plan = empty_cluster()
            .with([node.clone(), job.clone()])
            .plan(&of_release(release, spec))
            .unwrap();
        plan.describe()["status"]["states"]
            .to_string()
            .contains("team/job")
    };
    assert!(is_awaited("25.3.4", json!({})) && !is_awaited("25.10.1", json!({})));
    assert!(is_awaited(
        "26.7.0",
        json!({"env": [{"name": "NVIDIA_RUNTIME_SET_AS_DEFAULT", "value": "true"}]})
    ));
}
