//! DCGM and its exporter. They are the policy's, with a claim on the node's GPUs in place of a runtime class.

use flotilla_core::{Child, Problem, kind};
use serde_json::{Value, json};

use super::setup::{AdminClaim, CRITICAL, Setup, Workload, labelled, metadata, service_account};
use crate::api::{Operand, Strings};
use crate::stack::daemonset::set_network;
use crate::stack::manifest::monitoring::Metrics;
use crate::stack::manifest::rbac::{READ, grant, rule};
use crate::stack::operands::{dcgm, dcgm_exporter};

pub const DCGM_STATE: &str = "state-dcgm";
pub const DCGM: &str = "nvidia-dcgm-dra";
pub const EXPORTER_STATE: &str = "state-dcgm-exporter";
pub const EXPORTER: &str = "nvidia-dcgm-exporter-dra";

pub fn dcgm(setup: &Setup<'_>) -> Result<Vec<Child>, Problem> {
    let engine = setup.section("dcgm", &setup.spec.dcgm.operand, "DCGM_IMAGE")?;
    let workload = Workload {
        name: DCGM,
        state: DCGM_STATE,
        operand: engine.operand,
        labels: Strings::new(),
        pod_annotations: Strings::new(),
        pod: json!({"serviceAccountName": DCGM, "containers": [dcgm::engine(&engine)]}),
    };
    let mut objects = with_claim(setup, workload, "dcgm-dra", "nvidia-dcgm-admin", None)?;
    objects.push(labelled(kind::SERVICE, DCGM_STATE, dcgm::service(DCGM)));
    Ok(objects)
}

pub fn exporter(setup: &Setup<'_>) -> Result<Vec<Child>, Problem> {
    const METRICS: Metrics = Metrics {
        app: EXPORTER,
        ..dcgm_exporter::METRICS
    };
    let Some(spec) = setup.exporter() else {
        return Ok(Vec::new());
    };
    let mut pod = dcgm_exporter::pod(
        spec,
        setup,
        EXPORTER,
        setup.has_dcgm().then_some(DCGM),
        true,
    )?;
    pod["volumes"][0]["hostPath"]["path"] =
        format!("{}/pod-resources", setup.kubelet_dir()?).into();
    let workload = Workload {
        name: EXPORTER,
        state: EXPORTER_STATE,
        operand: &spec.operand,
        labels: Strings::new(),
        pod_annotations: spec.annotations.clone(),
        pod,
    };
    let config_maps = Some(rule("", "configmaps", "get list"));
    let mut objects = with_claim(
        setup,
        workload,
        "dcgm-exporter-dra",
        "nvidia-dcgm-exporter-admin",
        config_maps,
    )?;

    let mut reader = metadata(&format!("{EXPORTER}-read-pods"), EXPORTER_STATE);
    reader["labels"]["app"] = EXPORTER.into();
    let rules = [
        rule("", "pods", READ),
        rule("resource.k8s.io", "resourceslices", READ),
    ];
    objects.extend(grant(
        kind::CLUSTER_ROLE,
        &reader,
        &rules,
        EXPORTER,
        setup.namespace,
    ));
    let service = METRICS.service_manifest(dcgm_exporter::service_settings(spec));
    objects.push(labelled(kind::SERVICE, EXPORTER_STATE, service));
    if spec.service_monitor.enabled && setup.has_prometheus {
        let mut monitor = METRICS.monitor_manifest(setup.namespace, &spec.service_monitor);
        monitor["spec"]["endpoints"][0]["honorLabels"] = spec.service_monitor.honor_labels.into();
        // Last, so that a monitor which is refused holds back no pod.
        objects.push(labelled(kind::SERVICE_MONITOR, EXPORTER_STATE, monitor).stage(u8::MAX));
    }
    Ok(objects)
}

/// A workload's DaemonSet, its claim's template, and its account, which may read claims and do what `further` says.
fn with_claim(
    setup: &Setup<'_>,
    mut workload: Workload<'_>,
    deploy_label: &str,
    template: &'static str,
    further: Option<Value>,
) -> Result<Vec<Child>, Problem> {
    let (name, state) = (workload.name, workload.state);
    let claim = AdminClaim {
        name: "admin-gpus",
        template,
        takes_all: true,
    };
    configure(&mut workload.pod, workload.operand);
    claim.add_to(&mut workload.pod, "containers");
    let rules = Vec::from_iter(
        [rule("resource.k8s.io", "resourceclaims", READ)]
            .into_iter()
            .chain(further),
    );
    let mut objects = vec![
        service_account(name, state, Strings::new()),
        claim.template(state),
        setup.daemon_set(setup.manifest(workload), deploy_label, "1")?,
    ];
    objects.extend(grant(
        kind::ROLE,
        &metadata(name, state),
        &rules,
        name,
        setup.namespace,
    ));
    Ok(objects)
}

fn configure(pod: &mut Value, operand: &Operand) {
    pod["priorityClassName"] = CRITICAL.into();
    set_network(pod, operand);
    let main = &mut pod["containers"][0];
    main["resources"] = json!(operand.resources);
    main["args"] = json!((!operand.args.is_empty()).then_some(&operand.args));
}
