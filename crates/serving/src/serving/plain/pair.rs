//! A Deployment and the Service in front of it: the stable pair or the canary's, and what exists of it.

use std::sync::Arc;

use flotilla_core::marks::{PART, TEMPLATE};
use flotilla_core::{Class, Context, Health, Object, Problem, kind, names};

use crate::serving::canary::Side;
use crate::workload::claim::{self, SERVING_LABEL, TRACK_LABEL};
use crate::workload::deployment::{self, Pods, TOO_FEW_READY};
use crate::workload::{children, diagnosis};

/// The canary's part of the plan, and the value of [`TRACK_LABEL`] on its pods.
pub const CANARY: &str = "canary";

pub struct Pair {
    pub name: String,
    pub is_canary: bool,
    pub deployment: Option<Arc<Object>>,
    pub service: Option<Arc<Object>>,
    /// The Serving's name as a label's value.
    pub serving: String,
    /// The value of [`SERVING_LABEL`] on the pods of a canary that does not share the stable pods'.
    pub separate_label: String,
}

impl Pair {
    /// The stable pair, and the canary's.
    pub fn read(name: &str, context: &Context<'_>) -> Result<[Self; 2], Problem> {
        let read = |name: String, is_canary| {
            let serving = context.resource().name();
            let (serving, separate_label) = (
                names::label_value(serving),
                names::label_value(&claim::canary_label(serving)),
            );
            let pair = Self {
                name,
                is_canary,
                deployment: None,
                service: None,
                serving,
                separate_label,
            };
            let find =
                |kind| children::require(kind, &pair.name, |found| pair.has_made(found), context);
            Ok(Self {
                deployment: find(kind::DEPLOYMENT)?,
                service: find(kind::SERVICE)?,
                ..pair
            })
        };
        Ok([
            read(name.to_owned(), false)?,
            read(names::label_value(&format!("{name}-canary")), true)?,
        ])
    }

    /// Whether a Deployment or a Service of the pair's name was made for this pair.
    pub fn has_made(&self, object: &Object) -> bool {
        if object.kind != kind::DEPLOYMENT {
            return !self.is_canary || is_canarys(object);
        }
        claim::selected_serving(object).is_some_and(|selected| match self.is_canary {
            true => {
                selected == self.separate_label || selected == claim::canary_label(&self.serving)
            }
            false => selected == self.serving,
        })
    }

    pub fn part(&self) -> &'static str {
        if self.is_canary { CANARY } else { "" }
    }

    pub fn children(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.deployment.iter().chain(&self.service)
    }

    /// A canary's pods are followed even while they are ready, as one crash is enough.
    pub fn assess(&self, context: &Context<'_>) -> Result<(Health, Option<Side>), Problem> {
        let health = deployment::health(self.deployment.as_deref());
        let Some(live) = self.deployment.as_deref() else {
            return Ok((health, None));
        };
        let template = live.annotation(TEMPLATE).unwrap_or_default();
        let mut side = Side {
            template: template.to_owned(),
            ready: deployment::available_once_updated(live)
                .filter(|_| self.is_canary || health.problem().is_none()),
            is_available: deployment::has_available_pod(live) && self.service.is_some(),
            ..Side::default()
        };
        if !self.is_canary && !deployment::is_worth_explaining(live, &health) {
            return Ok((health, Some(side)));
        }
        let pods = Pods::of(live, self.pods(context)?);
        side.crash = crash_of(template, &pods.current);
        let Health::Unready(mut problem) = health else {
            return Ok((health, Some(side)));
        };
        if self.is_canary {
            // A canary grows with each step, so too few pods are no fault, and its deadline is the step's.
            let gravest = if problem.reason == TOO_FEW_READY {
                Class::Progressing
            } else {
                Class::Waiting
            };
            problem.class = problem.class.min(gravest);
        }
        let problem = deployment::explain(problem, &pods, context)?;
        side.trouble = Some(problem.clone()).filter(Problem::is_warning);
        Ok((problem.into(), Some(side)))
    }

    /// Whether the canary's Deployment is there, or a pod of `template` that has crashed and outlives it for a moment.
    pub fn has_leftovers(&self, template: &str, context: &Context<'_>) -> Result<bool, Problem> {
        if self.deployment.is_some() {
            return Ok(true);
        }
        let mut pods = self.pods(context)?;
        pods.retain(|pod| pod.object.controller().is_some() && !pod.has_ended());
        Ok(crash_of(template, &pods).is_some())
    }

    /// Whether it is a canary whose pods lack the stable pods' label. A Deployment's selector cannot change.
    pub fn is_separate(&self) -> bool {
        self.deployment
            .as_deref()
            .is_some_and(|live| claim::selects(live, SERVING_LABEL).is_some())
            && self.is_canary
    }

    fn pods(&self, context: &Context<'_>) -> Result<Vec<diagnosis::Pod>, Problem> {
        let label = if self.is_separate() {
            &self.separate_label
        } else {
            &self.serving
        };
        let mut pods = diagnosis::read(diagnosis::pods_with(SERVING_LABEL), label, context)?;
        pods.retain(|pod| {
            self.is_separate() || (pod.object.label(TRACK_LABEL) == Some(CANARY)) == self.is_canary
        });
        Ok(pods)
    }
}

pub fn is_canarys(child: &Object) -> bool {
    child.annotation(PART) == Some(CANARY)
}

fn crash_of(template: &str, pods: &[diagnosis::Pod]) -> Option<Problem> {
    pods.iter()
        .filter(|pod| pod.object.label(TEMPLATE) == Some(template))
        .find_map(diagnosis::Pod::crash)
}
