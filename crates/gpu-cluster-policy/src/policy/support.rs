//! What we do not do. Such a policy is refused whole, before anything that runs is touched.

use flotilla_core::{Context, Kind, Problem, Watch, reason};

use crate::api::Spec;

pub const CLUSTER_VERSION: &Kind =
    &Kind::custom("config.openshift.io", "v1", "ClusterVersion", "clusterversions").cluster_scoped();
pub const GPU_CLUSTER: &Kind = &Kind::custom("nvidia.com", "v1alpha1", "GPUCluster", "gpuclusters").cluster_scoped();

pub fn watches() -> [Watch; 2] {
    [CLUSTER_VERSION, GPU_CLUSTER].map(Watch::metadata)
}

pub fn check(spec: &Spec, context: &Context<'_>) -> Result<(), Problem> {
    let list = |kind| context.optional(|| context.list(kind)).last_known().map(Option::unwrap_or_default);
    let what = if spec.driver.use_nvidia_driver_crd {
        "spec.driver.useNvidiaDriverCRD".to_owned()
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
