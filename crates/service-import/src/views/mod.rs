//! The fields that the planner reads of other objects, and the sources through which it reads them.
//!
//! A CRD without a schema accepts any spec. A spec that does not fit its view therefore reads as empty, so that a damaged
//! child is still repaired and one tenant's object cannot stop the plan of another.

pub mod destination_rule;
pub mod service;
pub mod service_entry;
pub mod slice;
pub mod virtual_service;

use flotilla_core::{Kind, Object, Source, View, marks};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use crate::api::CONTROL_NAMESPACE;
use crate::identity;

/// The view of an object of which only the spec is read.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, bound(deserialize = "T: Deserialize<'de> + Default"))]
pub struct WithSpec<T> {
    #[serde(deserialize_with = "or_default")]
    pub spec: T,
}

/// Decodes the spec of a child that was read as metadata, which spares decoding the others of its list.
fn spec_of<T: DeserializeOwned + Default>(child: &Object) -> T {
    child.decode::<WithSpec<T>>().unwrap_or_default().spec
}

/// Our Istio objects of one kind, which are beside their import or beside the egress gateways.
fn istio_children<T: View>(kind: &'static Kind) -> Source<T> {
    Source::children(kind)
        .also_in(CONTROL_NAMESPACE)
        .skipping_unreadable()
}

/// The objects of `kind` that belong to no import, without their labels and annotations.
fn foreign<T: View>(kind: &'static Kind) -> Source<T> {
    Source::new(kind)
        .label_selector(format!("{}!={}", marks::CONTROLLER, identity::NAME))
        .keys_starting(&[])
        .skipping_unreadable()
}

/// Reads a field that does not fit its type as the default.
///
/// This is only for the views of a watch. The cache takes those from parsed JSON, where an error in one field does not
/// disturb the reading of the next.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    field: D,
) -> Result<T, D::Error> {
    Ok(T::deserialize(field).unwrap_or_default())
}
