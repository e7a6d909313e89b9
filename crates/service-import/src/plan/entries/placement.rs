//! Names an import's entries, and changes or deletes one only when no route needs it.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_core::shapes::json::{count, items, text};
use flotilla_core::{Child, Key, Problem, kind, names};
use serde_json::{Value, json};

use super::{Entry, MAX_ADDRESSES};
use crate::plan::import::{Import, ROUTES_PART};
use crate::plan::limits::MAX_PORTS;
use crate::plan::naming;
use crate::plan::status::Plan;
use crate::plan::stored::{Destinations, Stored, StoredEntry};
use crate::plan::waits::Drain;
use crate::views::service_entry::own_entries;

/// Applies `entries`, and retires the import's others.
pub fn plan(
    import: &Import<'_>,
    entries: Vec<Entry>,
    stored: &Stored<'_, '_>,
    plan: &mut Plan,
) -> Result<(), Problem> {
    let keys = keys(&entries, stored)?;
    let mut placed: Vec<(Key, Entry)> = keys.into_iter().zip(entries).collect();
    let namespaces: BTreeSet<String> = stored
        .entries
        .keys()
        .map(|key| key.namespace.to_string())
        .collect();
    for namespace in &namespaces {
        let routed = stored.routed_in(namespace, import.gateway.is_some());
        Placement {
            import,
            stored,
            namespace,
            routed,
        }
        .protect(&mut placed, plan);
    }
    for (
        key,
        Entry {
            mut manifest,
            stage,
            ..
        },
    ) in placed
    {
        manifest["metadata"]["name"] = (*key.name).into();
        plan.apply(
            Child::new(kind::SERVICE_ENTRY, manifest)
                .in_namespace(&key.namespace)
                .part(ROUTES_PART)
                .stage(stage),
        );
    }
    Ok(())
}

/// The stored entries of one namespace. Proxies see no other namespace's.
struct Placement<'a, 'c> {
    import: &'a Import<'a>,
    stored: &'a Stored<'a, 'c>,
    namespace: &'a str,
    routed: Destinations,
}

impl Placement<'_, '_> {
    /// Changes the names and manifests in `placed` so that nothing is lost that a proxy may still be sent to.
    fn protect(&self, placed: &mut [(Key, Entry)], plan: &mut Plan) {
        let mut placed: Vec<_> = placed
            .iter_mut()
            .filter(|(key, _)| &*key.namespace == self.namespace)
            .collect();
        let is_rehosted = |(key, entry): &(Key, Entry)| {
            self.stored
                .entries
                .get(key)
                .is_some_and(|old| !old.served.is_empty() && old.spec.host() != entry.host())
        };
        let rehosted: BTreeSet<Key> = placed
            .iter()
            .filter(|it| is_rehosted(it))
            .map(|(key, _)| key.clone())
            .collect();
        let lasting = self.served_by(|key| !rehosted.contains(key));

        for (key, entry) in placed.iter_mut().map(|it| &mut **it) {
            if let Some(old) = self
                .stored
                .entries
                .get(key)
                .filter(|_| rehosted.contains(key))
            {
                if !self.retains(old, &lasting, plan) {
                    continue;
                }
                // A temporary entry serves the new host until this one has drained.
                self.keep(old, plan);
                *key = Key::new(
                    self.namespace,
                    &self
                        .stored
                        .unique(&entry.wanted_name, &format!("for {}", entry.host())),
                );
            }
            if let Some(old) = self.stored.entries.get(key) {
                self.retain_ports(old, &mut entry.manifest, plan);
            }
        }

        let wanted: BTreeSet<&Key> = placed
            .iter()
            .map(|(key, _)| key)
            .filter(|key| !rehosted.contains(key))
            .collect();
        let lasting = self.served_by(|key| wanted.contains(key));
        for old in self.stored.entries_in(self.namespace) {
            let is_surplus =
                !wanted.contains(&old.object.key) && !rehosted.contains(&old.object.key);
            if is_surplus && !self.captures_traffic(old) && self.retains(old, &lasting, plan) {
                self.keep(old, plan);
            }
        }
    }

    /// Keeps an entry that proxies are still sent to, and updates its endpoints.
    fn keep(&self, old: &StoredEntry, plan: &mut Plan) {
        plan.keep(&old.object);
        if let Some(endpoints) = self.import.endpoints_for(&old.spec) {
            plan.patch(&old.object, &json!({"spec": {"endpoints": endpoints}}));
        }
    }

    fn served_by(&self, counts: impl Fn(&Key) -> bool) -> Destinations {
        let entries = self
            .stored
            .entries_in(self.namespace)
            .filter(|entry| counts(&entry.object.key));
        entries
            .flat_map(|entry| entry.served.iter().cloned())
            .collect()
    }

    /// Whether an old entry must stay. One whose destinations all have other entries goes at once, because Istio would
    /// merge its old address into theirs.
    fn retains(&self, old: &StoredEntry, lasting: &Destinations, plan: &mut Plan) -> bool {
        if old.served.is_empty() {
            return self.import.drain.retains(
                &old.object,
                self.stored.gateway_in_use().is_some(),
                plan,
            );
        }
        let sole = || {
            old.served
                .iter()
                .filter(|destination| !lasting.contains(destination))
        };
        let is_in_use = sole().any(|destination| self.routed.contains(destination));
        sole().next().is_some() && self.import.drain.retains(&old.object, is_in_use, plan)
    }

    /// Whether an entry that is no longer wanted would take traffic although no route leads to it.
    fn captures_traffic(&self, old: &StoredEntry) -> bool {
        let Import {
            dns_name,
            endpoints,
            gateway,
            conflicting_hosts,
            ..
        } = self.import;
        (old.spec.host() == *dns_name && endpoints.is_empty())
            || (old.served.is_empty() && gateway.is_some())
            || conflicting_hosts.iter().any(|host| host == old.spec.host())
    }

    /// Adds to `manifest` the ports that the entry is to lose, until they are drained.
    fn retain_ports(&self, old: &StoredEntry, manifest: &mut Value, plan: &mut Plan) {
        let spec = &mut manifest["spec"];
        let wanted: BTreeSet<i64> = items(&spec["ports"])
            .map(|port| count(&port["number"]))
            .collect();
        let lost: Vec<_> = old
            .spec
            .ports
            .iter()
            .filter(|port| !wanted.contains(&port.number))
            .take(MAX_PORTS)
            .collect();
        if lost.is_empty() || old.served.is_empty() {
            return Drain::reset(&old.object, plan);
        }
        let is_in_use = lost.iter().any(|port| {
            self.routed
                .contains(&(old.spec.host().to_owned(), port.number))
        });
        if !self.import.drain.retains(&old.object, is_in_use, plan) {
            return;
        }
        // Without addresses, a TCP port would capture all traffic with its number.
        if spec["addresses"].is_null() && lost.iter().any(|port| port.protocol == "TCP") {
            let addresses: BTreeSet<&str> = items(&spec["endpoints"])
                .map(|it| text(&it["address"]))
                .collect();
            spec["addresses"] = json!(
                addresses
                    .into_iter()
                    .take(MAX_ADDRESSES)
                    .collect::<Vec<_>>()
            );
        }
        // A new port may have taken the name.
        let retired = lost.into_iter().map(|port| {
            let name = format!("flotilla-retired-{}", port.number);
            json!({"name": name, "number": port.number, "protocol": port.protocol, "targetPort": old.spec.target_of(port)})
        });
        spec["ports"] = items(&spec["ports"]).cloned().chain(retired).collect();
    }
}

fn keys(entries: &[Entry], stored: &Stored<'_, '_>) -> Result<Vec<Key>, Problem> {
    let wanted_key = |entry: &Entry| Key::new(&entry.namespace, &entry.wanted_name);
    let mut requests = BTreeMap::<Key, usize>::new();
    entries
        .iter()
        .for_each(|entry| *requests.entry(wanted_key(entry)).or_default() += 1);
    let key = |entry: &Entry| {
        let wanted = wanted_key(entry);
        let unique = Key::new(
            &entry.namespace,
            &stored.unique(&entry.wanted_name, entry.host()),
        );
        let has_it = stored
            .entries
            .get(&wanted)
            .is_some_and(|old| old.spec.host() == entry.host());
        // In a tie only the endpoint that has the name keeps it, so that their order decides nothing.
        let is_free = names::is_subdomain(&wanted.name)
            && (requests.get(&wanted) == Some(&1) || has_it)
            && !stored.entries.contains_key(&unique)
            && !stored
                .context
                .is_taken(kind::SERVICE_ENTRY, &wanted.namespace, &wanted.name)
            && !is_orphan_of_another(&wanted, stored)?;
        Ok(if is_free { wanted } else { unique })
    };
    entries.iter().map(key).collect()
}

/// Whether the entry is an orphan that was made for another import. An orphan in its import's namespace names no owner,
/// so the engine would let any import adopt it.
fn is_orphan_of_another(
    entry: &Key,
    Stored {
        context, entries, ..
    }: &Stored<'_, '_>,
) -> Result<bool, Problem> {
    if entries.contains_key(entry) {
        return Ok(false);
    }
    let orphan = context
        .get(&own_entries().metadata(), &entry.namespace, &entry.name)?
        .filter(|it| it.meta.owner_key().is_none());
    Ok(orphan
        .and_then(|it| naming::import_of(&it.meta))
        .is_some_and(|import| import != context.resource().key))
}
