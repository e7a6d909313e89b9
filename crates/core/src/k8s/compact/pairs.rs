//! Labels or annotations. As a map of strings they would be the largest part of the cache.
//!
//! Objects of one sort have the same keys and differ in a few values, so the keys are held apart, where they can be shared.

use std::sync::Arc;

use arcstr::ArcStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pairs {
    pub(super) layout: Arc<Layout>,
    /// All values, one after the other.
    pub(super) values: ArcStr,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    /// All keys, one after the other.
    keys: Box<str>,
    /// Where each key ends, and where its value does.
    ends: Box<[(usize, usize)]>,
}

impl Pairs {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let Layout { keys, ends } = &*self.layout;
        ends.iter().scan((0, 0), |starts, &(key_end, value_end)| {
            let (key, value) = std::mem::replace(starts, (key_end, value_end));
            Some((&keys[key..key_end], &self.values[value..value_end]))
        })
    }

    pub fn size(&self) -> usize {
        self.layout.keys.len() + self.values.len()
    }

    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.iter()
            .find_map(|(key, value)| (key == wanted).then_some(value))
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        let (mut keys, mut values) = (String::new(), String::new());
        let push = |(key, value)| {
            keys.push_str(key);
            values.push_str(value);
            (keys.len(), values.len())
        };
        let ends = Vec::from_iter(pairs.into_iter().map(push));
        // Copies of the exact size, as shrinking in place would leave a hole behind each.
        let layout = Layout {
            keys: keys.as_str().into(),
            ends: ends.as_slice().into(),
        };
        Self {
            layout: Arc::new(layout),
            values: values.into(),
        }
    }
}

#[test]
fn any_text_comes_back_as_it_went_in() {
    let given = [("a", ""), ("", "é\0"), ("b", "a")];
    let pairs: Pairs = given.into_iter().collect();
    assert_eq!(
        (
            pairs.iter().collect::<Vec<_>>(),
            pairs.get("b"),
            pairs.get("é")
        ),
        (given.to_vec(), Some("a"), None)
    );
}
