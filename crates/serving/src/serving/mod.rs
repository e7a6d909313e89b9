//! From a Serving to the children of one of its two backends.

mod api;
mod canary;
mod check;
mod checkpoint;
mod history;
mod knative;
mod plain;
mod status;
#[cfg(test)]
mod tests;

use flotilla_core::status::{Outcome, timestamp};
use flotilla_core::{Context, Declaration, Object, Plan, Planner, Problem, Watch, kind, names};
use serde::Deserialize;
use serde_json::Value;

use self::api::Serving;
pub use self::api::crd;
use crate::istio;
use crate::kinds::SERVING;
use crate::workload::{PodSpec, children, claim, deployment, limits};

pub struct ServingPlanner;

impl Planner for ServingPlanner {
    /// Its size is checked before it is decoded.
    type Resource = Value;

    fn declare(&self) -> Declaration {
        let declaration = Declaration::for_resource(SERVING)
            .index(SERVING, claims)
            .index(kind::CONTROLLER_REVISION, history::made_for)
            .owns(history::watch())
            // The only pod that a Serving owns is the bare one that Overseer made.
            .owns(Watch::fields(
                kind::POD,
                &["status.conditions[type=Ready].status"],
            ))
            .owns(deployment::watch())
            .owns(Watch::metadata(kind::AUTOSCALER).optional())
            .owns(Watch::fields(kind::DISRUPTION_BUDGET, &["spec.selector"]).optional())
            .owns(Watch::fields(
                kind::SERVICE,
                &[
                    "spec.ports[].port",
                    "spec.ports[].targetPort",
                    "spec.selector",
                ],
            ))
            .owns(knative::watch())
            .owns(Watch::fields(
                kind::HTTP_ROUTE,
                &["spec.rules", "status.parents"],
            ));
        istio::declare(declaration)
    }

    fn plan(&self, body: &Value, context: &Context<'_>) -> Result<Plan, Problem> {
        // What runs is reported even while the spec is refused.
        let planned = plan_children(body, context);
        let is_refused = planned.is_err();
        let mut plan = planned.unwrap_or_else(Plan::unchanged);
        plain::bypass_dead_side(is_refused, context, &mut plan)?;
        istio::capture::remove_captors(context, &mut plan);
        status::observe(context, &mut plan)?;
        Ok(plan)
    }

    fn status(&self, outcome: &Outcome<'_>) -> Value {
        status::write(outcome)
    }
}

/// The index term of the name that a Serving wants for its children.
fn claims(serving: &Object) -> Vec<String> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct View {
        spec: Named,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Named {
        name: String,
    }
    let given = serving.view::<View>().spec.name;
    let name = if given.is_empty() {
        serving.name()
    } else {
        &given
    };
    (!serving.deleting)
        .then(|| claim::term(serving, name))
        .into_iter()
        .chain(istio::newcomer_terms(serving))
        .collect()
}

/// Settles who has the name, and adopts what a restore has left under it. Returns the plan of a Serving that has lost.
fn take_name(name: &str, context: &Context<'_>) -> Option<Plan> {
    let label = names::label_value(context.resource().name());
    let selects_our_pods =
        |deployment: &Object| claim::selected_serving(deployment).as_ref() == Some(&label);
    if let Some(conflict) = claim::conflict(name, selects_our_pods, context) {
        let mut plan = Plan::unchanged(conflict);
        claim::release(name, context, &mut plan);
        return Some(plan);
    }
    children::adopt(kind::DEPLOYMENT, name, selects_our_pods, context);
    // Those that the spec no longer asks for are adopted too, or a route would stay open for good.
    for kind in [kind::KNATIVE_SERVICE]
        .into_iter()
        .chain(claim::ACCESSORIES)
    {
        children::adopt(kind, name, |_| true, context);
    }
    None
}

fn plan_children(body: &Value, context: &Context<'_>) -> Result<Plan, Problem> {
    limits::check("spec", &body["spec"])?;
    let mut serving: Serving = context.resource().decode()?;
    serving.status.restore(context.resource());
    let serving @ Serving { spec, .. } = &serving;
    let (field, name) = match spec.name.as_str() {
        "" => ("metadata.name", context.resource().name()),
        name => ("spec.name", name),
    };
    names::check_service_name(field, name)?;
    spec.check()?;

    let mut template = spec.template.0.clone();
    if let Some(account) = &spec.service_account_name {
        // The deprecated spelling would take effect if the new one were empty.
        template.retain(|field, _| field != "serviceAccount" && field != "serviceAccountName");
        template.extend(
            (!account.is_empty())
                .then(|| ("serviceAccountName".to_owned(), account.as_str().into())),
        );
    }
    let pod = PodSpec::new("spec.template", template.into())?;

    if let Some(plan) = take_name(name, context) {
        return Ok(plan);
    }
    let mut plan = match (&spec.knative, &spec.service) {
        (Some(_), _) => knative::plan(name, pod, serving, context)?,
        (None, Some(service)) => plain::plan(name, pod, service, serving, context)?,
        (None, None) => {
            return Err(Problem::invalid(
                "spec",
                "choose a backend with either service or knative",
            ));
        }
    };
    if spec.replicas.is_some() && spec.autoscaling.is_some() {
        plan.warn(
            "ReplicasIgnored",
            "spec.replicas has no effect while spec.autoscaling is set",
        );
    }
    status::time_refusal(name, serving, context, &mut plan);
    plan.set_status("ref", name);
    if serving.status.is_blank() && plan.health.reason() != children::AWAITING_RESTORE {
        plan.set_status("startTime", timestamp(context.now()));
    }
    Ok(plan)
}
