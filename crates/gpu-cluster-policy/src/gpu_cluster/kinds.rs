//! The kinds of children that only a GPUCluster has.

use flotilla_core::{Class, Context, Kind, Problem, Source, kind};
use serde::{Deserialize, Serialize};

use crate::stack::rollout::PODS_NOT_READY;

const fn of_dra(name: &'static str, plural: &'static str) -> Kind {
    Kind {
        fallbacks: kind::RESOURCE_CLAIM.fallbacks,
        ..Kind::builtin("resource.k8s.io", "v1", name, plural)
    }
}

const fn of_admission(name: &'static str, plural: &'static str) -> Kind {
    Kind::builtin("admissionregistration.k8s.io", "v1", name, plural).cluster_scoped()
}

pub const DEVICE_CLASS: &Kind = &of_dra("DeviceClass", "deviceclasses").cluster_scoped();
/// Its spec is immutable, and the claims that were made from it do not depend on it.
pub const CLAIM_TEMPLATE: &Kind = &Kind {
    replaceable: true,
    ..of_dra("ResourceClaimTemplate", "resourceclaimtemplates")
};
pub const ADMISSION_POLICY: &Kind =
    &of_admission("ValidatingAdmissionPolicy", "validatingadmissionpolicies");
pub const ADMISSION_BINDING: &Kind = &of_admission(
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
);

pub fn deployments() -> Source<DeploymentView> {
    Source::children(kind::DEPLOYMENT).optional()
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct DeploymentView {
    status: DeploymentStatus,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct DeploymentStatus {
    observed_generation: i64,
    replicas: i64,
    updated_replicas: i64,
    available_replicas: i64,
}

/// Fails until a Deployment of one replica has rolled out.
pub fn check_deployment(name: &str, context: &Context<'_>) -> Result<(), Problem> {
    let has_rolled_out = context.child(&deployments(), name)?.is_some_and(|live| {
        let status = &live.status;
        status.observed_generation >= live.meta.generation
            && [
                status.replicas,
                status.updated_replicas,
                status.available_replicas,
            ] == [1; 3]
    });
    if has_rolled_out {
        return Ok(());
    }
    let message = format!("the pod of Deployment {name} is not ready");
    Err(Problem::new(Class::Progressing, PODS_NOT_READY, message))
}
