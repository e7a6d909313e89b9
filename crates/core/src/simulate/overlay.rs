//! Puts into a cache what no watch has shown: objects from files, and the results of writes that were never made.

use std::sync::Arc;

use serde_json::Value;

use crate::cache::{Cache, StoreId, SyncState};
use crate::k8s::shapes::json::text;
use crate::k8s::{Key, Kind, Object, Owner, Watch};

/// The start of the UID that we make up for a resource which does not exist yet.
pub(crate) const PLACEHOLDER_UID: &str = "00000000-0000-0000-0000-";

pub(super) fn placeholder_uid(number: usize) -> String {
    format!("{PLACEHOLDER_UID}{number:012}")
}

/// Fills the declared stores from `objects`, and marks them as synced, or as absent if their kind is in `absent`.
pub(super) fn fill_declared(cache: &mut Cache, absent: &[&Kind], objects: &[&Value]) {
    for id in Vec::from_iter(cache.stores.keys().cloned()) {
        for object in objects {
            let is_of_kind =
                object["kind"] == id.kind().name && id.kind().reads(text(&object["apiVersion"]));
            if is_of_kind && belongs_in(&id, object) {
                cache.put(&id, (*object).clone());
            }
        }
        let state = if absent.contains(&id.kind()) {
            SyncState::Absent
        } else {
            SyncState::Synced
        };
        set_state(cache, &id, &state);
    }
}

/// A managed store also takes children that lack our label, as it does after a takeover.
fn belongs_in(id: &StoreId, object: &Value) -> bool {
    match id {
        StoreId::Managed(_) => true,
        StoreId::Input(watch) => watch.selects(object),
    }
}

/// The undeclared watches that plans have asked for, and that hold nothing yet.
pub(super) fn unfilled_watches(cache: &Cache) -> Vec<Arc<Watch>> {
    let starting = cache
        .stores
        .iter()
        .filter(|(_, store)| *store.state(|_| true) == SyncState::Starting);
    starting
        .filter(|(_, store)| !store.is_declared)
        .map(|(_, store)| store.watch.clone())
        .collect()
}

/// Fills an undeclared watch once. Of two objects with one name, the later counts.
pub(super) fn fill_on_demand(
    cache: &mut Cache,
    watch: &Arc<Watch>,
    objects: impl IntoIterator<Item = Value>,
    state: &SyncState,
) {
    let id = StoreId::Input(watch.clone());
    for (mut object, version) in objects.into_iter().zip(1_u64..) {
        object["metadata"]["resourceVersion"] = version.to_string().into();
        cache.put(&id, object);
    }
    set_state(cache, &id, state);
}

pub(super) fn set_state(cache: &mut Cache, id: &StoreId, state: &SyncState) {
    for informer in cache
        .stores
        .get_mut(id)
        .into_iter()
        .flat_map(|store| store.informers.values_mut())
    {
        informer.state = state.clone();
    }
}

/// Puts an object in each declared store that it belongs in. Returns it as the managed store holds it.
pub(super) fn put(cache: &mut Cache, kind: &'static Kind, object: Value) -> Option<Arc<Object>> {
    let inputs = cache.stores_of(kind, |id, store| {
        store.is_declared && matches!(id, StoreId::Input(_)) && belongs_in(id, &object)
    });
    for id in inputs {
        overwrite(cache, id, object.clone());
    }
    overwrite(cache, StoreId::Managed(kind), object)
}

/// Stores an object over whatever is in its place. If its CRD was absent, that now counts as installed.
fn overwrite(cache: &mut Cache, id: StoreId, mut object: Value) -> Option<Arc<Object>> {
    let store = cache.stores.get_mut(&id)?;
    for informer in store
        .informers
        .values_mut()
        .filter(|informer| informer.state == SyncState::Absent)
    {
        informer.state = SyncState::Synced;
    }
    let version = store
        .known_version(&Key::of(&object["metadata"]))
        .map_or(0, |version| version.saturating_add(1));
    object["metadata"]["resourceVersion"] = version.to_string().into();
    cache.put(&id, object)
}

/// Gives an orphan to `resource`.
pub(super) fn adopt(cache: &mut Cache, orphan: &Object, resource: &Object) {
    let owner = Owner {
        group: resource.kind.group.into(),
        kind: resource.kind.name.into(),
        key: resource.key.clone(),
        uid: resource.uid.clone(),
        remote: resource.is_remote_from(orphan.namespace()),
    };
    let mut adopted = orphan.clone();
    (adopted.owner, adopted.version) = (Some(Arc::new(owner)), orphan.version.saturating_add(1));
    cache.put_cached(&StoreId::Managed(orphan.kind), adopted);
}

/// Patches the object in every store. A plan that read it unchanged from another store would edit it again.
pub(super) fn patch(cache: &mut Cache, object: &Object, patch: &Value) {
    let stores = cache
        .stores
        .iter()
        .filter(|(_, store)| store.watch.kind == object.kind);
    let copies: Vec<_> = stores
        .filter_map(|(id, store)| Some((id.clone(), store.objects.get(&object.key)?.clone())))
        .collect();
    for (store, copy) in copies {
        let mut edited = copy.to_value();
        json_patch::merge(&mut edited, patch);
        edited["metadata"]["ownerReferences"] = copy.owner_references();
        edited["metadata"]["resourceVersion"] = copy.version.saturating_add(1).to_string().into();
        cache.put(&store, edited);
    }
}
