//! Each field is set, changed and unset. The children must then be what a fresh resource gets.
//!
//! The fields come from the CRD, so a new one is walked without being listed.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use flotilla_core::reason;
use flotilla_core::shapes::json::{self, items, text};
use flotilla_e2e::{Api, eventually, merged, path_of, yaml};
use serde_json::{Value, json};

use crate::lifecycle::{Lifecycle, PAUSE, QUIET};
use crate::oracle::State;
use crate::schema::{self, Field};
use crate::trial::Trial;

static TABLES: LazyLock<Value> = LazyLock::new(|| yaml(include_str!("field_mutations.yaml")));
/// With more fields than this, those of one section are walked together, but for its switch.
const MAX_SEPARATE_FIELDS: usize = 100;

/// Makes the objects that the values name.
pub fn prepare(api: &Api) {
    items(&TABLES["objects"]).for_each(|object| drop(api.create(object)));
}

pub fn trials(lifecycle: &Lifecycle<'_>) -> Vec<Trial> {
    let fields = schema::fields(&lifecycle.schema());
    let (has_many, mut groups) = (
        fields.len() > MAX_SEPARATE_FIELDS,
        BTreeMap::<String, Vec<Field>>::new(),
    );
    for field in fields {
        let steps = if has_many && !field.path.ends_with(".enabled") {
            2
        } else {
            usize::MAX
        };
        groups
            .entry(
                field
                    .path
                    .split('.')
                    .take(steps)
                    .collect::<Vec<_>>()
                    .join("."),
            )
            .or_default()
            .push(field);
    }
    let kind = lifecycle.fixture.kind.name;
    groups.retain(|name, _| under("unwalked", kind, name).next().is_none());
    groups
        .into_iter()
        .map(|(name, fields)| {
            Trial::new(format!("walk-{name}"), move |lifecycle| {
                walk(lifecycle, &name, &fields)
            })
        })
        .collect()
}

fn walk(lifecycle: &Lifecycle<'_>, name: &str, fields: &[Field]) {
    let kind = lifecycle.fixture.kind.name;
    let base = under("contexts", kind, name).fold(lifecycle.fixture.resource.clone(), merged);
    let [first, second] = [0, 1].map(|index| {
        let mut resource = base.clone();
        fields.iter().for_each(|field| {
            schema::set(
                &mut resource,
                &field.path,
                values(kind, field)[index].take(),
            )
        });
        resource
    });
    let children = || under("kept", kind, name).fold(lifecycle.state().children(), State::without);
    let expect = |what: &str, wanted: &State| {
        eventually(what, || {
            lifecycle.wait_for_quiet(PAUSE);
            children().compare(wanted)
        });
    };

    lifecycle.await_pass(|| lifecycle.cluster.create(&base));
    assert!(
        wait_for_rollout(lifecycle),
        "the context of this walk is refused"
    );
    let at_first = children();
    let [after_first, after_second] = [&first, &second].map(|edited| {
        replace(lifecycle, edited);
        wait_for_rollout(lifecycle).then(children)
    });
    replace(lifecycle, &base);
    expect("the children to be as before the field was set", &at_first);
    lifecycle.end();

    assert_eq!(
        after_second.is_none(),
        under("refused", kind, name).next().is_some(),
        "whether {name} is refused"
    );
    // Either value of a switch may be the default, which would compare nothing.
    let is_switch = fields.iter().all(|field| field.schema["type"] == "boolean");
    for (resource, walked) in [
        (first, after_first.filter(|_| is_switch)),
        (second, after_second),
    ] {
        // The controller keeps the old children after a refused edit, so there is nothing to compare with.
        let Some(walked) = walked else { continue };
        lifecycle.cluster.create(&resource);
        expect(
            "a fresh resource to get the children of the edited one",
            &walked,
        );
        lifecycle.end();
    }
}

/// Makes the fields beside `metadata` and `status` those of `wanted`.
fn replace(lifecycle: &Lifecycle<'_>, wanted: &Value) {
    let changed = eventually("an edit without a conflict", || {
        let live = lifecycle.resource.get();
        let mut edited = wanted.clone();
        (edited["metadata"], edited["status"]) = (live["metadata"].clone(), live["status"].clone());
        lifecycle.cluster.request(
            "PUT",
            &path_of(lifecycle.fixture.kind, &live),
            Some(&edited),
        )
    });
    // The annotation causes a pass even if the edit changed nothing.
    let touch = json!({"metadata": {"annotations": {"flotilla.dev/touched": changed["metadata"]["resourceVersion"]}}});
    lifecycle.await_pass(|| lifecycle.resource.patch(touch));
}

/// Waits for the rollout, and returns whether the spec was accepted.
fn wait_for_rollout(lifecycle: &Lifecycle<'_>) -> bool {
    let has = |reason: &str| {
        lifecycle
            .controller
            .find_metric(
                "flotilla_resource_unready",
                &[&format!(r#"reason="{reason}""#)],
            )
            .is_some()
    };
    eventually("the rollout to end", || {
        lifecycle.controller.wait_until_idle();
        lifecycle.wait_for_quiet(QUIET);
        if has(reason::PROGRESSING) || has("OperandNotReady") || has("UpgradeWaiting") {
            Err(lifecycle.resource.get()["status"].take())
        } else {
            Ok(())
        }
    });
    ![
        reason::INVALID_SPEC,
        reason::CHILD_INVALID,
        reason::UNSUPPORTED,
    ]
    .into_iter()
    .any(has)
}

/// The entries of a table for this field and for those around it, the outermost first.
fn under(table: &str, kind: &str, path: &str) -> impl Iterator<Item = &'static Value> + use<> {
    let (entries, path) = (json::fields(&TABLES[table][kind]), format!("{path}."));
    entries
        .filter(move |(start, _)| path.starts_with(&format!("{start}.")))
        .map(|(_, entry)| entry)
}

/// Two values: those listed for the longest end of its path, or else any of its type.
fn values(kind: &str, Field { path, schema }: &Field) -> Value {
    let listed = json::fields(&TABLES["values"][kind]);
    let listed = listed
        .filter(|(end, _)| format!(".{path}").ends_with(&format!(".{end}")))
        .max_by_key(|(end, _)| end.len());
    match (listed, schema["enum"].as_array(), text(&schema["type"])) {
        (Some((_, values)), ..) => values.clone(),
        (_, Some(allowed), _) => {
            json!([allowed[0], allowed.iter().rfind(|value| !value.is_null())])
        }
        (.., "boolean") => json!([false, true]),
        (.., "integer" | "") => json!([2, 3]),
        (.., "string") => json!(["first", "second"]),
        (.., "array") if schema["items"]["type"] == "string" => {
            json!([["first"], ["second", "third"]])
        }
        (.., "object") if schema["additionalProperties"]["type"] == "string" => {
            json!([{"first": "a"}, {"second": "b"}])
        }
        _ => panic!("field_mutations.yaml needs values for {path}"),
    }
}
