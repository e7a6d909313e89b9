//! The names of the children that a store does not keep, because another instance serves their owner.

use std::collections::{BTreeMap, BTreeSet};

use crate::k8s::{Id, Key};

#[derive(Default)]
pub(super) struct SetAside {
    owners: BTreeMap<Key, Id>,
    by_owner: BTreeSet<(Id, Key)>,
}

impl SetAside {
    pub fn insert(&mut self, child: Key, owner: Id) {
        self.remove(&child);
        self.by_owner.insert((owner.clone(), child.clone()));
        self.owners.insert(child, owner);
    }

    pub fn remove(&mut self, child: &Key) {
        if let Some((child, owner)) = self.owners.remove_entry(child) {
            self.by_owner.remove(&(owner, child));
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.owners.keys()
    }

    pub fn children_of<'a>(&'a self, owner: &'a Id) -> impl Iterator<Item = &'a Key> {
        self.by_owner
            .range((owner.clone(), Key::new("", ""))..)
            .take_while(move |(of, _)| of == owner)
            .map(|(_, child)| child)
    }
}
