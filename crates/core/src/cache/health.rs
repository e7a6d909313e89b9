//! Whether the watches behind a cache work, for `/readyz`, the metrics and `diff`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::store::SyncState;
use super::stores::Cache;
use crate::k8s::Watch;

/// Whether the controller can be ready while `watch` fails. Other projects' custom kinds are always optional.
pub(crate) fn is_optional(cache: &Cache, watch: &Watch) -> bool {
    let managed = cache.managed(watch.kind);
    watch.is_optional
        || managed.is_some_and(|store| store.watch.is_optional)
        || (watch.kind.custom && !cache.planned.contains(&watch.kind))
}

/// Lists why the controller as a whole cannot work. With `needs_crd`, one of its own CRDs must be installed.
pub(crate) fn obstacles(cache: &Cache, needs_crd: bool) -> Vec<String> {
    let lacks_crd = needs_crd
        && cache
            .planned
            .iter()
            .filter(|kind| kind.custom)
            .all(|kind| cache.is_absent(kind));
    let mut obstacles: Vec<String> = (cache.stores.values())
        .filter_map(|store| {
            let kind = store.watch.kind;
            match store.state(|_| true) {
                SyncState::Interrupted(problem)
                    if store.informers.values().any(|informer| informer.is_silent) =>
                {
                    Some(problem.message.clone())
                }
                _ if !store.is_declared => None,
                SyncState::Starting => Some(format!("{} are not synced yet", kind.resource_name())),
                _ if is_optional(cache, &store.watch) => None,
                SyncState::Interrupted(problem)
                | SyncState::Failed(problem)
                | SyncState::Forbidden(problem) => Some(problem.message.clone()),
                SyncState::Absent if lacks_crd => {
                    Some(format!("the CRD {} is not installed", kind.resource_name()))
                }
                _ => None,
            }
        })
        .collect();
    obstacles.extend(own_exports_obstacle(cache));
    obstacles.sort();
    obstacles.dedup();
    obstacles
}

/// Of a cluster set's members only this cluster counts, as the controller must go on working without a peer.
fn own_exports_obstacle(cache: &Cache) -> Option<String> {
    let members = cache.members.as_ref()?;
    let outage = members.by_name.get(&members.spec.local)?.member.outage?;
    let cause = outage.cause.unwrap_or("they are being listed");
    Some(format!("cannot read this cluster's exports: {cause}"))
}

/// For each kind that is watched, the longest that one of its watches has shown no sign of life.
pub(crate) fn silences(cache: &Cache) -> BTreeMap<&'static str, Duration> {
    let mut silences = BTreeMap::new();
    for store in cache.stores.values() {
        for contact in store
            .informers
            .values()
            .filter_map(|informer| informer.last_contact)
        {
            let longest: &mut Duration = silences.entry(store.watch.kind.label).or_default();
            *longest = contact.elapsed().max(*longest);
        }
    }
    silences
}
