//! What tells Istio of an import's endpoints: an entry for each, or for failover one pool and its rule.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_core::{Child, Key, Plan, Problem, kind, names};
use serde_json::{Value, json};

use super::endpoints::{Endpoint, OWN_DOMAIN};
use super::placement::{Entry, Stored};
use super::ports::Port;
use super::{Import, ROUTES_PART, Routing};
use crate::api::CONTROL_NAMESPACE;

/// The most that Istio's CRD allows.
const MAX_ADDRESSES: usize = 256;

pub(super) fn plan(import: &Import<'_>, stored: &Stored<'_, '_>, plan: &mut Plan) -> Result<(), Problem> {
    let entries = match import.routing {
        Routing::Weighted => import.endpoints.iter().map(|endpoint| import.entry(endpoint)).collect(),
        Routing::Failover => {
            let pool = import.pool(plan);
            let name = stored.name(kind::DESTINATION_RULE, &pool.wanted_name)?;
            plan.apply(import.ejection_rule(&name).in_namespace(stored.namespace).part(ROUTES_PART));
            vec![pool]
        }
    };
    stored.apply_entries(entries, plan)
}

/// The name that a pool and its rule have unless it is taken.
pub fn pool_name(Key { namespace, name }: &Key, is_at_gateway: bool) -> String {
    if is_at_gateway { format!("{name}-{namespace}-failover") } else { format!("{name}-failover") }
}

impl Import<'_> {
    /// Istio merges the entries of one host, and all slices' gateways share a namespace. So a pool there has a host that
    /// no import can choose.
    pub(super) fn pool_host(&self) -> String {
        match self.gateway {
            Some(_) => format!("{}.{}.{OWN_DOMAIN}", self.resource.name(), self.resource.namespace()),
            None => self.dns_name.to_owned(),
        }
    }

    pub(super) fn entry(&self, endpoint: &Endpoint) -> Entry {
        let manifest = json!({
            "metadata": {"labels": self.entry_labels()},
            "spec": {
                "hosts": [endpoint.host],
                "addresses": self.needs_addresses().then_some([endpoint.address]),
                "exportTo": ["."],
                "resolution": "DNS",
                "ports": self.entry_ports(endpoint.port),
            },
        });
        Entry { wanted_name: endpoint.entry_name.clone(), manifest }
    }

    fn pool(&self, plan: &mut Plan) -> Entry {
        let first_port = self.ports.iter().find(|port| port.is_first);
        // Sorted, so that a reordered list is no change.
        let members: BTreeMap<_, _> = self
            .endpoints
            .iter()
            .map(|endpoint| ((endpoint.address, endpoint.port, &endpoint.cluster), endpoint))
            .collect();
        let member = |endpoint: &&Endpoint| {
            json!({
                "address": endpoint.address,
                "ports": first_port.zip(endpoint.port).map(|(port, number)| json!({&port.name: number})),
                "labels": {"kubeslice-cluster": names::label_value(&endpoint.cluster)},
            })
        };
        // The slice's DNS answers with the endpoints' own addresses, so those are what a sidecar sees dialled.
        let is_dialled = self.needs_addresses();
        let addresses: BTreeSet<_> = self.endpoints.iter().map(|endpoint| endpoint.address).collect();
        if is_dialled && self.gateway.is_none() && addresses.len() > MAX_ADDRESSES {
            let message = format!(
                "Istio matches at most {MAX_ADDRESSES} addresses, so a TCP client that dials one of the others gets no failover"
            );
            plan.warn("TooManyAddresses", message);
        }
        let manifest = json!({
            "metadata": {"labels": self.entry_labels()},
            "spec": {
                "hosts": [self.pool_host()],
                "addresses": is_dialled.then(|| addresses.iter().take(MAX_ADDRESSES).collect::<Vec<_>>()),
                "exportTo": ["."],
                "resolution": "STATIC",
                "ports": self.entry_ports(None),
                "endpoints": members.values().map(member).collect::<Vec<_>>(),
            },
        });
        Entry { wanted_name: pool_name(&self.resource.key, self.gateway.is_some()), manifest }
    }

    fn ejection_rule(&self, name: &str) -> Child {
        Child::new(
            kind::DESTINATION_RULE,
            json!({
                "metadata": {"name": name},
                "spec": {
                    "host": self.pool_host(),
                    "exportTo": ["."],
                    "trafficPolicy": {
                        // A cluster that is cut off refuses nothing, and by default a proxy would wait 10 s for it.
                        "connectionPool": {"tcp": {"connectTimeout": "3s"}},
                        "outlierDetection": {
                            // Failed connections count too, for TCP as well.
                            "consecutive5xxErrors": 3,
                            "interval": "5s",
                            "baseEjectionTime": "30s",
                            // A whole cluster can fail at once, and it may hold nearly all the endpoints.
                            "maxEjectionPercent": 100,
                        },
                    },
                },
            }),
        )
    }

    /// HTTP is told apart by its Host header. Anything else needs an address to match on.
    fn needs_addresses(&self) -> bool {
        self.ports.iter().any(|port| !port.is_http())
    }

    fn entry_ports(&self, first_target: Option<u16>) -> Vec<Value> {
        let port = |port: &&Port| {
            let target = first_target.filter(|_| port.is_first);
            json!({"name": port.name, "number": port.number, "protocol": port.protocol(), "targetPort": target})
        };
        self.ports.iter().map(port).collect()
    }

    fn entry_labels(&self) -> Value {
        json!({
            "kubeslice-service": self.resource.name(),
            "kubeslice-service-ns": self.resource.namespace(),
            // KubeSlice's exporter deletes the entries in its namespace that carry all three labels.
            "kubeslice-slice": (self.backend_namespace() != CONTROL_NAMESPACE).then_some(self.slice),
        })
    }
}
