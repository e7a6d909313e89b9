//! The fields that the planner reads of its children, and the names of its slices.

use std::net::IpAddr;

use flotilla_core::shapes::port::IntOrString;
use flotilla_core::{Source, kind};
use serde::{Deserialize, Serialize};

pub fn services() -> Source<ServiceView> {
    Source::children(kind::SERVICE).read_by_owner_only()
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ServiceView {
    spec: ServiceSpec,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceSpec {
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    ip_families: Vec<String>,
    ports: Vec<ServicePort>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct ServicePort {
    name: String,
    target_port: Option<IntOrString>,
    protocol: Option<String>,
    app_protocol: Option<String>,
}

impl ServiceView {
    pub fn is_headless(&self) -> bool {
        self.spec.cluster_ip == "None"
    }

    /// Whether the Service's clients can reach backends of this address family.
    pub fn reaches(&self, family: &str) -> bool {
        // A Service that only `render` has made has no families yet.
        let families = &self.spec.ip_families;
        self.is_headless() || families.is_empty() || families.iter().any(|own| own == family)
    }

    pub fn first_family(&self) -> Option<&str> {
        self.spec.ip_families.first().map(String::as_str)
    }

    pub fn endpoint_ports(&self) -> Vec<EndpointPort> {
        let endpoint_port = |port: &ServicePort| EndpointPort {
            name: Some(port.name.clone()),
            port: port.target_port.clone(),
            protocol: port.protocol.clone(),
            app_protocol: port.app_protocol.clone(),
        };
        self.spec.ports.iter().map(endpoint_port).collect()
    }
}

pub const FAMILIES: [&str; 2] = ["IPv4", "IPv6"];

pub fn family(address: IpAddr) -> &'static str {
    FAMILIES[usize::from(address.is_ipv6())]
}

/// Each family has a slice, and one more for each port that backends have of their own.
pub fn slice_name(name: &str, family: &str, own_port: Option<u16>) -> String {
    let port = own_port.map(|port| format!("-{port}")).unwrap_or_default();
    format!("{name}-{}{port}", family.to_lowercase())
}

pub fn slices() -> Source<SliceView> {
    Source::children(kind::ENDPOINT_SLICE).read_by_owner_only()
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct SliceView {
    #[serde(rename = "addressType")]
    pub family: String,
    pub endpoints: Vec<Endpoint>,
    /// These are copied into manifests, where an absent list and an empty one have different hashes.
    pub ports: Option<Vec<EndpointPort>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Endpoint {
    addresses: Vec<String>,
    conditions: EndpointConditions,
    pub hostname: String,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct EndpointConditions {
    ready: bool,
}

impl Endpoint {
    /// Kubernetes gives no meaning to any address but the first.
    pub fn address(&self) -> &str {
        self.addresses.first().map_or("", String::as_str)
    }

    pub fn is_ready(&self) -> bool {
        self.conditions.ready
    }
}

/// A port of an EndpointSlice or an Endpoints. It has the name of the Service's port, and the number that backends listen on.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointPort {
    pub name: Option<String>,
    pub port: Option<IntOrString>,
    pub protocol: Option<String>,
    pub app_protocol: Option<String>,
}

/// The number of the first port, which is the one that identifies a backend.
pub fn first_port(ports: &[EndpointPort]) -> Option<u16> {
    match ports.first()?.port {
        Some(IntOrString::Int(number)) => number.try_into().ok(),
        _ => None,
    }
}

pub fn endpoints() -> Source<EndpointsView> {
    Source::children(kind::ENDPOINTS).read_by_owner_only()
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct EndpointsView {
    subsets: Vec<Subset>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Subset {
    addresses: Vec<Address>,
    not_ready_addresses: Vec<Address>,
    ports: Vec<EndpointPort>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Address {
    ip: String,
}

impl EndpointsView {
    /// Each address, its port if it has just one, and whether it is ready. Within a subset the ready ones come last.
    pub fn addresses(&self) -> impl Iterator<Item = (&str, Option<u16>, bool)> {
        self.subsets.iter().flat_map(|subset| {
            let port = first_port(&subset.ports).filter(|_| subset.ports.len() == 1);
            let not_ready = subset.not_ready_addresses.iter().map(|it| (it, false));
            let all = not_ready.chain(subset.addresses.iter().map(|it| (it, true)));
            all.map(move |(address, is_ready)| (&*address.ip, port, is_ready))
        })
    }
}

pub fn ingresses() -> Source {
    Source::children(kind::INGRESS).read_by_owner_only()
}

pub fn http_routes() -> Source {
    Source::children(kind::HTTP_ROUTE).read_by_owner_only()
}
