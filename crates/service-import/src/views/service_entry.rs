//! The hosts, ports and endpoints of a ServiceEntry.

use std::collections::BTreeMap;

use flotilla_core::{Object, Source, kind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{WithSpec, istio_children, spec_of};

pub fn own_entries() -> Source<WithSpec<ServiceEntry>> {
    istio_children(kind::SERVICE_ENTRY)
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ServiceEntry {
    pub hosts: Vec<String>,
    pub ports: Vec<EntryPort>,
    pub endpoints: Vec<EntryEndpoint>,
    resolution: String,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EntryPort {
    pub name: String,
    pub number: i64,
    pub protocol: String,
    target_port: Option<i64>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct EntryEndpoint {
    pub address: String,
    pub ports: BTreeMap<String, i64>,
    labels: Option<BTreeMap<String, String>>,
    /// A patch replaces the whole list of endpoints, so it must be compared with all their fields.
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl ServiceEntry {
    /// Decodes an entry from [`own_entries`] that was read as metadata.
    pub fn of(entry: &Object) -> Self {
        spec_of(entry)
    }

    /// The first host. Our entries have no other.
    pub fn host(&self) -> &str {
        self.hosts.first().map_or("", String::as_str)
    }

    /// Whether a route can lead to the entry. The entries of upstream and of our first release list no endpoint, and
    /// have the proxy look the host up instead.
    pub fn has_backends(&self) -> bool {
        !self.endpoints.is_empty() || self.resolution != "STATIC"
    }

    /// Whether this is a failover pool, which is the only entry that labels its endpoints.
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
