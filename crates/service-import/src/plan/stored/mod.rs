//! The routes and entries that an import has so far, and what they lead to.

pub mod exporter;
pub mod inheritance;
pub mod views;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_core::{Context, Key, Kind, Object, Problem, kind};

use self::views::{ServiceEntry, VirtualService, is_taken_from_us, spec_of};
use super::mode::Gateway;
use super::naming::unique_name;
use crate::api::CONTROL_NAMESPACE;

/// Hosts, each with a port.
pub type Destinations = BTreeSet<(String, i64)>;

pub struct Stored<'a, 'c> {
    pub context: &'a Context<'c>,
    /// The VirtualService that sidecars follow.
    pub route: Option<StoredRoute>,
    pub gateway_route: Option<StoredRoute>,
    pub entries: BTreeMap<Key, StoredEntry>,
}

pub struct StoredRoute {
    pub object: Arc<Object>,
    pub spec: VirtualService,
    pub destinations: Destinations,
}

pub struct StoredEntry {
    pub object: Arc<Object>,
    pub spec: ServiceEntry,
    /// What a route can lead to. That is nothing for an entry that only declares a host.
    pub served: Destinations,
}

impl<'a, 'c> Stored<'a, 'c> {
    /// `ceded` is a route that is about to become the exporter's.
    pub fn read(context: &'a Context<'c>, ceded: Option<&Object>) -> Result<Self, Problem> {
        let entry = |object: Arc<Object>| {
            let spec: ServiceEntry = spec_of(&object);
            let ports = || spec.ports.iter().filter(|_| spec.has_backends());
            let served = spec
                .hosts
                .iter()
                .flat_map(|host| ports().map(|port| (host.clone(), port.number)))
                .collect();
            (
                object.key.clone(),
                StoredEntry {
                    object,
                    spec,
                    served,
                },
            )
        };
        let entries = context
            .children(kind::SERVICE_ENTRY)?
            .into_iter()
            .map(entry)
            .collect();
        let routes = context.children(kind::VIRTUAL_SERVICE)?;
        let find = |wanted: &dyn Fn(&Object) -> bool| {
            let object = routes.iter().find(|route| wanted(route))?.clone();
            let spec: VirtualService = spec_of(&object);
            let destinations = spec
                .destinations()
                .map(|(host, port)| (host.to_owned(), port))
                .collect();
            Some(StoredRoute {
                object,
                spec,
                destinations,
            })
        };
        let import = context.resource();
        let is_ceded = |route: &Object| ceded.is_some_and(|ceded| ceded.key == route.key);
        Ok(Self {
            context,
            route: find(&|route| route.key == import.key),
            gateway_route: find(&|route| is_at_gateway(route, import) && !is_ceded(route)),
            entries,
        })
    }

    pub fn entries_in(&self, namespace: &str) -> impl Iterator<Item = &StoredEntry> {
        self.entries
            .values()
            .filter(move |entry| entry.object.namespace() == namespace)
    }

    pub fn served_in(&self, namespace: &str) -> Destinations {
        self.entries_in(namespace)
            .flat_map(|entry| entry.served.iter().cloned())
            .collect()
    }

    /// The gateway to which the sidecars are being sent.
    pub fn gateway_in_use(&self) -> Option<Gateway> {
        self.route
            .as_ref()?
            .destinations
            .iter()
            .find_map(|(host, _)| Gateway::from_host(host))
    }

    /// What the proxies of a namespace are being sent to. The gateway's route counts while it is used or wanted.
    pub fn routed_in(&self, namespace: &str, is_gateway_wanted: bool) -> Destinations {
        let at_gateway = self
            .gateway_route
            .iter()
            .filter(|_| is_gateway_wanted || self.gateway_in_use().is_some());
        let routes = self
            .route
            .iter()
            .chain(at_gateway)
            .filter(|route| route.object.namespace() == namespace);
        routes
            .flat_map(|route| route.destinations.iter().cloned())
            .collect()
    }

    /// `wanted` if it is free, and else a name that nobody else can have.
    pub fn name(
        &self,
        kind: &'static Kind,
        namespace: &str,
        wanted: &str,
    ) -> Result<String, Problem> {
        let unique = self.unique(wanted, "");
        let has_moved = self
            .context
            .children(kind)?
            .iter()
            .any(|child| child.key == Key::new(namespace, &unique));
        Ok(
            if has_moved || self.context.is_taken(kind, namespace, wanted) {
                unique
            } else {
                wanted.to_owned()
            },
        )
    }

    pub fn unique(&self, wanted: &str, detail: &str) -> String {
        unique_name(&self.context.resource().key, wanted, detail)
    }
}

impl StoredRoute {
    /// Whether someone else has changed its hosts or rules. Such a route is put right at once, and never held.
    pub fn is_edited(&self) -> bool {
        let lists = self
            .spec
            .lists()
            .into_iter()
            .filter(|(_, rules)| !rules.is_empty())
            .map(|(field, _)| field);
        lists
            .chain(["hosts"])
            .any(|field| is_taken_from_us(&self.object, field))
    }

    pub fn is_bound_to(&self, gateway: &Gateway) -> bool {
        self.spec.gateways.contains(&gateway.reference())
    }

    pub fn has_hosts(&self, hosts: &[String]) -> bool {
        hosts.iter().all(|host| self.spec.hosts.contains(host))
    }
}

/// Whether one of an import's VirtualServices is the gateway's. The import may itself be in the gateways' namespace.
pub fn is_at_gateway(route: &Object, import: &Object) -> bool {
    route.namespace() == CONTROL_NAMESPACE && route.key != import.key
}
