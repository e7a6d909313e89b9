//! What we remember of all the children of one resource.

use super::child::ChildMemory;
use crate::cache::SharedCache;
use crate::k8s::Id;
use crate::planner::{LastWrite, LastWrites};

/// A sorted list, because for the usual few children a hash map would take twice the memory.
#[derive(Default)]
pub(crate) struct ChildMemories(Vec<(Id, ChildMemory)>);

impl ChildMemories {
    /// Collects what plans are told of the children's last writes.
    pub fn last_writes(&self, cache: &SharedCache) -> LastWrites {
        (self.0.iter())
            .filter_map(|(id, child)| Some((id, child.last_write()?)))
            .filter(|(id, last)| *last != LastWrite::Succeeded || cache.get(id).is_none())
            .map(|(id, last)| (id.clone(), last))
            .collect()
    }

    pub(super) fn ids(&self) -> Vec<Id> {
        self.0.iter().map(|(id, _)| id.clone()).collect()
    }

    /// Drops the memories that `keeps` rejects, and makes room for `total` in all.
    pub(super) fn retain(
        &mut self,
        total: usize,
        mut keeps: impl FnMut(&Id, &mut ChildMemory) -> bool,
    ) {
        self.0.retain_mut(|(id, memory)| keeps(id, memory));
        self.0.reserve_exact(total.saturating_sub(self.0.len()));
    }

    pub(super) fn take(&mut self, id: &Id) -> ChildMemory {
        self.position(id)
            .map(|index| std::mem::take(&mut self.0[index].1))
            .unwrap_or_default()
    }

    pub(super) fn put(&mut self, id: Id, memory: ChildMemory) {
        match self.position(&id) {
            Ok(index) => self.0[index] = (id, memory),
            Err(index) => self.0.insert(index, (id, memory)),
        }
    }

    fn position(&self, id: &Id) -> Result<usize, usize> {
        self.0.binary_search_by(|(known, _)| known.cmp(id))
    }
}

impl From<&LastWrites> for ChildMemories {
    fn from(last_writes: &LastWrites) -> Self {
        let in_order = last_writes.iter();
        Self(Vec::from_iter(
            in_order.map(|(id, last)| (id.clone(), ChildMemory::from(*last))),
        ))
    }
}
