//! The host that a DestinationRule applies to.

use flotilla_core::{Source, kind};
use serde::{Deserialize, Serialize};

use super::{WithSpec, foreign, istio_children};

pub fn own_rules() -> Source<WithSpec<DestinationRule>> {
    istio_children(kind::DESTINATION_RULE)
}

pub fn foreign_rules() -> Source<WithSpec<DestinationRule>> {
    foreign(kind::DESTINATION_RULE)
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct DestinationRule {
    pub host: String,
}
