//! Sorts objects into groups that are alike, so that a plan can read one of each group in place of them all.
//!
//! An object's shape is the sum of the hashes of its own part and of the parts of what is attached to it. A change
//! subtracts one part and adds another, so it costs the same however many objects there are.

use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::index::{Term, function_id, hash};
use super::source::{Cached, Source};
use super::store::StoreId;
use crate::k8s::{Id, Key, Metadata, Object, Problem, Watch};

/// Says when two objects of a source are alike. Like a source it is a description, so equal groupings share their
/// groups. Read it with [`Context::groups`](crate::Context::groups).
pub struct Grouping<T> {
    pub(crate) id: Term,
    /// The first is that of the members.
    pub(crate) facets: Vec<Facet>,
    view: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned + 'static> Grouping<T> {
    /// Objects are alike if `shape` gives equal values for them. It captures nothing, and is given `setting` instead.
    /// Another setting makes other groups, which takes a look at every object.
    pub fn new<S, K, F>(source: &Source<T>, setting: S, shape: F) -> Self
    where
        S: Hash + Send + 'static,
        K: Hash,
        F: Fn(&Cached<T>, &S) -> K + Send + 'static,
    {
        let id = hash((Facet::id::<T, F>(source), &setting));
        let part = move |object: &Cached<T>| {
            Some(Part {
                member: object.meta.key.clone(),
                hash: hash(shape(object, &setting)),
                age: Some(Age(object.meta.created())),
            })
        };
        Self {
            id,
            facets: vec![Facet::new(source, part)],
            view: PhantomData,
        }
    }

    /// Also asks that what is attached to two objects is alike, as the pods on two nodes may be. For an object of
    /// `source`, `attach` gives the key of the object that it is attached to, if any, and its own shape.
    pub fn with<U, K, F>(mut self, source: &Source<U>, attach: F) -> Self
    where
        U: DeserializeOwned + 'static,
        K: Hash,
        F: Fn(&Cached<U>) -> Option<(Key, K)> + Send + 'static,
    {
        self.id = hash((self.id, Facet::id::<U, F>(source)));
        let part = move |object: &Cached<U>| {
            let (member, shape) = attach(object)?;
            Some(Part {
                member,
                hash: hash(shape),
                age: None,
            })
        };
        self.facets.push(Facet::new(source, part));
        self
    }
}

/// Objects that are alike. [`Context::members`](crate::Context::members) reads them.
pub struct Group<T> {
    pub size: usize,
    /// Of several that are equally old, the first by name.
    pub oldest: Arc<Object>,
    pub(crate) grouping: Term,
    pub(crate) shape: u64,
    pub(super) view: PhantomData<fn() -> T>,
}

type PartOf = Box<dyn Fn(&Arc<Object>) -> Result<Option<Part>, Problem> + Send>;

/// What the objects of one source add to the shapes.
pub(crate) struct Facet {
    pub watch: Watch,
    pub reads_view: bool,
    part_of: PartOf,
}

impl Facet {
    fn new<T: DeserializeOwned + 'static>(
        source: &Source<T>,
        part_of: impl Fn(&Cached<T>) -> Option<Part> + Send + 'static,
    ) -> Self {
        let skips_unreadable = source.skips_unreadable;
        Self {
            watch: source.watch.clone(),
            reads_view: !Metadata::is::<T>(),
            part_of: Box::new(move |object| match Cached::decode(object.clone()) {
                Ok(object) => Ok(part_of(&object)),
                Err(_) if skips_unreadable => Ok(None),
                Err(problem) => Err(problem),
            }),
        }
    }

    fn id<T, F: 'static>(source: &Source<T>) -> (TypeId, &Watch, bool) {
        (function_id::<F>(), &source.watch, source.skips_unreadable)
    }
}

/// What one object adds to the shape of a member.
#[derive(PartialEq)]
struct Part {
    member: Key,
    hash: u64,
    /// Only the member itself has one.
    age: Option<Age>,
}

/// The creation time, so the oldest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Age(Option<Timestamp>);

/// The sum of the parts for one key. Without an age there is no such member, and only what is attached to it.
#[derive(Clone, Copy, Default, PartialEq)]
struct Sum {
    shape: u64,
    age: Option<Age>,
}

/// The groups of one [`Grouping`].
pub(super) struct Groups {
    facets: Vec<(StoreId, Facet)>,
    sums: BTreeMap<Key, Sum>,
    sizes: BTreeMap<u64, usize>,
    by_name: BTreeSet<(u64, Key)>,
    by_age: BTreeSet<(u64, Age, Key)>,
    /// The objects that do not fit their view, and so might change any shape.
    unreadable: BTreeMap<Id, Problem>,
}

impl Groups {
    pub fn new(facets: Vec<(StoreId, Facet)>) -> Self {
        Self {
            facets,
            sums: BTreeMap::new(),
            sizes: BTreeMap::new(),
            by_name: BTreeSet::new(),
            by_age: BTreeSet::new(),
            unreadable: BTreeMap::new(),
        }
    }

    /// The store of the members.
    pub fn store(&self) -> &StoreId {
        &self.facets[0].0
    }

    pub fn check_readable(&self) -> Result<(), Problem> {
        self.unreadable.values().next().cloned().map_or(Ok(()), Err)
    }

    /// The shape, the size and the oldest member of each group, in the order of their first members' names.
    pub fn all(&self) -> Vec<(u64, usize, &Key)> {
        let describe = |(&shape, &size): (&u64, &usize)| {
            let mut from_oldest = self.by_age.range((shape, Age(None), Key::new("", ""))..);
            Some((shape, size, &from_oldest.next()?.2))
        };
        let mut all = Vec::from_iter(self.sizes.iter().filter_map(describe));
        all.sort_by_cached_key(|(shape, ..)| self.members(*shape).next());
        all
    }

    pub fn members(&self, shape: u64) -> impl Iterator<Item = &Key> {
        self.by_name
            .range((shape, Key::new("", ""))..)
            .take_while(move |(of, _)| *of == shape)
            .map(|(_, key)| key)
    }

    /// Follows a change to one object of `store`, and returns whether that changed a group.
    pub fn replace(
        &mut self,
        store: &StoreId,
        old: Option<&Arc<Object>>,
        new: Option<&Arc<Object>>,
    ) -> bool {
        let [before, after] = [old, new].map(|side| {
            let facets = self.facets.iter().filter(|(of, _)| of == store);
            let parts = facets.filter_map(|(_, facet)| (facet.part_of)(side?).transpose());
            parts.collect::<Result<Vec<Part>, Problem>>()
        });
        if before == after {
            return false;
        }
        match before {
            Ok(parts) => parts.into_iter().for_each(|part| self.subtract(part)),
            Err(_) => drop(old.and_then(|old| self.unreadable.remove(&old.id()))),
        }
        match after {
            Ok(parts) => parts.into_iter().for_each(|part| self.add(part)),
            Err(problem) => self.unreadable.extend(new.map(|new| (new.id(), problem))),
        }
        true
    }

    fn add(&mut self, part: Part) {
        let (key, sum) = self.take(part.member);
        let shape = sum.shape.wrapping_add(part.hash);
        let age = part.age.or(sum.age);
        self.put(key, Sum { shape, age });
    }

    fn subtract(&mut self, part: Part) {
        let (key, sum) = self.take(part.member);
        let shape = sum.shape.wrapping_sub(part.hash);
        let age = sum.age.filter(|_| part.age.is_none());
        self.put(key, Sum { shape, age });
    }

    /// Takes a member out of its group. The key that comes back shares its text with the member, if that came first.
    fn take(&mut self, key: Key) -> (Key, Sum) {
        let (key, sum) = (self.sums.remove_entry(&key)).unwrap_or((key, Sum::default()));
        if let Some(age) = sum.age {
            self.by_name.remove(&(sum.shape, key.clone()));
            self.by_age.remove(&(sum.shape, age, key.clone()));
            if let Some(size) = self.sizes.remove(&sum.shape).filter(|size| *size > 1) {
                self.sizes.insert(sum.shape, size - 1);
            }
        }
        (key, sum)
    }

    fn put(&mut self, key: Key, sum: Sum) {
        if let Some(age) = sum.age {
            self.by_name.insert((sum.shape, key.clone()));
            self.by_age.insert((sum.shape, age, key.clone()));
            *self.sizes.entry(sum.shape).or_default() += 1;
        }
        if sum != Sum::default() {
            self.sums.insert(key, sum);
        }
    }
}
