//! Who read what in their last pass, so that a change wakes exactly those resources.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::index::Term;
use super::store::StoreId;
use crate::k8s::{Id, Key};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Interest {
    /// The reader needs the store to go on running, and no change wakes it.
    Store(StoreId),
    /// The reader cannot be planned until the store is available.
    Waiting(StoreId),
    /// The reader read every object, and ignores their status.
    Specs(StoreId),
    Everything(StoreId),
    One(StoreId, Key),
    Term(StoreId, Term),
    /// The reader read the cluster set's exports of one service, with their Services.
    Exports(Key),
    /// The same for all services of a namespace.
    ExportsIn(Arc<str>),
    /// The reader read the cluster set's EndpointSlices of one service.
    Slices(Key),
}

/// An interest is remembered by its hash. Two that collide cost a needless pass, and nothing else.
type Digest = u64;

impl Interest {
    fn digest(&self) -> Digest {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }
}

#[derive(Default)]
pub(crate) struct Readers {
    /// No entry has `None`, which sorts first and so starts a range.
    by_interest: BTreeSet<(Digest, Option<Id>)>,
    /// Each reader's interests, each with a flag that is set once the current pass has repeated the read.
    by_reader: BTreeMap<(Id, Digest), bool>,
}

impl Readers {
    pub fn add(&mut self, reader: &Id, interest: Interest) {
        let digest = interest.digest();
        let known = self.by_reader.insert((reader.clone(), digest), true);
        if known.is_none() {
            self.by_interest.insert((digest, Some(reader.clone())));
        }
    }

    pub fn of(&self, interest: &Interest) -> impl Iterator<Item = &Id> + use<'_> {
        let digest = interest.digest();
        self.by_interest
            .range((digest, None)..)
            .take_while(move |(of, _)| *of == digest)
            .filter_map(|(_, reader)| reader.as_ref())
    }

    /// Forgets what `reader` did not read in the pass that has just ended.
    pub fn end_pass(&mut self, reader: &Id) {
        let all = (reader.clone(), Digest::MIN)..=(reader.clone(), Digest::MAX);
        let unread = self
            .by_reader
            .extract_if(all, |_, renewed| !std::mem::take(renewed));
        for ((reader, digest), _) in unread {
            self.by_interest.remove(&(digest, Some(reader)));
        }
    }
}
