//! What a planner reads through its context, and what then wakes its resource.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::context::{Context, LastWrites};
use super::declaration::{Declaration, cache_for};
use super::observer::Observations;
use crate::cache::{Cache, Cached, Scope, Source, SyncState};
use crate::k8s::{Kind, Metadata, Object, Problem, kind, marks, reason};

const READER: &Kind = &Kind::custom("test.flotilla.dev", "v1", "Reader", "readers");

#[derive(Debug, Deserialize, Serialize)]
struct Paint {
    data: Data,
}

#[derive(Debug, Deserialize, Serialize)]
struct Data {
    colour: String,
}

fn paints() -> Source<Paint> {
    Source::new(kind::CONFIG_MAP)
}

fn by_colour(paint: &Cached<Paint>) -> Vec<String> {
    vec![paint.data.colour.clone()]
}

/// A synced cache, and one resource that reads it.
struct Fixture {
    cache: Cache,
    resource: Object,
    version: u64,
}

impl Fixture {
    fn new(declare: impl FnOnce(Declaration) -> Declaration) -> Self {
        let declaration = declare(Declaration::for_resource(READER));
        let mut cache = cache_for("test", Scope::default(), [&declaration]);
        for id in Vec::from_iter(cache.stores.keys().cloned()) {
            cache.set_state(&id, "", SyncState::Synced);
        }
        let metadata = json!({"metadata": {"namespace": "ns", "name": "reader"}});
        Self {
            cache,
            resource: Object::from_metadata(READER, metadata),
            version: 0,
        }
    }

    /// Stores the response to a write of a ConfigMap. Returns whether that woke the resource.
    fn write(&mut self, name: &str, labels: Value, data: Value) -> bool {
        self.version += 1;
        let version = self.version.to_string();
        let metadata =
            json!({"namespace": "ns", "name": name, "labels": labels, "resourceVersion": version});
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        self.cache.refresh(kind::CONFIG_MAP, &object);
        self.cache.take_woken().contains(&self.resource.id())
    }

    fn paint(&mut self, name: &str, colour: impl Into<Value>) -> bool {
        self.write(name, json!({}), json!({"colour": colour.into()}))
    }

    /// Runs one pass, and returns the names of what it read.
    fn read<T>(
        &mut self,
        read: impl FnOnce(&Context<'_>) -> Result<Vec<Cached<T>>, Problem>,
    ) -> Result<String, Problem> {
        let found = read(&Context::new(
            &self.resource,
            Timestamp::UNIX_EPOCH,
            &LastWrites::new(),
            &mut self.cache,
            &mut Observations::default(),
        ));
        self.cache.end_pass(&self.resource.id());
        Ok(Vec::from_iter(found?.iter().map(Cached::name)).join(" "))
    }
}

#[test]
fn each_source_of_one_kind_keeps_its_selector_and_a_write_updates_all_that_select_it() {
    let children = || Source::<Metadata>::children(kind::CONFIG_MAP);
    let labelled = |label| paints().label_selector(label);
    let mut fixture = Fixture::new(|it| {
        it.owns(children())
            .watches(labelled("matt"))
            .watches(labelled("gloss"))
    });
    let red = || json!({"colour": "red"});
    fixture.write("a", json!({"matt": ""}), red());
    fixture.write("b", json!({"gloss": "", marks::CONTROLLER: "test"}), red());
    fixture.write("c", json!({"matt": "", "gloss": ""}), red());

    assert_eq!(
        fixture.read(|it| it.list(&labelled("matt"))).unwrap(),
        "a c"
    );
    assert_eq!(
        fixture.read(|it| it.list(&labelled("gloss"))).unwrap(),
        "b c"
    );
    assert_eq!(fixture.read(|it| it.list(&children())).unwrap(), "b");
}

#[test]
fn a_source_can_have_several_indexes_and_each_follows_changes() {
    let mut fixture = Fixture::new(|it| it.watches(paints()));
    fixture.paint("a", "red");
    fixture.paint("red", "blue");
    let by_name = |paint: &Cached<Paint>| vec![paint.name().to_owned()];
    let coloured = |it: &Context<'_>| it.find(&paints(), by_colour, "red".into());
    let named = |it: &Context<'_>| it.find(&paints(), by_name, "red".into());
    assert_eq!(fixture.read(coloured).unwrap(), "a");
    assert_eq!(fixture.read(named).unwrap(), "red");

    fixture.paint("a", "green");
    fixture.paint("b", "red");
    assert_eq!(fixture.read(coloured).unwrap(), "b");
}

#[test]
fn only_a_change_to_the_view_of_what_could_be_found_wakes_the_reader() {
    let mut fixture = Fixture::new(|it| it.watches(paints()));
    fixture.paint("a", "red");
    fixture
        .read(|it| it.find(&paints(), by_colour, "red".into()))
        .unwrap();
    assert!(!fixture.paint("b", "blue"));
    assert!(!fixture.write("a", json!({}), json!({"colour": "red", "unread": "1"})));
    assert!(fixture.paint("b", "red"));
    assert!(fixture.paint("a", "blue"));
}

#[test]
fn an_object_that_does_not_fit_its_view_fails_the_read_unless_the_source_skips_it() {
    let mut fixture = Fixture::new(|it| it.watches(paints()));
    fixture.paint("a", "red");
    fixture.paint("odd", 7);
    let failures = [
        fixture.read(|it| it.list(&paints())),
        fixture.read(|it| it.find(&paints(), by_colour, "red".into())),
        fixture.read(|it| it.get(&paints(), "ns", "odd").map(Vec::from_iter)),
    ];
    for problem in failures.map(Result::unwrap_err) {
        assert_eq!(
            problem.to_string(),
            "Unreadable: cannot read ConfigMap ns/odd: data.colour: invalid type: integer `7`, expected a string"
        );
    }

    let skipping = paints().skipping_unreadable();
    assert_eq!(fixture.read(|it| it.list(&skipping)).unwrap(), "a");
    let found = fixture.read(|it| it.find(&skipping, by_colour, "red".into()));
    assert_eq!(found.unwrap(), "a");
    let all = fixture.read(|it| it.list(&paints().metadata()));
    assert_eq!(all.unwrap(), "a odd");
}

#[test]
fn children_cannot_be_read_through_a_view_whose_fields_are_not_kept() {
    let mut fixture = Fixture::new(|it| it.owns(Source::<Metadata>::children(kind::CONFIG_MAP)));
    let read = fixture.read(|it| it.children(&Source::<Paint>::children(kind::CONFIG_MAP)));
    assert_eq!(read.unwrap_err().reason, reason::INTERNAL_ERROR);
}

#[test]
fn an_undeclared_source_is_watched_for_as_long_as_it_is_read() {
    let mut fixture = Fixture::new(|it| it);
    assert!(fixture.read(|it| it.list(&paints())).is_err());
    assert_eq!(fixture.cache.stores.len(), 2);
    fixture.read::<Paint>(|_| Ok(Vec::new())).unwrap();
    assert_eq!(fixture.cache.stores.len(), 1);
}
