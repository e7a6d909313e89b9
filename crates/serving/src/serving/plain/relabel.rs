//! Gives running stable pods their track, and restarts none.
//!
//! A Deployment makes a new ReplicaSet whenever none has its very template, and two objects cannot change in one write.
//! So it is paused while first its ReplicaSets' templates and then its own get the label. Each step waits until
//! Kubernetes' controllers have seen the one before, and follows from the objects alone, so a restart loses nothing.

use flotilla_core::shapes::conditions::Conditions;
use flotilla_core::shapes::json::Strings;
use flotilla_core::{Availability, Cached, Context, Object, Problem, Source, kind};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::pair::serving_pods;
use crate::kinds::REPLICA_SET;
use crate::serving::planned::Plan;
use crate::workload::claim::{CANARY_OF_LABEL, SERVING_LABEL, TRACK_LABEL};
use crate::workload::deployment::{self, Deployment};
use crate::workload::{children, diagnosis};

/// The value of [`TRACK_LABEL`] on stable pods.
pub const STABLE: &str = "stable";
/// Annotation on a Deployment that is paused for this: `true` if it had been paused before, and is to stay so.
const WAS_PAUSED: &str = "flotilla.dev/was-paused";
const POD_TEMPLATE_HASH: &str = "pod-template-hash";

type ReplicaSet = Cached<ReplicaSetView>;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct ReplicaSetView {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Spec {
    replicas: i64,
    template: PodTemplate,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct PodTemplate {
    metadata: Metadata,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Metadata {
    labels: Strings,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    replicas: i64,
    fully_labeled_replicas: i64,
    conditions: Conditions,
}

/// Whether the pod template has the track.
pub fn is_in_template(deployment: &Deployment) -> bool {
    deployment
        .spec
        .template
        .metadata
        .labels
        .contains_key(TRACK_LABEL)
}

/// `kubectl rollout undo` can bring the annotation back from a ReplicaSet, but pauses nothing.
pub fn has_begun(deployment: &Deployment) -> bool {
    deployment.annotation(WAS_PAUSED).is_some() && !is_in_template(deployment)
}

/// Takes the next step. Returns false if the controller lacks the rights for it.
pub fn advance(
    deployment: &Deployment,
    serving: &str,
    context: &Context<'_>,
    plan: &mut Plan,
) -> bool {
    let (namespace, label) = (deployment.namespace(), (SERVING_LABEL, serving));
    let sets = context.optional(|| replica_sets(label, context));
    let pods = context.optional(|| diagnosis::find(&serving_pods(), namespace, label, context));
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
    let deployments = children::all(&children::of(kind::DEPLOYMENT), context);
    sets.retain(|set| belongs_to(&set.meta, &deployments));
    let pods = pods.value.iter().map(|pod| &pod.meta);
    let our_pods = pods.filter(|pod| belongs_to(pod, &sets) || pod.is_owned_by(context.resource()));
    let unlabelled: Vec<_> = (sets.iter().map(|set| &set.meta).chain(our_pods))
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

    let spec = &deployment.spec;
    let was_paused = deployment
        .annotation(WAS_PAUSED)
        .map_or(spec.paused, |noted| noted == "true");
    if !(spec.paused && has_begun(deployment)) {
        let annotations = json!({WAS_PAUSED: was_paused.to_string()});
        plan.patch(
            &deployment.meta,
            &json!({"metadata": {"annotations": annotations}, "spec": {"paused": true}}),
        );
    } else if deployment::is_observed(deployment) {
        // Those of a Deployment under an earlier name are about to go.
        sets.retain(|set| {
            set.meta.controller().is_none() || set.meta.is_owned_by(&deployment.meta)
        });
        sets.iter()
            .for_each(|set| plan.patch(&set.meta, &json!({"spec": {"template": labels}})));
        if sets.iter().all(is_fully_labelled) {
            let spec = json!({"paused": was_paused.then_some(true), "template": labels});
            plan.patch(
                &deployment.meta,
                &json!({"metadata": {"annotations": {WAS_PAUSED: null}}, "spec": spec}),
            );
        }
    }
    true
}

/// Takes the shared label off the canary's ReplicaSets, though not off their pods. A restore leaves them without an
/// owner, and a stable Deployment that selects that label alone would adopt them and end their pods.
pub fn unlabel_canary_sets(serving: &str, context: &Context<'_>, plan: &mut Plan) {
    let deployments = children::all(&children::of(kind::DEPLOYMENT), context);
    for set in context
        .optional(|| replica_sets((CANARY_OF_LABEL, serving), context))
        .value
    {
        if belongs_to(&set.meta, &deployments) {
            plan.patch(
                &set.meta,
                &json!({"metadata": {"labels": {SERVING_LABEL: null}}}),
            );
        }
    }
}

/// The ReplicaSets in the resource's namespace whose `label` has `value`. All Servings share one watch for each label.
fn replica_sets(
    (label, value): (&'static str, &str),
    context: &Context<'_>,
) -> Result<Vec<ReplicaSet>, Problem> {
    let source = Source::new(REPLICA_SET)
        .label_selector(label)
        .keys_starting(&[SERVING_LABEL, TRACK_LABEL, POD_TEMPLATE_HASH])
        .optional();
    let by_label = |set: &ReplicaSet| {
        let term = |label| {
            Some((
                set.namespace().to_owned(),
                label,
                set.label(label)?.to_owned(),
            ))
        };
        Vec::from_iter(
            [SERVING_LABEL, CANARY_OF_LABEL]
                .into_iter()
                .filter_map(term),
        )
    };
    let namespace = context.resource().namespace();
    context.find(
        &source,
        by_label,
        (namespace.to_owned(), label, value.to_owned()),
    )
}

/// Whether one of `owners` has this ReplicaSet or pod, or is about to adopt it after a restore.
fn belongs_to<T>(object: &Object, owners: &[Cached<T>]) -> bool {
    match object.controller() {
        Some(_) => owners.iter().any(|owner| object.is_owned_by(&owner.meta)),
        None => object.label(POD_TEMPLATE_HASH).is_some(),
    }
}

/// Whether all the pods of a ReplicaSet have the label, by its own count. One may be on its way that we have not seen.
fn is_fully_labelled(set: &ReplicaSet) -> bool {
    let ReplicaSetView { spec, status } = &**set;
    // A ReplicaSet's only condition says that it cannot make its pods.
    let is_complete = status.replicas >= spec.replicas || status.conditions.iter().next().is_some();
    spec.template.metadata.labels.contains_key(TRACK_LABEL)
        && status.observed_generation >= set.meta.generation
        && status.fully_labeled_replicas == status.replicas
        && is_complete
}
