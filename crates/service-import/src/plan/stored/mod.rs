//! The routes and entries that an import has so far, and what they lead to.

pub mod exporter;
pub mod legacy;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_core::{Cached, Context, Key, Kind, Metadata, Object, Problem, Source};

use super::mode::Gateway;
use super::naming::unique_name;
use crate::api::CONTROL_NAMESPACE;
use crate::views::WithSpec;
use crate::views::service_entry::{ServiceEntry, own_entries};
use crate::views::virtual_service::{VirtualService, is_overwritten, own_routes};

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
    /// The hosts and ports at which a route can reach this entry. There are none if it only declares a host.
    pub served: Destinations,
}

impl<'a, 'c> Stored<'a, 'c> {
    /// Leaves out `exporter_route`, which is being released to the exporter.
    pub fn read(
        context: &'a Context<'c>,
        exporter_route: Option<&Object>,
    ) -> Result<Self, Problem> {
        let entries = context
            .children(&own_entries())?
            .into_iter()
            .map(|entry| (entry.meta.key.clone(), StoredEntry::new(entry)))
            .collect();
        let import = context.resource();
        let is_released = |route: &Object| exporter_route.is_some_and(|it| it.key == route.key);
        let (at_gateway, others): (Vec<_>, Vec<_>) = context
            .children(&own_routes())?
            .into_iter()
            .partition(|route| is_at_gateway(&route.meta, import));
        let route = others.into_iter().find(|it| it.meta.key == import.key);
        let gateway_route = at_gateway.into_iter().find(|it| !is_released(&it.meta));
        Ok(Self {
            context,
            route: route.map(StoredRoute::new),
            gateway_route: gateway_route.map(StoredRoute::new),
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

    /// Returns `wanted`, or a name that no other import can have if `wanted` is taken or the child already has that
    /// name.
    pub fn name(
        &self,
        kind: &'static Kind,
        namespace: &str,
        wanted: &str,
    ) -> Result<String, Problem> {
        let unique = self.unique(wanted, "");
        let has_moved = self
            .context
            .children(&Source::<Metadata>::children(kind))?
            .iter()
            .any(|child| child.meta.key == Key::new(namespace, &unique));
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

impl StoredEntry {
    fn new(entry: Cached<WithSpec<ServiceEntry>>) -> Self {
        let (object, spec) = (entry.meta.clone(), entry.into_view().spec);
        let ports = || spec.ports.iter().filter(|_| spec.has_backends());
        let served = spec
            .hosts
            .iter()
            .flat_map(|host| ports().map(|port| (host.clone(), port.number)))
            .collect();
        Self {
            object,
            spec,
            served,
        }
    }
}

impl StoredRoute {
    fn new(route: Cached<WithSpec<VirtualService>>) -> Self {
        let (object, spec) = (route.meta.clone(), route.into_view().spec);
        let destinations = spec
            .destinations()
            .map(|(host, port)| (host.to_owned(), port))
            .collect();
        Self {
            object,
            spec,
            destinations,
        }
    }

    /// Whether someone else has changed the route's hosts or rules. Such a route is repaired without waiting.
    pub fn is_edited(&self) -> bool {
        let lists = self
            .spec
            .lists()
            .into_iter()
            .filter(|(_, rules)| !rules.is_empty())
            .map(|(field, _)| field);
        lists
            .chain(["hosts"])
            .any(|field| is_overwritten(&self.object, field))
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
