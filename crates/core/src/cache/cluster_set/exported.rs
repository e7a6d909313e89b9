//! The exports of one member, with the Services and EndpointSlices that they name. All others are dropped as they arrive,
//! so that a cluster's size costs no memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::spec::{ClusterSetSpec, SERVICE_LABEL};
use crate::cache::readers::Interest;
use crate::cache::store::{Change, Store};
use crate::k8s::shapes::json::text;
use crate::k8s::{Interner, Key, Object, Watch, names};

/// The most memory that one peer's objects may take, so that no peer can exhaust it for the others.
pub(crate) const MAX_PEER_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Part {
    Exports,
    Services,
    Slices,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Exports, Self::Services, Self::Slices];

    pub fn watch(self, spec: &ClusterSetSpec) -> &Watch {
        match self {
            Self::Exports => &spec.exports,
            Self::Services => &spec.services,
            Self::Slices => &spec.slices,
        }
    }
}

pub(crate) struct ExportedObjects {
    stores: [Store; 3],
    interner: Interner,
    /// Pairs of a Service and the name of one of its slices.
    slice_names: BTreeSet<(Key, Arc<str>)>,
    /// The exports whose Service and slices may have passed by before the export came, each with its number.
    unread: BTreeMap<Key, u64>,
    /// How many exports have come so far.
    arrivals: u64,
    bytes: usize,
    max_bytes: usize,
    /// An object was left out for lack of room.
    has_overflowed: bool,
    /// What the changes since the last [`Self::take_concerned`] were about.
    concerned: Vec<Interest>,
}

impl ExportedObjects {
    /// `namespaces` are those that are watched, with the empty one for all.
    pub fn new(spec: &ClusterSetSpec, namespaces: &[String], max_bytes: usize) -> Self {
        Self {
            stores: Part::ALL.map(|part| Store::new(part.watch(spec).clone(), namespaces.to_vec())),
            interner: Interner::default(),
            slice_names: BTreeSet::new(),
            unread: BTreeMap::new(),
            arrivals: 0,
            bytes: 0,
            max_bytes,
            has_overflowed: false,
            concerned: Vec::new(),
        }
    }

    pub fn get(&self, part: Part, key: &Key) -> Option<&Arc<Object>> {
        self.stores[part as usize].objects.get(key)
    }

    pub fn exports_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Key> {
        let exports = &self.stores[Part::Exports as usize].objects;
        let keys = exports.range(Key::new(namespace, "")..).map(|(key, _)| key);
        keys.take_while(move |key| *key.namespace == *namespace)
    }

    pub fn slices_of(&self, service: &Key) -> Vec<Arc<Object>> {
        self.slice_names
            .range((service.clone(), Arc::from(""))..)
            .take_while(|(of, _)| of == service)
            .filter_map(|(_, name)| self.get(Part::Slices, &Key::new(&service.namespace, name)))
            .cloned()
            .collect()
    }

    /// Whether the Service and the slices of this export are known.
    pub fn is_read(&self, export: &Key) -> bool {
        !self.unread.contains_key(export)
    }

    pub fn begin_list(&mut self, part: Part, namespace: &str) {
        self.stores[part as usize].begin_list(namespace);
    }

    pub fn end_list(&mut self, part: Part, namespace: &str, version: u64) {
        for change in self.stores[part as usize].end_list(namespace, version) {
            self.follow(part, change);
        }
    }

    pub fn put_listed(&mut self, part: Part, object: Value) {
        self.put_with(part, object, Store::put_listed);
    }

    pub fn put(&mut self, part: Part, object: Value) {
        self.put_with(part, object, Store::put);
    }

    fn put_with(
        &mut self,
        part: Part,
        object: Value,
        put: fn(&mut Store, Arc<Object>) -> Option<Change>,
    ) {
        if !self.is_wanted(part, &object) {
            // A slice may have been relabelled for a Service that is not exported.
            return self.remove(part, &object);
        }
        let store = &mut self.stores[part as usize];
        let object = Object::new(&store.watch, object);
        if self.bytes > self.max_bytes && !store.objects.contains_key(&object.key) {
            self.has_overflowed = true;
            return;
        }
        if let Some(change) = put(store, Arc::new(object.interned(&mut self.interner))) {
            self.follow(part, change);
        }
    }

    pub fn remove(&mut self, part: Part, object: &Value) {
        let metadata = &object["metadata"];
        let key = Key::of(metadata);
        if self.get(part, &key).is_none() && !self.is_wanted(part, object) {
            return;
        }
        let version = text(&metadata["resourceVersion"]).parse();
        if let Some(change) = self.stores[part as usize].remove(&key, version.unwrap_or(u64::MAX)) {
            self.follow(part, change);
        }
    }

    /// Whether `object` is an export, or belongs to an exported service.
    fn is_wanted(&self, part: Part, object: &Value) -> bool {
        let metadata = &object["metadata"];
        let namespace = text(&metadata["namespace"]);
        let name = match part {
            Part::Slices => text(&metadata["labels"][SERVICE_LABEL]),
            _ => text(&metadata["name"]),
        };
        // An export's namespace becomes part of a request's path.
        (part == Part::Exports && names::is_label(namespace))
            || self
                .get(Part::Exports, &Key::new(namespace, name))
                .is_some()
    }

    fn follow(&mut self, part: Part, Change { old, new }: Change) {
        for (object, is_new) in [(&old, false), (&new, true)] {
            let Some(object) = object else { continue };
            self.bytes = match is_new {
                true => self.bytes + object.size(),
                false => self.bytes.saturating_sub(object.size()),
            };
            if part != Part::Slices {
                self.concern(&object.key);
                continue;
            }
            let service = object.label(SERVICE_LABEL).unwrap_or_default();
            let service = Key::new(object.namespace(), service);
            let name = object.key.name.clone();
            self.concerned.push(Interest::Slices(service.clone()));
            match is_new {
                true => self.slice_names.insert((service, name)),
                false => self.slice_names.remove(&(service, name)),
            };
        }
        match (part, old, new) {
            (Part::Exports, None, Some(export)) => {
                self.arrivals += 1;
                self.unread.insert(export.key.clone(), self.arrivals);
            }
            (Part::Exports, Some(export), None) => self.forget(&export.key),
            _ => {}
        }
    }

    /// Drops what an export named. It leaves no tombstones, as those objects still exist and may be exported again.
    fn forget(&mut self, export: &Key) {
        self.unread.remove(export);
        let slices = self.slices_of(export).into_iter();
        let slices = slices.map(|slice| (Part::Slices, slice.key.clone()));
        for (part, key) in slices.chain([(Part::Services, export.clone())]) {
            let old = self.stores[part as usize].objects.remove(&key);
            self.follow(part, Change { old, new: None });
        }
    }

    fn concern(&mut self, service: &Key) {
        let namespace = Interest::ExportsIn(service.namespace.clone());
        self.concerned
            .extend([Interest::Exports(service.clone()), namespace]);
    }

    /// The number of the latest export. A list that starts now covers that export and all earlier ones.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    /// The unread exports of one namespace: that of the export which has waited longest.
    pub fn next_unread(&self) -> Vec<Key> {
        let oldest = self.unread.iter().min_by_key(|(_, number)| **number);
        let is_beside = |key: &&Key| oldest.is_some_and(|(it, _)| it.namespace == key.namespace);
        self.unread.keys().filter(is_beside).cloned().collect()
    }

    /// Records that the Services and slices of a namespace, or with `""` of all, were listed after this many `arrivals`.
    pub fn mark_read(&mut self, namespace: &str, arrivals: u64) {
        let is_covered = |key: &Key, number: &mut u64| {
            *number <= arrivals && (namespace.is_empty() || *key.namespace == *namespace)
        };
        for (key, _) in Vec::from_iter(self.unread.extract_if(.., is_covered)) {
            self.concern(&key);
        }
    }

    /// The lists that bring the Services and slices of these exports of one namespace. For several exports, one list of
    /// the namespace costs the server less than a search for each.
    pub fn lookups(spec: &ClusterSetSpec, exports: &[Key]) -> [(Part, Watch); 2] {
        let (mut services, mut slices) = (spec.services.clone(), spec.slices.clone());
        if let [export] = exports
            && let name = &export.name
            && names::is_label(name)
        {
            services = services.field_selector(format!("metadata.name={name}"));
            let own = format!("{SERVICE_LABEL}={name}");
            let both = slices.labels.take().map(|other| format!("{other},{own}"));
            slices = slices.label_selector(both.unwrap_or(own));
        }
        [(Part::Services, services), (Part::Slices, slices)]
    }

    pub fn take_overflow(&mut self) -> bool {
        std::mem::take(&mut self.has_overflowed)
    }

    pub fn take_concerned(&mut self) -> Vec<Interest> {
        std::mem::take(&mut self.concerned)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::k8s::kind;

    fn objects(max_bytes: usize) -> ExportedObjects {
        let spec = ClusterSetSpec {
            local: "here".into(),
            secrets: Watch::metadata(kind::SECRET),
            exports: Watch::metadata(kind::CONFIG_MAP),
            services: Watch::metadata(kind::SERVICE),
            slices: Watch::metadata(kind::ENDPOINT_SLICE),
            grace: Duration::ZERO,
        };
        ExportedObjects::new(&spec, &[String::new()], max_bytes)
    }

    /// An object of any part. As a slice it belongs to `service`.
    fn object(name: &str, service: &str, version: u64) -> Value {
        let version = version.to_string();
        json!({"metadata": {"namespace": "ns", "name": name, "resourceVersion": version, "labels": {SERVICE_LABEL: service}}})
    }

    #[test]
    fn only_what_an_export_names_is_kept_and_it_goes_with_the_export() {
        let (mut objects, web) = (objects(usize::MAX), Key::new("ns", "web"));
        for _ in 0..2 {
            objects.put(Part::Services, object("web", "", 1));
            assert_eq!(objects.bytes, 0);
            let version = 10 * (objects.arrivals() + 1);
            objects.put(Part::Exports, object("web", "", version));
            objects.put(Part::Services, object("web", "", 1));
            objects.put(Part::Slices, object("web-1", "web", 2));
            objects.put(Part::Slices, object("db-1", "db", 3));
            assert!(objects.get(Part::Services, &web).is_some());
            assert_eq!(objects.slices_of(&web).len(), 1);
            objects.remove(Part::Exports, &object("web", "", version + 1));
        }
    }

    #[test]
    fn a_relabelled_slice_leaves_its_service_and_a_late_list_does_not_bring_it_back() {
        let mut objects = objects(usize::MAX);
        objects.put(Part::Exports, object("web", "", 1));
        for (service, version) in [("web", 2), ("db", 3), ("web", 2)] {
            objects.put(Part::Slices, object("slice", service, version));
        }
        assert!(objects.slices_of(&Key::new("ns", "web")).is_empty());
    }

    #[test]
    fn a_list_does_not_cover_an_export_that_came_while_it_ran() {
        let mut objects = objects(usize::MAX);
        objects.put(Part::Exports, object("early", "", 1));
        let arrivals = objects.arrivals();
        objects.put(Part::Exports, object("late", "", 2));
        objects.mark_read("ns", arrivals);
        assert_eq!(objects.next_unread(), [Key::new("ns", "late")]);
    }

    #[test]
    fn beyond_the_limit_nothing_is_added_until_something_goes() {
        let mut objects = objects(1);
        objects.put(Part::Exports, object("first", "", 1));
        objects.put(Part::Exports, object("second", "", 2));
        assert!(objects.take_overflow() && objects.exports_in("ns").count() == 1);
        objects.remove(Part::Exports, &object("first", "", 3));
        objects.put(Part::Exports, object("second", "", 2));
        assert!(!objects.take_overflow() && objects.exports_in("ns").count() == 1);
    }
}
