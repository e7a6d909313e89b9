//! Gives running stable pods their track, and restarts none.
//!
//! A Deployment makes a new ReplicaSet whenever none has its very template, and two objects cannot change in one write.
//! So it is paused while first its ReplicaSets' templates and then its own get the label. Each step waits until
//! Kubernetes' controllers have seen the one before, and follows from the objects alone, so a restart loses nothing.

use std::sync::Arc;

use flotilla_core::shapes::json::Strings;
use flotilla_core::{Availability, Context, Object, Plan, Watch, kind};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::kinds::REPLICA_SET;
use crate::workload::claim::{CANARY_OF_LABEL, SERVING_LABEL, TRACK_LABEL};
use crate::workload::{children, diagnosis};

/// The value of [`TRACK_LABEL`] on stable pods.
pub const STABLE: &str = "stable";
/// Annotation on a Deployment that is paused for this: `true` if it had been paused before, and is to stay so.
const WAS_PAUSED: &str = "flotilla.dev/was-paused";
const POD_TEMPLATE_HASH: &str = "pod-template-hash";

/// A Deployment or a ReplicaSet.
#[derive(Default, Deserialize)]
#[serde(default)]
struct View {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    paused: bool,
    replicas: i64,
    template: PodTemplate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodTemplate {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    labels: Strings,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    replicas: i64,
    fully_labeled_replicas: i64,
    conditions: Vec<IgnoredAny>,
}

pub fn is_in_template(workload: &Object) -> bool {
    workload
        .view::<View>()
        .spec
        .template
        .metadata
        .labels
        .contains_key(TRACK_LABEL)
}

/// `kubectl rollout undo` can bring the annotation back from a ReplicaSet, but pauses nothing.
pub fn has_begun(deployment: &Object) -> bool {
    deployment.annotation(WAS_PAUSED).is_some() && !is_in_template(deployment)
}

/// Takes the next step. Returns false if the controller lacks the rights for it.
pub fn advance(deployment: &Object, serving: &str, context: &Context<'_>, plan: &mut Plan) -> bool {
    let sets = context.optional(|| context.watch_group(replica_sets(SERVING_LABEL), serving));
    let pods =
        context.optional(|| context.watch_group(diagnosis::pods_with(SERVING_LABEL), serving));
    match [&sets.availability, &pods.availability] {
        [Availability::Current, Availability::Current] => {}
        [Availability::Forbidden, _] | [_, Availability::Forbidden] => {
            let message = "the controller may not list replicasets and pods, so a canary's pods lack the stable pods' label";
            plan.warn("LabelNotShared", message);
            return false;
        }
        _ => return true,
    }
    let mut sets = sets.value;
    let deployments = children::all(kind::DEPLOYMENT, context);
    sets.retain(|set| belongs_to(set, &deployments));
    let is_ours =
        |pod: &&Arc<Object>| belongs_to(pod, &sets) || pod.is_owned_by(context.resource());
    let ours = sets.iter().chain(pods.value.iter().filter(is_ours));
    let unlabelled: Vec<_> = ours
        .filter(|object| !object.deleting && object.label(TRACK_LABEL).is_none())
        .collect();
    let labels = json!({"metadata": {"labels": {TRACK_LABEL: STABLE}}});
    // These writes come first, so that nothing is paused where they are refused.
    if !unlabelled.is_empty() {
        unlabelled
            .into_iter()
            .for_each(|object| plan.patch(object, &labels));
        return true;
    }

    let View { spec, status } = deployment.view();
    let was_paused = deployment
        .annotation(WAS_PAUSED)
        .map_or(spec.paused, |noted| noted == "true");
    if !(spec.paused && has_begun(deployment)) {
        let annotations = json!({WAS_PAUSED: was_paused.to_string()});
        plan.patch(
            deployment,
            &json!({"metadata": {"annotations": annotations}, "spec": {"paused": true}}),
        );
    } else if status.observed_generation >= deployment.generation {
        // Those of a Deployment under an earlier name are about to go.
        sets.retain(|set| set.controller().is_none() || set.is_owned_by(deployment));
        sets.iter()
            .for_each(|set| plan.patch(set, &json!({"spec": {"template": labels}})));
        if sets.iter().all(|set| is_fully_labelled(set)) {
            let spec = json!({"paused": was_paused.then_some(true), "template": labels});
            plan.patch(
                deployment,
                &json!({"metadata": {"annotations": {WAS_PAUSED: null}}, "spec": spec}),
            );
        }
    }
    true
}

/// Takes the shared label off the canary's ReplicaSets, though not off their pods. A restore leaves them without an
/// owner, and a stable Deployment that selects that label alone would adopt them and end their pods.
pub fn shield_canary(serving: &str, context: &Context<'_>, plan: &mut Plan) {
    let deployments = children::all(kind::DEPLOYMENT, context);
    for set in context
        .optional(|| context.watch_group(replica_sets(CANARY_OF_LABEL), serving))
        .value
    {
        if belongs_to(&set, &deployments) {
            plan.patch(
                &set,
                &json!({"metadata": {"labels": {SERVING_LABEL: null}}}),
            );
        }
    }
}

fn replica_sets(label: &str) -> Watch {
    Watch::fields(
        REPLICA_SET,
        &["spec.replicas", "spec.template.metadata.labels", "status"],
    )
    .keys_starting(&[SERVING_LABEL, TRACK_LABEL, POD_TEMPLATE_HASH])
    .grouped_by_label(label)
    .optional()
}

/// Whether one of `owners` has this ReplicaSet or pod, or is about to adopt it after a restore.
fn belongs_to(object: &Object, owners: &[Arc<Object>]) -> bool {
    match object.controller() {
        Some(_) => owners.iter().any(|owner| object.is_owned_by(owner)),
        None => object.label(POD_TEMPLATE_HASH).is_some(),
    }
}

/// Whether all the pods of a ReplicaSet have the label, by its own count. One may be on its way that we have not seen.
fn is_fully_labelled(set: &Object) -> bool {
    let View { spec, status } = set.view();
    // A ReplicaSet's only condition says that it cannot make its pods.
    let is_complete = status.replicas >= spec.replicas || !status.conditions.is_empty();
    is_in_template(set)
        && status.observed_generation >= set.generation
        && status.fully_labeled_replicas == status.replicas
        && is_complete
}
