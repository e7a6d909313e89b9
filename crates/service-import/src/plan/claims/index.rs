//! Finds the imports, routes and entries that name a host, so that an import is woken only by those that share one.
//!
//! Thousands of imports can ask for one host, and a route can have thousands of destinations. The objects are therefore
//! read as metadata, and an indexer decodes each of them only when it changes.

use flotilla_core::{Cached, Context, Key, Object, Problem, Source, names};
use serde::Deserialize;

use crate::api::{CONTROL_NAMESPACE, SERVICE_IMPORT};
use crate::plan::endpoints::canonical;
use crate::plan::limits::MAX_ALIASES;
use crate::plan::mode::{Gateway, expanded};
use crate::plan::naming::import_of;
use crate::views::service_entry::{ServiceEntry, own_entries};
use crate::views::virtual_service::{Binding, own_routes};

pub fn imports() -> Source {
    Source::resources(SERVICE_IMPORT)
}

/// Sorts older objects first, and those of the same second by namespace and name.
pub fn creation_order(object: &Object) -> impl Ord + use<> {
    (object.created(), object.key.clone())
}

/// A host on an egress gateway.
#[derive(Clone, Hash)]
pub struct Claim {
    gateway: String,
    host: String,
}

impl Claim {
    /// `gateway` is in the form that a VirtualService lists.
    pub fn new(gateway: &str, host: &str) -> Self {
        Self {
            gateway: gateway.to_owned(),
            host: canonical(host),
        }
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// The imports that ask for this host.
    pub fn imports(&self, context: &Context<'_>) -> Result<Vec<Cached>, Problem> {
        context.find(&imports(), claims_of_import, self.clone())
    }

    /// The routes that have this host.
    pub fn routes(&self, context: &Context<'_>) -> Result<Vec<Cached>, Problem> {
        context.find(&own_routes().metadata(), claims_of_route, self.clone())
    }
}

/// The entries for `host` in the gateways' namespace.
pub fn entries_at_gateways(host: &str, context: &Context<'_>) -> Result<Vec<Cached>, Problem> {
    context.find(&own_entries().metadata(), hosts_of_entry, canonical(host))
}

/// The entries whose labels name `import`, whether or not it owns them.
pub fn entries_labelled_for(import: &Key, context: &Context<'_>) -> Result<Vec<Cached>, Problem> {
    let by_import = |entry: &Cached| Vec::from_iter(import_of(&entry.meta));
    context.find(&own_entries().metadata(), by_import, import.clone())
}

/// The names that an import asks for. An import that is invalid in other fields still claims them.
#[derive(Deserialize)]
struct ImportNames {
    spec: Names,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    slice: String,
    dns_name: String,
    aliases: Vec<String>,
}

/// What an import would claim if its slice had an egress gateway.
fn claims_of_import(import: &Cached) -> Vec<Claim> {
    let Ok(ImportNames { spec }) = import.meta.decode() else {
        return Vec::new();
    };
    // A slice with so long a name can have no gateway, and each claim would copy the name.
    if spec.slice.len() > names::MAX_LABEL {
        return Vec::new();
    }
    let gateway = Gateway::of(&spec.slice).reference();
    [&spec.dns_name, import.name()]
        .into_iter()
        .chain(spec.aliases.iter().take(MAX_ALIASES).map(String::as_str))
        .map(|host| Claim::new(&gateway, &expanded(host, import.namespace())))
        .collect()
}

/// Only routes in the gateways' namespace count, because tenants can write those in any other.
fn claims_of_route(route: &Cached) -> Vec<Claim> {
    if route.namespace() != CONTROL_NAMESPACE {
        return Vec::new();
    }
    let Binding { hosts, gateways } = Binding::of(&route.meta);
    gateways
        .iter()
        .flat_map(|gateway| hosts.iter().map(|host| Claim::new(gateway, host)))
        .collect()
}

fn hosts_of_entry(entry: &Cached) -> Vec<String> {
    if entry.namespace() != CONTROL_NAMESPACE {
        return Vec::new();
    }
    let hosts = ServiceEntry::of(&entry.meta).hosts;
    hosts.iter().map(|host| canonical(host)).collect()
}
