//! The options that change what is in a pod.

use super::*;

const DRIVER: &str = "nvidia-driver-daemonset";

/// A pod in brief: for each container its variables and mounts, and then the volumes.
fn outline(plan: &Plan, name: &str) -> Vec<String> {
    let pod = daemon_set(plan, name).unwrap_or_else(|| panic!("{:?}", plan.health))["spec"]["template"]["spec"].take();
    let mut lines = Vec::new();
    for container in items(&pod["initContainers"]).chain(items(&pod["containers"])) {
        let name = text(&container["name"]);
        lines.extend(items(&container["env"]).map(|variable| {
            format!(
                "{name} {}={}",
                text(&variable["name"]),
                text(&variable["value"])
            )
        }));
        lines.extend(items(&container["envFrom"]).map(|source| format!("{name} from {source}")));
        lines.extend(items(&container["volumeMounts"]).map(|mount| {
            format!(
                "{name} {}:{}",
                text(&mount["name"]),
                text(&mount["mountPath"])
            )
        }));
    }
    lines.extend(items(&pod["volumes"]).map(|volume| volume.to_string().replace('"', "")));
    lines.push(format!(
        "token {}, host network {}",
        pod["automountServiceAccountToken"], pod["hostNetwork"]
    ));
    lines
}

/// What `spec` adds to a DaemonSet's outline.
fn added(preview: &Preview, spec: Value, name: &str) -> Vec<String> {
    let usual = outline(&preview.plan(&policy(json!({}))).unwrap(), name);
    let lines = outline(&preview.plan(&policy(spec)).unwrap(), name);
    lines
        .into_iter()
        .filter(|line| !usual.contains(line) && !line.contains("DRIVER_CONFIG_DIGEST"))
        .collect()
}

fn sandbox() -> Value {
    let on = json!({"enabled": true, "image": "example.com/operand:1"});
    let with_manager = merged(
        on.clone(),
        &json!({"driverManager": {"image": "example.com/manager:1"}}),
    );
    json!({"sandboxWorkloads": {"enabled": true}, "vgpuManager": with_manager, "vfioManager": with_manager, "vgpuDeviceManager": on})
}

#[test]
fn the_drivers_licence_topology_and_secret() {
    let secret = |name| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": NAMESPACE}});
    let preview = preview().with([
        secret("proxy"),
        secret("licence"),
        config_map("topology", &["nvidia-topologyd.conf"]),
        config_map("mirror.example", &["b", "a"]),
    ]);
    let spec = json!({
        "driver": {
            "licensingConfig": {"secretName": "licence", "configMapName": "unused", "nlsEnabled": true},
            "virtualTopology": {"config": "topology"},
            "repoConfig": {"configMapName": "mirror.example"},
            "secretEnv": "proxy",
        },
        "gdrcopy": {"enabled": true, "image": "example.com/gdrdrv:1", "env": [{"name": "A", "value": "b"}]},
    });
    insta::assert_yaml_snapshot!(added(&preview, spec, DRIVER));
}

#[test]
fn the_toolkit_follows_a_runtime_in_an_unusual_place() {
    let env = [
        (
            "CONTAINERD_CONFIG",
            "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
        ),
        ("CONTAINERD_SOCKET", "/run/k3s/containerd/k3s.sock"),
        ("RUNTIME_DROP_IN_CONFIG", "/etc/k3s.d/gpu.toml"),
        ("RUNTIME_CONFIG_SOURCE", "command,file=/etc/base.toml"),
    ];
    let spec =
        json!({"toolkit": {"env": env.map(|(name, value)| json!({"name": name, "value": value}))}});
    insta::assert_yaml_snapshot!(added(
        &preview(),
        spec,
        "nvidia-container-toolkit-daemonset"
    ));
}

#[test]
fn the_exporters_options() {
    let exporter = |settings: Value| {
        added(
            &preview(),
            json!({"dcgmExporter": settings}),
            "nvidia-dcgm-exporter",
        )
    };
    let variable = |name: &str, value: &str| json!({"env": [{"name": name, "value": value}]});
    insta::assert_yaml_snapshot!([
        exporter(
            json!({"enablePodUID": true, "podLabelAllowlistRegex": ["^a", "^b"], "hpcJobMapping": {"enabled": true}})
        ),
        exporter(variable(
            "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_LABELS",
            "True"
        )),
        exporter(variable("DCGM_EXPORTER_CONFIGMAP_DATA", "none")),
        exporter(variable("DCGM_EXPORTER_CONFIGMAP_DATA", "ns:name")),
        exporter(variable("DCGM_REMOTE_HOSTENGINE_INFO", "localhost:5555")),
    ]);
}

#[test]
fn the_users_mig_configuration_takes_the_place_of_ours_which_stays() {
    let ours = live(
        "ConfigMap",
        config_map("default-gpu-clients", &["config.yaml", "clients.yaml"]),
    );
    let preview = preview().with([
        config_map("layouts", &["config.yaml"]),
        config_map("clients", &["clients.yaml"]),
        ours,
    ]);
    let spec = json!({"migManager": {"config": {"name": "layouts"}, "gpuClientsConfig": {"name": "clients"}}});
    let plan = preview.plan(&policy(spec.clone())).unwrap();
    assert!(
        plan.manifests(kind::CONFIG_MAP)
            .iter()
            .all(|map| !text(&map["metadata"]["name"]).starts_with("default-"))
    );
    assert_eq!(
        plan.describe()["kept"],
        json!(["ConfigMap gpu-operator/default-gpu-clients"])
    );
    assert_eq!(
        added(&preview, spec, "nvidia-mig-manager"),
        [
            "nvidia-mig-manager CONFIG_FILE=/mig-parted-config/config.yaml",
            "{configMap:{name:clients},name:gpu-clients}",
            "{configMap:{name:layouts},name:mig-parted-config}"
        ]
    );
}

#[test]
fn host_paths_move_in_every_pod_that_has_them() {
    let paths = json!({"hostPaths": {"rootFS": "/root/", "driverInstallDir": "/opt/driver", "kubeletRootDir": "/kubelet"}});
    let plan = preview().plan(&policy(merged(sandbox(), &paths))).unwrap();
    for manifest in plan.manifests(kind::DAEMON_SET) {
        let pod = &manifest["spec"]["template"]["spec"];
        let root = items(&pod["volumes"]).find(|volume| volume["name"] == "host-root");
        assert!(root.is_none_or(|volume| volume["hostPath"]["path"] == "/root/"));
        for container in items(&pod["initContainers"]).chain(items(&pod["containers"])) {
            let has_variable = items(&container["env"])
                .any(|variable| *variable == json!({"name": "HOST_ROOT", "value": "/root/"}));
            assert!(
                has_variable == root.is_some() && items(&container["env"]).all(Value::is_object),
                "{container}"
            );
        }
    }
    let names = ["nvidia-container-toolkit-daemonset", "nvidia-dcgm-exporter"];
    insta::assert_yaml_snapshot!(names.map(|name| added(&preview(), paths.clone(), name)));
}

#[test]
fn the_drivers_probes_take_their_timings_and_leave_the_digest_alone() {
    let driver = |spec: Value| {
        daemon_set(&preview().plan(&policy(spec)).unwrap(), DRIVER).unwrap()["spec"]["template"]["spec"].take()
    };
    let probed = driver(
        json!({"driver": {"livenessProbe": {"periodSeconds": 7}, "readinessProbe": {"failureThreshold": 9}}}),
    );
    let container = &probed["containers"][0];
    assert_eq!(
        (
            &container["livenessProbe"]["periodSeconds"],
            &container["readinessProbe"]["failureThreshold"]
        ),
        (&json!(7), &json!(9))
    );
    assert_eq!(
        container["livenessProbe"]["exec"],
        container["startupProbe"]["exec"]
    );
    let digest = |pod: &Value| {
        crate::driver::digest_of(&crate::views::of_manifest(pod))
            .unwrap()
            .to_owned()
    };
    assert_eq!(digest(&probed), digest(&driver(json!({}))));
    assert_ne!(
        digest(&probed),
        digest(&driver(json!({"driver": {"args": ["init", "-v"]}})))
    );
}

#[test]
fn a_vgpu_node_needs_types_unless_upstream_left_its_catalogue() {
    let vgpu = gpu_node(
        "vgpu",
        json!({"metadata": {"labels": {"nvidia.com/gpu.workload.config": "vm-vgpu"}}}),
    );
    let outcome = |objects: Vec<Value>| {
        let plan = preview().with(objects).plan(&policy(sandbox())).unwrap();
        let is_written = plan
            .manifests(kind::CONFIG_MAP)
            .iter()
            .any(|map| map["metadata"]["name"] == vgpu_device_manager::CATALOGUE);
        let described = plan.describe();
        (
            is_written,
            described["kept"].is_array(),
            text(&described["warnings"][0]).contains("vgpuDeviceManager.config.name"),
        )
    };
    assert_eq!(outcome(vec![]), (true, false, false));
    assert_eq!(outcome(vec![vgpu.clone()]), (true, false, true));
    assert_eq!(
        outcome(vec![
            vgpu,
            live("ConfigMap", config_map(vgpu_device_manager::CATALOGUE, &[]))
        ]),
        (false, true, false)
    );
}
