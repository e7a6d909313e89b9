//! An import that has passed its checks, with only what Istio can route.

use std::collections::BTreeSet;

use flotilla_core::{Object, Problem, names};
use jiff::SignedDuration;

use super::endpoints::{Endpoint, OWN_DOMAIN, host_fault};
use super::mode::{Gateway, Routing};
use super::ports::Port;
use super::service::Service;
use super::stored::Destinations;
use super::waits::Drain;
use crate::api::CONTROL_NAMESPACE;

/// The part of the plan that holds Istio's objects.
pub const ROUTES_PART: &str = "routes";

/// The order of writes. A route must never name a host that has no entry, nor lead to a gateway that has no route.
pub mod stage {
    pub const FIRST: u8 = 0;
    pub const TO_BACKENDS: u8 = 1;
    pub const TO_GATEWAY: u8 = 2;
    pub const AFTER_ROUTES: u8 = 3;
}

pub struct Import<'a> {
    pub resource: &'a Object,
    pub slice: &'a str,
    pub dns_name: &'a str,
    pub ports: Vec<&'a Port>,
    pub endpoints: Vec<Endpoint>,
    /// The hosts of the endpoints that were left out because another import has them.
    pub conflicting_hosts: Vec<String>,
    pub routing: Routing,
    pub gateway: Option<Gateway>,
    pub service: Service,
    /// The import's route at the gateway, if that is being released to the exporter.
    pub exporter_route: Option<&'a Object>,
    pub switch_wait: SignedDuration,
    pub drain: Drain,
    /// The controller serves only some namespaces.
    pub is_scoped: bool,
}

impl Import<'_> {
    /// Refuses what the API server or Istio's webhook would.
    pub fn check(&self) -> Result<(), Problem> {
        names::check_service_name("metadata.name", self.resource.name())?;
        if let Some(fault) = host_fault(self.dns_name) {
            return Err(Problem::invalid("spec.dnsName", fault));
        }
        if self.slice.len() > names::MAX_LABEL
            || self
                .gateway
                .as_ref()
                .is_some_and(|gateway| !gateway.is_valid())
        {
            let cause = "too long for a label, or for the name of its egress gateway, which may have no dot either";
            return Err(Problem::invalid("spec.slice", cause));
        }
        Ok(())
    }

    pub fn is_weighted(&self) -> bool {
        self.routing == Routing::Weighted
    }

    /// The namespace of the proxies that choose an endpoint. They see only the entries of that namespace.
    pub fn backend_namespace(&self) -> &str {
        if self.gateway.is_some() {
            CONTROL_NAMESPACE
        } else {
            self.resource.namespace()
        }
    }

    /// The hosts between which the import's traffic is split.
    pub fn backends(&self) -> Vec<String> {
        match self.routing {
            Routing::Weighted => self
                .endpoints
                .iter()
                .map(|endpoint| endpoint.host.clone())
                .collect(),
            Routing::Failover => vec![self.pool_host()],
        }
    }

    /// The host of the failover pool. Istio merges the entries of one host, and all slices' gateways share a namespace,
    /// so a pool there gets a host that no import can choose.
    pub fn pool_host(&self) -> String {
        match self.gateway {
            Some(_) => format!(
                "{}.{}.{OWN_DOMAIN}",
                self.resource.name(),
                self.resource.namespace()
            ),
            None => self.dns_name.to_owned(),
        }
    }

    pub fn port_numbers(&self) -> BTreeSet<i64> {
        self.ports.iter().map(|port| port.number.into()).collect()
    }

    /// Whether `destinations` has a host with each of the import's ports.
    pub fn is_among(&self, host: &str, destinations: &Destinations) -> bool {
        self.ports
            .iter()
            .all(|port| destinations.contains(&(host.to_owned(), port.number.into())))
    }
}
