//! The Service that gives an import's cluster-local name an address: one of ours, or the application's own.

use flotilla_core::shapes::istio::Protocol;
use flotilla_core::{Child, Context, Plan, Problem, Watch, kind};
use serde::Deserialize;
use serde_json::{Value, json};

use super::faults::first_of;
use super::ports::Port;
use super::stored::views::{not_ours, spec_of};

const SERVICE_MISMATCH: &str = "ServiceMismatch";

pub enum Service {
    /// It has exactly the import's ports.
    Ours,
    /// Its TCP ports.
    Existing(Vec<ServicePort>),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    ports: Vec<ServicePort>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServicePort {
    name: String,
    port: u16,
    protocol: Option<String>,
    app_protocol: Option<String>,
    /// A number, or the name of a container's port.
    target_port: Value,
}

impl ServicePort {
    fn protocol(&self) -> Protocol {
        Protocol::of_service_port(
            self.app_protocol.as_deref().unwrap_or(&self.name),
            self.port,
        )
    }

    /// Only the pods know the number of a named target, but an export names its ports as they or the Service do.
    fn leads_to(&self, port: &Port, all: &[&Port]) -> bool {
        match self.target_port.as_str() {
            _ if all.iter().any(|port| port.number == self.port) => self.port == port.number,
            Some(target) if all.iter().any(|port| port.name == target) => port.name == target,
            Some(_) => port.name == self.name,
            None => self.target_port == port.number,
        }
    }
}

/// How clients reach one of the import's ports.
pub struct Access {
    /// Its own number, and those of the Service's ports that lead to it.
    pub numbers: Vec<u16>,
    /// Istio takes one of those for HTTP where the import says TCP, or the reverse, and ignores a rule of the wrong kind.
    pub needs_both_kinds: bool,
}

impl Service {
    pub fn find(context: &Context<'_>) -> Result<Self, Problem> {
        let import = context.resource();
        if context.child(kind::SERVICE, import.name())?.is_some() {
            return Ok(Self::Ours);
        }
        let others =
            not_ours(Watch::fields(kind::SERVICE, &["spec.ports"])).only_in(import.namespace());
        let others = context
            .optional(|| context.watch(others))
            .last_known()?
            .unwrap_or_default();
        let Some(existing) = others
            .iter()
            .find(|other| other.key == import.key && !other.is_owned_by(import))
        else {
            return Ok(Self::Ours);
        };
        let Spec { mut ports } = spec_of(existing);
        ports.retain(|port| {
            port.protocol
                .as_deref()
                .is_none_or(|protocol| protocol == "TCP")
        });
        Ok(Self::Existing(ports))
    }

    /// Ours has no endpoints. Istio would take a port named `https` for TLS, and sniff one named `db`, so each says TCP.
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
            .filter(|leading| leading.leads_to(port, all))
            .collect()
    }

    /// Tells of each port for which an existing Service cannot do the job.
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
