//! Edits of objects that are not children. Each object gets one, however many rounds and planners have a part in it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::k8s::shapes::json::patch_between;
use crate::k8s::{Id, Object};

pub(crate) struct Edit {
    pub id: Id,
    pub before: Value,
    pub patch: Value,
}

/// The edits by their object, each with the resource whose plan first edited it.
#[derive(Default)]
pub(super) struct Edits(BTreeMap<Id, (Id, Edit)>);

impl Edits {
    /// `object` is as the plan saw it: after the earlier patches, and perhaps with fields that their plans did not see.
    pub fn add(&mut self, editor: &Id, object: &Object, patch: &Value) {
        let first = || {
            (
                editor.clone(),
                Edit {
                    id: object.id(),
                    before: json!({}),
                    patch: json!({}),
                },
            )
        };
        let (_, edit) = self.0.entry(object.id()).or_insert_with(first);
        let undo = patch_between(&patched(edit.before.clone(), [&edit.patch]), &edit.before);
        edit.before = patched(object.to_value(), [&undo, &edit.before]);
        edit.patch = patch_between(
            &edit.before,
            &patched(edit.before.clone(), [&edit.patch, patch]),
        );
    }

    /// Groups the edits by resource, without those that a later round took back.
    pub fn by_editor(self) -> BTreeMap<Id, Vec<Edit>> {
        let mut edits = BTreeMap::<Id, Vec<Edit>>::new();
        for (editor, edit) in self
            .0
            .into_values()
            .filter(|(_, edit)| edit.patch != json!({}))
        {
            edits.entry(editor).or_default().push(edit);
        }
        edits
    }
}

fn patched<const N: usize>(mut object: Value, patches: [&Value; N]) -> Value {
    patches
        .into_iter()
        .for_each(|patch| json_patch::merge(&mut object, patch));
    object
}
