//! The Services that both planners own.

use flotilla_core::shapes::json::Strings;
use flotilla_core::shapes::port::IntOrString;
use flotilla_core::{Source, kind};
use serde::{Deserialize, Serialize};

pub fn services() -> Source<ServiceView> {
    Source::children(kind::SERVICE)
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ServiceView {
    pub spec: Spec,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Spec {
    pub ports: Vec<Port>,
    pub selector: Strings,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub port: i32,
    pub target_port: Option<IntOrString>,
}

impl ServiceView {
    pub fn selects_by(&self, label: &str) -> bool {
        self.spec.selector.contains_key(label)
    }
}
