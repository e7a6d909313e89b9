//! From an ExternalService to a Service, the addresses behind it, and the routes to it.

mod backend_state;
mod families;
mod guard;
mod notes;
mod pool;
mod remembered;
mod routes;
mod service;
mod sizes;
mod states;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use flotilla_core::shapes::json::items;
use flotilla_core::{
    Context, Declaration, Health, Object, Plan, Planner, Problem, Watch, kind, names,
};
use serde_json::Value;

use self::guard::Guard;
pub use self::guard::Rules;
use self::pool::{Pool, Sources};
use self::remembered::Remembered;
use self::service::{Endpoints, Port};
use self::states::States;
use crate::api::{EXTERNAL_SERVICE, ExternalService, Spec};
use crate::limits;
use crate::probe::Settings;
use crate::scheduler::Scheduler;

// Each can be refused without holding back the others.
const SERVICE_PART: &str = "service";
const ADDRESSES_PART: &str = "addresses";
const ROUTES_PART: &str = "ingress";

pub struct ExternalServicePlanner {
    pub rules: Rules,
    pub scheduler: Arc<Scheduler>,
}

impl Planner for ExternalServicePlanner {
    type Resource = ExternalService;

    fn declare(&self) -> Declaration {
        let declaration = Declaration::for_resource(EXTERNAL_SERVICE)
            .owns(Watch::fields(
                kind::SERVICE,
                &["spec.clusterIP", "spec.ipFamilies", "spec.ports"],
            ))
            .owns(Watch::fields(kind::ENDPOINT_SLICE, &["endpoints", "ports"]))
            .owns(Watch::fields(kind::ENDPOINTS, &["subsets"]))
            .owns(Watch::metadata(kind::INGRESS))
            .owns(Watch::metadata(kind::HTTP_ROUTE))
            .index(kind::NODE, guard::blocks_of)
            .metrics(self.scheduler.registry());
        guard::watches()
            .into_iter()
            .fold(declaration, Declaration::watches)
    }

    fn plan(
        &self,
        ExternalService { spec, status }: &ExternalService,
        context: &Context<'_>,
    ) -> Result<Plan, Problem> {
        names::check_service_name("metadata.name", context.resource().name())?;
        let no_spec = Spec::default();
        let spec = spec.as_ref().unwrap_or(&no_spec);
        let (guard, known) = (
            Guard::new(&self.rules, context),
            Remembered::read(status, context)?,
        );
        let sources = Sources {
            guard: &guard,
            known: &known,
            scheduler: &self.scheduler,
            context,
        };
        let probe = Settings::new(&spec.readiness_probe);

        let fingerprint = probe
            .is_ok()
            .then(|| remembered::fingerprint(context.resource()));
        let wanted = sizes::check_spec(context.resource(), spec)
            .and_then(|()| Ok((service::ports(spec)?, Pool::of(spec, &sources)?)));
        let (ports, pool, probe_in_use, fingerprint) = match wanted {
            Ok((ports, pool)) if probe.is_ok() || known.published.is_empty() => {
                (Ok(ports), pool, probe.clone(), fingerprint)
            }
            // After an edit that cannot be applied the last good addresses stay. They are still probed, unless the probe
            // came with that edit: it was then meant for other backends, and might fail all of these.
            refused => {
                let ports = refused.map(|(ports, _)| ports);
                let is_new = known.notes.probe.is_some() && known.notes.probe != fingerprint;
                let probe = match &ports {
                    Err(problem) if is_new => Err(problem.clone()),
                    _ => probe.clone(),
                };
                (
                    ports,
                    Pool::as_published(spec, &sources),
                    probe,
                    known.notes.probe.clone(),
                )
            }
        };
        let mut states = States::probe(pool, &probe_in_use, fingerprint, &sources);
        if spec.fail_open {
            states.fail_open(known.notes.failing_open);
        }

        let mut plan = Plan::new(probe.map_or_else(Health::from, |_| states.health()));
        states.report(&mut plan, &known, context);
        match ports {
            Ok(ports) => {
                let endpoints =
                    Endpoints::choose(spec.publish_endpoints, known.has_inherited_endpoints);
                children(&mut plan, spec, &ports, endpoints, &states, context)?;
            }
            Err(problem) => {
                plan.health = problem.into();
                last_good_children(&mut plan, &known, &states, context)?;
            }
        }
        Ok(plan)
    }
}

fn last_good_children(
    plan: &mut Plan,
    known: &Remembered<'_>,
    states: &States,
    context: &Context<'_>,
) -> Result<(), Problem> {
    plan.keep_part(SERVICE_PART);
    plan.keep_part(ROUTES_PART);
    let (ports, is_headless) = match (
        context.children(kind::ENDPOINT_SLICE)?.first(),
        context.child(kind::SERVICE, context.resource().name())?,
    ) {
        (Some(slice), _) => (
            slice.body()["ports"].clone(),
            slice.label(service::HEADLESS).is_some(),
        ),
        // Upstream had no limit, and what does not fit our slices stays in its Endpoints.
        (None, Some(live)) if states.endpoints().count() <= limits::BACKENDS => {
            (service::backend_ports_of(&live), lacks_cluster_ip(&live))
        }
        _ => {
            plan.keep_all();
            return Ok(());
        }
    };
    let has_endpoints = !context.children(kind::ENDPOINTS)?.is_empty();
    let endpoints = Endpoints::choose(has_endpoints.then_some(true), known.has_inherited_endpoints);
    addresses(plan, &ports, is_headless, endpoints, states, context)
}

fn lacks_cluster_ip(service: &Object) -> bool {
    service.body()["spec"]["clusterIP"] == "None"
}

fn warn_of_unreachable_family(plan: &mut Plan, service: &Object, states: &States) {
    let reaches =
        |family: &str| items(&service.body()["spec"]["ipFamilies"]).any(|has| has == family);
    let mut families = states
        .endpoints()
        .map(|(address, ..)| families::family(address));
    if let Some(family) = families.find(|family| !lacks_cluster_ip(service) && !reaches(family)) {
        plan.warn(
            "FamilyUnreachable",
            format!("the Service has no {family} cluster IP, so its clients cannot reach the {family} backends"),
        );
    }
}

fn children(
    plan: &mut Plan,
    spec: &Spec,
    ports: &[Port],
    endpoints: Endpoints,
    states: &States,
    context: &Context<'_>,
) -> Result<(), Problem> {
    let resource = context.resource();
    let name = resource.name();
    let live = context.child(kind::SERVICE, name)?;
    let is_headless = service::is_headless(&spec.service);
    let was_headless = live.as_ref().map(|live| lacks_cluster_ip(live));
    let wanted = service::service(name, &spec.service, ports, endpoints, states).part(SERVICE_PART);
    plan.apply(match &live {
        Some(live) if was_headless != Some(is_headless) => wanted.replacing(live),
        _ => wanted,
    });
    if let Some(Port { number, target, .. }) = ports
        .iter()
        .find(|port| is_headless && port.number != port.target)
    {
        plan.warn("PortNotMapped", format!("a headless Service cannot map port {number}, so its clients must dial {target}; set spec.service.type to ClusterIP"));
    }

    if let Some(live) = &live {
        warn_of_unreachable_family(plan, live, states);
    }

    // All the rest finds a Service by its name alone. Beside someone else's, it would divert that one's traffic.
    if context.is_taken(kind::SERVICE, resource.namespace(), name) {
        for kind in [
            kind::HTTP_ROUTE,
            kind::INGRESS,
            kind::ENDPOINTS,
            kind::ENDPOINT_SLICE,
        ] {
            context
                .children(kind)
                .unwrap_or_default()
                .iter()
                .for_each(|child| plan.delete(child));
        }
    }
    let Some(was_headless) = was_headless else {
        plan.keep_all();
        return Ok(());
    };

    // The slices follow the Service that exists, in case its replacement is refused.
    addresses(
        plan,
        &service::backend_ports(ports),
        was_headless,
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

/// Upstream's Endpoints is mirrored to a slice that would keep dead addresses ready. So it stops being mirrored, or
/// goes, but only once our own slices carry the traffic.
fn addresses(
    plan: &mut Plan,
    ports: &Value,
    is_headless: bool,
    endpoints: Endpoints,
    states: &States,
    context: &Context<'_>,
) -> Result<(), Problem> {
    let name = context.resource().name();
    let slices = service::slices(name, ports, is_headless, endpoints, states);
    let has_slices = context.children(kind::ENDPOINT_SLICE)?.len() >= slices.len();
    slices
        .into_iter()
        .for_each(|slice| plan.apply(slice.part(ADDRESSES_PART)));
    if endpoints != Endpoints::None {
        plan.apply(
            service::endpoints(name, ports, endpoints, states)
                .part(ADDRESSES_PART)
                .stage(1),
        );
    } else {
        for endpoints in context.children(kind::ENDPOINTS)? {
            if has_slices {
                plan.delete(&endpoints)
            } else {
                plan.keep(&endpoints)
            }
        }
    }
    Ok(())
}
