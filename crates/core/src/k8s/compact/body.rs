//! JSON with its string values held apart from the rest, which objects of one sort have in common.
//!
//! That rest is more than half of the text: about 1 KB of a Serving and its children.

use arcstr::ArcStr;
use serde_json::Value;

use crate::k8s::shapes::json::compact;

/// Stands for a value in the skeleton, and ends each among the strings. JSON escapes this character.
const GAP: char = '\0';

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Body {
    pub(super) skeleton: ArcStr,
    pub(super) strings: ArcStr,
}

impl Body {
    pub fn new(value: &Value) -> Self {
        let json = compact(value);
        let (mut skeleton, mut strings, mut rest) = (String::new(), String::new(), &*json);
        while let Some(opening) = rest.find('"') {
            let (before, quoted) = rest.split_at(opening + 1);
            let (text, after) = quoted.split_at(string_length(quoted));
            skeleton.push_str(before);
            if after.starts_with("\":") {
                skeleton.push_str(text);
            } else {
                skeleton.push(GAP);
                strings.push_str(text);
                strings.push(GAP);
            }
            skeleton.push('"');
            rest = after.strip_prefix('"').unwrap_or_default();
        }
        skeleton.push_str(rest);
        Self {
            skeleton: skeleton.into(),
            strings: strings.into(),
        }
    }

    pub fn size(&self) -> usize {
        self.skeleton.len() + self.strings.len()
    }

    pub fn json(&self) -> String {
        let mut json = String::with_capacity(self.size());
        for (piece, string) in self.skeleton.split(GAP).zip(self.strings.split(GAP)) {
            json.push_str(piece);
            json.push_str(string);
        }
        json
    }
}

/// Where the closing quote is.
fn string_length(quoted: &str) -> usize {
    let mut is_escaped = false;
    let closes = |byte| {
        let closes = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        closes
    };
    quoted.bytes().position(closes).unwrap_or(quoted.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(flotilla_e2e::seeded())]
        #[test]
        fn any_json_comes_back_as_it_went_in_and_only_its_values_are_its_own(key in r#"["\\:,\x00é]{0,4}"#, text in r#"["\\:,\x00é]{0,4}"#) {
            let with = |text: &str| json!({&key: [text, 1, {&key: text}], "last": text});
            let body = Body::new(&with(&text));
            prop_assert_eq!(body.json(), with(&text).to_string());
            prop_assert_eq!(body.skeleton, Body::new(&with("other")).skeleton);
        }
    }
}
