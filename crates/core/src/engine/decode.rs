//! Turns the API server's JSON into objects, one at a time, so that neither a large page nor one strange object costs
//! more than itself.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::object::UNREADABLE;

/// Parses one object. The API server stores what `serde_json` refuses, such as nesting deeper than 128. Such a field is
/// left out and named under [`UNREADABLE`], so that the object can still be told apart, reported on and deleted.
pub(super) fn object(json: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(json).or_else(|_| {
        let mut object = Value::Object(serde_json::Map::new());
        for (name, field) in fields(json)? {
            match nested(field) {
                Ok(field) => object[name] = field,
                // `managedFields` is as deep as the fields that it describes.
                Err(_) if name == "metadata" => {
                    let fields = fields(field.get().as_bytes())?.into_iter();
                    object[name] = fields.filter_map(|(name, field)| Some((name, nested(field).ok()?))).collect();
                }
                Err(error) => object[UNREADABLE][name] = cause(&error).into(),
            }
        }
        Ok(object)
    })
}

fn fields(json: &[u8]) -> serde_json::Result<BTreeMap<String, &RawValue>> {
    serde_json::from_slice(json)
}

/// Parses a field one level down, where it will be when the cache's text is parsed again.
fn nested(field: &RawValue) -> serde_json::Result<Value> {
    serde_json::from_str(&format!("[{field}]")).map(|[field]: [Value; 1]| field)
}

/// Without the position, which is in a text that the user never sees.
fn cause(error: &serde_json::Error) -> String {
    let cause = error.to_string();
    match cause.split(" at line ").next().unwrap_or_default() {
        "recursion limit exceeded" => "nested deeper than the limit of 127 levels".to_owned(),
        other => other.to_owned(),
    }
}

/// Cuts the items out of a `List` as its bytes arrive. No JSON parser that we have can pause between chunks.
#[derive(Default)]
pub(super) struct ListSplitter {
    /// The list without its items.
    envelope: Vec<u8>,
    item: Vec<u8>,
    depth: usize,
    in_items: bool,
    in_string: bool,
    is_escaped: bool,
}

impl ListSplitter {
    pub fn feed(&mut self, chunk: &[u8], mut each: impl FnMut(&[u8])) {
        for &byte in chunk {
            let before = self.depth;
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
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
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_that_cannot_be_parsed_is_named_and_the_rest_is_kept() {
        let deep = |depth: usize| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
        for spec in [deep(127), deep(10_000), r#""\ud800""#.to_owned()] {
            let text = format!(r#"{{"metadata":{{"name":"a","managedFields":[{spec}]}},"spec":{spec},"status":1}}"#);
            let object = object(text.as_bytes()).unwrap();
            assert_eq!((&object["metadata"], &object["status"]), (&json!({"name": "a"}), &json!(1)));
            assert!(object[UNREADABLE]["spec"].is_string() && object["spec"].is_null());
        }
        assert!(object(format!(r#"{{"spec":{}}}"#, deep(126)).as_bytes()).unwrap()["spec"].is_object());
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
