//! One copy of each value that many objects have, such as a namespace, an owner, or a set of labels.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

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
    texts: Interned<str>,
    skeletons: Interned<str>,
    keys: Interned<NamespacedName>,
    owners: Interned<Owner>,
    layouts: Interned<Layout>,
    pub managed: Interned<Managed>,
}

impl Interner {
    pub fn intern_key(&mut self, Key(key): &mut Key) {
        self.texts.intern(&mut Arc::make_mut(key).namespace);
        self.keys.intern(key);
    }

    pub fn intern_owner(&mut self, owner: &mut Arc<Owner>) {
        let Owner {
            group, kind, key, ..
        } = Arc::make_mut(owner);
        self.texts.intern(group);
        self.texts.intern(kind);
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

    fn intern_values(&mut self, values: &mut Arc<str>) {
        if values.len() <= MAX_SHARED_VALUES {
            self.texts.intern(values);
        }
    }
}

/// The shared values of one type.
pub(crate) struct Interned<T: ?Sized> {
    known: HashSet<Arc<T>>,
    added_since_sweep: usize,
}

impl<T: ?Sized> Default for Interned<T> {
    fn default() -> Self {
        Self {
            known: HashSet::new(),
            added_since_sweep: 0,
        }
    }
}

impl<T: ?Sized + Eq + Hash> Interned<T> {
    /// Replaces `value` with the shared copy, or makes it that copy.
    pub fn intern(&mut self, value: &mut Arc<T>) {
        if let Some(known) = self.known.get(&**value) {
            *value = known.clone();
            return;
        }
        // So at most an eighth is unused, and each new value pays for a look at eight old ones.
        self.added_since_sweep += 1;
        if self.added_since_sweep > self.known.len() / 8 {
            self.known.retain(|known| Arc::strong_count(known) > 1);
            self.added_since_sweep = 0;
        }
        self.known.insert(value.clone());
    }
}

#[test]
fn a_value_is_shared_while_it_is_used_and_then_let_go() {
    let mut texts = Interned::<str>::default();
    let [mut first, mut second] = ["kept"; 2].map(Arc::from);
    texts.intern(&mut first);
    (0..1000).for_each(|passing| texts.intern(&mut passing.to_string().into()));
    texts.intern(&mut second);
    assert!(Arc::ptr_eq(&first, &second) && texts.known.len() < 4);
}
