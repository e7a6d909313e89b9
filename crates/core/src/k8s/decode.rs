//! Turns the API server's JSON into objects, one at a time, so that neither a large page nor one strange object costs
//! more than itself.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};

/// The key under which an object lists the fields that could not be parsed, each with the cause.
pub(crate) const UNREADABLE: &str = "flotilla.dev/unreadable";

/// The most memory that one object may take once it is parsed. 1.5 MiB of tiny maps would take 130 MiB.
const MAX_WEIGHT: usize = 32 << 20;
/// What a map that is not empty takes in a tree, and each item of a map or a list.
const MAP_WEIGHT: usize = 640;
const ITEM_WEIGHT: usize = 64;
/// No shorter text can reach the limit, as a map takes at least five bytes.
const SURELY_LIGHT: usize = MAX_WEIGHT / (MAP_WEIGHT + ITEM_WEIGHT) * 5;

/// Parses one object. The API server stores what we cannot parse, such as nesting deeper than 128, or cannot afford to.
/// Such a field is left out and named under [`UNREADABLE`], so that the object can still be told apart, reported on and
/// deleted.
pub(crate) fn object(json: &[u8]) -> serde_json::Result<Value> {
    let is_light = json.len() < SURELY_LIGHT || weight(json) <= MAX_WEIGHT;
    if is_light && let Ok(object) = serde_json::from_slice(json) {
        return Ok(object);
    }
    let (mut body, mut object, mut room) = (fields(json)?, json!({}), MAX_WEIGHT);
    let metadata = body
        .remove("metadata")
        .map(|raw| fields(raw.get().as_bytes()))
        .transpose()?;
    // The status goes first, as we have to report in it.
    for (name, field) in body.remove_entry("status").into_iter().chain(body) {
        match parse_within(field, &mut room) {
            Ok(field) => object[name] = field,
            Err(cause) => object[UNREADABLE][name] = cause.into(),
        }
    }
    // `managedFields` is as deep and as large as what it describes, so it is dropped if need be. The rest is small.
    for (name, field) in metadata.into_iter().flatten() {
        let mut room = if name == "managedFields" {
            room
        } else {
            MAX_WEIGHT
        };
        object["metadata"][name] = parse_within(field, &mut room).unwrap_or_default();
    }
    Ok(object)
}

fn fields(json: &[u8]) -> serde_json::Result<BTreeMap<String, &RawValue>> {
    serde_json::from_slice(json)
}

fn parse_within(field: &RawValue, room: &mut usize) -> Result<Value, String> {
    let left = room
        .checked_sub(weight(field.get().as_bytes()))
        .ok_or_else(|| {
            format!(
                "has more maps and items than fit the limit of {} MiB of memory for one object",
                MAX_WEIGHT >> 20
            )
        })?;
    // The field is parsed one level down, because that is its depth when the cache's text is parsed again.
    let [field] =
        serde_json::from_str::<[Value; 1]>(&format!("[{field}]")).map_err(|error| cause(&error))?;
    *room = left;
    Ok(field)
}

/// Describes a parse error without its position, which is in a text that the user never sees.
fn cause(error: &serde_json::Error) -> String {
    let cause = error.to_string();
    match cause.split(" at line ").next().unwrap_or_default() {
        "recursion limit exceeded" => "nested deeper than the limit of 127 levels".to_owned(),
        other => other.to_owned(),
    }
}

/// Estimates the memory of the tree that compact JSON would become.
fn weight(json: &[u8]) -> usize {
    let (mut strings, mut previous) = (Strings::default(), 0);
    let weigh = |&byte: &u8| {
        let is_syntax = strings.is_outside(byte);
        match (
            std::mem::replace(&mut previous, if is_syntax { byte } else { 0 }),
            byte,
        ) {
            (b'{', b'"') => MAP_WEIGHT + ITEM_WEIGHT,
            (_, b',' | b'[') if is_syntax => ITEM_WEIGHT,
            _ => 0,
        }
    };
    json.iter().map(weigh).sum()
}

/// Tells JSON's syntax from the same bytes within its strings.
#[derive(Default)]
struct Strings {
    is_open: bool,
    is_escaped: bool,
}

impl Strings {
    fn is_outside(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'\\' => self.is_escaped = true,
            b'"' => self.is_open = !self.is_open,
            _ => return !self.is_open,
        }
        false
    }
}

/// Cuts the items out of a `List` as its bytes arrive. No JSON parser that we have can pause between chunks.
#[derive(Default)]
pub(crate) struct ListSplitter {
    /// The list without its items.
    envelope: Vec<u8>,
    item: Vec<u8>,
    depth: usize,
    in_items: bool,
    strings: Strings,
}

impl ListSplitter {
    pub fn feed(&mut self, chunk: &[u8], mut each: impl FnMut(&[u8])) {
        for &byte in chunk {
            let before = self.depth;
            match byte {
                _ if !self.strings.is_outside(byte) => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            match (before, self.depth) {
                // `items` is the only list among the envelope's own fields.
                (1, 2) | (2, 1) => {
                    self.in_items = byte == b'[';
                    self.envelope.push(byte);
                }
                _ if !self.in_items => self.envelope.push(byte),
                (2, 2) => {}
                (3, 2) => {
                    self.item.push(byte);
                    each(&self.item);
                    self.item.clear();
                }
                _ => self.item.push(byte),
            }
        }
    }

    /// The list's own fields. It is an error if the text was cut short.
    pub fn finish(self) -> serde_json::Result<Value> {
        serde_json::from_slice(&self.envelope)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_field_that_cannot_be_parsed_is_named_and_the_rest_is_kept() {
        let deep = |depth: usize| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
        let maps = |count: usize| json!(vec![json!({"a": 1}); count]).to_string();
        for spec in [
            deep(127),
            deep(10_000),
            maps(50_000),
            r#""\ud800""#.to_owned(),
        ] {
            let text = format!(
                r#"{{"metadata":{{"name":"a","managedFields":[{spec}]}},"spec":{spec},"status":1}}"#
            );
            let object = object(text.as_bytes()).unwrap();
            assert_eq!(
                (&object["metadata"]["name"], &object["status"]),
                (&json!("a"), &json!(1))
            );
            assert!(object[UNREADABLE]["spec"].is_string() && object["spec"].is_null());
        }
        for spec in [deep(126), maps(40_000), json!(maps(100_000)).to_string()] {
            assert!(
                object(format!(r#"{{"spec":{spec}}}"#).as_bytes())
                    .unwrap()
                    .get(UNREADABLE)
                    .is_none()
            );
        }
    }

    #[test]
    fn a_list_that_is_cut_short_is_an_error() {
        let mut splitter = ListSplitter::default();
        splitter.feed(br#"{"metadata":{},"items":[{"a":1},"#, |_| {});
        assert!(splitter.finish().is_err());
    }

    proptest! {
        #![proptest_config(flotilla_e2e::seeded())]

        #[test]
        fn a_list_splits_alike_whatever_its_texts_and_chunks(texts in prop::collection::vec(r#"[\[\]{}"\\,é]{0,6}"#, 0..5), size in 1..9_usize) {
            let items: Vec<Value> = texts.iter().map(|text| json!({text: [{"a": text}, []]})).collect();
            let metadata = json!({"continue": texts.concat(), "more": {"list": [{}]}});
            let (mut splitter, mut found) = (ListSplitter::default(), Vec::new());
            for chunk in format!("{:#}", json!({"items": items, "metadata": metadata})).as_bytes().chunks(size) {
                splitter.feed(chunk, |item| found.push(object(item).unwrap()));
            }
            prop_assert_eq!(found, items);
            prop_assert_eq!(splitter.finish().unwrap(), json!({"items": [], "metadata": metadata}));
        }
    }
}
