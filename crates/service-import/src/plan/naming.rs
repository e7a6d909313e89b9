//! The names that an import's objects have unless they are taken, and how an entry is traced to its import.

use flotilla_core::{Key, Object, names};

use crate::api::CONTROL_NAMESPACE;

/// The name of the route at the gateway.
pub fn name_at_gateway(import: &Key) -> String {
    format!("{}-{}", import.name, import.namespace)
}

/// The name of a failover pool and of its DestinationRule.
pub fn pool_name(import: &Key, is_at_gateway: bool) -> String {
    if is_at_gateway {
        format!("{}-failover", name_at_gateway(import))
    } else {
        format!("{}-failover", import.name)
    }
}

/// The name of the DestinationRule for the gateway.
pub fn gateway_rule_name(import: &Key) -> String {
    format!("{}-egress", import.name)
}

/// The name of the entry for `spec.dnsName`.
pub fn dns_entry_name(import: &Key) -> String {
    format!("{}-dns", import.name)
}

/// A name that no other import can have, in place of `wanted`.
pub fn unique_name(import: &Key, wanted: &str, detail: &str) -> String {
    names::hashed(wanted, &format!("{import}/{detail}"))
}

/// The import that an entry was made for, by its labels.
pub fn import_of(entry: &Object) -> Option<Key> {
    let import = Key::new(
        entry.label("kubeslice-service-ns")?,
        entry.label("kubeslice-service")?,
    );
    [&*import.namespace, CONTROL_NAMESPACE]
        .contains(&entry.namespace())
        .then_some(import)
}
