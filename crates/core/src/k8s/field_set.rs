//! Reasoning about `managedFields`.
//!
//! Values cannot be compared, because the server defaults and rewrites them. But whoever changes or removes a field of
//! ours takes it out of our set, so the set tells whether a child has drifted, from metadata alone.

use serde_json::{Value, json};

use super::managed::{is_copy, is_our_apply, is_restore_remainder};
use super::marks;
use super::shapes::json::{fields, items, text};

/// Whether the field set `owned` still holds every field of the applied `object`.
pub(crate) fn covers_object(owned: &Value, object: &Value) -> bool {
    fields(object).all(|(name, value)| match name.as_str() {
        "apiVersion" | "kind" => true,
        "metadata" => fields(value)
            .filter(|(name, _)| !["name", "namespace"].contains(&name.as_str()))
            .all(|(name, value)| covers_field(&owned["f:metadata"], name, value)),
        _ => covers_field(owned, name, value),
    })
}

fn covers_field(owned: &Value, name: &str, value: &Value) -> bool {
    // An empty keyed list leaves no trace in a field set.
    value.as_array().is_some_and(Vec::is_empty)
        || owned
            .get(format!("f:{name}"))
            .is_some_and(|owned| covers(owned, value))
}

fn covers(owned: &Value, value: &Value) -> bool {
    // A leaf stands for the whole value: a scalar, or an atomic list or map.
    if fields(owned).next().is_none() {
        return true;
    }
    match value {
        Value::Object(wanted) => wanted
            .iter()
            .all(|(name, value)| covers_field(owned, name, value)),
        Value::Array(wanted) => wanted.iter().all(|item| {
            fields(owned).any(|(path, owned)| selects(path, item) && covers(owned, item))
        }),
        _ => true,
    }
}

/// Whether a list entry's path (`k:` by key, `v:` by value) means `item`. The server fills in keys that we leave out,
/// such as a port's protocol.
fn selects(path: &str, item: &Value) -> bool {
    let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap_or_default();
    match path.split_once(':') {
        Some(("k", key)) => {
            fields(&parse(key)).all(|(name, value)| item.get(name).is_none_or(|ours| ours == value))
        }
        Some(("v", value)) => parse(value) == *item,
        _ => false,
    }
}

/// Approximates the `managedFields` that an apply of `object` would leave: each list counts as one field.
pub(crate) fn as_if_applied(object: &Value) -> Value {
    fn set_of(value: &Value) -> Value {
        Value::Object(
            fields(value)
                .map(|(name, field)| (format!("f:{name}"), set_of(field)))
                .collect(),
        )
    }
    json!([{"manager": marks::FIELD_MANAGER, "operation": "Apply", "fieldsV1": set_of(object)}])
}

/// Whether this entry is that of the operator which made the child, whatever its binary was called.
pub(crate) fn is_maker(entry: &Value, owner_uid: &str) -> bool {
    entry["operation"] == "Update"
        && !is_copy(entry)
        && !is_restore_remainder(entry)
        // This is the server's name for everyone who wrote before ownership was tracked.
        && entry["manager"] != "before-first-apply"
        && (entry["fieldsV1"]["f:metadata"]["f:ownerReferences"].get(format!("k:{}", json!({"uid": owner_uid}))).is_some()
            // A custom resource without an owner reference still shows who made its spec.
            || entry["fieldsV1"]["f:spec"].get(".").is_some())
}

/// `managedFields` with all that the child's maker wrote moved to us, so that our next apply can remove it too.
pub(crate) fn take_from_maker(managed: &Value, owner_uid: &str) -> Option<Value> {
    transfer(managed, |entry| {
        is_maker(entry, owner_uid).then(|| std::mem::replace(&mut entry["fieldsV1"], json!({})))
    })
}

/// `managedFields` of a restored child in which we alone own what we apply, as we did before the backup. `applied` are
/// those that our apply would leave. The restore's other fields may be a Reloader's or a webhook's, so they stay.
pub(crate) fn take_from_restorer(managed: &Value, applied: &Value) -> Option<Value> {
    let ours = items(applied)
        .find(|entry| is_our_apply(entry))
        .filter(|_| !items(managed).any(is_our_apply))?;
    let mut entries: Vec<Value> = items(managed).cloned().collect();
    if let Some(restorer) = entries.iter_mut().find(|entry| is_copy(entry)) {
        subtract(&mut restorer["fieldsV1"], &ours["fieldsV1"]);
        restorer["manager"] = marks::RESTORED_MANAGER.into();
    }
    entries.retain(|entry| fields(&entry["fieldsV1"]).next().is_some());
    Some(entries.into_iter().chain([ours.clone()]).collect())
}

/// `managedFields` with the pod template and our own annotations moved to us from the entries that `from` picks.
pub(crate) fn take_template(managed: &Value, from: impl Fn(&Value) -> bool) -> Option<Value> {
    transfer(managed, |entry| {
        let template = entry["fieldsV1"]["f:spec"]
            .get("f:template")
            .filter(|_| from(entry))?;
        let mut taken = json!({"f:spec": {"f:template": template}});
        for (key, leaf) in fields(&entry["fieldsV1"]["f:metadata"]["f:annotations"]) {
            if key.starts_with("f:flotilla.dev/") {
                taken["f:metadata"]["f:annotations"][key] = leaf.clone();
            }
        }
        subtract(&mut entry["fieldsV1"], &taken);
        Some(taken)
    })
}

/// Removes the members of one field set from another.
fn subtract(set: &mut Value, other: &Value) {
    let Some(set) = set.as_object_mut() else {
        return;
    };
    set.retain(|path, subset| {
        let Some(other) = other.get(path) else {
            return true;
        };
        subtract(subset, other);
        fields(subset).any(|(path, _)| path != ".")
    });
}

/// Removes the labels and annotations that came with an object's manifest, as applying one that lacks them would.
/// Those from `kubectl label` and the like stay.
pub(crate) fn drop_applied_marks(metadata: &mut Value) {
    let managed = metadata["managedFields"].take();
    let is_applier = |entry: &&Value| {
        let manager = text(&entry["manager"]);
        let has_spec =
            fields(&entry["fieldsV1"]).any(|(path, _)| path != "f:metadata" && path != "f:status");
        has_spec && (manager == "kubectl-client-side-apply" || !manager.starts_with("kubectl-"))
    };
    for (entry, marks) in items(&managed)
        .filter(is_applier)
        .flat_map(|entry| [(entry, "labels"), (entry, "annotations")])
    {
        let owned = &entry["fieldsV1"]["f:metadata"][format!("f:{marks}")];
        metadata[marks]
            .as_object_mut()
            .into_iter()
            .for_each(|marks| marks.retain(|key, _| owned.get(format!("f:{key}")).is_none()));
    }
}

/// Removes from `value` the fields that are in the set `owned` and in none of `others`.
pub(crate) fn remove_sole(value: &mut Value, owned: &Value, others: &[&Value]) {
    for (path, owned) in fields(owned) {
        let shared: Vec<&Value> = others.iter().filter_map(|other| other.get(path)).collect();
        let is_sole =
            shared.is_empty() && (owned.get(".").is_some() || fields(owned).next().is_none());
        match (&mut *value, path.strip_prefix("f:")) {
            (Value::Object(fields), Some(name)) if is_sole => drop(fields.remove(name)),
            (Value::Object(fields), Some(name)) => fields
                .get_mut(name)
                .into_iter()
                .for_each(|field| remove_sole(field, owned, &shared)),
            (Value::Array(list), None) if is_sole => list.retain(|item| !selects(path, item)),
            (Value::Array(list), None) => list
                .iter_mut()
                .filter(|item| selects(path, item))
                .for_each(|item| remove_sole(item, owned, &shared)),
            _ => {}
        }
    }
}

/// `managedFields` with what others wrote moved to us, except their labels and annotations.
pub(crate) fn take_from_editors(managed: &Value) -> Option<Value> {
    transfer(managed, |entry| {
        let owned = entry["fieldsV1"].as_object_mut()?;
        let metadata = owned.remove("f:metadata");
        let taken = std::mem::replace(
            owned,
            metadata
                .into_iter()
                .map(|fields| ("f:metadata".to_owned(), fields))
                .collect(),
        );
        (!taken.is_empty()).then_some(Value::Object(taken))
    })
}

/// Moves into our entry what `take` removes from the others. `None` if it takes nothing.
fn transfer(managed: &Value, take: impl Fn(&mut Value) -> Option<Value>) -> Option<Value> {
    let (ours, mut others): (Vec<Value>, Vec<Value>) =
        items(managed).cloned().partition(is_our_apply);
    let mut ours = ours.into_iter().next();
    let mut took = false;
    for entry in others
        .iter_mut()
        .filter(|entry| text(&entry["subresource"]).is_empty())
    {
        let Some(taken) = take(entry) else { continue };
        let ours = ours.get_or_insert_with(|| {
            json!({"manager": marks::FIELD_MANAGER, "operation": "Apply", "apiVersion": entry["apiVersion"], "fieldsType": "FieldsV1", "fieldsV1": {}})
        });
        unite(&mut ours["fieldsV1"], taken);
        took = true;
    }
    others.retain(|entry| fields(&entry["fieldsV1"]).next().is_some());
    took.then(|| others.into_iter().chain(ours).collect())
}

fn unite(set: &mut Value, other: Value) {
    let (Some(set), Value::Object(other)) = (set.as_object_mut(), other) else {
        return;
    };
    for (path, subset) in other {
        unite(set.entry(path).or_insert_with(|| json!({})), subset);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn owned() -> Value {
        json!({
            "f:metadata": {"f:labels": {"f:app": {}}},
            "f:spec": {"f:selector": {}, "f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}, "f:name": {}}}},
        })
    }

    fn service(spec: Value) -> Value {
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a", "labels": {"app": "a"}}, "spec": spec})
    }

    #[test]
    fn defaulted_keys_atomic_maps_and_empty_lists_are_no_drift() {
        let spec = json!({"selector": {"app": "a"}, "ports": [{"port": 80, "name": "http"}], "externalIPs": []});
        assert!(covers_object(&owned(), &service(spec)));
    }

    #[test]
    fn a_lost_field_or_list_item_is_drift() {
        for spec in [
            json!({"type": "ClusterIP"}),
            json!({"ports": [{"port": 81}]}),
            json!({"ports": [{"port": 80, "protocol": "UDP"}]}),
            json!({"ports": [{"port": 80, "targetPort": 80}]}),
        ] {
            assert!(!covers_object(&owned(), &service(spec.clone())), "{spec}");
        }
    }

    #[test]
    fn only_the_maker_loses_its_fields_at_takeover() {
        let made = json!({"f:metadata": {"f:ownerReferences": {r#"k:{"uid":"u"}"#: {}}}, "f:spec": {"f:type": {}}});
        let bystander = json!({"manager": "kubectl", "operation": "Update", "fieldsV1": {"f:spec": {"f:externalIPs": {}}}});
        let managed = json!([{"manager": "manager", "operation": "Update", "apiVersion": "v1", "fieldsV1": made}, bystander]);
        let moved = take_from_maker(&managed, "u").unwrap();
        assert_eq!(moved[0], bystander);
        assert!(is_our_apply(&moved[1]) && moved[1]["fieldsV1"] == made);
        assert_eq!(take_from_maker(&moved, "u"), None);
    }

    #[test]
    fn an_editor_keeps_labels_and_an_autoscaler_keeps_replicas() {
        let labels = json!({"f:labels": {"f:team": {}}});
        let scaler = json!({"manager": "hpa", "subresource": "scale", "fieldsV1": {"f:spec": {"f:replicas": {}}}});
        let managed = json!([{"manager": "kubectl", "fieldsV1": {"f:metadata": labels, "f:spec": {"f:type": {}}}}, scaler]);
        let moved = take_from_editors(&managed).unwrap();
        assert_eq!(moved[0]["fieldsV1"], json!({"f:metadata": labels}));
        assert_eq!(moved[1], scaler);
        assert_eq!(moved[2]["fieldsV1"], json!({"f:spec": {"f:type": {}}}));
    }

    proptest! {
        #![proptest_config(flotilla_e2e::seeded())]

        #[test]
        fn losing_any_one_key_of_a_map_is_drift(keys in prop::collection::btree_set("[a-z:./]{1,8}", 2..8), lost: prop::sample::Index) {
            let object = json!({"data": keys.iter().map(|key| (key.clone(), json!("x"))).collect::<serde_json::Map<_, _>>()});
            let mut owned: serde_json::Map<_, _> = keys.iter().map(|key| (format!("f:{key}"), json!({}))).collect();
            let covered = |owned: &serde_json::Map<String, Value>| covers_object(&json!({"f:data": owned}), &object);
            prop_assert!(covered(&owned));
            owned.remove(&format!("f:{}", keys.iter().nth(lost.index(keys.len())).unwrap()));
            prop_assert!(!covered(&owned));
        }
    }
}
