//! The deletion of a GPUCluster. A pod with a claim cannot end without the plugin, so the plugin stays until no pod has one.

use flotilla_core::{Availability, Class, Context, Notice, Problem};
use serde_json::json;

use super::{monitoring, validator};
use crate::api::CLAIMS_FINALIZER;
use crate::plan::Plan;
use crate::stack::fleet::listed;
use crate::views::{claims, daemon_sets};

pub const DRAINING: &str = "DrainingClaimConsumers";
/// On a GPUCluster: the Event of its deletion has been published.
const ANNOUNCED: &str = "flotilla.dev/draining";

pub fn plan(context: &Context<'_>) -> Result<Plan, Problem> {
    let resource = context.resource();
    let mut own = context.children(&daemon_sets().metadata())?;
    // Without DaemonSets of its own, as after an orphaning delete, it takes no plugin with it.
    if own.is_empty() || resource.is_orphaning() {
        return Ok(release());
    }
    own.retain(|it| [monitoring::DCGM, monitoring::EXPORTER, validator::NAME].contains(&it.name()));
    let pods = pods_with_claims(context)?;
    if own.is_empty() && pods.is_empty() {
        return Ok(release());
    }

    let names = Vec::from_iter(pods.iter().map(String::as_str));
    let message = match names.is_empty() {
        true => "it is being deleted, and its own pods that hold claims go first".to_owned(),
        false => format!(
            "it is being deleted, and the DRA driver stays until these pods with claims have ended: {}",
            listed(&names)
        ),
    };
    let mut plan = Plan::unchanged(Problem::new(Class::Progressing, DRAINING, &message));
    own.iter()
        .for_each(|daemon_set| plan.delete(&daemon_set.meta));
    let notice = Notice {
        is_warning: false,
        reason: DRAINING,
        message,
    };
    plan.patch_with_event(
        resource,
        &json!({"metadata": {"annotations": {ANNOUNCED: "true"}}}),
        notice,
    );
    Ok(plan)
}

fn release() -> Plan {
    let mut plan = Plan::unchanged(Problem::progressing("it is being deleted"));
    plan.finalizer(CLAIMS_FINALIZER, false);
    plan
}

/// As `namespace/name`. It fails while we cannot tell.
fn pods_with_claims(context: &Context<'_>) -> Result<Vec<String>, Problem> {
    // Tenants write part of a claim, and one that cannot be read must not hold the deletion for ever.
    let source = claims("").skipping_unreadable();
    if context
        .optional(|| context.list(&source.clone().metadata()))
        .availability
        == Availability::Missing
    {
        return Ok(Vec::new());
    }
    let mut pods = Vec::new();
    for claim in context
        .list(&source)?
        .iter()
        .filter(|it| it.plugin_nodes().next().is_some())
    {
        pods.extend(
            claim
                .pods()
                .map(|pod| format!("{}/{pod}", claim.namespace())),
        );
    }
    pods.sort();
    pods.dedup();
    Ok(pods)
}
