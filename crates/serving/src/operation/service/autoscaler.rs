//! Whether an autoscaler sets the replicas of a service's Deployment.

use flotilla_core::{Cached, Context, Source, kind};
use serde::{Deserialize, Serialize};

use crate::workload::deployment::Deployment;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct AutoscalerView {
    spec: Spec,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scale_target_ref: Target,
}

#[derive(Clone, Default, Hash, Deserialize, Serialize)]
#[serde(default)]
struct Target {
    kind: String,
    name: String,
}

/// If autoscalers cannot be listed, any use of the scale subresource counts as one.
pub fn targets(deployment: &Deployment, context: &Context<'_>) -> bool {
    let autoscalers = Source::<AutoscalerView>::new(kind::AUTOSCALER)
        .only_in(deployment.namespace())
        .keys_starting(&[])
        .optional();
    let by_target = |it: &Cached<AutoscalerView>| vec![it.spec.scale_target_ref.clone()];
    let target = Target {
        kind: kind::DEPLOYMENT.name.into(),
        name: deployment.name().into(),
    };
    let found = context.optional(|| context.find(&autoscalers, by_target, target));
    let found = found.last_known().unwrap_or_default();
    found.map_or(deployment.was_scaled(), |found| !found.is_empty())
}
