//! The one place that adds finalizers to a resource and removes them.

use serde_json::{Value, json};

use crate::k8s::Object;

/// Which finalizers a resource should have and lack. Those that are not named stay as they are.
#[derive(Clone, Debug, Default)]
pub(crate) struct Finalizers(Vec<(&'static str, bool)>);

impl Finalizers {
    pub fn one(name: &'static str, held: bool) -> Self {
        Self(vec![(name, held)])
    }

    pub fn set(&mut self, name: &'static str, held: bool) {
        self.0.retain(|(other, _)| *other != name);
        self.0.push((name, held));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the merge patch that makes `resource` agree, unless it does already. Nothing is added during a
    /// deletion, as the API server would refuse the whole patch.
    pub fn patch_for(&self, resource: &Object) -> Option<Value> {
        let stored = || resource.finalizers();
        let kept = stored().filter(|name| !self.0.contains(&(name, false)));
        let added = self
            .0
            .iter()
            .filter(|(name, held)| *held && !resource.deleting && !resource.has_finalizer(name));
        let wanted: Vec<&str> = kept.chain(added.map(|(name, _)| *name)).collect();
        (!stored().eq(wanted.iter().copied())).then(|| json!({"metadata": {"finalizers": wanted}}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::kind;

    fn patched(metadata: Value, changes: &[(&'static str, bool)]) -> Option<Value> {
        let resource = Object::from_metadata(kind::POD, json!({"metadata": metadata}));
        let mut finalizers = Finalizers::default();
        for (name, held) in changes {
            finalizers.set(name, *held);
        }
        let mut patch = finalizers.patch_for(&resource)?;
        Some(patch["metadata"]["finalizers"].take())
    }

    #[test]
    fn other_finalizers_keep_their_order_and_the_last_setting_of_a_name_wins() {
        let stored = json!({"finalizers": ["a", "old", "b"]});
        let changes = [("old", true), ("new", true), ("old", false)];
        assert_eq!(patched(stored, &changes), Some(json!(["a", "b", "new"])));
    }

    #[test]
    fn a_resource_that_agrees_is_not_patched() {
        let stored = json!({"finalizers": ["a", "b"]});
        assert_eq!(patched(stored, &[("a", true), ("c", false)]), None);
    }

    #[test]
    fn nothing_is_added_during_a_deletion() {
        let stored = json!({"finalizers": ["old"], "deletionTimestamp": "2026-01-01T00:00:00Z"});
        let changes = [("new", true), ("old", false)];
        assert_eq!(patched(stored, &changes), Some(json!([])));
    }
}
