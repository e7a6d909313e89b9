//! A view is a type with the few fields of an object that a planner reads. The cache keeps those fields and no others.

use std::any::TypeId;
use std::hash::{Hash, Hasher};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::decode::UNREADABLE;
use super::shapes::json::{drop_nulls, fields};

/// Any type that derives `Deserialize` and `Serialize` with the API's field names.
///
/// A null reads as an absent field. A view must write each field under the name by which it reads it, so it cannot have
/// aliases. It may leave out items of a list, as [`Readiness`](super::shapes::conditions::Readiness) does.
pub trait View: DeserializeOwned + Serialize + 'static {}

impl<T: DeserializeOwned + Serialize + 'static> View for T {}

/// The view with no fields. The API server then sends only metadata, which is enough to keep a child up to date.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Metadata {}

impl Metadata {
    /// Whether `T` is this view, for which nothing is kept or decoded.
    pub(crate) fn is<T: 'static>() -> bool {
        TypeId::of::<T>() == TypeId::of::<Self>()
    }
}

/// A value of which only the presence matters. The cache keeps `{}` in its place.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(from = "IgnoredAny")]
pub struct Present {}

impl From<IgnoredAny> for Present {
    fn from(_: IgnoredAny) -> Self {
        Self {}
    }
}

/// Reduces an object to the fields of one view.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Projection {
    view: TypeId,
    round_trip: fn(&Value) -> Result<Value, Misfit>,
}

/// The path of a field that does not fit a view, and the cause.
type Misfit = (String, String);

impl Projection {
    pub fn of<T: View>() -> Self {
        Self {
            view: TypeId::of::<T>(),
            round_trip: round_trip::<T>,
        }
    }

    /// Returns the fields that the view has. Those that cannot be read are named under [`UNREADABLE`].
    pub fn apply(&self, mut object: Value) -> Value {
        drop_nulls(&mut object);
        let mut kept = match (self.round_trip)(&object) {
            Ok(kept) => kept,
            Err(_) if object[UNREADABLE].is_object() => {
                return json!({UNREADABLE: object[UNREADABLE]});
            }
            Err((path, cause)) => return json!({UNREADABLE: {path: cause}}),
        };
        let unreadable: Vec<_> = fields(&object[UNREADABLE])
            .filter(|(field, _)| kept.get(field).is_some())
            .collect();
        drop_defaults(&mut kept, &object);
        // Nulls are left where the view has changed the shape of a field, and must still read as absent.
        drop_nulls(&mut kept);
        for (field, cause) in unreadable {
            kept[UNREADABLE][field] = cause.clone();
        }
        kept
    }
}

impl PartialEq for Projection {
    fn eq(&self, other: &Self) -> bool {
        self.view == other.view
    }
}

impl Eq for Projection {}

impl Hash for Projection {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.view.hash(state);
    }
}

fn round_trip<T: View>(object: &Value) -> Result<Value, Misfit> {
    let view: T = serde_path_to_error::deserialize(object)
        .map_err(|error| (error.path().to_string(), error.inner().to_string()))?;
    serde_json::to_value(view).map_err(|error| (".".to_owned(), error.to_string()))
}

/// Removes the fields that the view filled in. They would take memory, and a patch would mistake them for stored values.
fn drop_defaults(kept: &mut Value, stored: &Value) {
    match (kept, stored) {
        (Value::Object(kept), Value::Object(stored)) => kept.retain(|name, field| {
            stored
                .get(name)
                .inspect(|stored| drop_defaults(field, stored))
                .is_some()
        }),
        (Value::Array(kept), Value::Array(stored)) if kept.len() == stored.len() => {
            for (item, stored) in kept.iter_mut().zip(stored) {
                drop_defaults(item, stored);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::shapes::conditions::Readiness;

    #[derive(Default, Deserialize, Serialize)]
    #[serde(default)]
    struct Pod {
        spec: Spec,
        status: Status,
    }

    #[derive(Default, Deserialize, Serialize)]
    #[serde(default)]
    struct Spec {
        containers: Vec<Container>,
        volumes: Vec<Value>,
    }

    #[derive(Default, Deserialize, Serialize)]
    #[serde(default)]
    struct Container {
        name: String,
        tty: bool,
    }

    #[derive(Default, Deserialize, Serialize)]
    #[serde(default)]
    struct Status {
        conditions: Readiness,
    }

    fn kept(pod: Value) -> Value {
        Projection::of::<Pod>().apply(pod)
    }

    #[test]
    fn only_the_stored_fields_of_the_view_are_kept() {
        let containers = json!([{"name": "a", "image": "i", "tty": true}, {"name": "b"}]);
        let conditions = json!([{"type": "Other", "status": "False"}, {"type": "Ready", "status": "True", "at": 1}]);
        assert_eq!(
            kept(json!({
                "spec": {"nodeName": "n", "containers": containers, "volumes": null},
                "status": {"conditions": conditions},
            })),
            json!({
                "spec": {"containers": [{"name": "a", "tty": true}, {"name": "b"}]},
                "status": {"conditions": [{"type": "Ready", "status": "True"}]},
            })
        );
    }

    #[test]
    fn a_view_that_tolerates_a_field_of_another_type_stores_no_null_for_it() {
        #[derive(Deserialize, Serialize)]
        struct Tolerant {
            #[serde(deserialize_with = "ignore")]
            spec: Named,
        }
        #[derive(Deserialize, Serialize)]
        struct Named {
            name: Option<String>,
        }
        fn ignore<'de, D: serde::Deserializer<'de>>(field: D) -> Result<Named, D::Error> {
            Value::deserialize(field).map(|_| Named { name: None })
        }
        let kept = Projection::of::<Tolerant>().apply(json!({"spec": "pending"}));
        assert_eq!(kept, json!({"spec": {}}));
    }

    #[test]
    fn a_field_that_does_not_fit_is_named() {
        let kept = kept(json!({"spec": {"containers": [{"tty": "yes"}]}}));
        assert_eq!(
            kept,
            json!({UNREADABLE: {"spec.containers[0].tty": "invalid type: string \"yes\", expected a boolean"}})
        );
    }

    #[test]
    fn a_field_that_could_not_be_parsed_counts_only_if_the_view_has_it() {
        let unreadable = |field: &str| json!({UNREADABLE: {field: "too deep"}});
        assert_eq!(kept(unreadable("spec")), unreadable("spec"));
        assert_eq!(kept(unreadable("data")), json!({}));
    }
}
