//! Which children a plan applies, keeps and deletes.

use flotilla_core::{Context, Problem, kind};

use super::families::family;
use super::observed::Observed;
use super::routes;
use super::service::{self, Endpoints, Port};
use super::states::States;
use super::status::Plan;
use super::views::{self, EndpointPort, ServiceView};
use crate::api::Spec;
use crate::limits;

// The API server can refuse one part without holding back the others.
const SERVICE_PART: &str = "service";
const ADDRESSES_PART: &str = "addresses";
const ROUTES_PART: &str = "ingress";

/// Plans the children of a valid spec.
pub fn apply(
    plan: &mut Plan,
    spec: &Spec,
    ports: &[Port],
    endpoints: Endpoints,
    states: &States,
    context: &Context<'_>,
) -> Result<(), Problem> {
    let resource = context.resource();
    let name = resource.name();
    let live = context.child(&views::services(), name)?;
    let is_headless = service::is_headless(&spec.service);
    let wanted = service::service(name, &spec.service, ports, endpoints, states).part(SERVICE_PART);
    plan.apply(match &live {
        Some(live) if live.is_headless() != is_headless => wanted.replacing(&live.meta),
        _ => wanted,
    });
    if is_headless {
        warn_of_unmapped_port(plan, ports);
    }
    if let Some(live) = &live {
        warn_of_unreachable_family(plan, live, states);
    }
    if context.is_taken(kind::SERVICE, resource.namespace(), name) {
        delete_dependents(plan, context);
    }
    let Some(live) = live else {
        plan.keep_all();
        return Ok(());
    };

    // The slices follow the Service that exists, in case its replacement is refused.
    let endpoint_ports = Vec::from_iter(ports.iter().map(Port::endpoint_port));
    apply_addresses(
        plan,
        Some(&endpoint_ports),
        live.is_headless(),
        endpoints,
        states,
        context,
    )?;
    match ports.first().map_or(Ok(Vec::new()), |port| {
        routes::children(resource, spec, port.number)
    }) {
        Ok(routes) => routes
            .into_iter()
            .for_each(|route| plan.apply(route.part(ROUTES_PART))),
        Err(problem) => {
            plan.keep_part(ROUTES_PART);
            plan.health = problem.into();
        }
    }
    Ok(())
}

/// Plans the children of an invalid spec: the Service and the routes stay, and the addresses still follow their probes.
pub fn keep_last_good(
    plan: &mut Plan,
    observed: &Observed<'_>,
    states: &States,
    context: &Context<'_>,
) -> Result<(), Problem> {
    plan.keep_part(SERVICE_PART);
    plan.keep_part(ROUTES_PART);
    let slice = context.children(&views::slices())?.into_iter().next();
    let live = context.child(&views::services(), context.resource().name())?;
    let (is_headless, ports) = match (slice, live) {
        (Some(slice), _) => (
            slice.label(service::HEADLESS).is_some(),
            slice.into_view().ports,
        ),
        // Upstream had no limit, so addresses that do not fit our slices stay in its Endpoints.
        (None, Some(live)) if states.endpoints().count() <= limits::BACKENDS => {
            (live.is_headless(), Some(live.endpoint_ports()))
        }
        _ => {
            plan.keep_all();
            return Ok(());
        }
    };
    let has_endpoints = !context.children(&views::endpoints().metadata())?.is_empty();
    let endpoints = Endpoints::choose(
        has_endpoints.then_some(true),
        observed.has_inherited_endpoints,
    );
    apply_addresses(
        plan,
        ports.as_deref(),
        is_headless,
        endpoints,
        states,
        context,
    )
}

/// Kubernetes mirrors upstream's Endpoints to a slice, which would keep dead addresses ready. So we stop the mirroring
/// or delete the Endpoints, but only once our own slices carry the traffic.
fn apply_addresses(
    plan: &mut Plan,
    ports: Option<&[EndpointPort]>,
    is_headless: bool,
    endpoints: Endpoints,
    states: &States,
    context: &Context<'_>,
) -> Result<(), Problem> {
    let name = context.resource().name();
    let slices = service::slices(name, ports, is_headless, endpoints, states);
    let has_slices = context.children(&views::slices().metadata())?.len() >= slices.len();
    for slice in slices {
        plan.apply(slice.part(ADDRESSES_PART));
    }
    if endpoints != Endpoints::None {
        let endpoints = service::endpoints(name, ports, endpoints, states);
        plan.apply(endpoints.part(ADDRESSES_PART).stage(1));
        return Ok(());
    }
    for unwanted in context.children(&views::endpoints().metadata())? {
        if has_slices {
            plan.delete(&unwanted.meta);
        } else {
            plan.keep(&unwanted.meta);
        }
    }
    Ok(())
}

/// The other children refer to the Service only by name, so they would divert the traffic of someone else's Service.
fn delete_dependents(plan: &mut Plan, context: &Context<'_>) {
    for source in [
        views::http_routes(),
        views::ingresses(),
        views::endpoints().metadata(),
        views::slices().metadata(),
    ] {
        for child in context.children(&source).unwrap_or_default() {
            plan.delete(&child.meta);
        }
    }
}

fn warn_of_unmapped_port(plan: &mut Plan, ports: &[Port]) {
    if let Some(Port { number, target, .. }) = ports.iter().find(|port| port.number != port.target)
    {
        plan.warn(
            "PortNotMapped",
            format!("a headless Service cannot map port {number}, so its clients must dial {target}; set spec.service.type to ClusterIP"),
        );
    }
}

fn warn_of_unreachable_family(plan: &mut Plan, service: &ServiceView, states: &States) {
    let mut families = states.endpoints().map(|(address, ..)| family(address));
    if let Some(family) = families.find(|family| !service.reaches(family)) {
        plan.warn(
            "FamilyUnreachable",
            format!("the Service has no {family} cluster IP, so its clients cannot reach the {family} backends"),
        );
    }
}
