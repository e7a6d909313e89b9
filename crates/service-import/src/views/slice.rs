//! How a Slice wants its imports to be routed.

use flotilla_core::Source;
use serde::{Deserialize, Deserializer, Serialize};

use super::or_default;
use crate::api::{CONTROL_NAMESPACE, SLICE};

pub fn slices() -> Source<Slice> {
    Source::new(SLICE).only_in(CONTROL_NAMESPACE)
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Slice {
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    slice_config: Config,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    #[serde(deserialize_with = "present")]
    slice_id: Option<String>,
    #[serde(deserialize_with = "present")]
    external_gateway_config: Option<Gateways>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Gateways {
    gateway_type: String,
    #[serde(deserialize_with = "or_default")]
    egress: Egress,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Egress {
    enabled: bool,
}

impl Slice {
    /// Whether KubeSlice has written `status.sliceConfig`, in which `sliceId` is required.
    pub fn is_configured(&self) -> bool {
        self.status.slice_config.slice_id.is_some() || self.gateways().is_some()
    }

    pub fn uses_istio(&self) -> bool {
        self.gateways().is_some_and(|it| it.gateway_type == "istio")
    }

    pub fn has_egress_gateway(&self) -> bool {
        self.gateways().is_some_and(|it| it.egress.enabled)
    }

    fn gateways(&self) -> Option<&Gateways> {
        self.status.slice_config.external_gateway_config.as_ref()
    }
}

/// Reads a field as `Some` even if its value does not fit.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    field: D,
) -> Result<Option<T>, D::Error> {
    or_default(field).map(Some)
}
