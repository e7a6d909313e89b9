//! Finds the objects in the text of one file. It builds no tree, so an object of another kind costs only its text.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, anyhow, bail, ensure};
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_saphyr::budget::BudgetBreach;

use super::json::Json;

pub(super) const MAX_BYTES: usize = 64 << 20;
/// The most that the API server takes in one request, and twice what etcd stores by default.
const MAX_OBJECT_BYTES: usize = 3 << 20;
const MAX_YAML_DEPTH: usize = 128;
/// Real manifests spend well over 8 bytes on a key or value, so they reach the limit on bytes first.
const MAX_YAML_VALUES: usize = 8 << 20;
const MAX_ALIASED_VALUES: usize = 1 << 19;
/// This is serde_json's limit, which the running controller has too.
const MAX_OBJECT_DEPTH: usize = 127;
const MAX_NESTED_LISTS: usize = 16;

#[derive(Debug)]
pub(super) struct NotAnObject;

impl fmt::Display for NotAnObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("not a Kubernetes object, as it has neither apiVersion nor kind")
    }
}

/// An object of which only the type has been read.
pub(super) struct Found<'a> {
    pub api_version: String,
    pub kind: String,
    metadata: Option<&'a RawValue>,
    whole: &'a RawValue,
}

impl Found<'_> {
    /// Its kind and its name, for messages.
    pub fn title(&self) -> String {
        #[derive(Deserialize)]
        struct Metadata {
            name: String,
        }
        let metadata = self
            .metadata
            .and_then(|metadata| Metadata::deserialize(metadata).ok());
        format!(
            "{} {:?}",
            self.kind,
            metadata.map(|metadata| metadata.name).unwrap_or_default()
        )
    }

    /// The object as compact JSON, if it is within the limits for one object.
    pub fn json(&self) -> Result<String, String> {
        let Json(json) = serde_path_to_error::deserialize(self.whole).map_err(|error| {
            if error.path().iter().len() < MAX_OBJECT_DEPTH {
                return format!("{}: {}", error.path(), error.inner());
            }
            let start: String = error.path().to_string().chars().take(40).collect();
            format!("{start}…: nested deeper than the limit of {MAX_OBJECT_DEPTH} levels")
        })?;
        if json.len() > MAX_OBJECT_BYTES {
            return Err(format!(
                "its {} bytes of JSON are over the limit of 3 MiB for one object",
                json.len()
            ));
        }
        Ok(json)
    }
}

type Take<'a> = dyn FnMut(Found<'_>) -> anyhow::Result<()> + 'a;

/// Hands each object to `take`, in order.
pub(super) fn for_each_object(text: &str, take: &mut Take<'_>) -> anyhow::Result<()> {
    // Files that were joined with `cat` have a byte-order mark at the start of each.
    let text = match text.trim_start_matches('\u{feff}') {
        joined if joined.contains("\n\u{feff}") => Cow::Owned(joined.replace("\n\u{feff}", "\n")),
        single => Cow::Borrowed(single),
    };
    let mut number = 0;
    let mut take_document = |document: &RawValue| {
        number += 1;
        unpack(document, 0, take).with_context(|| format!("document {number}"))
    };
    // YAML would read most JSON too, but not several values in a row, as jq prints them.
    let as_json = || serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>();
    if text.trim_start().starts_with(['{', '[']) && as_json().all(|document| document.is_ok()) {
        return as_json().try_for_each(|document| take_document(document?));
    }
    let documents = serde_saphyr::from_multiple_with_options(&text, yaml_options())
        .map_err(|error| explain(&error, &text))?;
    documents
        .into_iter()
        .try_for_each(|Json(document)| take_document(serde_json::from_str(&document)?))
}

/// Reads scalars as `kubectl` does. The budget counts an alias as what it stands for.
fn yaml_options() -> serde_saphyr::Options {
    let mut budget = serde_saphyr::Budget::default();
    (
        budget.max_depth,
        budget.max_nodes,
        budget.max_total_scalar_bytes,
    ) = (MAX_YAML_DEPTH, MAX_YAML_VALUES, MAX_BYTES);
    // The limit on values bounds all of these.
    (
        budget.max_events,
        budget.max_documents,
        budget.max_merge_keys,
    ) = (usize::MAX, usize::MAX, usize::MAX);
    (budget.max_aliases, budget.enforce_alias_anchor_ratio) = (usize::MAX, false);
    // A map or a list is two events.
    (budget.max_anchors, budget.max_recorded_anchor_events) =
        (MAX_ALIASED_VALUES, 4 * MAX_ALIASED_VALUES);
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = 2 * MAX_ALIASED_VALUES;
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::PassThrough;
    options.legacy_octal_numbers = true;
    // A snippet could show a neighbouring Secret in a CI log.
    options.with_snippet = false;
    options
}

/// The parser's own words name no limit for a breach of its budget, nor a character that cannot be seen.
fn explain(error: &serde_saphyr::Error, text: &str) -> anyhow::Error {
    use serde_saphyr::Error::{AliasError, AliasReplayLimitExceeded, Budget};

    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let too_deep = format!("nested deeper than the limit of {MAX_YAML_DEPTH} levels");
    let cause = match error {
        AliasError { error, .. }
            if matches!(
                **error,
                AliasError { .. } | AliasReplayLimitExceeded { .. } | Budget { .. }
            ) =>
        {
            return explain(error, text);
        }
        Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => too_deep,
        // The scanner reads ahead, and so meets its own, higher limit first.
        _ if message.contains("recursion limit") => too_deep,
        Budget {
            breach: BudgetBreach::Nodes { .. } | BudgetBreach::ScalarBytes { .. },
            ..
        } => {
            format!(
                "with any aliases expanded, the file is over the limit of 64 MiB or {MAX_YAML_VALUES} values"
            )
        }
        AliasReplayLimitExceeded { .. } | Budget { .. } => {
            format!(
                "anchors and aliases come to more than the limit of {MAX_ALIASED_VALUES} values"
            )
        }
        // Text that is copied from a web page or a chat often has these.
        _ => {
            let found = text.lines().position(|line| line.contains('\u{a0}'));
            let hint = found.map(|index| format!("; line {} has a no-break space", index + 1));
            return anyhow!(message + &hint.unwrap_or_default());
        }
    };
    anyhow!(
        "line {}: {cause}",
        error.location().map_or(1, |location| location.line())
    )
}

/// Takes the objects out of a `List`, or out of a bare list.
fn unpack(document: &RawValue, lists: usize, take: &mut Take<'_>) -> anyhow::Result<()> {
    ensure!(
        lists <= MAX_NESTED_LISTS,
        "lists of objects are nested deeper than the limit of {MAX_NESTED_LISTS}"
    );
    match document.get().split_at_checked(1) {
        Some(("n", _)) => return Ok(()),
        Some(("[", _)) => return document.deserialize_seq(Items { lists, take })?,
        Some(("{", rest)) if rest.trim_start() == "}" => return Ok(()),
        Some(("{", _)) => {}
        _ => bail!(NotAnObject),
    }
    let head = document.deserialize_map(Head::default())?;
    if head.api_version.is_none() && head.kind.is_none() {
        bail!(NotAnObject);
    }
    let [api_version, kind] = [head.api_version, head.kind].map(|field| {
        field
            .and_then(|it| String::deserialize(it).ok())
            .unwrap_or_default()
    });
    if let Some(items) = head.items.filter(|_| kind.ends_with("List")) {
        return unpack(items, lists + 1, take);
    }
    for (field, value) in [("apiVersion", &api_version), ("kind", &kind)] {
        ensure!(!value.is_empty(), "{field}: required");
        ensure!(
            value.is_ascii(),
            "{field} {value:?} has a character that is not ASCII"
        );
    }
    take(Found {
        api_version,
        kind,
        metadata: head.metadata,
        whole: document,
    })
}

/// The fields that say what a document is. A derived parser would refuse one that is repeated.
#[derive(Default)]
struct Head<'a> {
    api_version: Option<&'a RawValue>,
    kind: Option<&'a RawValue>,
    metadata: Option<&'a RawValue>,
    items: Option<&'a RawValue>,
}

impl<'de> Visitor<'de> for Head<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = fields.next_entry::<String, _>()? {
            match key.as_str() {
                "apiVersion" => self.api_version = value,
                "kind" => self.kind = value,
                "metadata" => self.metadata = value,
                "items" => self.items = value,
                _ => {}
            }
        }
        Ok(self)
    }
}

struct Items<'a, 'b> {
    lists: usize,
    take: &'a mut Take<'b>,
}

impl<'de> Visitor<'de> for Items<'_, '_> {
    type Value = anyhow::Result<()>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        while let Some(item) = items.next_element()? {
            if let Err(error) = unpack(item, self.lists + 1, self.take) {
                // serde_json would report the unread rest in place of our error.
                while items.next_element::<IgnoredAny>()?.is_some() {}
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The objects of the kind Ours, and as much stack as the main thread has.
    fn read(text: String) -> Result<Vec<String>, String> {
        let read = move || {
            let mut ours = Vec::new();
            let outcome = for_each_object(&text, &mut |found| {
                ours.extend(
                    (found.kind == "Ours")
                        .then(|| found.json())
                        .transpose()
                        .map_err(anyhow::Error::msg)?,
                );
                Ok(())
            });
            outcome.map(|()| ours).map_err(|error| format!("{error:#}"))
        };
        std::thread::Builder::new()
            .stack_size(8 << 20)
            .spawn(read)
            .unwrap()
            .join()
            .unwrap()
    }

    fn nested(depth: usize, inside: &str) -> String {
        format!("{}{inside}{}", "[".repeat(depth), "]".repeat(depth))
    }

    fn as_yaml(kind: &str, data: &str) -> String {
        format!("apiVersion: v1\nkind: {kind}\ndata: {data}\n")
    }

    fn as_json(kind: &str, data: &str) -> String {
        format!(r#"{{"apiVersion":"v1","kind":"{kind}","data":{data}}}"#)
    }

    #[test]
    fn the_limits_on_nesting_are_exact_and_see_through_aliases() {
        for form in [as_yaml, as_json] {
            assert_eq!(
                read(form("Ours", &nested(126, ""))).unwrap(),
                [as_json("Ours", &nested(126, ""))]
            );
            assert!(
                read(form("Ours", &nested(127, "")))
                    .unwrap_err()
                    .contains("data[0][0]")
            );
            assert!(
                read(form("Ours", &nested(100_000, "")))
                    .unwrap_err()
                    .contains("nested deeper than the limit")
            );
            assert_eq!(read(form("Other", &nested(127, ""))), Ok(Vec::new()));
        }
        assert_eq!(read(as_json("Other", &nested(100_000, ""))), Ok(Vec::new()));
        assert!(
            read(nested(100_000, ""))
                .unwrap_err()
                .contains("limit of 16")
        );
        assert_eq!(
            read(as_yaml("Other", &nested(128, ""))).unwrap_err(),
            "line 3: nested deeper than the limit of 128 levels"
        );
        assert!(
            read(format!(
                "a: &a {}\nb: {}",
                nested(100, ""),
                nested(100, "*a")
            ))
            .unwrap_err()
            .contains("limit of 128")
        );
    }

    #[test]
    fn aliases_expand_only_up_to_a_limit() {
        let levels = |count: usize| {
            let first = as_yaml("Other", "&a0 [word, word]");
            (1..count).fold(first, |text, n| {
                text + &format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)
            })
        };
        assert_eq!(read(levels(15)), Ok(Vec::new()));
        assert!(
            read(levels(60))
                .unwrap_err()
                .contains("limit of 524288 values")
        );
        assert!(read("a: &a [*a]".to_owned()).is_err());
    }

    #[test]
    fn only_an_object_that_is_read_has_a_limit_on_its_size() {
        let text =
            |bytes: usize| format!("\"{}\"", "x".repeat(bytes - as_json("Ours", "\"\"").len()));
        let (largest, larger) = (text(MAX_OBJECT_BYTES), text(MAX_OBJECT_BYTES + 1));
        let list = |second: &str| {
            format!(
                r#"{{"items": [{}, {second}], "kind": "List"}}"#,
                as_json("Other", &larger)
            )
        };
        assert_eq!(
            read(list(&as_json("Ours", &format!("  {largest}"))))
                .unwrap()
                .len(),
            1
        );
        assert!(
            read(list(&as_json("Ours", &larger)))
                .unwrap_err()
                .contains("limit of 3 MiB")
        );
    }
}
