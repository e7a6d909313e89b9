//! Finds objects by what they say, so that a plan need not read a whole watch and be woken by all of it.

use std::collections::BTreeSet;

use crate::k8s::{Grouping, Key, Object, Watch, names};

/// Returns the terms by which an object can be found.
pub(crate) type Terms = fn(&Object) -> Vec<String>;

/// The hash of something that an object can be found by.
pub(super) type Term = u64;

#[derive(Default)]
pub(crate) struct Index {
    pub(super) terms: Option<Terms>,
    entries: BTreeSet<(Term, Key)>,
}

impl Index {
    pub(super) fn keys(&self, term: Term) -> impl Iterator<Item = &Key> {
        self.entries
            .range((term, Key::new("", ""))..)
            .take_while(move |(of, _)| *of == term)
            .map(|(_, key)| key)
    }

    /// Follows a change to one object, and returns the terms that it concerns.
    pub(super) fn replace(
        &mut self,
        watch: &Watch,
        old: Option<&Object>,
        new: Option<&Object>,
    ) -> BTreeSet<Term> {
        let [old, new] = [old, new].map(|side| {
            side.map(|object| self.entries_of(watch, object))
                .unwrap_or_default()
        });
        let concerned = old.iter().chain(&new).map(|(term, _)| *term).collect();
        for entry in &old {
            self.entries.remove(entry);
        }
        self.entries.extend(new);
        concerned
    }

    fn entries_of(&self, watch: &Watch, object: &Object) -> Vec<(Term, Key)> {
        let terms = self
            .terms
            .iter()
            .flat_map(|terms| terms(object))
            .map(|text| names::hash(&text));
        let group = group_of(watch, object).map(|group| group_term(object.namespace(), &group));
        terms
            .chain(group)
            .map(|term| (term, object.key.clone()))
            .collect()
    }
}

pub(super) fn group_term(namespace: &str, group: &str) -> Term {
    names::hash(&format!("{namespace}/{group}"))
}

fn group_of(watch: &Watch, object: &Object) -> Option<String> {
    match watch.grouping.as_ref()? {
        Grouping::Label(key) => object.label(key).map(Into::into),
        Grouping::Field(path) => path
            .split('.')
            .fold(&object.body(), |parent, step| &parent[step])
            .as_str()
            .map(Into::into),
    }
}
