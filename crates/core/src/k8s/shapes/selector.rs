//! Label selectors, in the form that `kubectl -l` takes and in the form that objects hold.

use std::str::FromStr;

use serde_json::Value;

use super::json::{items, text};
use crate::k8s::names;

/// The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<(String, Test)>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    Above(i64),
    Below(i64),
}

impl Selector {
    /// Builds a selector from `matchLabels` and `matchExpressions` that the API server has accepted.
    pub fn from_object(selector: &Value) -> Self {
        let labels = selector["matchLabels"].as_object().into_iter().flatten();
        let labels =
            labels.map(|(key, value)| (key.clone(), Test::In(vec![text(value).to_owned()])));
        let expressions = items(&selector["matchExpressions"]).map(|expression| {
            let values = items(&expression["values"])
                .map(|value| text(value).to_owned())
                .collect();
            let test = match text(&expression["operator"]) {
                "NotIn" => Test::NotIn(values),
                "Exists" => Test::Exists,
                "DoesNotExist" => Test::DoesNotExist,
                _ => Test::In(values),
            };
            (text(&expression["key"]).to_owned(), test)
        });
        Self(labels.chain(expressions).collect())
    }

    /// `label` looks up one label of the object in question.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = label(key);
            let is_among =
                |values: &[String]| values.iter().any(|known| Some(known.as_str()) == value);
            let number = || value?.parse::<i64>().ok();
            match test {
                Test::In(values) => is_among(values),
                Test::NotIn(values) => !is_among(values),
                Test::Exists => value.is_some(),
                Test::DoesNotExist => value.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(selector: &str) -> Result<Self, String> {
        if selector.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut is_in_set = false;
        let terms = selector.split(|character| {
            is_in_set = character == '(' || (is_in_set && character != ')');
            character == ',' && !is_in_set
        });
        let parse = |term: &str| {
            requirement(term.trim())
                .filter(|(key, _)| is_key(key))
                .map(|(key, test)| (key.to_owned(), test))
                .ok_or_else(|| {
                    format!(
                        "{:?} is not part of a label selector, such as app=train or tier in (a,b)",
                        term.trim()
                    )
                })
        };
        terms.map(parse).collect::<Result<_, _>>().map(Self)
    }
}

fn requirement(term: &str) -> Option<(&str, Test)> {
    if let Some(key) = term.strip_prefix('!') {
        return Some((key.trim_start(), Test::DoesNotExist));
    }
    let end = term.find(|character: char| character.is_whitespace() || "=!<>".contains(character));
    let (key, rest) = term.split_at(end.unwrap_or(term.len()));
    let rest = rest.trim_start();
    let Some(operator) = ["==", "=", "!=", ">", "<", "in", "notin"]
        .into_iter()
        .find(|known| rest.starts_with(known))
    else {
        return rest.is_empty().then_some((key, Test::Exists));
    };
    let operand = rest[operator.len()..].trim_start();
    let values = |list: &str| -> Option<Vec<String>> {
        list.split(',')
            .map(str::trim)
            .map(|value| (value.is_empty() || is_name(value)).then(|| value.into()))
            .collect()
    };
    let set = || values(operand.strip_prefix('(')?.strip_suffix(')')?);
    let test = match operator {
        "in" => Test::In(set()?),
        "notin" => Test::NotIn(set()?),
        ">" => Test::Above(operand.parse().ok()?),
        "<" => Test::Below(operand.parse().ok()?),
        "!=" => Test::NotIn(values(operand)?),
        _ => Test::In(values(operand)?),
    };
    Some((key, test))
}

fn is_key(key: &str) -> bool {
    key.split_once('/').map_or_else(
        || is_name(key),
        |(prefix, name)| names::is_subdomain(prefix) && is_name(name),
    )
}

fn is_name(name: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_alphanumeric();
    name.len() <= names::MAX_LABEL
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name
            .chars()
            .all(|character| is_plain(character) || "-_.".contains(character))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn selects(selector: &Selector) -> bool {
        let labels = json!({"app": "train", "example.com/rank": "3", "empty": ""});
        selector.matches(|key| labels[key].as_str())
    }

    #[test]
    fn every_operator_selects_as_in_kubectl() {
        for (selector, expected) in [
            (" ", true),
            ("app=train, example.com/rank == 3,empty=", true),
            ("app=train,other", false),
            ("app!=serve,other!=x,!other,app", true),
            ("app in (serve, train),other notin(a,b)", true),
            ("app notin (train)", false),
            ("example.com/rank>2,example.com/rank<4", true),
            ("app>2", false),
            ("!app", false),
        ] {
            assert_eq!(selects(&selector.parse().unwrap()), expected, "{selector}");
        }
    }

    #[test]
    fn a_malformed_selector_is_refused() {
        for selector in [
            "app=a b",
            "app in (a",
            "app in a",
            "=a",
            "a,",
            "a/b/c",
            "app: train",
            "app>x",
            "!a=b",
            "é=a",
        ] {
            assert!(selector.parse::<Selector>().is_err(), "{selector}");
        }
    }

    #[test]
    fn the_object_form_needs_all_its_parts() {
        let with = |operator| {
            let expression =
                json!({"key": "example.com/rank", "operator": operator, "values": ["3"]});
            Selector::from_object(
                &json!({"matchLabels": {"app": "train"}, "matchExpressions": [expression]}),
            )
        };
        assert_eq!(
            ["In", "NotIn", "Exists", "DoesNotExist"].map(|operator| selects(&with(operator))),
            [true, false, true, false]
        );
    }
}
