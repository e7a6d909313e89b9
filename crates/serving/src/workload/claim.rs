//! Decides which resource gets a name that several want for their children, so that none is left with half of them.
//!
//! The resource that owns the workload keeps the name. Where none does, the oldest gets it.

use std::sync::Arc;

use flotilla_core::{Cached, Class, Context, Kind, Object, Plan, Problem, Source, kind, reason};
use serde::Deserialize;

use super::deployment::{Deployment, DeploymentView, deployments};
use super::{children, view_or_default};
use crate::kinds::SERVING;

/// Overseer's one label on a pod, by which a Serving's Deployment selects them.
pub const SERVING_LABEL: &str = "overseer.serving/name";
/// Label on a Serving's pods that tells the stable ones from a canary's.
pub const TRACK_LABEL: &str = "flotilla.dev/track";
/// Label on a canary's pods, by which its Deployment selects them: the Serving's name.
pub const CANARY_OF_LABEL: &str = "flotilla.dev/canary-of";

const WORKLOADS: [&Kind; 2] = [kind::DEPLOYMENT, kind::KNATIVE_SERVICE];
/// The kinds of child that accompany a workload. Each comes before the kinds that it refers to.
pub const ACCESSORIES: [&Kind; 5] = [
    kind::HTTP_ROUTE,
    kind::VIRTUAL_SERVICE,
    kind::SERVICE,
    kind::AUTOSCALER,
    kind::DISRUPTION_BUDGET,
];

/// Finds the Operations that want a name in the resource's namespace. Only their own module can tell which those are.
pub type FindOperations = fn(&str, &Context<'_>) -> Vec<Arc<Object>>;

/// The index value of a resource that wants a name for its children.
#[derive(Hash)]
pub struct WantedName {
    namespace: String,
    name: String,
}

impl WantedName {
    pub fn new(resource: &Object, name: &str) -> Self {
        Self {
            namespace: resource.namespace().to_owned(),
            name: name.to_owned(),
        }
    }
}

/// The resources of `kind` that want `name`, according to `indexer`. A kind that is not served has none.
pub fn claimants(
    kind: &'static Kind,
    indexer: impl Fn(&Cached) -> Vec<WantedName> + Send + 'static,
    name: &str,
    context: &Context<'_>,
) -> Vec<Arc<Object>> {
    let wanted = WantedName::new(context.resource(), name);
    let found = context.optional(|| context.find(&Source::resources(kind), indexer, wanted));
    found.value.into_iter().map(|found| found.meta).collect()
}

/// A Serving wants a name even while the rest of its spec is invalid.
fn wanted_by_serving(serving: &Cached) -> Vec<WantedName> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct ServingView {
        spec: Spec,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Spec {
        name: String,
    }
    let given = view_or_default::<ServingView>(&serving.meta).spec.name;
    let name = if given.is_empty() {
        serving.name()
    } else {
        &given
    };
    Vec::from_iter((!serving.meta.deleting).then(|| WantedName::new(&serving.meta, name)))
}

/// The Serving whose pods a Deployment selects, as a label's value, or else the [`canary_label`] of that Serving.
pub fn selected_serving(deployment: &DeploymentView) -> Option<String> {
    let selector = &deployment.spec.selector;
    let stable = selector.get(SERVING_LABEL).map(str::to_owned);
    stable.or_else(|| selector.get(CANARY_OF_LABEL).map(canary_label))
}

/// No Serving has an underscore in its name, so none is taken for another's canary.
pub fn canary_label(serving: &str) -> String {
    format!("{serving}_canary")
}

/// Why the resource cannot have `name`, if another has it. `was_made_for_resource` judges a Deployment without an owner.
pub fn conflict(
    name: &str,
    was_made_for_resource: impl Fn(&Deployment) -> bool,
    find_operations: FindOperations,
    context: &Context<'_>,
) -> Option<Problem> {
    let resource = context.resource();
    if WORKLOADS
        .into_iter()
        .any(|kind| children::owned(&children::of(kind), name, context).is_some())
    {
        return None;
    }
    let has_other_owner = |workload: &Object| {
        workload.controller().is_some() && !is_controlled_by(workload, resource)
    };
    if let Some(deployment) = children::labelled(&deployments(), name, context) {
        let is_taken = has_other_owner(&deployment.meta) || !was_made_for_resource(&deployment);
        return is_taken.then(|| taken(&deployment.meta, resource));
    }
    if let Some(service) = children::labelled(&children::of(kind::KNATIVE_SERVICE), name, context)
        && has_other_owner(&service.meta)
    {
        return Some(taken(&service.meta, resource));
    }
    let mut rivals = claimants(SERVING, wanted_by_serving, name, context);
    rivals.extend(find_operations(name, context));
    rivals.retain(|rival| (rival.kind, &rival.key) != (resource.kind, &resource.key));
    if rivals.is_empty() {
        return None;
    }
    if let Some(problem) = workload_list_error(context) {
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
    let holder = match object.describe_controller() {
        Some(_) if is_controlled_by(object, resource) => {
            let kind = resource.kind;
            let message = format!(
                "{what} is left from an earlier {kind} of this name, and is about to be removed"
            );
            return Problem::new(Class::Progressing, reason::NAME_CONFLICT, message);
        }
        Some(owner) => format!("belongs to {owner}"),
        None => "was made for another resource or run".to_owned(),
    };
    Problem::terminal(
        reason::NAME_CONFLICT,
        format!("{what} already exists and {holder}; it is left alone until it is deleted"),
    )
}

/// Deletes the resource's children of a name that it has lost, so that the holder can make them.
pub fn release<S>(name: &str, context: &Context<'_>, plan: &mut Plan<S>) {
    if workload_list_error(context).is_some() {
        return;
    }
    for child in ACCESSORIES
        .into_iter()
        .filter_map(|kind| children::owned(&children::of(kind), name, context))
    {
        plan.delete(&child.meta);
    }
}

/// The error, if workloads cannot be listed. An unknown owner must not be mistaken for no owner.
fn workload_list_error(context: &Context<'_>) -> Option<Problem> {
    let knative = || {
        context
            .optional(|| context.children(&children::of(kind::KNATIVE_SERVICE)))
            .last_known()
            .err()
            // Only Servings have Knative Services, so the kind is not declared where they are not served.
            .filter(|problem| problem.reason != reason::INTERNAL_ERROR)
    };
    context
        .children(&children::of(kind::DEPLOYMENT))
        .err()
        .or_else(knative)
}

/// The rival that comes first, unless the resource itself does.
fn first_claimant(
    rivals: Vec<Arc<Object>>,
    name: &str,
    context: &Context<'_>,
) -> Option<Arc<Object>> {
    let resource = context.resource();
    // Overseer gave each Serving a bare pod as its workload, and the Service to only one of them.
    let pods = context
        .optional(|| context.list(&children::of(kind::POD)))
        .value;
    let service = children::labelled(&children::of(kind::SERVICE), name, context);
    let rank = |claimant: &Object| {
        let has_pod = pods.iter().any(|pod| pod.meta.is_owned_by(claimant));
        let serves = has_pod
            && service
                .as_ref()
                .is_some_and(|service| service.meta.is_owned_by(claimant));
        (
            !serves,
            !has_pod,
            claimant.created(),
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
    object.has_controller(resource.kind, resource.name())
}
