//! Servings that have not had their first pass, as when they were made while the controller was down. Passes come in no
//! particular order, so a younger Serving waits for them, or it could take their paths.

use std::sync::Arc;

use flotilla_core::{Cached, Context, Object, Source};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::claim::{Claim, Published, Term};
use crate::kinds::SERVING;
use crate::workload::view_or_default;

/// The spec is not checked yet, and these bound what it adds to the index.
const MAX_NAMES: usize = 100;
const MAX_TEXT_BYTES: usize = 1024;

fn by_pending_claim(serving: &Cached) -> Vec<Term> {
    claim(&serving.meta)
        .as_ref()
        .map(Claim::index_terms)
        .unwrap_or_default()
}

/// The older Servings whose routes are still to come and may overlap with `wanted`.
pub fn older_than_resource(
    wanted: &Claim,
    published: &[Published],
    context: &Context<'_>,
) -> Vec<(Arc<Object>, Claim)> {
    let terms = wanted.search_terms().into_iter();
    let found = terms.flat_map(|term| {
        context
            .optional(|| context.find(&Source::resources(SERVING), by_pending_claim, term))
            .value
    });
    let is_ahead = |other: &Arc<Object>| {
        other
            .created()
            .zip(context.resource().created())
            .is_some_and(|(theirs, ours)| theirs < ours)
            && !published
                .iter()
                .any(|route| route.object.is_owned_by(other))
    };
    found
        .map(|other| other.meta)
        .filter(is_ahead)
        .filter_map(|other| claim(&other).map(|claim| (other, claim)))
        .collect()
}

fn claim(serving: &Object) -> Option<Claim> {
    let ServingView {
        spec: Spec { route },
        status,
    } = view_or_default(serving);
    let Route {
        istio_gateways: gateways,
        hosts,
        path_prefix,
    } = route;
    let fits = gateways.len().max(hosts.len()) <= MAX_NAMES
        && hosts
            .iter()
            .chain([&path_prefix])
            .all(|text| text.len() <= MAX_TEXT_BYTES);
    if gateways.is_empty() || !fits || status.conditions.is_some() || serving.deleting {
        return None;
    }
    let mut hosts: Vec<String> = hosts
        .iter()
        .map(|host| host.trim().to_ascii_lowercase())
        .collect();
    if hosts.is_empty() {
        hosts.push("*".to_owned());
    }
    Some(Claim::new(
        serving.namespace(),
        &gateways,
        &hosts,
        &path_prefix,
    ))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServingView {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    route: Route,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Route {
    istio_gateways: Vec<String>,
    hosts: Vec<String>,
    path_prefix: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Option<IgnoredAny>,
}
