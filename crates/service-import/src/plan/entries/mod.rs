//! An import's ServiceEntries: one for each endpoint or one pool of all, and one for its DNS name.

pub mod placement;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use flotilla_core::names;
use flotilla_core::shapes::json::text;
use serde_json::{Value, json};

use super::endpoints::Endpoint;
use super::import::{Import, stage};
use super::mode::Routing;
use super::naming::{dns_entry_name, pool_name};
use super::ports::Port;
use super::status::Plan;
use crate::api::CONTROL_NAMESPACE;
use crate::views::service_entry::ServiceEntry;

/// The most that Istio's CRD allows.
pub const MAX_ADDRESSES: usize = 256;

pub struct Entry {
    pub namespace: String,
    pub wanted_name: String,
    /// The manifest, which has no name or namespace yet.
    pub manifest: Value,
    pub stage: u8,
}

impl Entry {
    pub fn host(&self) -> &str {
        text(&self.manifest["spec"]["hosts"][0])
    }
}

impl Import<'_> {
    /// The entries that a route leads to.
    pub(super) fn backend_entries(&self, plan: &mut Plan) -> Vec<Entry> {
        match self.routing {
            Routing::Failover if !self.endpoints.is_empty() => vec![self.pool(plan)],
            _ => self
                .endpoints
                .iter()
                .map(|endpoint| self.entry(endpoint))
                .collect(),
        }
    }

    /// The entry for one endpoint. It states the address, because a proxy that looked the host up would miss a new
    /// address until the old answer expired.
    pub(super) fn entry(&self, endpoint: &Endpoint) -> Entry {
        let spec = json!({
            "hosts": [endpoint.host],
            "addresses": self.has_tcp().then_some([endpoint.address]),
            "ports": ports(&self.ports, endpoint.port),
            "endpoints": [{"address": endpoint.address}],
        });
        self.static_entry(self.backend_namespace(), endpoint.entry_name.clone(), spec)
    }

    fn pool(&self, plan: &mut Plan) -> Entry {
        let first_port = self.ports.iter().find(|port| port.is_first);
        if self.has_tcp() && self.gateway.is_none() {
            self.warn_of_unmatched_addresses("gets no failover", plan);
        }
        let spec = json!({
            "hosts": [self.pool_host()],
            "addresses": self.has_tcp().then(|| self.matched_addresses()),
            "ports": ports(&self.ports, None),
            "endpoints": self.members(|endpoint| target(first_port.map(|port| &*port.name), endpoint)),
        });
        self.static_entry(
            self.backend_namespace(),
            pool_name(&self.resource.key, self.gateway.is_some()),
            spec,
        )
    }

    /// A pool's endpoints. They are sorted, so that a reordered list is no change.
    fn members(&self, ports_of: impl Fn(&Endpoint) -> Option<Value>) -> Value {
        let member = |endpoint: &Endpoint| {
            let labels = json!({"kubeslice-cluster": names::label_value(&endpoint.cluster)});
            match ports_of(endpoint) {
                Some(ports) => {
                    json!({"address": endpoint.address, "ports": ports, "labels": labels})
                }
                None => json!({"address": endpoint.address, "labels": labels}),
            }
        };
        let members = self
            .endpoints
            .iter()
            .map(|it| ((it.address, it.port, &it.cluster), member(it)));
        BTreeMap::from_iter(members).into_values().collect()
    }

    /// The `endpoints` that an entry of an earlier mode or routing would have by now, if it would have any.
    pub(super) fn endpoints_for(&self, old: &ServiceEntry) -> Option<Value> {
        let stored = old
            .endpoints
            .first()
            .filter(|_| !self.endpoints.is_empty())?;
        if !old.is_pool() {
            let endpoint = self
                .endpoints
                .iter()
                .find(|endpoint| endpoint.host == old.host())?;
            return Some(json!([{"address": endpoint.address}]));
        }
        let first_port = self.ports.iter().find(|port| port.is_first);
        Some(
            match first_port.and_then(|first| {
                old.ports
                    .iter()
                    .find(|port| port.number == i64::from(first.number))
            }) {
                Some(port) => self.members(|endpoint| target(Some(&port.name), endpoint)),
                // The endpoints' own ports are then the targets of a port that this pool lacks.
                None => self.members(|_| (!stored.ports.is_empty()).then(|| json!(stored.ports))),
            },
        )
    }

    /// Makes the sidecars apply the route to `spec.dnsName` where the Service does not: on an HTTP port that an existing
    /// Service lacks, and on the TCP ports in `through_gateway`, which are dialled at an endpoint's address.
    pub(super) fn dns_name_entry(&self, through_gateway: &[u16], plan: &mut Plan) -> Option<Entry> {
        let has_pool_beside_it = self.gateway.is_none() && self.routing == Routing::Failover;
        let lacks_http_port = self
            .ports
            .iter()
            .any(|port| port.is_http() && !self.service.has_http_port(port.number));
        if self.endpoints.is_empty()
            || has_pool_beside_it
            || (!lacks_http_port && through_gateway.is_empty())
        {
            return None;
        }
        if !through_gateway.is_empty() {
            self.warn_of_unmatched_addresses("bypasses the gateway", plan);
        }
        // Any other TCP port is left out. With no address it would capture all traffic with its number, and with one it
        // would be sent to a gateway that does not listen.
        let mut declared = self.ports.clone();
        declared.retain(|port| port.is_http() || through_gateway.contains(&port.number));
        let spec = json!({
            "hosts": [self.dns_name],
            "addresses": (!through_gateway.is_empty()).then(|| self.matched_addresses()),
            "ports": ports(&declared, None),
        });
        let entry = self.static_entry(
            self.resource.namespace(),
            dns_entry_name(&self.resource.key),
            spec,
        );
        Some(Entry {
            stage: stage::AFTER_ROUTES,
            ..entry
        })
    }

    /// The slice's DNS answers with the endpoints' own addresses, so those are what a sidecar sees dialled.
    fn addresses(&self) -> BTreeSet<IpAddr> {
        self.endpoints
            .iter()
            .map(|endpoint| endpoint.address)
            .collect()
    }

    fn matched_addresses(&self) -> Vec<IpAddr> {
        self.addresses().into_iter().take(MAX_ADDRESSES).collect()
    }

    fn warn_of_unmatched_addresses(&self, consequence: &str, plan: &mut Plan) {
        if self.addresses().len() > MAX_ADDRESSES {
            plan.warn(
                "TooManyAddresses",
                format!("Istio matches at most {MAX_ADDRESSES} addresses, so a TCP client that dials one of the others {consequence}"),
            );
        }
    }

    /// HTTP is told apart by its Host header. Anything else needs an address to match on.
    fn has_tcp(&self) -> bool {
        self.ports.iter().any(|port| !port.is_http())
    }

    fn static_entry(&self, namespace: &str, wanted_name: String, mut spec: Value) -> Entry {
        spec["exportTo"] = json!(["."]);
        spec["resolution"] = "STATIC".into();
        let labels = json!({
            "kubeslice-service": self.resource.name(),
            "kubeslice-service-ns": self.resource.namespace(),
            // KubeSlice's exporter deletes the entries in its namespace that carry all three labels.
            "kubeslice-slice": (namespace != CONTROL_NAMESPACE).then_some(self.slice),
        });
        let manifest = json!({"metadata": {"labels": labels}, "spec": spec});
        Entry {
            namespace: namespace.to_owned(),
            wanted_name,
            manifest,
            stage: stage::FIRST,
        }
    }
}

/// The `ports` of a pool's endpoint.
fn target(first_port: Option<&str>, endpoint: &Endpoint) -> Option<Value> {
    first_port
        .zip(endpoint.port)
        .map(|(name, number)| json!({name: number}))
}

fn ports(ports: &[&Port], first_target: Option<u16>) -> Vec<Value> {
    let port = |port: &&Port| {
        let target = first_target.filter(|_| port.is_first);
        json!({"name": port.name, "number": port.number, "protocol": port.protocol(), "targetPort": target})
    };
    ports.iter().map(port).collect()
}
