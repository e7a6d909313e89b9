//! The fields that the planner reads of its children.

use flotilla_core::shapes::port::IntOrString;
use flotilla_core::{Source, kind};
use serde::{Deserialize, Serialize};

pub fn services() -> Source<ServiceView> {
    Source::children(kind::SERVICE)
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
        self.is_headless() || self.spec.ip_families.iter().any(|own| own == family)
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

pub fn slices() -> Source<SliceView> {
    Source::children(kind::ENDPOINT_SLICE)
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct SliceView {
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
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointPort {
    pub name: Option<String>,
    pub port: Option<IntOrString>,
    pub protocol: Option<String>,
    pub app_protocol: Option<String>,
}

pub fn endpoints() -> Source<EndpointsView> {
    Source::children(kind::ENDPOINTS)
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
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Address {
    ip: String,
}

impl EndpointsView {
    /// Each address, and whether it is ready. Within a subset the ready ones come last.
    pub fn addresses(&self) -> impl Iterator<Item = (&str, bool)> {
        self.subsets.iter().flat_map(|subset| {
            let not_ready = subset.not_ready_addresses.iter().map(|it| (&*it.ip, false));
            not_ready.chain(subset.addresses.iter().map(|it| (&*it.ip, true)))
        })
    }
}

pub fn ingresses() -> Source {
    Source::children(kind::INGRESS)
}

pub fn http_routes() -> Source {
    Source::children(kind::HTTP_ROUTE)
}
