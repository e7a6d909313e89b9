//! A planned child made ready to send: typed, owned, labelled and hashed.

use serde_json::{Value, json};

use super::dropped_fields;
use crate::k8s::shapes::json::compact;
use crate::k8s::{Id, Object, Problem, field_set, marks, names, reason};
use crate::planner::{Child, Precondition};

/// It leaves room for `managedFields`, which is a few levels deeper, within what the JSON parser reads.
const MAX_DEPTH: usize = 120;

#[derive(Clone)]
pub(crate) struct Desired {
    pub id: Id,
    /// The version of its kind that it is written as.
    pub version: &'static str,
    /// The text that was hashed, which takes a twentieth of the memory of a tree while it waits for its turn. Most
    /// children are never sent, so the hash is put in only for those that are.
    json: String,
    pub hash: u64,
    pub part: &'static str,
    pub stage: u8,
    pub yields: bool,
    pub is_optional: bool,
    pub once: bool,
    replaces: Option<Box<str>>,
    pub precondition: Option<Precondition>,
    /// Whether it is in another namespace than its resource, where an owner reference cannot reach.
    pub remote: bool,
}

impl Desired {
    pub fn new(
        child: Child,
        resource: &Object,
        controller: &str,
        version: &'static str,
    ) -> Result<Self, Problem> {
        let Child {
            kind,
            part,
            stage,
            yields,
            is_optional,
            once,
            ..
        } = child;
        let id = child.id(resource);
        // Both become part of a path, so nothing but a name may pass.
        if !names::is_subdomain(&id.key.name)
            || (kind.namespaced && !names::is_label(&id.key.namespace))
        {
            let name = id.key.to_string();
            let cause = format!(
                "{name:?} cannot name a {kind}: use lower-case letters, digits, hyphens and dots"
            );
            return Err(Problem::terminal(reason::CHILD_INVALID, cause));
        }
        let remote = resource.is_remote_from(&id.key.namespace);

        let mut object = child.manifest;
        if let Some((_, spec)) = child.other_spec.filter(|(of, _)| *of == version) {
            object["spec"] = spec;
        }
        object["apiVersion"] = kind.at(version).api_version().into();
        object["kind"] = kind.name.into();
        let metadata = &mut object["metadata"];
        if kind.namespaced {
            metadata["namespace"] = (*id.key.namespace).into();
        }
        metadata["labels"][marks::CONTROLLER] = controller.into();
        if !part.is_empty() {
            metadata["annotations"][marks::PART] = part.into();
        }
        if remote {
            metadata["annotations"][marks::OWNER] = resource.as_remote_owner().into();
        } else {
            let mut reference = owner_reference(resource);
            reference["blockOwnerDeletion"] = child.blocks_owner_deletion.into();
            metadata["ownerReferences"] = json!([reference]);
        }
        if depth(&object) > MAX_DEPTH {
            return Err(Problem::terminal(
                reason::CHILD_INVALID,
                format!("{id} would be nested deeper than the limit of {MAX_DEPTH} levels"),
            ));
        }
        let json = compact(&object);
        Ok(Self {
            id,
            version,
            hash: names::hash(&json),
            json,
            part,
            stage,
            yields,
            is_optional,
            once,
            replaces: child.replaces,
            precondition: child.precondition,
            remote,
        })
    }

    pub fn path(&self) -> String {
        self.id
            .kind
            .at(self.version)
            .path(&self.id.key.namespace, &self.id.key.name)
    }

    pub fn collection_path(&self) -> String {
        self.id
            .kind
            .at(self.version)
            .collection_path(&self.id.key.namespace)
    }

    pub fn object(&self) -> Value {
        let mut object: Value = serde_json::from_str(&self.json).unwrap_or_default();
        object["metadata"]["annotations"][marks::HASH] = self.hash_text().into();
        object
    }

    /// Changes what is sent, and keeps the hash.
    pub fn set_object(&mut self, object: &Value) {
        self.json = compact(object);
    }

    fn hash_text(&self) -> String {
        format!("{:016x}", self.hash)
    }

    /// A job must not fail for a field that an older CRD lacks, so any such field is left out, and not only a pod's.
    pub fn is_posted(&self) -> bool {
        self.once && self.id.kind.custom
    }

    pub fn replaces(&self, uid: &str) -> bool {
        self.replaces.as_deref() == Some(uid)
    }

    /// Whether this is what was last applied to `live`.
    pub fn was_applied_to(&self, live: &Object) -> bool {
        !self.replaces(&live.uid) && self.has_hash_of(live)
    }

    pub fn has_hash_of(&self, live: &Object) -> bool {
        live.annotation(marks::HASH) == Some(&self.hash_text())
    }

    /// Whether it was applied, and nobody has taken a field of it since.
    pub fn is_met_by(&self, live: &Object) -> bool {
        let owned = live
            .managed
            .applied
            .as_deref()
            .filter(|_| self.was_applied_to(live));
        owned
            .and_then(|json| serde_json::from_str(json).ok())
            .is_some_and(|owned| {
                let mut sent = self.object();
                dropped_fields::remove(&mut sent, &dropped_fields::dropped_from(live));
                field_set::covers_object(&owned, &sent)
            })
    }

    /// The object with one more field of metadata, as a precondition.
    pub fn provided(&self, field: &str, value: &str) -> String {
        let mut object = self.object();
        object["metadata"][field] = value.into();
        compact(&object)
    }

    /// The object as an update of `live`, and of no other object. With a precondition, also of no other version.
    pub fn as_update_of(&self, live: &Object) -> String {
        let mut object = self.object();
        object["metadata"]["uid"] = (*live.uid).into();
        if let Some(Precondition::Version(version)) = self.precondition {
            object["metadata"]["resourceVersion"] = version.to_string().into();
        }
        compact(&object)
    }
}

pub(super) fn owner_reference(resource: &Object) -> Value {
    json!({
        "apiVersion": resource.kind.api_version(),
        "kind": resource.kind.name,
        "name": resource.name(),
        "uid": resource.uid,
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        Value::Array(list) => 1 + list.iter().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
