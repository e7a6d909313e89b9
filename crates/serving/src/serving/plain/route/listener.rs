//! Whether an HTTPRoute's Gateways serve a host with TLS.

use flotilla_core::{Cached, Context, Source};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::kinds::GATEWAY;
use crate::serving::api::Route;

/// Returns false if no Gateway can be read.
pub fn has_tls(route: &Route, host: &str, context: &Context<'_>) -> bool {
    let own = context.resource().namespace();
    let parents = route
        .parent_refs
        .iter()
        .filter_map(|parent| ParentRef::deserialize(json!(parent)).ok());
    let mut candidates = Vec::new();
    for parent in parents.filter(ParentRef::is_gateway) {
        let namespace = parent.namespace.as_deref().unwrap_or(own);
        let source = Source::<GatewayView>::new(GATEWAY)
            .only_in(namespace)
            .keys_starting(&[])
            .optional()
            .skipping_unreadable();
        let gateways = context.optional(|| context.find(&source, by_name, parent.name.clone()));
        let listeners = gateways
            .value
            .into_iter()
            .flat_map(|gateway| gateway.into_view().spec.listeners);
        for listener in
            listeners.filter(|listener| parent.selects(listener) && listener.serves(host))
        {
            candidates.push((
                namespace == own || listener.admits_other_namespaces(),
                listener.protocol == "HTTPS",
            ));
        }
    }
    candidates
        .into_iter()
        .max()
        .is_some_and(|(_, has_tls)| has_tls)
}

fn by_name(gateway: &Cached<GatewayView>) -> Vec<String> {
    vec![gateway.name().to_owned()]
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ParentRef {
    group: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: String,
    section_name: Option<String>,
    port: Option<u16>,
}

impl ParentRef {
    fn is_gateway(&self) -> bool {
        self.group.iter().all(|group| group == GATEWAY.group)
            && self.kind.iter().all(|kind| kind == GATEWAY.name)
            && self
                .namespace
                .iter()
                .all(|namespace| flotilla_core::names::is_label(namespace))
    }

    fn selects(&self, listener: &Listener) -> bool {
        self.section_name.iter().all(|name| *name == listener.name)
            && self.port.iter().all(|port| *port == listener.port)
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct GatewayView {
    spec: GatewaySpec,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct GatewaySpec {
    listeners: Vec<Listener>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Listener {
    name: String,
    hostname: Option<String>,
    port: u16,
    protocol: String,
    allowed_routes: AllowedRoutes,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct AllowedRoutes {
    namespaces: RouteNamespaces,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct RouteNamespaces {
    from: Option<String>,
}

impl Listener {
    fn serves(&self, host: &str) -> bool {
        let covers = |name: &String| {
            name.strip_prefix('*')
                .map_or(name == host, |domain| host.ends_with(domain))
        };
        ["HTTP", "HTTPS"].contains(&&*self.protocol) && self.hostname.iter().all(covers)
    }

    fn admits_other_namespaces(&self) -> bool {
        self.allowed_routes
            .namespaces
            .from
            .as_ref()
            .is_some_and(|from| from != "Same")
    }
}
