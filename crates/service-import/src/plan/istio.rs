//! Plans all of an import's Istio objects: its entries, its DestinationRules and its routes.

use flotilla_core::{Context, Problem, kind};

use super::entries::placement;
use super::faults::first_of;
use super::import::Import;
use super::status::Plan;
use super::stored::Stored;
use super::{claims, gateway_ports, policies, restore, routes};

pub fn plan(
    import: &mut Import<'_>,
    aliases: &[String],
    plan: &mut Plan,
    context: &Context<'_>,
) -> Result<(), Problem> {
    if import.gateway.is_some() && import.is_weighted() {
        skip_conflicting_endpoints(import, plan, context)?;
    }
    let stored = Stored::read(context, import.exporter_route)?;
    if import.endpoints.is_empty() && restore::awaits_endpoints(import, &stored, plan) {
        plan.keep_all();
        return Ok(());
    }
    let hosts = claims::hosts(import, aliases, plan, context)?;
    if hosts.is_empty() {
        return Ok(());
    }
    import
        .service
        .warn(&import.ports, import.gateway.is_some(), context, plan);
    let open_ports = import
        .gateway
        .as_ref()
        .map(|gateway| gateway_ports::check(import, gateway, &stored, plan));

    let mut entries = import.backend_entries(plan);
    // Without our route, an entry for the DNS name would lead nowhere.
    let is_route_taken = context.is_taken(
        kind::VIRTUAL_SERVICE,
        import.resource.namespace(),
        import.resource.name(),
    );
    if claims::includes(&hosts, import.dns_name) && !is_route_taken {
        entries.extend(import.dns_name_entry(&open_ports.unwrap_or_default(), plan));
    }
    policies::plan(import, &stored, plan)?;
    placement::plan(import, entries, &stored, plan)?;
    routes::plan(import, &hosts, &stored, plan)
}

/// Leaves out the endpoints whose host another import has defined differently at the gateways.
fn skip_conflicting_endpoints(
    import: &mut Import<'_>,
    plan: &mut Plan,
    context: &Context<'_>,
) -> Result<(), Problem> {
    let mut taken = Vec::new();
    for endpoint in std::mem::take(&mut import.endpoints) {
        match claims::entries::conflicting_import(&import.entry(&endpoint).manifest, context)? {
            Some(holder) => {
                taken.push(format!(
                    "the import {holder} has {} at another address or port",
                    endpoint.host
                ));
                import.conflicting_hosts.push(endpoint.host);
            }
            None => import.endpoints.push(endpoint),
        }
    }
    if !taken.is_empty() && import.endpoints.is_empty() {
        let message = format!("status.endpoints: none can be used: {}", first_of(&taken));
        plan.health = Problem::terminal(claims::HOST_CONFLICT, message).into();
    } else if !taken.is_empty() {
        plan.warn(
            "EndpointSkipped",
            format!(
                "status.endpoints: {} skipped: {}",
                taken.len(),
                first_of(&taken)
            ),
        );
    }
    Ok(())
}
