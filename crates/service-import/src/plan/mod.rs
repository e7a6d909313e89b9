//! Plans a Service and Istio's routes from a ServiceImport and its Slice.

mod claims;
mod endpoints;
mod entries;
mod faults;
mod gateway_ports;
mod import;
mod istio;
mod limits;
mod mode;
mod naming;
mod policies;
mod ports;
mod restore;
mod routes;
mod service;
mod status;
mod stored;
#[cfg(test)]
mod tests;
mod waits;

use flotilla_core::status::Outcome;
use flotilla_core::{Context, Declaration, Gauge, Health, Planner, Problem, kind};
use serde::Serialize;

use self::endpoints::Endpoint;
use self::faults::first_of;
use self::import::{Import, ROUTES_PART};
pub use self::mode::Routing;
use self::mode::{Gateway, Mode};
use self::service::Service;
use self::status::{Plan, Status};
use self::stored::exporter::ExporterRoute;
use self::stored::legacy;
use self::waits::Drain;
pub use self::waits::Waits;
use crate::api::{SERVICE_IMPORT, ServiceImport, Spec};
use crate::views::destination_rule::own_rules;
use crate::views::service::own_services;
use crate::views::service_entry::own_entries;
use crate::views::slice::slices;
use crate::views::virtual_service::own_routes;

/// Upstream uses the same finalizer, so either controller can finish a deletion that the other began.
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
    /// Whether the controller serves only some namespaces.
    pub is_scoped: bool,
    /// The cluster and the project are used only as labels of the gauge.
    pub cluster: String,
    pub project: String,
}

impl Planner for ImportPlanner {
    type Resource = ServiceImport;
    type Status = Status;

    fn declare(&self) -> Declaration {
        Declaration::for_resource(SERVICE_IMPORT)
            .watches(slices())
            .owns(own_services())
            .owns(own_entries())
            .owns(own_rules())
            .owns(own_routes())
            .watches_on_demand(kind::SERVICE)
            .watches_on_demand(kind::DESTINATION_RULE)
            .legacy_owner(legacy::owner)
            .remote_child_finalizer(FINALIZER)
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
        let exporter_route = ExporterRoute::find(&endpoints, context);
        // The counts are true whether or not the import can be routed. If it cannot, its last good routes stay.
        let mut plan = self
            .serve(
                spec,
                fits.clone(),
                &endpoints,
                &faults,
                exporter_route.as_ref(),
                context,
            )
            .unwrap_or_else(Plan::unchanged);
        match exporter_route {
            Some(route) => route.release(&spec.slice, context, &mut plan),
            None => claims::release_hosts_of_others(context, &mut plan)?,
        }
        let has_ports = fits.is_ok() && !spec.ports.is_empty();
        plan.status.exposed_ports = has_ports.then(|| ports::summary(&spec.ports)).into();
        plan.status.available_endpoints = (!endpoints.is_empty()).then_some(endpoints.len()).into();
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

    fn status(&self, planned: Status, outcome: &Outcome<'_>) -> impl Serialize {
        planned.with_health(outcome.health)
    }
}

impl ImportPlanner {
    /// Plans the import's children.
    fn serve(
        &self,
        spec: &Spec,
        fits: Result<(), Problem>,
        endpoints: &[Endpoint],
        faults: &[String],
        exporter_route: Option<&ExporterRoute>,
        context: &Context<'_>,
    ) -> Result<Plan, Problem> {
        let resource = context.resource();
        let ports = fits.and_then(|()| ports::check(&spec.ports));
        let mode = Mode::of(&spec.slice, context)?;
        // A missing Slice may not have been restored yet. A plan without it has no children, so it would delete any
        // that it adopted.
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
            conflicting_hosts: Vec::new(),
            exporter_route: exporter_route.map(|route| &*route.object),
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
        } else if let Err(problem) = istio::plan(&mut import, &spec.aliases, &mut plan, context) {
            plan.health = problem.into();
            plan.keep_part(ROUTES_PART);
        }
        Ok(plan)
    }
}
