//! What we do not do. Such a policy is refused whole, before anything that runs is touched.

use std::collections::BTreeMap;

use flotilla_core::{Context, Kind, Problem, Source, reason};

use crate::api::{Operand, Spec, active_policy};
use crate::release::{self, Detection, Release};

pub const CLUSTER_VERSION: &Kind = &Kind::custom(
    "config.openshift.io",
    "v1",
    "ClusterVersion",
    "clusterversions",
)
.cluster_scoped();
pub const GPU_CLUSTER: &Kind =
    &Kind::custom("nvidia.com", "v1alpha1", "GPUCluster", "gpuclusters").cluster_scoped();

pub fn sources() -> [Source; 2] {
    [CLUSTER_VERSION, GPU_CLUSTER].map(Source::new)
}

/// `spec` is that of the active policy.
pub fn check(
    spec: &Spec,
    default_images: &BTreeMap<String, String>,
    context: &Context<'_>,
) -> Result<(), Problem> {
    let policy = active_policy(context)?;
    policy
        .as_deref()
        .map_or(Ok(()), release::check_annotation)?;
    let release = policy.map_or(Release::NEWEST, |policy| {
        Detection::of(&policy, spec, default_images).release
    });
    let list = |kind| {
        context
            .optional(|| context.list(&<Source>::new(kind)))
            .last_known()
            .map(Option::unwrap_or_default)
    };
    let is_on = |operand: &Operand| spec.sandbox_workloads.enabled && operand.enabled == Some(true);
    let what = if spec.driver.use_nvidia_driver_crd {
        "spec.driver.useNvidiaDriverCRD".to_owned()
    } else if release.is_up_to(26, 3) && is_on(&spec.kata_manager.operand) {
        format!("spec.kataManager.enabled, which runs a Kata manager in gpu-operator {release},")
    } else if release.is_up_to(25, 10) && is_on(&spec.cc_manager.operand) {
        format!("spec.ccManager.enabled, as gpu-operator {release} means it,")
    } else if !list(CLUSTER_VERSION)?.is_empty() {
        "OpenShift".to_owned()
    } else if let Some(other) = list(GPU_CLUSTER)?.first() {
        format!("a GPUCluster ({}) beside the policy", other.name())
    } else {
        return Ok(());
    };
    Err(Problem::terminal(
        reason::UNSUPPORTED,
        format!("{what} is not supported, so nothing is changed; use NVIDIA's operator"),
    ))
}
