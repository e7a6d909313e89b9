//! Which children name which resource as their controller.

use std::collections::BTreeMap;

use crate::k8s::Id;

/// It goes by the owner's name, so it also finds the children of one that is gone. Each owner has a sorted list, as a
/// set of pairs would take twice the memory.
#[derive(Default)]
pub(super) struct Ownership(BTreeMap<Id, Vec<Id>>);

impl Ownership {
    pub fn owners(&self) -> impl Iterator<Item = &Id> {
        self.0.keys()
    }

    pub fn children_of(&self, owner: &Id) -> &[Id] {
        self.0.get(owner).map_or(&[], Vec::as_slice)
    }

    pub fn insert(&mut self, owner: Id, child: Id) {
        let children = self.0.entry(owner).or_default();
        if let Err(position) = children.binary_search(&child) {
            children.reserve_exact(1);
            children.insert(position, child);
        }
    }

    pub fn remove(&mut self, owner: &Id, child: &Id) {
        let Some(children) = self.0.get_mut(owner) else {
            return;
        };
        if let Ok(position) = children.binary_search(child) {
            children.remove(position);
        }
        if children.is_empty() {
            self.0.remove(owner);
        }
    }
}

#[test]
fn an_owner_has_each_child_once_and_is_forgotten_with_its_last() {
    let [owner, a, b] = ["owner", "a", "b"].map(|name| Id {
        kind: crate::k8s::kind::SERVICE,
        key: crate::k8s::Key::new("ns", name),
    });
    let mut ownership = Ownership::default();
    for child in [&b, &a, &b] {
        ownership.insert(owner.clone(), child.clone());
    }
    ownership.remove(&owner, &owner);
    assert_eq!(ownership.children_of(&owner), [a.clone(), b.clone()]);
    ownership.remove(&owner, &a);
    ownership.remove(&owner, &b);
    assert_eq!(ownership.owners().count(), 0);
}
