//! The exporter of GPU metrics.

use flotilla_core::kind;
use serde_json::Value;

use super::dcgm;
use super::prelude::*;
use crate::api::{DcgmExporter, given, or};
use crate::stack::lookup::Lookup;
use crate::stack::manifest::monitoring::Metrics;
use crate::stack::manifest::rbac::grant;

pub const NAME: &str = "nvidia-dcgm-exporter";
pub const METRICS: Metrics = Metrics {
    app: NAME,
    port_name: "gpu-metrics",
    port: 9400,
    job_label: "app",
};
const REMOTE_ENGINE: &str = "DCGM_REMOTE_HOSTENGINE_INFO";
const POD_LABELS: &str = "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_LABELS";
const POD_UID: &str = "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_UID";
const CONFIG_DIR: &str = "/etc/dcgm-exporter";
const CUSTOM_METRICS: &str = "dcgm-metrics.csv";

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    let spec = &setup.spec.dcgm_exporter;
    let role = vec![privileged(), rule("", "configmaps", "get list")];
    let mut objects = Account {
        name: NAME,
        is_labelled: true,
        role,
        ..Account::default()
    }
    .objects(setup.namespace);
    if reads_pods(spec) {
        let metadata = json!({"name": format!("{NAME}-read-pods"), "labels": {"app": NAME}});
        objects.extend(grant(
            kind::CLUSTER_ROLE,
            &metadata,
            &[rule("", "pods", READ)],
            NAME,
            setup.namespace,
        ));
    }
    objects.push(METRICS.service(service_settings(spec)));
    objects.extend(
        METRICS
            .monitor(setup, &spec.service_monitor)
            .filter(|_| spec.service_monitor.enabled),
    );
    objects
}

pub fn service_settings(spec: &DcgmExporter) -> Value {
    json!({
        "type": or(&spec.service.r#type, "ClusterIP"),
        "internalTrafficPolicy": given(&spec.service.internal_traffic_policy),
    })
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    let spec = &setup.spec.dcgm_exporter;
    let mut pod = pod(
        spec,
        setup,
        NAME,
        setup.has_dcgm().then_some(dcgm::NAME),
        false,
    )?;
    let validator = setup.validator()?;
    pod["initContainers"] = json!([toolkit_gate(
        setup,
        &validator,
        mount("run-nvidia", "/run/nvidia")
    )]);
    if let Some(volumes) = pod["volumes"].as_array_mut() {
        volumes.insert(1, host_path("run-nvidia", "/run/nvidia"));
    }
    // The exporter of 24.9 is unhealthy until its first collection, so with a long interval this would kill it in a loop.
    if setup.release.is_up_to(24, 9) {
        pod["containers"][0]["livenessProbe"] = Value::Null;
    }
    Ok(DaemonSet {
        helpers: vec![validator.operand],
        scc: Some(NAME),
        gpu_container: Some(NAME),
        pod_annotations: spec.annotations.clone(),
        ..DaemonSet::new(&spec.operand, "dcgm-exporter", pod)
    })
}

/// `name` is that of its account and its container, and `engine` is the Service of a standalone DCGM.
pub fn pod(
    spec: &DcgmExporter,
    lookup: &Lookup<'_>,
    name: &str,
    engine: Option<&str>,
    uses_dra: bool,
) -> Result<Value, Problem> {
    let exporter = lookup.section("dcgmExporter", &spec.operand, "DCGM_EXPORTER_IMAGE")?;
    let engine = engine.map(|service| format!("{service}:{}", dcgm::PORT));
    let engine_is_on_node = spec
        .operand
        .variable(REMOTE_ENGINE)
        .is_some_and(|address| address.starts_with("localhost"));
    let reads_config_map = spec
        .operand
        .variable("DCGM_EXPORTER_CONFIGMAP_DATA")
        .is_some_and(|name| name != "none");

    let mut mounts = vec![mount("pod-gpu-resources", "/var/lib/kubelet/pod-resources").read_only()];
    let mut volumes = vec![host_path(
        "pod-gpu-resources",
        "/var/lib/kubelet/pod-resources",
    )];
    let jobs = &spec.hpc_job_mapping;
    let jobs = jobs
        .enabled
        .then(|| or(&jobs.directory, "/var/lib/dcgm-exporter/job-mapping"));
    if let Some(directory) = jobs {
        mounts.push(mount("hpc-job-mapping", directory).read_only());
        volumes.push(host_dir_or_create("hpc-job-mapping", directory));
    }
    let mut collectors = "dcp-metrics-included.csv";
    if let Some(name) = given(&spec.config.name) {
        lookup.require_keys("dcgmExporter.config.name", name, &[CUSTOM_METRICS])?;
        mounts.push(key_mount("metrics-config", CONFIG_DIR, CUSTOM_METRICS));
        volumes.push(keys_volume("metrics-config", name, &[CUSTOM_METRICS]));
        collectors = CUSTOM_METRICS;
    }

    let health = json!({"path": "/health", "port": METRICS.port});
    let liveness = json!({"httpGet": health, "initialDelaySeconds": 45, "periodSeconds": 5});
    Ok(json!({
        "serviceAccountName": name,
        "automountServiceAccountToken": uses_dra || reads_pods(spec) || reads_config_map,
        "hostPID": spec.host_pid.then_some(true),
        "hostNetwork": engine_is_on_node.then_some(true),
        "containers": [container(&exporter, json!({
            "name": name,
            "env": env()
                .set("DCGM_EXPORTER_LISTEN", &format!(":{}", METRICS.port))
                .set("DCGM_EXPORTER_KUBERNETES", "true")
                .set("DCGM_EXPORTER_COLLECTORS", &format!("{CONFIG_DIR}/{collectors}"))
                .node_name()
                .set_some(REMOTE_ENGINE, engine.as_deref())
                .flag("KUBERNETES_ENABLE_DRA", uses_dra)
                .set_some("DCGM_HPC_JOB_MAPPING_DIR", jobs)
                .flag(POD_LABELS, spec.enable_pod_labels)
                .flag(POD_UID, spec.enable_pod_uid)
                .set_some("DCGM_EXPORTER_KUBERNETES_POD_LABEL_ALLOWLIST_REGEX", given(&spec.pod_label_allowlist_regex.join(",")))
                .user(&spec.operand.env),
            "ports": [{"name": "metrics", "containerPort": METRICS.port, "protocol": "TCP"}],
            "livenessProbe": liveness,
            "readinessProbe": {"httpGet": health, "initialDelaySeconds": 45},
            "volumeMounts": mounts,
        }))],
        "volumes": volumes,
    }))
}

fn reads_pods(spec: &DcgmExporter) -> bool {
    // The spellings that the exporter takes for true.
    let is_on = |name| {
        spec.operand
            .variable(name)
            .is_some_and(|value| ["1", "t", "true"].contains(&&*value.to_lowercase()))
    };
    spec.enable_pod_labels || spec.enable_pod_uid || is_on(POD_LABELS) || is_on(POD_UID)
}
