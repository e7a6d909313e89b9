//! Finds the import for which upstream made an object in `kubeslice-system`. KubeSlice's exporter keeps objects there
//! too, which can have the same labels and the same name.

use flotilla_core::{Key, Kind, kind};
use serde::Deserialize;
use serde_json::Value;

use crate::plan::mode::{Gateway, local_host};
use crate::views::virtual_service::Binding;

pub fn owner(kind: &Kind, object: &Value) -> Option<Key> {
    if kind == kind::SERVICE_ENTRY {
        Entry::deserialize(object).ok()?.owner()
    } else {
        Route::deserialize(object).ok()?.owner()
    }
}

#[derive(Deserialize)]
struct Entry {
    metadata: EntryMetadata,
    spec: EntrySpec,
}

#[derive(Deserialize)]
struct EntryMetadata {
    labels: EntryLabels,
}

#[derive(Deserialize)]
struct EntryLabels {
    #[serde(rename = "kubeslice-slice")]
    slice: Option<String>,
    #[serde(rename = "kubeslice-service-ns")]
    namespace: String,
    #[serde(rename = "kubeslice-service")]
    name: String,
}

#[derive(Deserialize)]
struct EntrySpec {
    resolution: String,
}

impl Entry {
    /// The exporter's entries have the same three labels, but are not resolved by DNS.
    fn owner(&self) -> Option<Key> {
        let labels = &self.metadata.labels;
        (labels.slice.is_some() && self.spec.resolution == "DNS")
            .then(|| Key::new(&labels.namespace, &labels.name))
    }
}

#[derive(Deserialize)]
struct Route {
    metadata: RouteMetadata,
    spec: Binding,
}

#[derive(Deserialize)]
struct RouteMetadata {
    name: String,
}

impl Route {
    /// An import's route is bound to an egress gateway. It is named `NAME-NAMESPACE`, and as either part may contain a
    /// hyphen, its hosts must tell them apart.
    fn owner(&self) -> Option<Key> {
        let Binding { hosts, gateways } = &self.spec;
        gateways.iter().find_map(|it| Gateway::from_reference(it))?;
        hosts.iter().find_map(|host| {
            let mut labels = host.split('.');
            let (name, namespace) = (labels.next()?, labels.next()?);
            let fits = *host == local_host(name, namespace)
                && self.metadata.name == format!("{name}-{namespace}");
            fits.then(|| Key::new(namespace, name))
        })
    }
}
