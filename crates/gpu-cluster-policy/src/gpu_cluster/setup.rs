//! All that a GPUCluster's operands are built from, and the rules that hold for each of its workloads.

use std::ops::Deref;

use flotilla_core::shapes::json::strings;
use flotilla_core::{Child, Kind, Problem, kind};
use serde_json::{Value, json};

use super::kinds::CLAIM_TEMPLATE;
use crate::api::{ClusterSpec, DcgmExporter, Operand, Strings, given, or};
use crate::facts::DEPLOY;
use crate::image;
use crate::release::Release;
use crate::stack::daemonset::{PART_OF, pull_secrets, update_strategy};
use crate::stack::keeping;
use crate::stack::lookup::{Lookup, Section};
use crate::stack::manifest::{STATE_LABEL, host_paths};
use crate::views::DaemonSet;

pub const APP_NAME: &str = "app.kubernetes.io/name";
pub const CRITICAL: &str = "system-node-critical";

pub struct Setup<'a> {
    pub spec: &'a ClusterSpec,
    pub lookup: Lookup<'a>,
    /// The GPUCluster's DaemonSets as they are now.
    pub daemon_sets: &'a [DaemonSet],
    pub has_prometheus: bool,
}

impl<'a> Deref for Setup<'a> {
    type Target = Lookup<'a>;

    fn deref(&self) -> &Lookup<'a> {
        &self.lookup
    }
}

/// What differs from one workload to the next.
pub struct Workload<'a> {
    pub name: &'static str,
    pub state: &'static str,
    /// The section whose pull secrets it has.
    pub operand: &'a Operand,
    /// Its labels beside `app`, which its pods have too.
    pub labels: Strings,
    pub pod_annotations: Strings,
    pub pod: Value,
}

impl<'a> Setup<'a> {
    pub fn has_dcgm(&self) -> bool {
        self.spec.dcgm.operand.enabled == Some(true)
    }

    pub fn exporter(&self) -> Option<&'a DcgmExporter> {
        (self.spec.dcgm_exporter.as_ref()).filter(|it| it.operand.enabled != Some(false))
    }

    pub fn live(&self, name: &str) -> Option<&'a DaemonSet> {
        self.daemon_sets.iter().find(|it| it.name() == name)
    }

    pub fn dra_driver(&self) -> Result<Section<'a>, Problem> {
        self.section(
            "draDriver",
            &self.spec.dra_driver.operand,
            "DRA_DRIVER_IMAGE",
        )
    }

    /// The validator's image, with the DRA driver's pull settings. No field names it, so if `VALIDATOR_IMAGE` does not
    /// either, `daemon_set` keeps the one that it has, and a new DaemonSet starts with the chart's.
    pub fn validator(&self, daemon_set: &str) -> Result<Section<'a>, Problem> {
        const VARIABLE: &str = "VALIDATOR_IMAGE";
        let variable = |name: &str| self.default_images.get(name).and_then(|it| given(it));
        let present = || self.live(daemon_set)?.spec.template.spec.init_image();
        let invalid =
            |cause: &str| Problem::invalid(&format!("the controller's {VARIABLE}"), cause);
        let reference = (variable(VARIABLE).or_else(present))
            .or_else(|| variable("INITIAL_VALIDATOR_IMAGE"))
            .ok_or_else(|| {
                invalid("set this environment variable to NVIDIA's image gpu-operator, which holds the validator")
            })?;
        image::check(reference).map_err(|cause| invalid(&cause))?;
        Section::new(
            "draDriver",
            &self.spec.dra_driver.operand,
            reference.to_owned(),
        )
    }

    pub fn kubelet_dir(&self) -> Result<&'a str, Problem> {
        absolute(
            "kubeletRootDir",
            or(&self.spec.host_paths.kubelet_root_dir, "/var/lib/kubelet"),
        )
        .map(|path| path.trim_end_matches('/'))
    }

    pub fn driver_dir(&self) -> Result<&'a str, Problem> {
        absolute(
            "driverInstallDir",
            or(
                &self.spec.host_paths.driver_install_dir,
                "/run/nvidia/driver",
            ),
        )
    }

    /// A DaemonSet's or a Deployment's manifest, without what only one of the two has.
    pub fn manifest(&self, workload: Workload<'_>) -> Value {
        let (common, mut pod) = (&self.spec.daemonsets, workload.pod);
        let own_tolerations = pod["tolerations"].as_array().cloned().unwrap_or_default();
        let tolerations = Vec::from_iter(
            own_tolerations
                .into_iter()
                .chain(common.tolerations.iter().map(|it| json!(it))),
        );
        pod["tolerations"] = json!((!tolerations.is_empty()).then_some(tolerations));
        pod["securityContext"] = json!(common.pod_security_context);
        pod["imagePullSecrets"] = pull_secrets([workload.operand]);
        host_paths::finish_env(&mut pod, None);

        let mut labels = common.labels.clone();
        labels.extend(workload.labels);
        labels.insert("app".into(), workload.name.into());
        let mut pod_labels = labels.clone();
        pod_labels.remove(PART_OF);
        labels.insert(STATE_LABEL.into(), workload.state.into());
        let mut pod_annotations = common.annotations.clone();
        pod_annotations.extend(workload.pod_annotations);
        let non_empty = |map: &Strings| json!((!map.is_empty()).then_some(map));
        json!({
            "metadata": {"name": workload.name, "labels": labels, "annotations": non_empty(&common.annotations)},
            "spec": {
                "selector": {"matchLabels": {"app": workload.name}},
                "template": {"metadata": {"labels": pod_labels, "annotations": non_empty(&pod_annotations)}, "spec": pod},
            },
        })
    }

    /// Completes a [manifest](Self::manifest). It runs where `nvidia.com/gpu.deploy.` followed by `deploy_label` is
    /// `true`, and `pace` is its usual `maxUnavailable`.
    pub fn daemon_set(
        &self,
        mut manifest: Value,
        deploy_label: &str,
        pace: &str,
    ) -> Result<Child, Problem> {
        let spec = &mut manifest["spec"];
        spec["updateStrategy"] = update_strategy(&self.spec.daemonsets, pace)?;
        spec["template"]["spec"]["nodeSelector"] =
            json!({format!("{DEPLOY}{deploy_label}"): "true"});
        keeping::mark(&mut manifest, Release::NEWEST);
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
        if let Some(live) = self.live(name) {
            keeping::keep_template(&mut manifest, live, false, || None);
        }
        Ok(Child::new(kind::DAEMON_SET, manifest).stage(2))
    }
}

fn absolute<'a>(field: &str, path: &'a str) -> Result<&'a str, Problem> {
    match path.starts_with('/') {
        true => Ok(path),
        false => Err(Problem::invalid(
            &format!("spec.hostPaths.{field}"),
            "must give an absolute path",
        )),
    }
}

/// The metadata of an object of a state.
pub fn metadata(name: &str, state: &str) -> Value {
    json!({"name": name, "labels": {STATE_LABEL: state}})
}

/// A child from a manifest that lacks only its state's label.
pub fn labelled(kind: &'static Kind, state: &str, mut manifest: Value) -> Child {
    manifest["metadata"]["labels"][STATE_LABEL] = state.into();
    Child::new(kind, manifest)
}

/// The labels that the DRA driver's own chart gives a component.
pub fn component(app: &str, component: &str) -> Strings {
    strings([(APP_NAME, app), ("app.kubernetes.io/component", component)])
}

pub fn service_account(name: &str, state: &str, labels: Strings) -> Child {
    labelled(
        kind::SERVICE_ACCOUNT,
        state,
        json!({"metadata": {"name": name, "labels": labels}}),
    )
}

/// A claim on a node's GPUs with administrative access, which takes them from no other pod.
pub struct AdminClaim {
    pub name: &'static str,
    pub template: &'static str,
    pub takes_all: bool,
}

impl AdminClaim {
    pub fn template(&self, state: &str) -> Child {
        let mut request = json!({
            "deviceClassName": "gpu.nvidia.com",
            "allocationMode": if self.takes_all { "All" } else { "ExactCount" },
            "count": (!self.takes_all).then_some(1),
            "adminAccess": true,
        });
        let spec = |request: Value| json!({"spec": {"devices": {"requests": [request]}}});
        let nested = spec(json!({"name": self.name, "exactly": request}));
        request["name"] = self.name.into();
        Child::new(
            CLAIM_TEMPLATE,
            json!({"metadata": metadata(self.template, state), "spec": nested}),
        )
        .spec_at("v1beta1", spec(request))
    }

    /// Gives the claim to the first container of one of the pod's lists.
    pub fn add_to(&self, pod: &mut Value, list: &str) {
        pod["resourceClaims"] =
            json!([{"name": self.name, "resourceClaimTemplateName": self.template}]);
        pod[list][0]["resources"]["claims"] = json!([{"name": self.name}]);
    }
}

/// A required node affinity to any one of these labels.
pub fn any_of(labels: &[(&str, &str)]) -> Value {
    let term = |(key, value): &(&str, &str)| json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    let terms = Vec::from_iter(labels.iter().map(term));
    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}})
}
