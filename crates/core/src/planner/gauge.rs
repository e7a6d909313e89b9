//! Gauges that are written anew for each scrape, so that no series outlives its object.
//!
//! A registry would take a kilobyte for each series, and there can be many for each resource. A sample holds no copy of
//! its resource's name, so resources in the same state can share their samples, and the text is made piece by piece.

use std::collections::{BTreeMap, HashSet};
use std::iter;
use std::sync::Arc;

use crate::k8s::{Key, names};

/// How many resources' series go into one piece of text.
const RESOURCES_AT_ONCE: usize = 256;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Gauge {
    /// A name that ends in `_total` is exposed as a counter. That suits a count which the resource's status keeps.
    pub name: &'static str,
    pub help: &'static str,
    /// One whose value is empty is left out of that series.
    pub labels: &'static [&'static str],
}

impl Gauge {
    pub(crate) fn sample(&'static self, labels: &[&str], value: impl TryInto<i64>) -> Sample {
        Sample {
            gauge: self,
            labels: labels.iter().map(|&it| Label::Text(it.into())).collect(),
            value: value.try_into().unwrap_or(i64::MAX),
        }
    }

    fn header(&self) -> String {
        let Self { name, help, .. } = self;
        let r#type = match name.ends_with("_total") {
            true => "counter",
            false => "gauge",
        };
        format!("# HELP {name} {help}\n# TYPE {name} {type}\n")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sample {
    gauge: &'static Gauge,
    labels: Box<[Label]>,
    value: i64,
}

/// The value of a label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Label {
    /// That of the sample's resource.
    Namespace,
    Name,
    Text(Box<str>),
}

impl Sample {
    /// Refers to the namespace and the name of `resource`, where it spelled them out.
    pub fn relative_to(mut self, resource: &Key) -> Self {
        for label in &mut self.labels {
            match label {
                Label::Text(text) if **text == *resource.name => *label = Label::Name,
                Label::Text(text) if **text == *resource.namespace => *label = Label::Namespace,
                _ => {}
            }
        }
        self
    }

    /// Its gauge's name and its labels, in Prometheus' text format.
    fn series(&self, resource: &Key) -> String {
        let values = self.labels.iter().map(|label| match label {
            Label::Namespace => &*resource.namespace,
            Label::Name => &*resource.name,
            Label::Text(text) => text,
        });
        let given = iter::zip(self.gauge.labels, values).filter(|(_, value)| !value.is_empty());
        let mut labels =
            Vec::from_iter(given.map(|(name, value)| format!(r#"{name}="{}""#, escape(value))));
        labels.sort();
        match labels.is_empty() {
            true => self.gauge.name.to_owned(),
            false => format!("{}{{{}}}", self.gauge.name, labels.join(",")),
        }
    }
}

fn escape(value: &str) -> String {
    value
        .replace('\\', r"\\")
        .replace('"', r#"\""#)
        .replace('\n', r"\n")
}

/// Writes the samples of resources in Prometheus' text format. Of several samples for one series, the first counts.
pub(crate) fn expose(resources: Vec<(Key, Arc<[Sample]>)>) -> impl Iterator<Item = String> {
    let samples = resources.iter().flat_map(|(_, samples)| &**samples);
    let mut gauges = BTreeMap::new();
    gauges.extend(samples.map(|sample| (sample.gauge.name, sample.gauge)));
    let resources = Arc::new(resources);
    gauges.into_values().flat_map(move |gauge| {
        let (resources, mut seen) = (resources.clone(), HashSet::new());
        let starts = (0..resources.len()).step_by(RESOURCES_AT_ONCE);
        let pieces = starts.map(move |start| {
            let mut text = String::new();
            for (resource, samples) in resources[start..].iter().take(RESOURCES_AT_ONCE) {
                for sample in samples.iter().filter(|it| it.gauge.name == gauge.name) {
                    let series = sample.series(resource);
                    if seen.insert(names::hash(&series)) {
                        text += &format!("{series} {}\n", sample.value);
                    }
                }
            }
            text
        });
        iter::once(gauge.header()).chain(pieces)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const GAUGE: &Gauge = &Gauge {
        name: "g",
        help: "Help.",
        labels: &["z", "a"],
    };

    #[test]
    fn a_label_stays_text_and_no_series_comes_twice() {
        let samples = [
            GAUGE.sample(&["", ""], 2),
            GAUGE.sample(&["\"}\n\\", "b"], 1),
            GAUGE.sample(&["", ""], 3),
        ];
        assert_eq!(
            String::from_iter(expose(vec![(Key::new("", "a"), samples.into())])),
            "# HELP g Help.\n# TYPE g gauge\ng 2\ng{a=\"b\",z=\"\\\"}\\n\\\\\"} 1\n"
        );
    }

    #[test]
    fn resources_in_one_state_have_equal_samples_and_series_of_their_own() {
        let measured = |index: usize| {
            let key = Key::new("ns", &format!("item-{index}"));
            let sample = GAUGE.sample(&["ns", &key.name], 1).relative_to(&key);
            (key, Arc::from([sample]))
        };
        let resources = Vec::from_iter((0..=RESOURCES_AT_ONCE).map(measured));
        assert_eq!(resources[0].1, resources[1].1);
        let text = String::from_iter(expose(resources));
        assert_eq!(text.lines().count(), 2 + RESOURCES_AT_ONCE + 1);
        assert!(text.ends_with(&format!("g{{a=\"item-{RESOURCES_AT_ONCE}\",z=\"ns\"}} 1\n")));
    }
}
