//! Conflicts between the entries of different imports in the gateways' namespace, where Istio merges those of one host.

use flotilla_core::{Context, Key, Object, Problem};
use serde::Deserialize;
use serde_json::Value;

use super::index::{creation_order, entries_at_gateways};
use crate::plan::endpoints::canonical;
use crate::views::service_entry::{EntryPort, ServiceEntry};

/// Returns an import whose entry has precedence over the manifest `entry`, and gives its host another address or port.
/// The import that the host is named after has precedence, and after that the older entry.
pub fn conflicting_import(entry: &Value, context: &Context<'_>) -> Result<Option<Key>, Problem> {
    let import = &context.resource().key;
    let ours = ServiceEntry::deserialize(&entry["spec"]).unwrap_or_default();
    let host = canonical(ours.host());
    let is_named_after =
        |key: &Key| host.contains(&format!(".{}.{}.svc.", key.name, key.namespace));
    if is_named_after(import) {
        return Ok(None);
    }
    let entries = entries_at_gateways(&host, context)?;
    let mut entries = entries.iter().map(|entry| &*entry.meta);
    let own = entries
        .clone()
        .filter(|entry| entry.owner_key() == Some(import))
        .map(creation_order)
        .min();
    let contradicts = |other: &Object| {
        let theirs = ServiceEntry::of(other);
        let leads_elsewhere = |port: &EntryPort| {
            ours.ports.iter().any(|own| {
                own.number == port.number && ours.target_of(own) != theirs.target_of(port)
            })
        };
        theirs.ports.iter().any(leads_elsewhere)
            || theirs.endpoints.iter().any(|endpoint| {
                ours.endpoints
                    .iter()
                    .all(|own| own.address != endpoint.address)
            })
    };
    let has_precedence = |other: &Object| {
        other.owner_key().is_some_and(is_named_after)
            || own.as_ref().is_none_or(|own| creation_order(other) < *own)
    };
    Ok(entries
        .find(|other| has_precedence(other) && contradicts(other))
        .and_then(|other| other.owner_key().cloned()))
}
