//! Decides which resource gets a name that several want for their children, so that none is left with half of them.
//!
//! The resource that owns the workload keeps the name. Where none does, the oldest gets it.

use std::sync::Arc;

use flotilla_core::{Class, Context, Kind, Object, Plan, Problem, kind, reason};

use super::children;
use crate::kinds::{OPERATION, SERVING};

/// Overseer's one label on a pod, by which a Serving's Deployment selects them.
pub const SERVING_LABEL: &str = "overseer.serving/name";
/// Label on a Serving's pods that tells the stable ones from a canary's.
pub const TRACK_LABEL: &str = "flotilla.dev/track";
/// Label on a canary's pods, by which its Deployment selects them: the Serving's name.
pub const CANARY_OF_LABEL: &str = "flotilla.dev/canary-of";

const WORKLOADS: [&Kind; 2] = [kind::DEPLOYMENT, kind::KNATIVE_SERVICE];
/// What leads to a workload or belongs with it. What refers to another comes first.
pub const ACCESSORIES: [&Kind; 5] = [
    kind::HTTP_ROUTE,
    kind::VIRTUAL_SERVICE,
    kind::SERVICE,
    kind::AUTOSCALER,
    kind::DISRUPTION_BUDGET,
];

/// The index term of the resources that want `name`.
pub fn term(resource: &Object, name: &str) -> String {
    format!("name/{}/{name}", resource.namespace())
}

/// The Serving whose pods a Deployment selects, as a label's value, or else the [`canary_label`] of that Serving.
pub fn selected_serving(deployment: &Object) -> Option<String> {
    selects(deployment, SERVING_LABEL)
        .or_else(|| selects(deployment, CANARY_OF_LABEL).map(|it| canary_label(&it)))
}

/// No Serving has an underscore in its name, so none is taken for another's canary.
pub fn canary_label(serving: &str) -> String {
    format!("{serving}_canary")
}

/// The value of a label in the selector of a Deployment or a budget.
pub fn selects(object: &Object, label: &str) -> Option<String> {
    object.body()["spec"]["selector"]["matchLabels"][label]
        .as_str()
        .map(Into::into)
}

/// Why the resource cannot have `name`, if another has it. `was_made_for_resource` judges a Deployment without an owner.
pub fn conflict(
    name: &str,
    was_made_for_resource: impl Fn(&Object) -> bool,
    context: &Context<'_>,
) -> Option<Problem> {
    let resource = context.resource();
    if WORKLOADS
        .into_iter()
        .any(|kind| children::owned(kind, name, context).is_some())
    {
        return None;
    }
    for workload in WORKLOADS
        .into_iter()
        .filter_map(|kind| children::labelled(kind, name, context))
    {
        let has_stranger =
            workload.controller().is_some() && !is_controlled_by(&workload, resource);
        if has_stranger || (workload.kind == kind::DEPLOYMENT && !was_made_for_resource(&workload))
        {
            return Some(taken(&workload, resource));
        }
        if workload.kind == kind::DEPLOYMENT {
            return None;
        }
    }
    let rivals = Some(rivals(name, context)).filter(|rivals| !rivals.is_empty())?;
    if let Some(problem) = unseen_workloads(context) {
        return Some(problem);
    }
    let first = first_claimant(rivals, name, context)?;
    let (kind, other) = (first.kind, first.name());
    Some(Problem::terminal(
        reason::NAME_CONFLICT,
        format!(
            "the name {name} belongs to {kind} {other}, which had it first; choose another, or delete that {kind}"
        ),
    ))
}

/// Says that `object`, which is not the resource's, is in the place of its workload.
pub fn taken(object: &Object, resource: &Object) -> Problem {
    let what = format!("{} {}", object.kind, object.key);
    let holder = match object.controller() {
        Some(_) if is_controlled_by(object, resource) => {
            let kind = resource.kind;
            let message = format!(
                "{what} is left from an earlier {kind} of this name, and is about to be removed"
            );
            return Problem::new(Class::Progressing, reason::NAME_CONFLICT, message);
        }
        Some((kind, name)) => format!("belongs to {kind} {name}"),
        None => "was made for another resource or run".to_owned(),
    };
    Problem::terminal(
        reason::NAME_CONFLICT,
        format!("{what} already exists and {holder}; it is left alone until it is deleted"),
    )
}

/// Deletes the resource's children of a name that it has lost, so that the holder can make them.
pub fn release(name: &str, context: &Context<'_>, plan: &mut Plan) {
    if unseen_workloads(context).is_some() {
        return;
    }
    for child in ACCESSORIES
        .into_iter()
        .filter_map(|kind| children::owned(kind, name, context))
    {
        plan.delete(&child);
    }
}

/// Why we cannot tell who owns the workload, if so. That must not pass for nobody owning it.
fn unseen_workloads(context: &Context<'_>) -> Option<Problem> {
    let knative = || {
        context
            .optional(|| context.children(kind::KNATIVE_SERVICE))
            .last_known()
            .err()
    };
    context.children(kind::DEPLOYMENT).err().or_else(knative)
}

/// The other resources that want `name`.
fn rivals(name: &str, context: &Context<'_>) -> Vec<Arc<Object>> {
    let (resource, term) = (context.resource(), term(context.resource(), name));
    // Either kind may be switched off, or lack its CRD.
    let mut rivals: Vec<_> = [SERVING, OPERATION]
        .into_iter()
        .flat_map(|kind| context.optional(|| context.find(kind, &term)).value)
        .collect();
    rivals.retain(|rival| (rival.kind, &rival.key) != (resource.kind, &resource.key));
    rivals
}

/// The rival that comes first, unless the resource itself does.
fn first_claimant(
    rivals: Vec<Arc<Object>>,
    name: &str,
    context: &Context<'_>,
) -> Option<Arc<Object>> {
    let resource = context.resource();
    // Overseer gave each Serving a bare pod as its workload, and the Service to only one of them.
    let pods = context.optional(|| context.list(kind::POD)).value;
    let service = children::labelled(kind::SERVICE, name, context);
    let rank = |claimant: &Object| {
        let has_pod = pods.iter().any(|pod| pod.is_owned_by(claimant));
        let serves = has_pod
            && service
                .as_ref()
                .is_some_and(|service| service.is_owned_by(claimant));
        (
            !serves,
            !has_pod,
            claimant.created,
            claimant.key.clone(),
            claimant.kind,
        )
    };
    rivals
        .into_iter()
        .min_by_key(|rival| rank(rival))
        .filter(|first| rank(first) < rank(resource))
}

/// Whether its owner has the resource's kind and name, whatever the UID.
fn is_controlled_by(object: &Object, resource: &Object) -> bool {
    object.controller() == Some((resource.kind.name, resource.name()))
}
