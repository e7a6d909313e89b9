//! An import's DestinationRules: one that ejects failing endpoints, and one that lets WebSockets through the gateway.

use flotilla_core::shapes::istio::covers;
use flotilla_core::{Availability, Cached, Child, Context, Key, Problem, kind};
use serde_json::{Value, json};

use super::endpoints::canonical;
use super::import::{Import, ROUTES_PART};
use super::mode::{Gateway, expanded};
use super::naming::{gateway_rule_name, pool_name};
use super::status::Plan;
use super::stored::Stored;
use super::waits::Drain;
use crate::ejection::ejection;
use crate::views::WithSpec;
use crate::views::destination_rule::{DestinationRule, foreign_rules, own_rules};

pub(super) fn plan(
    import: &Import<'_>,
    stored: &Stored<'_, '_>,
    plan: &mut Plan,
) -> Result<(), Problem> {
    let (context, resource) = (stored.context, import.resource);
    let rule = |key: &Key, host: String, policy: Value| {
        let spec = json!({"host": host, "exportTo": ["."], "trafficPolicy": policy});
        let manifest = json!({"metadata": {"name": *key.name}, "spec": spec});
        Child::new(kind::DESTINATION_RULE, manifest)
            .in_namespace(&key.namespace)
            .part(ROUTES_PART)
    };
    let place = |namespace: &str, wanted: String| {
        stored
            .name(kind::DESTINATION_RULE, namespace, &wanted)
            .map(|name| Key::new(namespace, &name))
    };
    let own = context.optional(|| context.children(&own_rules()));
    let mut wanted = Vec::new();

    if !import.is_weighted() && !import.endpoints.is_empty() {
        let key = place(
            import.backend_namespace(),
            pool_name(&resource.key, import.gateway.is_some()),
        )?;
        plan.apply(rule(&key, import.pool_host(), ejection()));
        wanted.push(key);
    }
    let mut may_delete_gateway_rule = true;
    if let Some(gateway) = import
        .gateway
        .as_ref()
        .filter(|_| import.ports.iter().any(|port| port.is_http()))
    {
        let key = place(resource.namespace(), gateway_rule_name(&resource.key));
        match (obstacle(gateway, import.is_scoped, context), key) {
            (None, Ok(key)) => {
                // The gateway's port is named http2, so a sidecar would otherwise turn each request into HTTP/2.
                let policy = json!({"connectionPool": {"http": {"useClientProtocol": true}}});
                plan.apply(rule(&key, gateway.host(), policy).optional());
                if context.is_refused(kind::DESTINATION_RULE, &key.namespace, &key.name) {
                    warn_of_websockets(gateway, "the cluster refuses it", plan);
                }
                wanted.push(key);
            }
            (Some(Obstacle { cause, is_lasting }), _) => {
                may_delete_gateway_rule = is_lasting;
                warn_of_websockets(gateway, &cause, plan);
            }
            (None, Err(problem)) => {
                may_delete_gateway_rule = false;
                warn_of_websockets(gateway, &problem.message, plan);
            }
        }
    }

    for rule in &own.value {
        let (old, host) = (&rule.meta, &rule.spec.host);
        if wanted.contains(&old.key) {
            Drain::reset(old, plan);
        } else if import
            .gateway
            .as_ref()
            .is_some_and(|gateway| gateway.host() == *host)
        {
            if !may_delete_gateway_rule {
                plan.keep(old);
            }
        } else if !import.endpoints.is_empty() {
            let routed = stored.routed_in(old.namespace(), import.gateway.is_some());
            import
                .drain
                .retire(old, routed.iter().any(|(routed, _)| routed == host), plan);
        }
    }
    Ok(())
}

/// Why there can be no rule for the gateway.
struct Obstacle {
    cause: String,
    /// False if the other rules cannot be listed for now. An existing rule of ours then stays.
    is_lasting: bool,
}

/// Returns the reason to make no rule for the gateway, if there is one. A sidecar follows one rule for a host and
/// prefers that of its own namespace, so ours would displace any other, with its TLS settings. Rules in every namespace
/// count, because Istio's root namespace can have any name. Those of other imports do not, because they equal ours.
fn obstacle(gateway: &Gateway, is_scoped: bool, context: &Context<'_>) -> Option<Obstacle> {
    let others = if is_scoped {
        foreign_rules().in_all_namespaces()
    } else {
        foreign_rules()
    };
    let host = canonical(&gateway.host());
    let candidates = context.optional(|| {
        let mut rules = context.find(&others, plain_host, Some(host.clone()))?;
        rules.extend(context.find(&others, plain_host, None)?);
        Ok(rules)
    });
    let is_missing = candidates.availability == Availability::Missing;
    let cause = match candidates.last_known() {
        Ok(Some(rules)) => {
            let displaced = rules.iter().filter(|rule| {
                covers(&host_of(rule), &host) && !rule.meta.is_owned_by(context.resource())
            });
            let other = displaced.min_by_key(|rule| &rule.meta.key)?;
            format!("it would displace DestinationRule {}", other.meta.key)
        }
        Ok(None) if is_missing => "the cluster does not serve DestinationRules".to_owned(),
        Ok(None) => CANNOT_TELL.to_owned(),
        Err(_) => {
            return Some(Obstacle {
                cause: CANNOT_TELL.to_owned(),
                is_lasting: false,
            });
        }
    };
    Some(Obstacle {
        cause,
        is_lasting: true,
    })
}

fn host_of(rule: &Cached<WithSpec<DestinationRule>>) -> String {
    canonical(&expanded(&rule.spec.host, rule.namespace()))
}

/// Indexes the rules by their host, and all those with a wildcard under `None`. A mesh has thousands of rules, and a
/// change to one for another host must not wake every import.
fn plain_host(rule: &Cached<WithSpec<DestinationRule>>) -> Vec<Option<String>> {
    vec![Some(host_of(rule)).filter(|host| !host.starts_with('*'))]
}

const CANNOT_TELL: &str = "the controller cannot list the DestinationRules of all namespaces, to see if it would displace one";

fn warn_of_websockets(gateway: &Gateway, cause: &str, plan: &mut Plan) {
    let message = format!(
        "no DestinationRule is made for {}, as {cause}; WebSockets fail unless another rule for it sets \
         trafficPolicy.connectionPool.http.useClientProtocol",
        gateway.name
    );
    plan.warn("GatewayRuleSkipped", message);
}
