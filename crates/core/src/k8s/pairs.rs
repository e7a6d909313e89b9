//! Labels or annotations in two allocations. As a map of strings they would be the largest part of the cache.

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pairs {
    text: Box<str>,
    /// Where each key ends in `text`, and where its value does.
    ends: Box<[(usize, usize)]>,
}

impl Pairs {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.ends.iter().scan(0, |start, &(key_end, value_end)| {
            Some((
                &self.text[std::mem::replace(start, value_end)..key_end],
                &self.text[key_end..value_end],
            ))
        })
    }

    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.iter()
            .find_map(|(key, value)| (key == wanted).then_some(value))
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        let mut text = String::new();
        let mut push = |piece| {
            text.push_str(piece);
            text.len()
        };
        let ends: Vec<_> = pairs
            .into_iter()
            .map(|(key, value)| (push(key), push(value)))
            .collect();
        // Copies of the exact size, as shrinking in place would leave a hole behind each.
        Self {
            text: text.as_str().into(),
            ends: ends.as_slice().into(),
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
