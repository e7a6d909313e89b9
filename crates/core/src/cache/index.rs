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
        const {
            assert!(
                size_of::<F>() == 0,
                "an indexer is known by its type, so it must be a function or a closure that captures nothing"
            );
        }
        let id = TypeId::of::<F>();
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
}

fn term(indexer: TypeId, value: Option<&impl Hash>) -> Term {
    let mut hasher = DefaultHasher::new();
    (indexer, value).hash(&mut hasher);
    hasher.finish()
}

/// The entries of all the indexers that plans have used on one store.
#[derive(Default)]
pub(crate) struct Index {
    indexers: Vec<Indexer>,
    entries: BTreeSet<(Term, Key)>,
}

impl Index {
    /// Indexes `objects`, unless this indexer is known already.
    pub(super) fn add<'a>(
        &mut self,
        indexer: Indexer,
        objects: impl Iterator<Item = &'a Arc<Object>>,
    ) {
        if self.indexers.iter().all(|known| known.id != indexer.id) {
            self.entries
                .extend(objects.flat_map(|object| entries(&indexer, object)));
            self.indexers.push(indexer);
        }
    }

    pub(super) fn keys(&self, term: Term) -> impl Iterator<Item = &Key> {
        self.entries
            .range((term, Key::new("", ""))..)
            .take_while(move |(of, _)| *of == term)
            .map(|(_, key)| key)
    }

    /// Follows a change to one object, and returns the terms that it concerns.
    pub(super) fn replace(
        &mut self,
        old: Option<&Arc<Object>>,
        new: Option<&Arc<Object>>,
    ) -> BTreeSet<Term> {
        let [old, new] = [old, new].map(|side| {
            let of = |object| self.indexers.iter().flat_map(move |it| entries(it, object));
            Vec::from_iter(side.into_iter().flat_map(of))
        });
        let concerned = old.iter().chain(&new).map(|(term, _)| *term).collect();
        for entry in &old {
            self.entries.remove(entry);
        }
        self.entries.extend(new);
        concerned
    }
}

fn entries(indexer: &Indexer, object: &Arc<Object>) -> Vec<(Term, Key)> {
    (indexer.terms)(object)
        .into_iter()
        .map(|term| (term, object.key.clone()))
        .collect()
}
