//! Finds objects by what they say, so that a plan need not read a whole watch and be woken by all of it.

use std::any::TypeId;
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::source::Cached;
use crate::k8s::{Key, Object};

/// The hash of an indexer and one of the values that it gives.
pub(crate) type Term = u64;

type Terms = Box<dyn Fn(&Arc<Object>) -> Vec<Term> + Send>;

/// A function that gives the values by which an object can be found. It is known by its type.
pub(crate) struct Indexer {
    id: TypeId,
    terms: Terms,
}

impl Indexer {
    pub fn new<T, K, F>(values: F) -> Self
    where
        T: DeserializeOwned + 'static,
        K: Hash,
        F: Fn(&Cached<T>) -> Vec<K> + Send + 'static,
    {
        let id = function_id::<F>();
        let terms = move |object: &Arc<Object>| match Cached::decode(object.clone()) {
            Ok(object) => Vec::from_iter(values(&object).iter().map(|it| term(id, Some(it)))),
            Err(_) => vec![term(id, None::<&()>)],
        };
        Self {
            id,
            terms: Box::new(terms),
        }
    }

    pub fn term(&self, value: &impl Hash) -> Term {
        term(self.id, Some(value))
    }

    /// The term of the objects that do not fit the view, and so might have any value.
    pub fn unreadable(&self) -> Term {
        term(self.id, None::<&()>)
    }

    /// The term that a change concerns if it brings the first object with some value, or takes the last.
    pub fn values(&self) -> Term {
        hash(self.id)
    }
}

/// Tells one function from another, so that the cache can keep what it has made of the objects.
pub(super) fn function_id<F: 'static>() -> TypeId {
    const {
        assert!(
            size_of::<F>() == 0,
            "the cache knows it by its type, so it must be a function or a closure that captures nothing"
        );
    }
    TypeId::of::<F>()
}

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn term(indexer: TypeId, value: Option<&impl Hash>) -> Term {
    hash((indexer, value))
}

/// The entries of all the indexers that plans have used on one store.
#[derive(Default)]
pub(crate) struct Index(Vec<Entries>);

impl Index {
    /// The entries of `indexer`. If it is not known yet, they are made from `objects`.
    pub(super) fn of<'a>(
        &mut self,
        indexer: Indexer,
        objects: impl Iterator<Item = &'a Arc<Object>>,
    ) -> &Entries {
        let known = self.0.iter().position(|it| it.indexer.id == indexer.id);
        let position = known.unwrap_or_else(|| {
            let entries_of = |object: &'a Arc<Object>| {
                let terms = (indexer.terms)(object).into_iter();
                terms.map(|term| (term, object.key.clone()))
            };
            let entries = objects.flat_map(entries_of).collect();
            self.0.push(Entries { indexer, entries });
            self.0.len() - 1
        });
        &self.0[position]
    }

    /// Follows a change to one object, and returns the terms that it concerns.
    pub(super) fn replace(
        &mut self,
        old: Option<&Arc<Object>>,
        new: Option<&Arc<Object>>,
    ) -> BTreeSet<Term> {
        let indexes = self.0.iter_mut();
        indexes.flat_map(|it| it.replace(old, new)).collect()
    }
}

/// The entries of one indexer.
pub(super) struct Entries {
    indexer: Indexer,
    entries: BTreeSet<(Term, Key)>,
}

impl Entries {
    pub fn keys(&self, term: Term) -> impl Iterator<Item = &Key> {
        self.starting_at(term)
            .take_while(move |(of, _)| *of == term)
            .map(|(_, key)| key)
    }

    /// The first key of each term.
    pub fn first_keys(&self) -> impl Iterator<Item = &Key> {
        let next = |(term, _): &&(Term, Key)| self.starting_at(term.checked_add(1)?).next();
        std::iter::successors(self.entries.first(), next).map(|(_, key)| key)
    }

    fn starting_at(&self, term: Term) -> impl Iterator<Item = &(Term, Key)> {
        self.entries.range((term, Key::new("", ""))..)
    }

    fn replace(&mut self, old: Option<&Arc<Object>>, new: Option<&Arc<Object>>) -> Vec<Term> {
        let [before, after] =
            [old, new].map(|side| side.map(&self.indexer.terms).unwrap_or_default());
        let Some(object) = new.or(old).filter(|_| before != after) else {
            return after;
        };
        let mut concerned = [before.as_slice(), &after].concat();
        let in_use = |index: &Self| {
            let is_in_use = |term: &Term| index.keys(*term).next().is_some();
            Vec::from_iter(concerned.iter().map(is_in_use))
        };
        let were_in_use = in_use(self);
        for term in before {
            self.entries.remove(&(term, object.key.clone()));
        }
        let entries = after.into_iter().map(|term| (term, object.key.clone()));
        self.entries.extend(entries);
        if in_use(self) != were_in_use {
            concerned.push(self.indexer.values());
        }
        concerned
    }
}
