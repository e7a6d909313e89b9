//! One copy of each text that many objects have, such as a namespace, an owner's UID, or a set of applied fields.

use std::collections::HashSet;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Interner(HashSet<Arc<str>>);

impl Interner {
    pub fn intern(&mut self, text: &mut Arc<str>) {
        if let Some(known) = self.0.get(text) {
            *text = known.clone();
            return;
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|known| Arc::strong_count(known) > 1);
        }
        self.0.insert(text.clone());
    }
}

#[test]
fn a_text_is_shared_while_it_is_used_and_then_let_go() {
    let (mut interner, [mut first, mut second]) = (Interner::default(), ["kept"; 2].map(Arc::from));
    interner.intern(&mut first);
    (0..1000).for_each(|passing| interner.intern(&mut passing.to_string().into()));
    interner.intern(&mut second);
    assert!(Arc::ptr_eq(&first, &second) && interner.0.len() < 20);
}
