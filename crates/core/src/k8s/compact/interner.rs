//! One copy of each value that many objects have, such as a namespace, an owner, or a set of labels.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use arcstr::ArcStr;

use super::body::Body;
use super::pairs::{Layout, Pairs};
use crate::k8s::identity::{Key, NamespacedName, Owner};
use crate::k8s::managed::Managed;

/// Longer texts are seldom equal to another, and would be held for a while after their last use.
const MAX_SHARED_VALUES: usize = 256;
const MAX_SHARED_SKELETON: usize = 16 << 10;

/// The parts of objects that one cache has in common.
#[derive(Default)]
pub(crate) struct Interner {
    names: Interned<Arc<str>>,
    values: Interned<ArcStr>,
    skeletons: Interned<ArcStr>,
    keys: Interned<Arc<NamespacedName>>,
    owners: Interned<Arc<Owner>>,
    layouts: Interned<Arc<Layout>>,
    pub finalizers: Interned<Arc<Vec<String>>>,
    pub managed: Interned<Arc<Managed>>,
}

impl Interner {
    pub fn intern_key(&mut self, Key(key): &mut Key) {
        self.names.intern(&mut Arc::make_mut(key).namespace);
        self.keys.intern(key);
    }

    pub fn intern_owner(&mut self, owner: &mut Arc<Owner>) {
        let Owner {
            group, kind, key, ..
        } = Arc::make_mut(owner);
        self.names.intern(group);
        self.names.intern(kind);
        self.intern_key(key);
        self.owners.intern(owner);
    }

    pub fn intern_labels(&mut self, labels: &mut Pairs) {
        self.layouts.intern(&mut labels.layout);
        self.intern_values(&mut labels.values);
    }

    /// The annotations of a child have its hash, so only their keys can be shared.
    pub fn intern_annotations(&mut self, annotations: &mut Pairs) {
        self.layouts.intern(&mut annotations.layout);
    }

    pub fn intern_body(&mut self, body: &mut Body) {
        if body.skeleton.len() <= MAX_SHARED_SKELETON {
            self.skeletons.intern(&mut body.skeleton);
        }
        self.intern_values(&mut body.strings);
    }

    fn intern_values(&mut self, values: &mut ArcStr) {
        if values.len() <= MAX_SHARED_VALUES {
            self.values.intern(values);
        }
    }
}

/// A pointer that counts its copies, and compares by what it points to.
pub(crate) trait Counted: Clone + Eq + Hash {
    fn has_copies(&self) -> bool;
}

impl<T: ?Sized + Eq + Hash> Counted for Arc<T> {
    fn has_copies(&self) -> bool {
        Self::strong_count(self) > 1
    }
}

impl Counted for ArcStr {
    fn has_copies(&self) -> bool {
        Self::strong_count(self) > Some(1)
    }
}

/// The shared values of one type.
pub(crate) struct Interned<T> {
    known: HashSet<T>,
    added_since_sweep: usize,
}

impl<T> Default for Interned<T> {
    fn default() -> Self {
        Self {
            known: HashSet::new(),
            added_since_sweep: 0,
        }
    }
}

impl<T: Counted> Interned<T> {
    /// Replaces `value` with the shared copy, or makes it that copy.
    pub fn intern(&mut self, value: &mut T) {
        if let Some(known) = self.known.get(value) {
            *value = known.clone();
            return;
        }
        // So at most an eighth is unused, and each new value pays for a look at eight old ones.
        self.added_since_sweep += 1;
        if self.added_since_sweep > self.known.len() / 8 {
            self.known.retain(T::has_copies);
            self.added_since_sweep = 0;
        }
        self.known.insert(value.clone());
    }
}

#[test]
fn a_value_is_shared_while_it_is_used_and_then_let_go() {
    let mut texts = Interned::<ArcStr>::default();
    let [mut first, mut second] = ["kept"; 2].map(ArcStr::from);
    texts.intern(&mut first);
    (0..1000).for_each(|passing| texts.intern(&mut passing.to_string().into()));
    texts.intern(&mut second);
    assert!(ArcStr::ptr_eq(&first, &second) && texts.known.len() < 4);
}
