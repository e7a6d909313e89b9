//! An object as the cache holds it: the metadata that the engine reads, and the rest as compact JSON, decoded on demand.
//! Keeping text is what makes an unreadable object harmless until its own plan reads it.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::compact::{Body, Interner, Pairs};
use super::decode::UNREADABLE;
use super::identity::{Id, Key, Owner};
use super::kind::Kind;
use super::managed::Managed;
use super::marks;
use super::problem::Problem;
use super::shapes::json::{drop_nulls, fields, items, text};
use super::watch::Watch;

/// Stands for a missing creation time. No `Timestamp` is that early.
const UNKNOWN_TIME: i64 = i64::MIN;

#[derive(Clone, PartialEq, Eq)]
pub struct Object {
    pub kind: &'static Kind,
    pub key: Key,
    pub uid: Box<str>,
    pub generation: i64,
    /// In microseconds, which take a third of the room of an optional `Timestamp`. The API gives whole seconds, but
    /// `render` and `diff` date new objects in the order of their files.
    created: i64,
    pub deleting: bool,
    pub(crate) version: u64,
    pub(crate) owner: Option<Arc<Owner>>,
    finalizers: Arc<Vec<String>>,
    /// It has an owner reference that is not its controller's.
    has_other_owner: bool,
    pub(crate) managed: Arc<Managed>,
    /// A field that its watch keeps could not be parsed, or does not fit the view.
    is_unreadable: bool,
    labels: Pairs,
    annotations: Pairs,
    body: Body,
}

/// Leaves out the body and the annotations, which may hold the values of a Secret.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object")
            .field("kind", &self.kind.name)
            .field("key", &self.key)
            .field("uid", &self.uid)
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}

impl Object {
    /// Keeps the parts of `object` that `watch` asks for.
    pub(crate) fn new(watch: &Watch, object: Value) -> Self {
        let metadata = &object["metadata"];
        let is_child = metadata["labels"][marks::CONTROLLER].is_string();
        let pairs = |map: &Value, keeps_all: bool| -> Pairs {
            fields(map)
                .filter(|(key, _)| keeps_all || watch.keeps_key(key))
                .map(|(key, value)| (key.as_str(), text(value)))
                .collect()
        };
        let owner = Owner::from_metadata(metadata);
        let owner_uid = owner.as_ref().map_or("", |owner| &owner.uid);
        let managed = if is_child {
            Managed::of(watch.kind, metadata, owner_uid)
        } else {
            Managed::default()
        };
        let mut kept = Self {
            kind: watch.kind,
            key: Key::of(metadata),
            uid: text(&metadata["uid"]).into(),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            created: text(&metadata["creationTimestamp"])
                .parse()
                .map_or(UNKNOWN_TIME, Timestamp::as_microsecond),
            deleting: metadata["deletionTimestamp"].is_string(),
            version: text(&metadata["resourceVersion"])
                .parse()
                .unwrap_or_default(),
            owner: owner.map(Arc::new),
            finalizers: Arc::new(
                items(&metadata["finalizers"])
                    .map(|name| text(name).into())
                    .collect(),
            ),
            has_other_owner: items(&metadata["ownerReferences"])
                .any(|owner| owner["controller"] != true),
            managed: Arc::new(managed),
            is_unreadable: false,
            labels: pairs(&metadata["labels"], watch.keeps_all_labels),
            annotations: pairs(&metadata["annotations"], false),
            body: Body::default(),
        };
        let body = watch.project(object);
        kept.is_unreadable = body.get(UNREADABLE).is_some();
        kept.body = Body::new(&body);
        kept
    }

    /// Keeps only the metadata of `object`.
    pub(crate) fn from_metadata(kind: &'static Kind, object: Value) -> Self {
        Self::new(&Watch::metadata(kind), object)
    }

    /// Replaces the parts that other objects may have too with the copies that `interner` holds.
    pub(crate) fn interned(mut self, interner: &mut Interner) -> Self {
        interner.intern_key(&mut self.key);
        if let Some(owner) = &mut self.owner {
            interner.intern_owner(owner);
        }
        interner.finalizers.intern(&mut self.finalizers);
        interner.managed.intern(&mut self.managed);
        interner.intern_labels(&mut self.labels);
        interner.intern_annotations(&mut self.annotations);
        interner.intern_body(&mut self.body);
        self
    }

    /// Roughly the memory that it takes in a store, if it shares nothing.
    pub(crate) fn size(&self) -> usize {
        2 * size_of::<Self>() + self.labels.size() + self.annotations.size() + self.body.size()
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    pub fn namespace(&self) -> &str {
        &self.key.namespace
    }

    pub fn created(&self) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.created).ok()
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter()
    }

    pub fn annotations(&self) -> impl Iterator<Item = (&str, &str)> {
        self.annotations.iter()
    }

    pub fn label(&self, wanted: &str) -> Option<&str> {
        self.labels.get(wanted)
    }

    pub fn annotation(&self, wanted: &str) -> Option<&str> {
        self.annotations.get(wanted)
    }

    /// The kind and the name of its controller.
    pub fn controller(&self) -> Option<(&str, &str)> {
        self.owner
            .as_ref()
            .map(|owner| (&*owner.kind, &*owner.key.name))
    }

    /// Whether its controller has this kind, group included, and this name.
    pub fn has_controller(&self, kind: &Kind, name: &str) -> bool {
        self.owner
            .as_ref()
            .is_some_and(|owner| owner.is_of(kind) && &*owner.key.name == name)
    }

    /// Its controller, as a message names it.
    pub fn describe_controller(&self) -> Option<String> {
        self.owner.as_deref().map(Owner::to_string)
    }

    /// Whether a child's field, as in `spec.replicas`, is ours. An apply that leaves it out would then remove it.
    pub fn has_applied(&self, path: &str) -> bool {
        !path
            .split('.')
            .fold(&self.applied_fields(), |parent, step| {
                &parent[format!("f:{step}")]
            })
            .is_null()
    }

    /// Whether a child was last applied for an earlier owner, and its present one has so far only adopted it.
    pub fn is_only_adopted(&self) -> bool {
        let metadata = &self.applied_fields()["f:metadata"];
        // The cache leaves the present owner's UID out of the key. In a simulation a list has no keys.
        let references = metadata["f:ownerReferences"].as_object();
        let names_owner = references
            .is_some_and(|keys| keys.is_empty() || keys.contains_key("k:{}"))
            || metadata["f:annotations"]
                .get(format!("f:{}", marks::OWNER))
                .is_some();
        self.annotation(marks::HASH).is_some() && !names_owner
    }

    fn applied_fields(&self) -> Value {
        self.managed
            .applied
            .as_ref()
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default()
    }

    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        self.finalizers.iter().map(String::as_str)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers().any(|finalizer| finalizer == name)
    }

    /// Whether it is being deleted in a way that is to leave its children behind.
    pub fn is_orphaning(&self) -> bool {
        self.deleting && self.has_finalizer("orphan")
    }

    pub fn is_paused(&self) -> bool {
        self.annotation(marks::PAUSED) == Some("true")
    }

    /// The fields that its watch keeps.
    pub(crate) fn body(&self) -> Value {
        serde_json::from_str(&self.body.json()).unwrap_or_default()
    }

    /// The fields that its watch keeps, as a type. The error names the field that does not fit.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        self.check_readable()?;
        // Tracking the path is slow, so that is done only to explain a failure.
        let json = self.body.json();
        serde_json::from_str(&json).or_else(|_| {
            let body: Value = serde_json::from_str(&json)
                .map_err(|error| Problem::invalid(self.name(), error))?;
            serde_path_to_error::deserialize(body)
                .map_err(|error| Problem::invalid(&error.path().to_string(), error.inner()))
        })
    }

    /// Fails if its body lacks a field only because that could not be parsed.
    pub(crate) fn check_readable(&self) -> Result<(), Problem> {
        let unreadable = if self.is_unreadable {
            self.body()[UNREADABLE].take()
        } else {
            Value::Null
        };
        fields(&unreadable).next().map_or(Ok(()), |(field, cause)| {
            Err(Problem::invalid(field, text(cause)))
        })
    }

    /// Whether its owner is in another namespace, and so is named by our annotation.
    pub(crate) fn has_remote_owner(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.remote)
    }

    pub(crate) fn id(&self) -> Id {
        Id {
            kind: self.kind,
            key: self.key.clone(),
        }
    }

    /// The key of the object's controller, whether or not that still exists.
    pub fn owner_key(&self) -> Option<&Key> {
        self.owner.as_ref().map(|owner| &owner.key)
    }

    /// Rebuilds `ownerReferences` from what the cache keeps, which is the controller alone.
    pub(crate) fn owner_references(&self) -> Value {
        let reference = |Owner {
                             group,
                             kind,
                             key,
                             uid,
                             ..
                         }: &Owner| serde_json::json!({"apiVersion": format!("{group}/"), "kind": **kind, "name": *key.name, "uid": **uid, "controller": true});
        self.owner
            .as_deref()
            .into_iter()
            .filter(|owner| !owner.remote)
            .map(reference)
            .collect()
    }

    /// The value of the annotation that makes an object in another namespace a child of this one.
    pub(crate) fn as_remote_owner(&self) -> String {
        format!(
            "{}/{}/{}/{}",
            self.kind.group, self.kind.name, self.key, self.uid
        )
    }

    /// The value of that annotation once this resource has orphaned the object.
    pub(crate) fn as_former_owner(&self) -> String {
        format!("{}/{}/{}/", self.kind.group, self.kind.name, self.key)
    }

    /// Whether a child in `namespace` is beyond the reach of an owner reference to this resource.
    pub(crate) fn is_remote_from(&self, namespace: &str) -> bool {
        self.kind.namespaced && namespace != self.namespace()
    }

    /// Whether `resource` may take it if its plan asks for this name: it is one of this controller's children, and has
    /// either no owner or an earlier resource of the same name.
    pub(crate) fn is_adoptable_by(&self, resource: &Object, controller: &str) -> bool {
        let is_remote = resource.is_remote_from(self.namespace());
        let is_free = self.owner.as_ref().map_or(!is_remote, |owner| {
            owner.remote == is_remote
                && *owner.uid != *resource.uid
                && owner.id_among(&[resource.kind]) == Some(resource.id())
        });
        is_free
            && !self.has_other_owner
            && !self.deleting
            && self.label(marks::CONTROLLER) == Some(controller)
    }

    pub fn is_owned_by(&self, resource: &Object) -> bool {
        self.owner
            .as_ref()
            .is_some_and(|owner| *owner.uid == *resource.uid)
    }

    /// Whether a child may belong to one of these parts of a plan. One that upstream made could belong to any.
    pub(crate) fn is_in_any_of(&self, parts: &BTreeSet<&str>) -> bool {
        self.annotation(marks::PART)
            .map_or(!parts.is_empty(), |part| parts.contains(part))
    }

    /// Whether only the version differs, as after a change to a field that is not kept.
    pub(crate) fn reads_like(&self, other: &Self) -> bool {
        *self
            == Self {
                version: self.version,
                ..other.clone()
            }
    }

    pub(crate) fn differs_only_in_status(&self, other: &Self) -> bool {
        (&self.uid, self.generation, self.deleting)
            == (&other.uid, other.generation, other.deleting)
            && (&self.labels, &self.annotations) == (&other.labels, &other.annotations)
    }

    /// Returns the cached fields in the shape of the API's object.
    pub(crate) fn to_value(&self) -> Value {
        let map = |pairs: &Pairs| {
            pairs
                .iter()
                .map(|(key, value)| (key.to_string(), Value::from(value)))
                .collect::<Map<_, _>>()
        };
        let mut value = self.body();
        value["metadata"] = serde_json::json!({
            "name": self.name(),
            "namespace": self.kind.namespaced.then(|| self.namespace()),
            "uid": self.uid,
            "generation": self.generation,
            "creationTimestamp": self.created(),
            "finalizers": (!self.finalizers.is_empty()).then_some(&*self.finalizers),
            "labels": map(&self.labels),
            "annotations": map(&self.annotations),
        });
        drop_nulls(&mut value);
        value
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::kind::POD;

    #[test]
    fn a_creation_time_is_kept_to_the_microsecond() {
        let created = |time: Value| {
            let object = json!({"metadata": {"creationTimestamp": time}});
            Object::new(&Watch::metadata(POD), object).created()
        };
        let time = "2026-01-02T03:04:05.000006Z";
        assert_eq!(created(time.into()), Some(time.parse().unwrap()));
        assert_eq!(created(Value::Null), None);
    }
}
