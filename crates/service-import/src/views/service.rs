//! The ports of an application's own Service, and those of an egress gateway's.

use flotilla_core::shapes::istio::Protocol;
use flotilla_core::{Source, kind};
use serde::{Deserialize, Serialize};

use super::{WithSpec, foreign};
use crate::api::CONTROL_NAMESPACE;

pub fn own_services() -> Source {
    Source::children(kind::SERVICE).read_by_owner_only()
}

pub fn foreign_services(namespace: &str) -> Source<WithSpec<ApplicationService>> {
    foreign(kind::SERVICE).only_in(namespace)
}

pub fn gateway_service(name: &str) -> Source<WithSpec<GatewayService>> {
    Source::new(kind::SERVICE)
        .only_in(CONTROL_NAMESPACE)
        .field_selector(format!("metadata.name={name}"))
        .keys_starting(&[])
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ApplicationService {
    ports: Vec<ServicePort>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServicePort {
    pub name: String,
    pub port: u16,
    protocol: Option<String>,
    app_protocol: Option<String>,
    pub target_port: Option<TargetPort>,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
pub enum TargetPort {
    Number(i64),
    /// The name of a container's port.
    Name(String),
}

impl ApplicationService {
    pub fn into_tcp_ports(mut self) -> Vec<ServicePort> {
        self.ports.retain(|port| is_tcp(port.protocol.as_deref()));
        self.ports
    }
}

impl ServicePort {
    /// The protocol that Istio assumes for the port.
    pub fn protocol(&self) -> Protocol {
        Protocol::of_service_port(
            self.app_protocol.as_deref().unwrap_or(&self.name),
            self.port,
        )
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct GatewayService {
    ports: Vec<GatewayPort>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct GatewayPort {
    port: u16,
    protocol: Option<String>,
}

impl GatewayService {
    pub fn has_tcp_port(&self, number: u16) -> bool {
        self.ports
            .iter()
            .any(|it| it.port == number && is_tcp(it.protocol.as_deref()))
    }
}

fn is_tcp(protocol: Option<&str>) -> bool {
    protocol.is_none_or(|protocol| protocol == "TCP")
}
