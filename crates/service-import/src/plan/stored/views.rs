//! What is read of stored objects. As a tree of JSON values, a route with 5,000 destinations would take 10 MB.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_core::{Object, Watch, kind, marks};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::identity;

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

/// Narrows a watch to the objects that are no import's, and keeps none of their labels or annotations.
pub fn not_ours(watch: Watch) -> Watch {
    watch
        .label_selector(format!("{}!={}", marks::CONTROLLER, identity::NAME))
        .keys_starting(&[])
}

/// Whether we have applied a route, and someone else has since written this field of its spec.
pub fn is_taken_from_us(route: &Object, field: &str) -> bool {
    route.has_applied("spec.exportTo") && !route.has_applied(&format!("spec.{field}"))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DestinationRule {
    pub host: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServiceEntry {
    pub hosts: Vec<String>,
    pub ports: Vec<EntryPort>,
    pub endpoints: Vec<EntryEndpoint>,
    resolution: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EntryPort {
    pub name: String,
    pub number: i64,
    pub protocol: String,
    target_port: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EntryEndpoint {
    pub address: String,
    pub ports: BTreeMap<String, i64>,
    labels: Option<IgnoredAny>,
}

impl ServiceEntry {
    pub fn watch() -> Watch {
        Watch::fields(
            kind::SERVICE_ENTRY,
            &[
                "spec.hosts",
                "spec.ports",
                "spec.resolution",
                "spec.endpoints",
            ],
        )
    }

    /// Ours have one.
    pub fn host(&self) -> &str {
        self.hosts.first().map_or("", String::as_str)
    }

    /// Upstream's, and those of our first release, list no endpoint and have the proxy look the host up.
    pub fn has_backends(&self) -> bool {
        !self.endpoints.is_empty() || self.resolution != "STATIC"
    }

    /// Only a pool labels its endpoints.
    pub fn is_pool(&self) -> bool {
        self.endpoints
            .iter()
            .any(|endpoint| endpoint.labels.is_some())
    }

    /// The port that is dialled for `port`. In a pool, the first endpoint that names one stands for all.
    pub fn target_of(&self, port: &EntryPort) -> i64 {
        let of_endpoint = self
            .endpoints
            .iter()
            .find_map(|endpoint| endpoint.ports.get(&port.name).copied());
        of_endpoint.or(port.target_port).unwrap_or(port.number)
    }
}

/// Whom a VirtualService answers.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Binding {
    pub hosts: Vec<String>,
    pub gateways: Vec<String>,
}

/// Whom a VirtualService answers, and where it leads.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct VirtualService {
    pub hosts: Vec<String>,
    pub gateways: Vec<String>,
    http: Vec<Rule>,
    tcp: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Rule {
    #[serde(rename = "match")]
    conditions: Vec<Condition>,
    route: Vec<Target>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    port: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    destination: Destination,
    weight: i64,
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

impl VirtualService {
    pub fn watch() -> Watch {
        Watch::fields(
            kind::VIRTUAL_SERVICE,
            &["spec.hosts", "spec.gateways", "spec.http", "spec.tcp"],
        )
    }

    /// Its rules, by the field that holds them.
    pub fn lists(&self) -> [(&'static str, &[Rule]); 2] {
        [("http", &self.http), ("tcp", &self.tcp)]
    }

    /// The hosts and ports that it leads to, in the order of its rules.
    pub fn destinations(&self) -> impl Iterator<Item = (&str, i64)> {
        self.rules().flat_map(Rule::destinations)
    }

    pub fn is_weighted(&self) -> bool {
        self.rules()
            .flat_map(|rule| &rule.route)
            .any(|target| target.weight > 0)
    }

    /// Whether it has a rule for each of these ports. One without a match takes any.
    pub fn takes(&self, ports: &BTreeSet<i64>) -> bool {
        let matched = self
            .rules()
            .flat_map(|rule| &rule.conditions)
            .map(|condition| condition.port)
            .collect();
        self.rules().any(|rule| rule.conditions.is_empty()) || ports.is_subset(&matched)
    }

    fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.http.iter().chain(&self.tcp)
    }
}

impl Rule {
    pub fn destinations(&self) -> impl Iterator<Item = (&str, i64)> {
        self.route
            .iter()
            .map(|Target { destination, .. }| (&*destination.host, destination.port.number))
    }
}
