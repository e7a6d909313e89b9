//! The labels of both sides' pods. They share Overseer's, so that a NetworkPolicy selects both, and differ in their track.
//!
//! Stable pods from before there was a track get it [in place](super::relabel). No canary pod gets the shared label
//! until the Service, the budget and the scale subresource select the stable track.

use flotilla_core::marks::TEMPLATE;
use flotilla_core::shapes::json::{Strings, strings};
use flotilla_core::{Context, Problem, kind};

use super::pair::{CANARY, Pair};
use super::relabel::{self, STABLE};
use super::views::budgets;
use crate::serving::api::Serving;
use crate::serving::planned::Plan;
use crate::workload::children;
use crate::workload::claim::{CANARY_OF_LABEL, SERVING_LABEL, TRACK_LABEL};
use crate::workload::deployment::deployments;

pub struct Labels {
    /// The Deployment's selector, which can never change.
    pub selector: Strings,
    /// The pods' labels, by which everything else selects them.
    pub pods: Strings,
}

impl Labels {
    pub fn as_selector(&self) -> String {
        self.pods
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join(",")
    }
}

/// Returns the labels of the stable side, and those of a canary of `template` unless it may not start yet.
pub fn choose(
    [stable, canary]: [&Pair; 2],
    template: &str,
    serving: &Serving,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Result<(Labels, Option<Labels>), Problem> {
    let has_track = has_track(stable, context)?;
    let is_narrow = stable.deployment.as_ref().map_or(has_track, |live| {
        live.spec.selector.get(TRACK_LABEL).is_some()
    });
    let of_stable = |has_track: bool| {
        strings(
            [(SERVING_LABEL, &*stable.serving)]
                .into_iter()
                .chain(has_track.then_some((TRACK_LABEL, STABLE))),
        )
    };
    let labels = Labels {
        selector: of_stable(is_narrow),
        pods: of_stable(has_track),
    };

    let mut can_share = true;
    if let Some(live) = stable.deployment.as_ref() {
        if relabel::has_begun(live) || (!has_track && serving.spec.canary.is_some()) {
            can_share = relabel::advance(live, &stable.serving, context, plan) || has_track;
        }
        if !is_narrow && canary.deployment.is_some() && !canary.is_separate() {
            relabel::unlabel_canary_sets(&stable.serving, context, plan);
        }
    }

    // The pods of one canary must not pass for those of the next.
    let own = (TEMPLATE, template);
    if canary.is_separate() || (canary.deployment.is_none() && !can_share) {
        let separate = (SERVING_LABEL, &*canary.separate_label);
        return Ok((
            labels,
            Some(Labels {
                selector: strings([separate]),
                pods: strings([separate, own]),
            }),
        ));
    }
    let budget = children::owned(&budgets(), &stable.name, context);
    let is_narrowed = has_track
        && stable
            .service
            .as_ref()
            .is_none_or(|service| service.selects_by(TRACK_LABEL))
        && budget.is_none_or(|budget| budget.selects_by(TRACK_LABEL))
        && serving.status.selector == labels.as_selector();
    let canary_of = (CANARY_OF_LABEL, &*canary.serving);
    let pods = strings([
        (SERVING_LABEL, &*canary.serving),
        (TRACK_LABEL, CANARY),
        canary_of,
        own,
    ]);
    Ok((
        labels,
        (is_narrowed || canary.deployment.is_some()).then(|| Labels {
            selector: strings([canary_of]),
            pods,
        }),
    ))
}

/// Whether all the stable pods have the track. A Service that selects it is never widened again.
fn has_track(stable: &Pair, context: &Context<'_>) -> Result<bool, Problem> {
    Ok(match (&stable.deployment, &stable.service) {
        (_, Some(service)) if service.selects_by(TRACK_LABEL) => true,
        (Some(deployment), _) => relabel::is_in_template(deployment),
        (None, Some(_)) => false,
        // A new Service must select the pods that serve until the new Deployment does.
        (None, None) => {
            context.children(&children::of(kind::POD))?.is_empty()
                && context
                    .children(&deployments())?
                    .iter()
                    .all(relabel::is_in_template)
        }
    })
}
