//! The Service that gives an import's cluster-local name an address: one of ours, or the application's own.

use flotilla_core::shapes::istio::Protocol;
use flotilla_core::{Child, Context, Problem, kind};
use serde_json::json;

use super::faults::first_of;
use super::ports::Port;
use super::status::Plan;
use crate::views::service::{ServicePort, TargetPort, foreign_services, own_services};

const SERVICE_MISMATCH: &str = "ServiceMismatch";

pub enum Service {
    /// The controller makes the Service, with exactly the import's ports.
    Ours,
    /// The application has a Service already, with these TCP ports.
    Existing(Vec<ServicePort>),
}

/// Whether a Service's port leads to `port`, which is one of `all` the import's ports.
///
/// Only the pods know the number of a named target port. It is matched by name instead, as an export names its ports
/// after those of the pods or of the Service.
fn leads_to(from: &ServicePort, port: &Port, all: &[&Port]) -> bool {
    match &from.target_port {
        _ if all.iter().any(|port| port.number == from.port) => from.port == port.number,
        Some(TargetPort::Name(target)) if all.iter().any(|port| port.name == *target) => {
            port.name == *target
        }
        Some(TargetPort::Name(_)) => port.name == from.name,
        Some(TargetPort::Number(target)) => *target == i64::from(port.number),
        None => false,
    }
}

/// How clients reach one of the import's ports.
pub struct Access {
    /// The port's own number, and those of the Service's ports that lead to it.
    pub numbers: Vec<u16>,
    /// Whether Istio takes one of `numbers` for HTTP where the import says TCP, or the reverse. It ignores a rule of
    /// the wrong kind.
    pub needs_both_kinds: bool,
}

impl Service {
    pub fn find(context: &Context<'_>) -> Result<Self, Problem> {
        let import = context.resource();
        // A repair does not wait for a list of the namespace's Services. If the name has been taken meanwhile, the write
        // finds that out, and the next plan comes past here.
        if context.child(&own_services(), import.name())?.is_some()
            || context.has_just_gone(kind::SERVICE, import.namespace(), import.name())
        {
            return Ok(Self::Ours);
        }
        let services = foreign_services(import.namespace());
        let existing = context
            .optional(|| context.get(&services, import.namespace(), import.name()))
            .last_known()?
            .flatten()
            .filter(|service| !service.meta.is_owned_by(import));
        Ok(existing.map_or(Self::Ours, |service| {
            Self::Existing(service.into_view().spec.into_tcp_ports())
        }))
    }

    /// Our Service, which has no endpoints. Istio would take a port named `https` for TLS and sniff one named `db`, so
    /// each port that is not HTTP is declared as TCP.
    pub fn child(&self, name: &str, ports: &[Port]) -> Option<Child> {
        let port = |port: &Port| {
            json!({
                "name": port.name,
                "protocol": port.transport,
                "appProtocol": (port.is_routed() && !port.is_http()).then_some("tcp"),
                "port": port.number,
                "targetPort": port.number,
            })
        };
        let spec =
            json!({"type": "ClusterIP", "ports": ports.iter().map(port).collect::<Vec<_>>()});
        let manifest = json!({"metadata": {"name": name}, "spec": spec});
        matches!(self, Self::Ours).then(|| Child::new(kind::SERVICE, manifest).unless_taken())
    }

    pub fn has_http_port(&self, number: u16) -> bool {
        let Self::Existing(ports) = self else {
            return true;
        };
        ports
            .iter()
            .any(|port| port.port == number && port.protocol() == Protocol::Http)
    }

    pub fn access(&self, port: &Port, all: &[&Port]) -> Access {
        let leading = self.leading_to(port, all);
        let others = leading
            .iter()
            .map(|leading| leading.port)
            .filter(|number| *number != port.number);
        let is_other_kind = |leading: &&ServicePort| match leading.protocol() {
            Protocol::Tcp => port.is_http(),
            Protocol::Http | Protocol::Sniffed => !port.is_http(),
            Protocol::Tls | Protocol::Udp => false,
        };
        Access {
            numbers: [port.number].into_iter().chain(others).collect(),
            needs_both_kinds: leading.iter().any(is_other_kind),
        }
    }

    fn leading_to(&self, port: &Port, all: &[&Port]) -> Vec<&ServicePort> {
        let Self::Existing(ports) = self else {
            return Vec::new();
        };
        ports
            .iter()
            .filter(|leading| leads_to(leading, port, all))
            .collect()
    }

    /// Warns of each port that an existing Service keeps from being routed.
    pub fn warn(&self, ports: &[&Port], has_gateway: bool, context: &Context<'_>, plan: &mut Plan) {
        if matches!(self, Self::Ours) {
            return;
        }
        let fault = |port: &&Port| {
            let (leading, number) = (self.leading_to(port, ports), port.number);
            let declared = |wanted: &[Protocol]| {
                leading
                    .iter()
                    .find(|it| wanted.contains(&it.protocol()))
                    .map(|it| it.port)
            };
            let kind = if port.is_http() { "http" } else { "tcp" };
            if leading.is_empty() {
                Some(format!(
                    "it has no port that leads to {number}, which only spec.dnsName and the aliases then reach"
                ))
            } else if let Some(own) = declared(&[Protocol::Tls, Protocol::Udp]) {
                Some(format!(
                    "Istio takes its port {own} for TLS or UDP and does not route it, unless its appProtocol is {kind}"
                ))
            } else {
                declared(&[Protocol::Tcp]).filter(|_| has_gateway && port.is_http()).map(|own| {
                    format!(
                        "its port {own} is TCP and the import's port {number} HTTP, so the egress gateway answers 404 to \
                         short names and the ClusterIP; use full names, or set the port's appProtocol to http"
                    )
                })
            }
        };
        let faults: Vec<String> = ports.iter().filter_map(fault).collect();
        if !faults.is_empty() {
            let service = &context.resource().key;
            plan.warn(
                SERVICE_MISMATCH,
                format!("Service {service} is not ours: {}", first_of(&faults)),
            );
        }
    }
}
