//! From a ServiceImport and its Slice to a Service and Istio's routes.

mod claims;
mod endpoints;
mod entries;
mod inheritance;
mod limits;
mod mode;
mod placement;
mod ports;
mod restore;
mod routes;
#[cfg(test)]
mod tests;
mod views;

use flotilla_core::status::Outcome;
use flotilla_core::{
    Child, Class, Context, Declaration, Gauge, Health, Object, Plan, Planner, Problem, Watch, kind, names, reason,
};
use serde_json::{Value, json};

use self::endpoints::Endpoint;
pub use self::mode::Routing;
use self::mode::{Gateway, Mode};
use self::ports::Port;
use crate::api::{CONTROL_NAMESPACE, SERVICE_IMPORT, SLICE, ServiceImport, Spec};

/// Upstream's own, so that either controller can finish what the other began.
const FINALIZER: &str = "networking.kubeslice.io/serviceimport-finalizer";
const ROUTES_PART: &str = "routes";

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
    /// This and the project only label the gauge.
    pub cluster: String,
    pub project: String,
}

/// An import that has passed its checks, with only what Istio can route.
struct Import<'a> {
    resource: &'a Object,
    slice: &'a str,
    dns_name: &'a str,
    ports: Vec<&'a Port>,
    endpoints: Vec<Endpoint>,
    routing: Routing,
    gateway: Option<Gateway>,
}

impl Planner for ImportPlanner {
    type Resource = ServiceImport;

    fn declare(&self) -> Declaration {
        // `sliceId` is required, so it shows that there is a configuration at all.
        let slices = Watch::fields(SLICE, &["status.sliceConfig.sliceId", "status.sliceConfig.externalGatewayConfig"]);
        Declaration::serving(SERVICE_IMPORT)
            .input(slices.only_in(CONTROL_NAMESPACE))
            .child(Watch::metadata(kind::SERVICE))
            .child(views::ServiceEntry::watch().also_in(CONTROL_NAMESPACE))
            .child(Watch::metadata(kind::DESTINATION_RULE).also_in(CONTROL_NAMESPACE))
            .child(views::watch_routes().also_in(CONTROL_NAMESPACE))
            .index(SERVICE_IMPORT, claims::of_import)
            .index(kind::SERVICE_ENTRY, claims::of_entry)
            .index(kind::VIRTUAL_SERVICE, claims::of_route)
            .inheriting(inheritance::heir)
            .finalizer(FINALIZER)
    }

    fn plan(&self, import: &ServiceImport, context: &Context<'_>) -> Result<Plan, Problem> {
        let resource = context.resource();
        let spec = import.spec.as_ref().ok_or_else(|| Problem::invalid("spec", "required"))?;
        limits::check_text("spec.slice", &spec.slice)?;
        let fits = limits::check_given(spec, &import.status.endpoints);
        let (endpoints, faults) = endpoints::select(&import.status.endpoints);
        // The counts are true whether or not the import can be routed. If it cannot, its last good routes stay.
        let mut plan = self.serve(spec, fits.clone(), &endpoints, &faults, context).unwrap_or_else(Plan::standstill);
        plan.report(
            "exposedPorts",
            json!((fits.is_ok() && !spec.ports.is_empty()).then(|| ports::summary(&spec.ports))),
        );
        plan.report("availableEndpoints", json!((!endpoints.is_empty()).then_some(endpoints.len())));
        let labels =
            [&spec.slice, resource.namespace(), resource.name(), &self.cluster, &self.project, "workerOperator"];
        plan.measure(&ENDPOINTS, &labels, endpoints.len());
        if fits.is_ok() && !faults.is_empty() {
            plan.warn(
                "EndpointSkipped",
                format!("status.endpoints: {} skipped: {}", faults.len(), limits::first_of(&faults)),
            );
        }
        if endpoints.is_empty() && plan.health.problem().is_none() {
            plan.warn("NoEndpoints", "status.endpoints: there are no endpoints, so nothing answers for this service");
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
                return Ok(Plan::new(ports.map_or_else(Health::from, |_| Health::ready("NoIstio", message))));
            }
            Mode::Direct => None,
            Mode::Egress => Some(Gateway::of(&spec.slice)),
        };
        let ports = ports?;
        if let ([], [fault, ..]) = (endpoints, faults) {
            return Err(Problem::invalid("status.endpoints", format_args!("none can be used: {fault}")));
        }
        let mut import = Import {
            resource,
            slice: &spec.slice,
            dns_name: &spec.dns_name,
            ports: ports.iter().filter(|port| port.is_routed()).collect(),
            endpoints: endpoints.to_vec(),
            routing: self.routing.unless_annotated(resource)?,
            gateway,
        };
        import.check(&spec.aliases)?;

        let mut plan = Plan::new(Health::ready("Routed", format!("routed to {} endpoint(s)", endpoints.len())));
        plan.apply(service(resource.name(), &ports).part("service"));
        if import.ports.is_empty() {
            plan.warn(
                "NothingToRoute",
                "spec.ports: Istio routes only TCP, so this import gets a Service and no routes",
            );
        } else if let Err(problem) = import.route(&spec.aliases, &mut plan, context) {
            plan.health = problem.into();
            plan.keep_part(ROUTES_PART);
        }
        Ok(plan)
    }
}

impl Import<'_> {
    /// Refuses what the API server or Istio's webhook would.
    fn check(&self, aliases: &[String]) -> Result<(), Problem> {
        names::check_service_name("metadata.name", self.resource.name())?;
        if let Some(fault) = endpoints::host_fault(self.dns_name) {
            return Err(Problem::invalid("spec.dnsName", fault));
        }
        if self.slice.len() > names::MAX_LABEL || self.gateway.as_ref().is_some_and(|gateway| !gateway.is_valid()) {
            let cause = "too long for a label, or for the name of its egress gateway, which may have no dot either";
            return Err(Problem::invalid("spec.slice", cause));
        }
        limits::check_routed(self, aliases)
    }

    fn route(&mut self, aliases: &[String], plan: &mut Plan, context: &Context<'_>) -> Result<(), Problem> {
        if self.gateway.is_some() && self.routing == Routing::Weighted {
            self.skip_others_endpoints(plan, context)?;
        }
        let stored = placement::Stored::read(self.backend_namespace(), context)?;
        if self.endpoints.is_empty() && restore::awaits_endpoints(&stored, plan)? {
            plan.keep_all();
            return Ok(());
        }
        let hosts = claims::hosts(self, aliases, plan, context)?;
        if hosts.is_empty() {
            return Ok(());
        }
        if let Some(gateway) = &self.gateway
            && let Some(Port { number, .. }) = self.ports.iter().find(|port| !port.is_http())
        {
            let name = &gateway.name;
            plan.warn(
                "GatewayNeedsPort",
                format!("port {number} is TCP, which works only once the Service and Gateway {name} listen on it, for this import alone"),
            );
        }
        if !self.endpoints.is_empty() {
            entries::plan(self, &stored, plan)?;
        }
        routes::plan(self, &hosts, &stored, plan)
    }

    fn skip_others_endpoints(&mut self, plan: &mut Plan, context: &Context<'_>) -> Result<(), Problem> {
        let mut taken = Vec::new();
        for endpoint in std::mem::take(&mut self.endpoints) {
            match claims::contradicted(&self.entry(&endpoint).manifest, context)? {
                Some(holder) => taken.push(format!("the import {holder} has {} on another port", endpoint.host)),
                None => self.endpoints.push(endpoint),
            }
        }
        if !taken.is_empty() {
            plan.warn(
                "EndpointSkipped",
                format!("status.endpoints: {} skipped: {}", taken.len(), limits::first_of(&taken)),
            );
        }
        Ok(())
    }

    /// Where the proxies are that choose an endpoint. They see only the entries of their own namespace.
    fn backend_namespace(&self) -> &str {
        if self.gateway.is_some() { CONTROL_NAMESPACE } else { self.resource.namespace() }
    }
}

/// It has no endpoints, and exists to give the cluster-local name an address. The application's own Service does too.
fn service(name: &str, ports: &[Port]) -> Child {
    let port = |port: &Port| json!({"name": port.name, "protocol": port.transport, "port": port.number, "targetPort": port.number});
    let ports: Vec<Value> = ports.iter().map(port).collect();
    Child::new(kind::SERVICE, json!({"metadata": {"name": name}, "spec": {"type": "ClusterIP", "ports": ports}}))
        .unless_taken()
}
