//! Lets an instance that has a selector hold only its share of the children.
//!
//! Children carry no label of their shard, so the watches show those of all instances. Of another instance's child only
//! the name is kept. If its owner comes to be ours, the child is read before that owner's first plan.

use super::store::{StoreId, SyncState};
use super::stores::Cache;
use crate::k8s::{Id, Object};

impl Cache {
    fn is_sharded(&self, id: &StoreId) -> bool {
        let store = self.stores.get(id);
        self.scope.is_shard && store.is_some_and(|store| store.watch.is_read_by_owner_only)
    }

    /// Whether the list of a store has to wait. Before the resources are known, every child would seem to be another's.
    pub fn awaits_resources(&self, id: &StoreId) -> bool {
        let mut planned = self.planned.iter().filter_map(|kind| self.managed(kind));
        self.is_sharded(id) && planned.any(|it| *it.state(|_| true) == SyncState::Starting)
    }

    /// The owner of `child`, if another instance serves it. A child in another namespace always counts as ours, as
    /// someone must sweep it up if its owner has gone.
    pub(super) fn owner_in_other_shard(&self, id: &StoreId, child: &Object) -> Option<Id> {
        if !self.is_sharded(id) || child.has_remote_owner() {
            return None;
        }
        self.owner_of(child)
            .filter(|owner| self.get(owner).is_none())
    }

    /// The children that were set aside before `resource` came to be ours.
    pub fn set_aside_for(&self, resource: &Id) -> Vec<Id> {
        let mut children = Vec::new();
        for store in self.stores.values() {
            children.extend(store.set_aside.children_of(resource).map(|key| Id {
                kind: store.watch.kind,
                key: key.clone(),
            }));
        }
        children
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::{Scope, Source};
    use crate::k8s::kind::{CONFIG_MAP, POD};
    use crate::k8s::{Key, Metadata, Watch};

    const CHILDREN: StoreId = StoreId::Managed(CONFIG_MAP);

    fn put_owner(cache: &mut Cache, name: &str) {
        let metadata = json!({"namespace": "ns", "name": name, "resourceVersion": "1"});
        cache.put(&StoreId::Managed(POD), json!({"metadata": metadata}));
    }

    fn put_child(cache: &mut Cache, name: &str) {
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "controller": true});
        let metadata = json!({"namespace": "ns", "name": name, "resourceVersion": "2", "ownerReferences": [owner]});
        cache.put(&CHILDREN, json!({"metadata": metadata}));
    }

    #[test]
    fn only_own_children_are_held_and_a_new_resource_recalls_those_that_still_exist() {
        let scope = Scope {
            is_shard: true,
            ..Scope::default()
        };
        let mut cache = Cache::new("test", scope);
        cache.declare_planned(&Watch::whole(POD));
        cache.declare(
            &Source::<Metadata>::children(CONFIG_MAP)
                .read_by_owner_only()
                .watch,
        );
        assert!(cache.awaits_resources(&CHILDREN));
        put_owner(&mut cache, "own");
        put_child(&mut cache, "vanished");
        cache.begin_list(&CHILDREN, "");
        for name in ["own", "moving", "deleted"] {
            put_child(&mut cache, name);
        }
        cache.end_list(&CHILDREN, "", 2);
        cache.remove(&CHILDREN, &Key::new("ns", "deleted"), 3);
        let held = cache.stores[&CHILDREN].objects.keys();
        assert_eq!(Vec::from_iter(held), [&Key::new("ns", "own")]);

        for name in ["moving", "deleted", "vanished"] {
            put_owner(&mut cache, name);
        }
        let to_read = |cache: &Cache| {
            let children = cache.resources().flat_map(|it| cache.set_aside_for(&it));
            Vec::from_iter(children.map(|child| child.to_string()))
        };
        assert_eq!(to_read(&cache), ["ConfigMap ns/moving"]);
        put_child(&mut cache, "moving");
        assert!(to_read(&cache).is_empty());
    }
}
