//! Tells what upstream made for an import in `kubeslice-system` from what the exporter keeps there, which can have the
//! same labels and the same name.

use flotilla_core::shapes::json::{items, text};
use flotilla_core::{Key, Kind, kind};
use serde_json::Value;

use crate::plan::mode::{Gateway, local_host};

pub fn heir(kind: &Kind, object: &Value) -> Option<Key> {
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    if kind == kind::SERVICE_ENTRY {
        let label = |key: &str| metadata["labels"][key].as_str();
        label("kubeslice-slice").filter(|_| spec["resolution"] == "DNS")?;
        return Some(Key::new(
            label("kubeslice-service-ns")?,
            label("kubeslice-service")?,
        ));
    }
    items(&spec["gateways"]).find_map(|gateway| Gateway::from_reference(text(gateway)))?;
    // Its name is NAME-NAMESPACE, and only the host says where the one ends.
    items(&spec["hosts"]).map(text).find_map(|host| {
        let mut labels = host.split('.');
        let (name, namespace) = (labels.next()?, labels.next()?);
        let fits = host == local_host(name, namespace)
            && metadata["name"] == format!("{name}-{namespace}");
        fits.then(|| Key::new(namespace, name))
    })
}
