//! Which objects to watch, and how little of each to keep.

use serde_json::{Value, json};

use super::kind::Kind;
use super::marks;
use super::shapes::json::{items, text};
use super::shapes::selector::Selector;
use super::view::Projection;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Keep {
    Metadata,
    View(Projection),
    Whole,
}

/// What the objects of a watch are to this controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    /// The custom resources that it serves.
    Resources,
    /// The objects that have its label.
    Children,
    /// Objects that are someone else's.
    Inputs,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Namespaces {
    /// The namespaces that the controller serves.
    Served,
    ServedAnd(String),
    Only(String),
}

/// The pods that a watch keeps, where no selector can say so. Most pods are well, and a plan has no use for those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Only {
    /// Its condition `Ready` is not true.
    Unready,
    /// One of its containers has exited at some time, or an image has a malformed name, so that it never will start.
    Exited,
}

impl Only {
    fn holds_for(self, pod: &Value) -> bool {
        let list = |name: &str| items(&pod["status"][name]);
        match self {
            Self::Unready => {
                !list("conditions").any(|it| it["type"] == "Ready" && it["status"] == "True")
            }
            Self::Exited => {
                let has_exited = |container: &Value| {
                    let states = [&container["state"], &container["lastState"]];
                    states.iter().any(|state| state["terminated"].is_object())
                };
                list("containerStatuses").any(has_exited)
                    || list("initContainerStatuses")
                        .chain(list("containerStatuses"))
                        .any(|it| it["state"]["waiting"]["reason"] == "InvalidImageName")
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Watch {
    pub kind: &'static Kind,
    pub role: Role,
    pub keep: Keep,
    pub namespaces: Namespaces,
    pub labels: Option<String>,
    pub fields: Option<String>,
    pub is_optional: bool,
    /// Only the labels and annotations that start with one of these are kept.
    pub key_prefixes: &'static [&'static str],
    /// `key_prefixes` limits only the annotations.
    pub keeps_all_labels: bool,
    /// A plan reads only its own resource's children, so those of other instances need not be kept.
    pub is_read_by_owner_only: bool,
    pub only: Option<Only>,
}

impl Watch {
    pub fn metadata(kind: &'static Kind) -> Self {
        Self {
            kind,
            role: Role::Inputs,
            keep: Keep::Metadata,
            namespaces: Namespaces::Served,
            labels: None,
            fields: None,
            is_optional: false,
            key_prefixes: &[""],
            keeps_all_labels: false,
            is_read_by_owner_only: false,
            only: None,
        }
    }

    pub fn whole(kind: &'static Kind) -> Self {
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

    /// The namespace that this watch names. Children of resources in other namespaces may be there.
    pub fn named_namespace(&self) -> Option<&str> {
        match &self.namespaces {
            Namespaces::ServedAnd(namespace) | Namespaces::Only(namespace) => Some(namespace),
            Namespaces::Served => None,
        }
    }

    pub fn keeps_key(&self, key: &str) -> bool {
        let is_wanted = |prefix: &&str| key.starts_with(prefix);
        key != "kubectl.kubernetes.io/last-applied-configuration"
            && (key == marks::PAUSED
                || self.labels.as_deref() == Some(key)
                || self.key_prefixes.iter().any(is_wanted))
    }

    /// Whether the cache does without `object`, although the API server shows it.
    pub fn leaves_out(&self, object: &Value) -> bool {
        self.only.is_some_and(|only| !only.holds_for(object))
    }

    /// Returns the fields of `object` that the cache keeps as text.
    pub fn project(&self, object: Value) -> Value {
        match (&self.keep, object) {
            (Keep::View(projection), object) => projection.apply(object),
            (Keep::Whole, Value::Object(mut fields)) => {
                fields.remove("metadata");
                fields.into()
            }
            _ => json!({}),
        }
    }

    /// Whether the API server would show `object` to this watch.
    pub fn selects(&self, object: &Value) -> bool {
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
            "spec": {"nodeName": "n"},
        })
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
