//! Sorts the results of dry runs by how much a reader has to care, and drops what is only noise.

use serde::Serialize;
use serde_json::{Value, json};

use crate::client::dry_run::Change;
use crate::k8s::shapes::json::fields;
use crate::k8s::{Id, kind, marks};
use crate::simulate::Edit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Action {
    Delete,
    Change,
    Create,
    /// A ConfigMap's files are written another way, and mean the same.
    Reformat,
    /// Only our own label and annotations change.
    Mark,
}

/// A change, without our own label and annotations.
pub(super) struct Shown {
    pub id: Id,
    pub action: Action,
    pub effect_on_pods: Option<&'static str>,
    pub caveat: Option<&'static str>,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

impl Shown {
    pub fn warnings(&self) -> impl Iterator<Item = &'static str> {
        self.effect_on_pods.into_iter().chain(self.caveat)
    }
}

/// The change that a plan's patch makes. The simulation knows both sides, so no dry run is needed.
pub(super) fn of_edit(Edit { id, before, patch }: &Edit) -> Change {
    let mut after = before.clone();
    json_patch::merge(&mut after, patch);
    Change {
        id: id.clone(),
        before: Some(before.clone()),
        after: Some(after),
        caveat: None,
    }
}

/// The changes that change something. Those that affect pods come first, and the rest keep their order.
pub(super) fn sorted(changes: Vec<Change>) -> Vec<Shown> {
    let changes = changes.into_iter().map(tidied);
    let changes = changes.filter(|change| change.before != change.after);
    let mut shown = Vec::from_iter(changes.map(classified));
    shown.sort_by_key(|change| change.effect_on_pods.is_none());
    shown
}

fn classified(mut change: Change) -> Shown {
    let sides = [&mut change.before, &mut change.after];
    sides.into_iter().flatten().for_each(remove_marks);
    let action = match (&change.before, &mut change.after) {
        (None, _) => Action::Create,
        (_, None) => Action::Delete,
        (Some(before), Some(after)) if before == after => Action::Mark,
        (Some(before), Some(after)) => {
            if change.id.kind == kind::CONFIG_MAP {
                undo_reformatting(before, after);
            }
            if before == after {
                Action::Reformat
            } else {
                Action::Change
            }
        }
    };
    Shown {
        action,
        effect_on_pods: effect_on_pods(&change),
        id: change.id,
        caveat: change.caveat,
        before: change.before,
        after: change.after,
    }
}

/// Removes the fields that every write changes, and those that a dry run only makes up.
fn tidied(mut change: Change) -> Change {
    let annotations = json!({marks::HASH: null, "deprecated.daemonset.template.generation": null});
    let metadata = json!({"uid": null, "resourceVersion": null, "generation": null, "creationTimestamp": null, "managedFields": null, "annotations": annotations});
    for object in [&mut change.before, &mut change.after]
        .into_iter()
        .flatten()
    {
        json_patch::merge(object, &json!({"metadata": metadata, "status": null}));
        remove_empty_maps(object);
    }
    if let (None, Some(created)) = (&change.before, &mut change.after)
        && change.id.kind == kind::SERVICE
        && created["spec"]["clusterIP"] != "None"
    {
        json_patch::merge(
            created,
            &json!({"spec": {"clusterIP": null, "clusterIPs": null}}),
        );
    }
    change
}

/// The list of dropped fields stays, as a warning refers to it. So do our other labels, as they select pods and nodes.
fn remove_marks(object: &mut Value) {
    json_patch::merge(
        object,
        &json!({"metadata": {"labels": {marks::CONTROLLER: null}}}),
    );
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| key == marks::DROPPED || !key.starts_with("flotilla.dev/"));
    }
    remove_empty_maps(object);
}

fn remove_empty_maps(object: &mut Value) {
    for map in ["labels", "annotations"] {
        if object["metadata"][map] == json!({}) {
            json_patch::merge(object, &json!({"metadata": {map: null}}));
        }
    }
}

/// Gives each of a ConfigMap's files its old text back, if the new one parses to the same data.
fn undo_reformatting(before: &Value, after: &mut Value) {
    // A script or a CSV file can parse too, as one string that has lost its line ends.
    let parsed = |file: &Value| {
        serde_saphyr::from_str::<Value>(file.as_str()?)
            .ok()
            .filter(|data| data.is_object() || data.is_array())
    };
    for (name, old) in fields(&before["data"]) {
        if let Some(new) = after.get_mut("data").and_then(|files| files.get_mut(name))
            && new != old
            && parsed(old).is_some_and(|old| Some(old) == parsed(new))
        {
            new.clone_from(old);
        }
    }
}

fn effect_on_pods(change: &Change) -> Option<&'static str> {
    let before = change
        .before
        .as_ref()
        .filter(|before| change.id.kind == kind::POD || before["spec"]["template"].is_object())?;
    match &change.after {
        None => Some("deleting it ends running pods"),
        Some(after) if after["spec"]["template"] == before["spec"]["template"] => None,
        Some(after) if after["spec"]["updateStrategy"]["type"] == "OnDelete" => {
            Some("its pods are out of date until they are restarted")
        }
        Some(_) => Some("this change restarts its pods"),
    }
}
