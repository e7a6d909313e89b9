//! Which objects to watch, and how little of each to keep.

use serde_json::{Value, json};

use super::decode::UNREADABLE;
use super::kind::Kind;
use super::marks;
use super::shapes::json::{items, text};
use super::shapes::selector::Selector;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Keep {
    Metadata,
    Fields(Vec<&'static str>),
    Whole,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Namespaces {
    /// The namespaces that the controller serves.
    Served,
    ServedAnd(String),
    Only(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Grouping {
    Label(String),
    Field(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Watch {
    pub(crate) kind: &'static Kind,
    pub(crate) keep: Keep,
    pub(crate) namespaces: Namespaces,
    pub(crate) labels: Option<String>,
    pub(crate) fields: Option<String>,
    pub(crate) is_optional: bool,
    key_prefixes: &'static [&'static str],
    pub(crate) grouping: Option<Grouping>,
}

impl Watch {
    /// Keeps only metadata, which is enough to tell whether a child is up to date.
    pub fn metadata(kind: &'static Kind) -> Self {
        Self {
            kind,
            keep: Keep::Metadata,
            namespaces: Namespaces::Served,
            labels: None,
            fields: None,
            is_optional: false,
            key_prefixes: &[""],
            grouping: None,
        }
    }

    /// Also keeps these fields, given as paths like `status.readyReplicas`. A path can lead through each item of a
    /// list, as in `spec.containers[].name`, or through some, as in `status.conditions[type=Ready].status`.
    pub fn fields(kind: &'static Kind, paths: &[&'static str]) -> Self {
        Self {
            keep: Keep::Fields(paths.to_vec()),
            ..Self::metadata(kind)
        }
    }

    pub(crate) fn whole(kind: &'static Kind) -> Self {
        Self {
            keep: Keep::Whole,
            ..Self::metadata(kind)
        }
    }

    pub fn only_in(self, namespace: &str) -> Self {
        Self {
            namespaces: Namespaces::Only(namespace.to_owned()),
            ..self
        }
    }

    /// Reaches beyond the namespaces that are served, which takes a right that a scoped installation may lack.
    pub fn in_all_namespaces(self) -> Self {
        self.only_in("")
    }

    pub fn also_in(self, namespace: &str) -> Self {
        Self {
            namespaces: Namespaces::ServedAnd(namespace.to_owned()),
            ..self
        }
    }

    pub fn label_selector(self, selector: impl Into<String>) -> Self {
        Self {
            labels: Some(selector.into()),
            ..self
        }
    }

    pub fn field_selector(self, selector: impl Into<String>) -> Self {
        Self {
            fields: Some(selector.into()),
            ..self
        }
    }

    /// Marks the watch as optional: the controller is ready even if the cluster forbids it or lacks the kind.
    pub fn optional(self) -> Self {
        Self {
            is_optional: true,
            ..self
        }
    }

    /// Keeps only the labels and annotations that start with one of these.
    pub fn keys_starting(self, key_prefixes: &'static [&'static str]) -> Self {
        Self {
            key_prefixes,
            ..self
        }
    }

    /// Selects the objects that have this label, for [`crate::Context::watch_group`] to pick from by its value.
    pub fn grouped_by_label(self, key: &str) -> Self {
        Self {
            grouping: Some(Grouping::Label(key.to_owned())),
            ..self.label_selector(key)
        }
    }

    /// Lets [`crate::Context::watch_group`] pick by the value of a field that is kept.
    pub fn grouped_by_field(self, path: &'static str) -> Self {
        Self {
            grouping: Some(Grouping::Field(path)),
            ..self
        }
    }

    /// The namespace that this watch names. Children of resources in other namespaces may be there.
    pub(crate) fn named_namespace(&self) -> Option<&str> {
        match &self.namespaces {
            Namespaces::ServedAnd(namespace) | Namespaces::Only(namespace) => Some(namespace),
            Namespaces::Served => None,
        }
    }

    pub(crate) fn keeps_key(&self, key: &str) -> bool {
        let groups = matches!(&self.grouping, Some(Grouping::Label(label)) if label == key);
        key != "kubectl.kubernetes.io/last-applied-configuration"
            && (groups
                || key == marks::PAUSED
                || self
                    .key_prefixes
                    .iter()
                    .any(|prefix| key.starts_with(prefix)))
    }

    pub(crate) fn project(&self, object: Value) -> Value {
        let mut kept = json!({});
        match &self.keep {
            Keep::Metadata => {}
            Keep::Whole if object.is_object() => return object,
            Keep::Whole => {}
            Keep::Fields(paths) => {
                for path in paths {
                    copy(&object, &mut kept, path);
                    let field = path.split(['.', '[']).next().unwrap_or_default();
                    if let Some(cause) = object[UNREADABLE].get(field) {
                        kept[UNREADABLE][field] = cause.clone();
                    }
                }
            }
        }
        kept
    }

    /// Whether the API server would show `object` to this watch.
    pub(crate) fn selects(&self, object: &Value) -> bool {
        let metadata = &object["metadata"];
        let has_labels = |selector: &String| {
            selector
                .parse::<Selector>()
                .is_ok_and(|selector| selector.matches(|key| metadata["labels"][key].as_str()))
        };
        let has_field = |term: &str| {
            let (path, wanted) = term.split_once('=').unwrap_or((term, ""));
            let found = text(
                path.trim_end_matches('!')
                    .split('.')
                    .fold(object, |parent, step| &parent[step]),
            );
            (found == wanted.trim_start_matches('=')) != path.ends_with('!')
        };
        let is_elsewhere = matches!(&self.namespaces, Namespaces::Only(only) if !only.is_empty() && text(&metadata["namespace"]) != only);
        object["kind"] == self.kind.name
            && self.kind.reads(text(&object["apiVersion"]))
            && !(self.kind.namespaced && is_elsewhere)
            && self.labels.iter().all(has_labels)
            && self
                .fields
                .iter()
                .flat_map(|selector| selector.split(','))
                .all(has_field)
    }

    /// Widens what is kept, for two planners that share one watch.
    pub(crate) fn also_keep(&mut self, other: &Keep) {
        match (&mut self.keep, other) {
            (Keep::Fields(ours), Keep::Fields(theirs)) => {
                let new: Vec<_> = theirs.iter().filter(|path| !ours.contains(path)).collect();
                ours.extend(new);
            }
            (Keep::Whole, _) | (_, Keep::Metadata) => {}
            _ => self.keep = other.clone(),
        }
    }
}

fn copy(from: &Value, to: &mut Value, path: &str) {
    let Some((list, rest)) = path.split_once('[') else {
        if let Some(field) = path
            .split('.')
            .try_fold(from, |parent, step| parent.get(step))
        {
            *path.split('.').fold(to, |parent, step| &mut parent[step]) = field.clone();
        }
        return;
    };
    let (filter, rest) = rest.split_once("].").unwrap_or_default();
    let is_wanted = |item: &&Value| {
        filter
            .split_once('=')
            .is_none_or(|(field, value)| item[field] == value)
    };
    let wanted: Vec<&Value> = items(list.split('.').fold(from, |parent, step| &parent[step]))
        .filter(is_wanted)
        .collect();
    if wanted.is_empty() {
        return;
    }
    let kept = list.split('.').fold(to, |parent, step| &mut parent[step]);
    if kept.is_null() {
        *kept = vec![json!({}); wanted.len()].into();
    }
    for (item, kept) in wanted
        .into_iter()
        .zip(kept.as_array_mut().into_iter().flatten())
    {
        copy(item, kept, rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::kind::POD;

    fn pod() -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": "ns", "labels": {"app": "a"}},
            "spec": {"nodeName": "n", "containers": [{"name": "a", "image": "i", "tty": true}, {"name": "b"}]},
            "status": {"conditions": [{"type": "Other", "status": "False"}, {"type": "Ready", "status": "True", "at": 1}]},
        })
    }

    #[test]
    fn a_path_leads_through_lists() {
        let paths = [
            "spec.containers[].name",
            "spec.containers[].tty",
            "spec.volumes[].name",
            "status.conditions[type=Ready].status",
        ];
        assert_eq!(
            Watch::fields(POD, &paths).project(pod()),
            json!({"spec": {"containers": [{"name": "a", "tty": true}, {"name": "b"}]}, "status": {"conditions": [{"status": "True"}]}})
        );
    }

    #[test]
    fn a_watch_selects_by_namespace_labels_and_fields() {
        let watch = || {
            Watch::metadata(POD)
                .only_in("ns")
                .label_selector("app")
                .field_selector("spec.nodeName=n,status.phase!=Failed")
        };
        assert!(watch().selects(&pod()));
        for other in [
            watch().only_in("other"),
            watch().label_selector("app=b"),
            watch().field_selector("spec.nodeName!=n"),
        ] {
            assert!(!other.selects(&pod()), "{other:?}");
        }
    }
}
