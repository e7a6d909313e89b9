//! What is read of stored objects. As a tree of JSON values, a route with 5,000 destinations would take 10 MB.

use flotilla_core::{Object, Watch, kind};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// The CRDs give each of these fields its type, so a stored object always fits.
pub fn spec_of<T: DeserializeOwned + Default>(object: &Object) -> T {
    #[derive(Default, Deserialize)]
    struct Body<T> {
        spec: T,
    }
    object.view::<Body<T>>().spec
}

/// The names that an import asks for.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ImportNames {
    pub slice: String,
    pub dns_name: String,
    pub aliases: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServiceEntry {
    pub hosts: Vec<String>,
    pub ports: Vec<EntryPort>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EntryPort {
    pub number: i64,
    target_port: Option<i64>,
}

impl ServiceEntry {
    pub fn watch() -> Watch {
        Watch::fields(kind::SERVICE_ENTRY, &["spec.hosts", "spec.ports[].number", "spec.ports[].targetPort"])
    }
}

impl EntryPort {
    pub fn target(&self) -> i64 {
        self.target_port.unwrap_or(self.number)
    }
}

/// Whom a VirtualService answers.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Binding {
    pub hosts: Vec<String>,
    pub gateways: Vec<String>,
}

/// Where a VirtualService leads.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Rules {
    http: Vec<Rule>,
    tcp: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    route: Vec<Target>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    destination: Destination,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Destination {
    host: String,
    port: PortSelector,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PortSelector {
    number: i64,
}

pub fn watch_routes() -> Watch {
    Watch::fields(kind::VIRTUAL_SERVICE, &["spec.hosts", "spec.gateways", "spec.http", "spec.tcp"])
}

/// The hosts and ports that a VirtualService leads to, in the order of its rules.
pub fn destinations_of(route: &Object) -> impl Iterator<Item = (String, i64)> + use<> {
    let Rules { http, tcp } = spec_of(route);
    let targets = http.into_iter().chain(tcp).flat_map(|rule| rule.route);
    targets.map(|Target { destination }| (destination.host, destination.port.number))
}
