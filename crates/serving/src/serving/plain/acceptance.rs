//! Whether the gateway follows the route as it is now. Until it does, a canary's weight is not confirmed.

use flotilla_core::status::Condition;
use flotilla_core::{Class, Context, Object, Problem, kind};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::views::{HttpRouteView, ParentName, ParentStatus};
use crate::serving::api::{RouteChange, Serving};
use crate::serving::planned::Plan;
use crate::workload::{after, view_or_default};

const NOT_ACCEPTED: &str = "RouteNotAccepted";
/// Istio reports nothing, so a VirtualService counts as accepted this long after its write.
const ISTIO_SECONDS: i64 = 2;
/// How long a Gateway may be silent on a new generation before that deserves a warning.
const GATEWAY_TIMEOUT_SECONDS: i64 = 15;

#[derive(Default)]
pub struct Acceptance {
    /// Why the route cannot be relied on. It is no warning while an answer is still to be expected.
    pub problem: Option<Problem>,
    /// At least one gateway follows this generation, though another may refuse it.
    pub is_followed: bool,
    /// A gateway may still follow an earlier generation.
    pub lags: bool,
}

impl Acceptance {
    /// Judges a route, and notes in the status when it was written.
    pub fn of(
        route: Option<&Object>,
        serving: &Serving,
        context: &Context<'_>,
        plan: &mut Plan,
    ) -> Self {
        let change = route.map(|route| last_change(route, serving.status.route, context.now()));
        plan.status.route = change.into();
        let Some((route, change)) = route.zip(change) else {
            return Self {
                problem: Some(Problem::progressing("waiting for the route to be created")),
                ..Self::default()
            };
        };
        let name = route.name();
        let mut is_within = |seconds| {
            let end = Some(after(change.time, seconds)).filter(|end| context.now() < *end);
            end.inspect(|end| plan.requeue_at(*end)).is_some()
        };
        if route.kind != kind::HTTP_ROUTE {
            let lags = is_within(ISTIO_SECONDS);
            let message = format!("giving Istio {ISTIO_SECONDS} s to follow VirtualService {name}");
            return Self {
                problem: lags.then(|| Problem::progressing(message)),
                is_followed: !lags,
                lags,
            };
        }

        let answers = Answers::of(route);
        if let Some(Condition {
            reason, message, ..
        }) = answers.refusal()
        {
            let [reason, message] =
                [reason, message].map(|text| text.as_deref().unwrap_or_default());
            let problem = Problem::waiting(
                NOT_ACCEPTED,
                format!("HTTPRoute {name}: {reason}: {message}"),
            );
            return Self {
                problem: Some(problem),
                is_followed: answers.is_accepted(),
                lags: false,
            };
        }
        if answers.is_accepted() {
            let parents = serving
                .spec
                .route
                .iter()
                .flat_map(|route| &route.parent_refs);
            let mut names =
                parents.filter_map(|parent| ParentName::deserialize(json!(parent)).ok()?.name);
            if let Some(silent) = names.find(|name| !answers.has_parent(name))
                && !is_within(GATEWAY_TIMEOUT_SECONDS)
            {
                plan.warn(
                    "GatewaySilent",
                    format!("spec.route.parentRefs: {silent:?} has not answered HTTPRoute {name}"),
                );
            }
            return Self {
                is_followed: true,
                ..Self::default()
            };
        }
        let lags = answers.was_accepted() && is_within(serving.spec.deadline());
        let class = if is_within(GATEWAY_TIMEOUT_SECONDS) {
            Class::Progressing
        } else {
            Class::Waiting
        };
        let problem = match class {
            Class::Progressing if answers.was_accepted() => Problem::progressing(format!(
                "waiting for the Gateway to accept the change to HTTPRoute {name}"
            )),
            _ => {
                let advice = "check that spec.route.parentRefs names one that exists, and that its controller runs";
                Problem::new(
                    class,
                    NOT_ACCEPTED,
                    format!("no Gateway has accepted HTTPRoute {name} as it is now; {advice}"),
                )
            }
        };
        Self {
            problem: Some(problem),
            is_followed: false,
            lags,
        }
    }

    /// Whether its problem is only the short wait that follows each change to a route.
    pub fn is_settling(&self) -> bool {
        self.problem
            .as_ref()
            .is_some_and(|problem| problem.reason == flotilla_core::reason::PROGRESSING)
    }
}

/// Whether a Gateway has accepted this generation of an HTTPRoute.
pub fn is_accepted(route: &Object) -> bool {
    Answers::of(route).is_accepted()
}

fn last_change(route: &Object, noted: Option<RouteChange>, now: Timestamp) -> RouteChange {
    let generation = route.generation;
    match noted.filter(|noted| Some(noted.time) >= route.created()) {
        Some(noted) if noted.generation == generation => noted,
        Some(_) => RouteChange {
            generation,
            time: now,
        },
        // The time of its creation is rounded down to a second.
        None => RouteChange {
            generation,
            time: route
                .created()
                .map_or(now, |created| after(created, 1).min(now)),
        },
    }
}

/// What the Gateways have written into an HTTPRoute's status.
struct Answers {
    generation: i64,
    parents: Vec<ParentStatus>,
}

impl Answers {
    fn of(route: &Object) -> Self {
        Self {
            generation: route.generation,
            parents: view_or_default::<HttpRouteView>(route).status.parents,
        }
    }

    /// Whether the Gateway of this name has answered any generation.
    fn has_parent(&self, name: &str) -> bool {
        self.parents
            .iter()
            .any(|parent| parent.parent_ref.name.as_deref() == Some(name))
    }

    fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.parents.iter().flat_map(|parent| &parent.conditions)
    }

    fn current(&self) -> impl Iterator<Item = &Condition> {
        self.conditions()
            .filter(|condition| condition.observed_generation == Some(self.generation))
    }

    fn refusal(&self) -> Option<&Condition> {
        self.current()
            .find(|it| ["Accepted", "ResolvedRefs"].contains(&&*it.r#type) && it.status == "False")
    }

    fn is_accepted(&self) -> bool {
        self.current().any(accepts)
    }

    fn was_accepted(&self) -> bool {
        self.conditions().any(accepts)
    }
}

fn accepts(condition: &Condition) -> bool {
    condition.r#type == "Accepted" && condition.status == "True"
}
