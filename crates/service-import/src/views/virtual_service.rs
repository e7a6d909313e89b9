//! The hosts, gateways and rules of a VirtualService.
//!
//! A route that waits for a switch is applied again with its stored rules. The types of a rule therefore keep the fields
//! that they do not name, and write back exactly what they read.

use std::collections::BTreeSet;

use flotilla_core::{Object, Source, kind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{WithSpec, istio_children, or_default, spec_of};

pub fn own_routes() -> Source<WithSpec<VirtualService>> {
    istio_children(kind::VIRTUAL_SERVICE)
}

/// Whether we have applied a route, and someone else has since written this field of its spec.
pub fn is_overwritten(route: &Object, field: &str) -> bool {
    route.has_applied("spec.exportTo") && !route.has_applied(&format!("spec.{field}"))
}

/// The part of a [`VirtualService`] that says which requests it applies to. It is much cheaper to decode.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Binding {
    pub hosts: Vec<String>,
    pub gateways: Vec<String>,
}

impl Binding {
    /// Decodes a route from [`own_routes`] that was read as metadata.
    pub fn of(route: &Object) -> Self {
        spec_of(route)
    }
}

/// Rules that do not fit read as none, so that a damaged route keeps its claim to its hosts.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct VirtualService {
    pub hosts: Vec<String>,
    pub gateways: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub http: Vec<Rule>,
    #[serde(deserialize_with = "or_default")]
    pub tcp: Vec<Rule>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Rule {
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    conditions: Option<Vec<Condition>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Vec<Target>>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Condition {
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<i64>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Target {
    #[serde(default)]
    destination: Destination,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<i64>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
struct Destination {
    #[serde(default)]
    host: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<PortSelector>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
struct PortSelector {
    #[serde(skip_serializing_if = "Option::is_none")]
    number: Option<i64>,
}

impl VirtualService {
    /// Decodes a route from [`own_routes`] that was read as metadata.
    pub fn of(route: &Object) -> Self {
        spec_of(route)
    }

    /// The two lists of rules, each with the name of its field.
    pub fn lists(&self) -> [(&'static str, &[Rule]); 2] {
        [("http", &self.http), ("tcp", &self.tcp)]
    }

    /// The hosts and ports that the route leads to, in the order of its rules.
    pub fn destinations(&self) -> impl Iterator<Item = (&str, i64)> {
        self.rules().flat_map(Rule::destinations)
    }

    pub fn is_weighted(&self) -> bool {
        self.rules().flat_map(Rule::targets).any(Target::has_weight)
    }

    /// Whether the route has a rule for each of these ports. A rule without conditions matches any port.
    pub fn matches_ports(&self, ports: &BTreeSet<i64>) -> bool {
        let matched = self
            .rules()
            .flat_map(Rule::conditions)
            .filter_map(|condition| condition.port)
            .collect();
        self.rules().any(|rule| rule.conditions().is_empty()) || ports.is_subset(&matched)
    }

    fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.http.iter().chain(&self.tcp)
    }
}

impl Rule {
    /// The hosts and ports that the rule leads to. The port is 0 where a destination names none.
    pub fn destinations(&self) -> impl Iterator<Item = (&str, i64)> {
        self.targets().iter().map(|target| {
            let port = target.destination.port.and_then(|port| port.number);
            (target.host(), port.unwrap_or_default())
        })
    }

    fn conditions(&self) -> &[Condition] {
        self.conditions.as_deref().unwrap_or_default()
    }

    fn targets(&self) -> &[Target] {
        self.route.as_deref().unwrap_or_default()
    }
}

impl Target {
    pub fn host(&self) -> &str {
        &self.destination.host
    }

    pub fn has_weight(&self) -> bool {
        self.weight.is_some_and(|weight| weight > 0)
    }
}
