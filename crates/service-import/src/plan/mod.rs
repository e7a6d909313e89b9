//! From a ServiceImport and its Slice to a Service and Istio's routes.

mod endpoints;
mod entries;
mod faults;
mod gateway_ports;
mod import;
mod limits;
mod mode;
mod naming;
mod policies;
mod ports;
mod restore;
mod routes;
mod service;
mod stored;
#[cfg(test)]
mod tests;
mod waits;

use flotilla_core::status::Outcome;
use flotilla_core::{
    Class, Context, Declaration, Gauge, Health, Plan, Planner, Problem, Watch, kind, reason,
};
use serde_json::{Value, json};

use self::endpoints::Endpoint;
use self::entries::placement;
use self::faults::first_of;
use self::import::{Import, ROUTES_PART};
pub use self::mode::Routing;
use self::mode::{Gateway, Mode};
use self::routes::claims;
use self::service::Service;
use self::stored::Stored;
use self::stored::exporter::CededRoute;
use self::stored::{inheritance, views};
use self::waits::Drain;
pub use self::waits::Waits;
use crate::api::{CONTROL_NAMESPACE, SERVICE_IMPORT, SLICE, ServiceImport, Spec};

/// Upstream's own, so that either controller can finish what the other began.
const FINALIZER: &str = "networking.kubeslice.io/serviceimport-finalizer";

const ENDPOINTS: Gauge = Gauge {
    name: "kubeslice_serviceimport_endpoints",
    help: "The usable endpoints of each import.",
    labels: &[
        "slice",
        "slice_namespace",
        "slice_service",
        "slice_cluster",
        "slice_project",
        "slice_reporting_controller",
    ],
};

#[derive(Default)]
pub struct ImportPlanner {
    pub routing: Routing,
    pub waits: Waits,
    /// It serves only some namespaces.
    pub is_scoped: bool,
    /// This and the project only label the gauge.
    pub cluster: String,
    pub project: String,
}

impl Planner for ImportPlanner {
    type Resource = ServiceImport;

    fn declare(&self) -> Declaration {
        // `sliceId` is required, so it shows that there is a configuration at all.
        let slices = Watch::fields(
            SLICE,
            &[
                "status.sliceConfig.sliceId",
                "status.sliceConfig.externalGatewayConfig",
            ],
        );
        Declaration::for_resource(SERVICE_IMPORT)
            .watches(slices.only_in(CONTROL_NAMESPACE))
            .owns(Watch::metadata(kind::SERVICE))
            .owns(views::ServiceEntry::watch().also_in(CONTROL_NAMESPACE))
            .owns(Watch::fields(kind::DESTINATION_RULE, &["spec.host"]).also_in(CONTROL_NAMESPACE))
            .owns(views::VirtualService::watch().also_in(CONTROL_NAMESPACE))
            .consults(kind::SERVICE)
            .consults(kind::DESTINATION_RULE)
            .index(SERVICE_IMPORT, claims::of_import)
            .index(kind::SERVICE_ENTRY, claims::of_entry)
            .index(kind::VIRTUAL_SERVICE, claims::of_route)
            .inheriting(inheritance::heir)
            .finalizer(FINALIZER)
    }

    fn plan(&self, import: &ServiceImport, context: &Context<'_>) -> Result<Plan, Problem> {
        let resource = context.resource();
        let spec = import
            .spec
            .as_ref()
            .ok_or_else(|| Problem::invalid("spec", "required"))?;
        limits::check_text("spec.slice", &spec.slice)?;
        let fits = limits::check_given(spec, &import.status.endpoints);
        let (endpoints, faults) = endpoints::select(&import.status.endpoints);
        let ceded = CededRoute::find(&endpoints, context);
        // The counts are true whether or not the import can be routed. If it cannot, its last good routes stay.
        let mut plan = self
            .serve(
                spec,
                fits.clone(),
                &endpoints,
                &faults,
                ceded.as_ref(),
                context,
            )
            .unwrap_or_else(Plan::unchanged);
        match ceded {
            Some(ceded) => ceded.hand_over(&spec.slice, context, &mut plan),
            None => claims::yield_to_namesakes(context, &mut plan)?,
        }
        plan.set_status(
            "exposedPorts",
            json!((fits.is_ok() && !spec.ports.is_empty()).then(|| ports::summary(&spec.ports))),
        );
        plan.set_status(
            "availableEndpoints",
            json!((!endpoints.is_empty()).then_some(endpoints.len())),
        );
        let labels = [
            &spec.slice,
            resource.namespace(),
            resource.name(),
            &self.cluster,
            &self.project,
            "workerOperator",
        ];
        plan.measure(&ENDPOINTS, &labels, endpoints.len());
        if fits.is_ok() && !faults.is_empty() {
            plan.warn(
                "EndpointSkipped",
                format!(
                    "status.endpoints: {} skipped: {}",
                    faults.len(),
                    first_of(&faults)
                ),
            );
        }
        if endpoints.is_empty() && plan.health.problem().is_none() {
            plan.warn(
                "NoEndpoints",
                "status.endpoints: there are no endpoints, so nothing answers for this service",
            );
        }
        Ok(plan)
    }

    /// Only upstream's three fields, as KubeSlice's hub erases any other.
    fn status(&self, outcome: &Outcome<'_>) -> Value {
        let mut status = Value::Object(outcome.fields.clone());
        status["importStatus"] = match outcome.health.problem() {
            None => "READY",
            Some(problem) if problem.reason == reason::PAUSED => return status,
            Some(problem) if problem.class == Class::Terminal => "ERROR",
            Some(_) => "PENDING",
        }
        .into();
        status
    }
}

impl ImportPlanner {
    fn serve(
        &self,
        spec: &Spec,
        fits: Result<(), Problem>,
        endpoints: &[Endpoint],
        faults: &[String],
        ceded: Option<&CededRoute>,
        context: &Context<'_>,
    ) -> Result<Plan, Problem> {
        let resource = context.resource();
        let ports = fits.and_then(|()| ports::check(&spec.ports));
        let mode = Mode::of(&spec.slice, context)?;
        // A Slice that is waited for may be in mid-restore too, and what is adopted now would be deleted.
        if !matches!(mode, Mode::Waiting(_)) {
            restore::adopt_children(context)?;
        }
        let gateway = match mode {
            Mode::Waiting(problem) => return Ok(Plan::new(problem)),
            Mode::NoIstio => {
                let message = "the slice's DNS serves this import, so it needs no routes";
                return Ok(Plan::new(
                    ports.map_or_else(Health::from, |_| Health::ready("NoIstio", message)),
                ));
            }
            Mode::Direct => None,
            Mode::Egress => Some(Gateway::of(&spec.slice)),
        };
        let ports = ports?;
        if let ([], [fault, ..]) = (endpoints, faults) {
            return Err(Problem::invalid(
                "status.endpoints",
                format_args!("none can be used: {fault}"),
            ));
        }
        limits::check_annotation(resource)?;
        let mut import = Import {
            resource,
            slice: &spec.slice,
            dns_name: &spec.dns_name,
            ports: ports.iter().filter(|port| port.is_routed()).collect(),
            endpoints: endpoints.to_vec(),
            routing: self.routing.unless_annotated(resource)?,
            gateway,
            service: Service::find(context)?,
            contested_hosts: Vec::new(),
            ceded_route: ceded.map(|ceded| &*ceded.object),
            switch_wait: self.waits.switch,
            drain: Drain::new(self.waits.drain, context),
            is_scoped: self.is_scoped,
        };
        import.check()?;
        limits::check_routed(&import, &spec.aliases)?;

        let mut plan = Plan::new(Health::ready(
            "Routed",
            format!("routed to {} endpoint(s)", endpoints.len()),
        ));
        if let Some(service) = import.service.child(resource.name(), &ports) {
            plan.apply(service.part("service"));
        }
        if import.ports.is_empty() {
            plan.warn(
                "NothingToRoute",
                "spec.ports: Istio routes only TCP, so this import gets a Service and no routes",
            );
        } else if let Err(problem) = route(&mut import, &spec.aliases, &mut plan, context) {
            plan.health = problem.into();
            plan.keep_part(ROUTES_PART);
        }
        Ok(plan)
    }
}

fn route(
    import: &mut Import<'_>,
    aliases: &[String],
    plan: &mut Plan,
    context: &Context<'_>,
) -> Result<(), Problem> {
    if import.gateway.is_some() && import.is_weighted() {
        skip_others_endpoints(import, plan, context)?;
    }
    let stored = Stored::read(context, import.ceded_route)?;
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

fn skip_others_endpoints(
    import: &mut Import<'_>,
    plan: &mut Plan,
    context: &Context<'_>,
) -> Result<(), Problem> {
    let mut taken = Vec::new();
    for endpoint in std::mem::take(&mut import.endpoints) {
        match claims::contradicted(&import.entry(&endpoint).manifest, context)? {
            Some(holder) => {
                taken.push(format!(
                    "the import {holder} has {} at another address or port",
                    endpoint.host
                ));
                import.contested_hosts.push(endpoint.host);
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
