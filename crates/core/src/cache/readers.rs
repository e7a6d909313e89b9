//! Who read what in their last pass, so that a change wakes exactly those resources.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::index::{Term, hash};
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

#[derive(Default)]
pub(crate) struct Readers {
    /// No entry has `None`, which sorts first and so starts a range.
    by_interest: BTreeSet<(Digest, Option<Id>)>,
    /// What each reader read in its last whole pass.
    last_pass: BTreeMap<Id, Box<[Digest]>>,
    /// What the readers that are in a pass have read so far.
    this_pass: BTreeMap<Id, BTreeSet<Digest>>,
}

impl Readers {
    pub fn add(&mut self, reader: &Id, interest: Interest) {
        let (digest, read) = (hash(interest), self.this_pass.entry(reader.clone()));
        if read.or_default().insert(digest) {
            self.by_interest.insert((digest, Some(reader.clone())));
        }
    }

    pub fn of(&self, interest: &Interest) -> impl Iterator<Item = &Id> + use<'_> {
        let digest = hash(interest);
        self.by_interest
            .range((digest, None)..)
            .take_while(move |(of, _)| *of == digest)
            .filter_map(|(_, reader)| reader.as_ref())
    }

    /// Forgets what `reader` did not read in the pass that has just ended.
    pub fn end_pass(&mut self, reader: &Id) {
        let read = self.this_pass.remove(reader).unwrap_or_default();
        let earlier = self.last_pass.remove(reader).unwrap_or_default();
        for digest in earlier.into_iter().filter(|it| !read.contains(it)) {
            self.by_interest.remove(&(digest, Some(reader.clone())));
        }
        if !read.is_empty() {
            let read = read.into_iter().collect();
            self.last_pass.insert(reader.clone(), read);
        }
    }
}

#[test]
fn an_interest_lasts_until_the_end_of_a_pass_that_does_not_repeat_it() {
    let mut readers = Readers::default();
    let reader = Id {
        kind: crate::k8s::kind::NODE,
        key: Key::new("", "reader"),
    };
    let interest = |name: &str| Interest::ExportsIn(name.into());
    let woken_by =
        |readers: &Readers| ["a", "b", "c"].map(|name| readers.of(&interest(name)).count());
    readers.add(&reader, interest("a"));
    readers.add(&reader, interest("b"));
    readers.end_pass(&reader);
    readers.add(&reader, interest("b"));
    readers.add(&reader, interest("c"));
    assert_eq!(woken_by(&readers), [1, 1, 1]);
    readers.end_pass(&reader);
    assert_eq!(woken_by(&readers), [0, 1, 1]);
    readers.end_pass(&reader);
    assert!(readers.by_interest.is_empty() && readers.last_pass.is_empty());
}
