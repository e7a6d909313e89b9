//! What a planner reads through its context, and what then wakes its resource.

use std::cell::Cell;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::context::{Context, LastWrites};
use super::declaration::{Declaration, cache_for};
use super::observer::Observations;
use crate::cache::{Cache, Cached, Grouping, Scope, Source, SyncState};
use crate::k8s::{Key, Kind, Metadata, Object, Only, Problem, kind, marks, reason};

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
fn only_a_value_that_comes_or_goes_wakes_the_reader_of_distinct_values() {
    let mut fixture = Fixture::new(|it| it.watches(paints()));
    let distinct = |it: &Context<'_>| it.distinct(&paints(), by_colour);
    for (name, colour) in [("a", "red"), ("b", "red"), ("c", "blue")] {
        fixture.paint(name, colour);
    }
    assert_eq!(fixture.read(distinct).unwrap(), "a c");
    assert!(!fixture.paint("d", "blue"));
    assert!(!fixture.paint("a", "blue"));
    assert!(fixture.paint("e", "green"));
    assert!(fixture.paint("b", "green"));
    assert_eq!(fixture.read(distinct).unwrap(), "a b");
    let first = |it: &Context<'_>| it.find_first(2, &paints(), by_colour, "blue".into());
    assert_eq!(fixture.read(first).unwrap(), "a c");
}

thread_local! {
    static SHAPES_TAKEN: Cell<usize> = const { Cell::new(0) };
}

/// Walls by the first letters of their colour, and by the colours of the stains on them.
fn walls(letters: usize) -> Grouping<Paint> {
    let shape = |wall: &Cached<Paint>, letters: &usize| {
        SHAPES_TAKEN.set(SHAPES_TAKEN.get() + 1);
        wall.data.colour[..*letters].to_owned()
    };
    let stain = |it: &Cached<Paint>| Some((Key::new("ns", it.label("on")?), by_colour(it)));
    Grouping::new(&paints().label_selector("!on"), letters, shape)
        .with(&paints().label_selector("on"), stain)
}

impl Fixture {
    fn of_walls() -> Self {
        let labelled = |selector| paints().label_selector(selector);
        Self::new(|it| it.watches(labelled("!on")).watches(labelled("on")))
    }

    fn stain(&mut self, name: &str, wall: &str, colour: impl Into<Value>) -> bool {
        self.write(name, json!({"on": wall}), json!({"colour": colour.into()}))
    }

    fn remove(&mut self, name: &str) {
        for id in self.cache.stores_of(kind::CONFIG_MAP, |_, _| true) {
            self.cache.remove(&id, &Key::new("ns", name), self.version);
        }
    }

    /// Runs one pass, and returns the names of each group's members.
    fn groups(&mut self, letters: usize) -> Result<Vec<String>, Problem> {
        let mut groups = Vec::new();
        self.read::<Paint>(|context| {
            for group in context.groups(walls(letters))? {
                let members = context.members(&group, usize::MAX)?;
                assert_eq!(group.size, members.len());
                groups.push(members.iter().map(Cached::name).collect());
            }
            Ok(Vec::new())
        })?;
        Ok(groups)
    }
}

#[test]
fn groups_follow_their_members_and_what_is_attached_to_those() {
    let mut fixture = Fixture::of_walls();
    for (name, colour) in [("a", "red"), ("b", "blue"), ("c", "rose"), ("d", "red")] {
        fixture.paint(name, colour);
    }
    fixture.stain("1", "e", "ink");
    assert_eq!(fixture.groups(1).unwrap(), ["acd", "b"]);
    assert!(!fixture.paint("a", "ruby"));

    assert!(fixture.stain("2", "c", "ink"));
    assert!(fixture.paint("e", "red"));
    assert_eq!(fixture.groups(1).unwrap(), ["ad", "b", "ce"]);
    fixture.stain("3", "c", "ink");
    assert_eq!(fixture.groups(1).unwrap(), ["ad", "b", "c", "e"]);
    fixture.stain("3", "d", "ink");
    fixture.remove("1");
    fixture.remove("b");
    assert_eq!(fixture.groups(1).unwrap(), ["ae", "cd"]);
    assert_eq!(fixture.groups(2).unwrap(), ["a", "c", "d", "e"]);

    assert!(fixture.stain("2", "c", 7));
    assert_eq!(fixture.groups(2).unwrap_err().reason, reason::UNREADABLE);
    fixture.remove("2");
    assert_eq!(fixture.groups(2).unwrap(), ["a", "c", "d", "e"]);
}

#[test]
fn a_change_regroups_one_object_and_groups_that_nobody_reads_are_dropped() {
    let mut fixture = Fixture::of_walls();
    for wall in 0..100 {
        fixture.paint(&wall.to_string(), "red");
    }
    fixture.groups(1).unwrap();
    assert_eq!(SHAPES_TAKEN.take(), 100);

    fixture.paint("7", "blue");
    fixture.stain("ink", "8", "black");
    assert_eq!(fixture.groups(1).unwrap().len(), 3);
    assert_eq!(SHAPES_TAKEN.take(), 2);

    fixture.read::<Paint>(|_| Ok(Vec::new())).unwrap();
    assert!(!fixture.paint("7", "green"));
    assert_eq!(SHAPES_TAKEN.take(), 0);
}

#[test]
fn a_source_of_unready_objects_holds_one_only_while_it_is_not_ready() {
    let unready = || Source::<Metadata>::new(kind::POD).only(Only::Unready);
    let mut fixture = Fixture::new(|it| it.watches(unready()));
    for (version, (ready, held)) in [("True", ""), ("False", "a"), ("True", ""), ("False", "a")]
        .into_iter()
        .enumerate()
    {
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": "ns", "name": "a", "resourceVersion": version.to_string()},
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        });
        fixture.cache.refresh(kind::POD, &pod);
        assert_eq!(fixture.read(|it| it.list(&unready())).unwrap(), held);
    }
}

#[test]
fn a_source_of_exited_pods_holds_none_that_only_finished_its_init_containers() {
    let exited = || Source::<Metadata>::new(kind::POD).only(Only::Exited);
    let mut fixture = Fixture::new(|it| it.watches(exited()));
    let (ended, malformed) = (
        json!({"terminated": {}}),
        json!({"waiting": {"reason": "InvalidImageName"}}),
    );
    for (name, list, container) in [
        ("prepared", "initContainerStatuses", json!({"state": ended})),
        (
            "running",
            "containerStatuses",
            json!({"state": {"running": {}}}),
        ),
        (
            "restarted",
            "containerStatuses",
            json!({"lastState": ended}),
        ),
        (
            "unpullable",
            "initContainerStatuses",
            json!({"state": malformed}),
        ),
    ] {
        let metadata = json!({"namespace": "ns", "name": name, "resourceVersion": "1"});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": {list: [container]}});
        fixture.cache.refresh(kind::POD, &pod);
    }
    let held = fixture.read(|it| it.list(&exited())).unwrap();
    assert_eq!(held, "restarted unpullable");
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
