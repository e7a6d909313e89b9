//! A DaemonSet's pod template. It is kept whole, because templates are compared and copied, and has typed fields for
//! the parts that planners decide by.

use flotilla_core::shapes::json::{Strings, items, text};
use flotilla_core::shapes::selector::Selector;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::Toleration;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct PodTemplate {
    pub labels: Strings,
    pub spec: PodSpec,
    pub json: Value,
}

impl TryFrom<Value> for PodTemplate {
    type Error = serde_json::Error;

    fn try_from(json: Value) -> Result<Self, Self::Error> {
        let Fields { metadata, spec } = Fields::deserialize(&json)?;
        Ok(Self {
            labels: metadata.labels,
            spec,
            json,
        })
    }
}

impl Serialize for PodTemplate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fields {
    metadata: Metadata,
    spec: PodSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    labels: Strings,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_selector: Strings,
    pub tolerations: Vec<Toleration>,
    pub scheduling_gates: Vec<SchedulingGate>,
    affinity: Affinity,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingGate {
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<NodeAffinity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelector {
    node_selector_terms: Vec<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    image: String,
    env: Vec<EnvVar>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EnvVar {
    name: String,
    value: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    config_map: ConfigMapVolume,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigMapVolume {
    name: String,
    items: Vec<Item>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Item {
    key: String,
}

impl PodSpec {
    /// The image of the main container, which is the first.
    pub fn image(&self) -> &str {
        self.containers.first().map_or("", |main| &main.image)
    }

    /// The image of the first init container.
    pub fn init_image(&self) -> Option<&str> {
        Some(&self.init_containers.first()?.image)
    }

    /// The literal value of one of the main container's environment variables.
    pub fn variable(&self, name: &str) -> Option<&str> {
        let env = &self.containers.first()?.env;
        env.iter().find(|it| it.name == name)?.value.as_deref()
    }

    pub fn has_node_affinity(&self) -> bool {
        self.affinity.node_affinity.is_some()
    }

    /// Whether the required node affinity allows a node. `label` looks up one of the node's labels.
    pub fn affinity_allows<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        let affinity = self.affinity.node_affinity.as_ref();
        let required = affinity.and_then(|affinity| affinity.required.as_ref());
        required.is_none_or(|required| {
            let mut terms = required.node_selector_terms.iter();
            terms.any(|term| Selector::from_object(term).matches(&label))
        })
    }

    /// Each label that its selector or its required node affinity names, with each value that they name.
    pub fn selected_labels(&self) -> Vec<(&str, &str)> {
        let selector = self.node_selector.iter();
        let mut labels = Vec::from_iter(selector.map(|(key, value)| (&**key, &**value)));
        let required = (self.affinity.node_affinity.iter()).flat_map(|it| &it.required);
        let terms = required.flat_map(|it| &it.node_selector_terms);
        for expression in terms.flat_map(|term| items(&term["matchExpressions"])) {
            // An expression that asks only whether the label exists has no value.
            let values = items(&expression["values"]).map(text).chain([""]);
            labels.extend(values.map(|value| (text(&expression["key"]), value)));
        }
        labels
    }

    /// A ConfigMap that both pods mount, with different keys.
    pub fn config_map_with_other_keys(&self, other: &Self) -> Option<&str> {
        let differs = |ours: &&Volume| {
            let is_same = |theirs: &&Volume| {
                theirs.name == ours.name && theirs.config_map.name == ours.config_map.name
            };
            let theirs = other.volumes.iter().find(is_same);
            theirs.is_some_and(|theirs| theirs.config_map.items != ours.config_map.items)
        };
        Some(&self.volumes.iter().find(differs)?.config_map.name)
    }
}
