//! The steps and the errors that the writes of a child and their dry runs have in common.

use serde_json::Value;

use super::api::Api;
use crate::k8s::{ApiError, Class, Id, Object, Problem, reason};
use crate::reconcile::Desired;

/// No existing object has this version, so an apply that names it can create but never update. POST will not do: its
/// fields would belong to an `Update` entry, and outlive a later apply that omits them.
pub(super) const ONLY_IF_ABSENT: &str = "1";

/// Reads the object that is in the child's place now, and its `managedFields`.
pub(super) async fn look_up(api: &Api, id: &Id) -> Result<Option<(Object, Value)>, Problem> {
    let found = api
        .get_metadata(id)
        .await
        .map_err(|error| error.problem(format_args!("read {id}")))?;
    Ok(found.map(|found| {
        let managed = found["metadata"]["managedFields"].clone();
        (Object::from_metadata(id.kind, found), managed)
    }))
}

/// Fails unless the child that is to take an old one's place is sure to be accepted. A dry run passes validation and
/// admission before it is found to exist, so any other refusal is an error. That includes a full quota.
pub(super) async fn check_replacement(api: &Api, desired: &Desired) -> Result<(), Problem> {
    let id = &desired.id;
    match api
        .try_create(&desired.collection_path(), desired.object())
        .await
    {
        Err(error) if !error.is_already_exists() => {
            Err(error.problem(format_args!("replace {id}, so the old one stays")))
        }
        _ => Ok(()),
    }
}

pub(super) fn immutable_field(id: &Id, refusal: &ApiError) -> Problem {
    Problem::terminal(
        reason::IMMUTABLE_FIELD,
        format!("{id} cannot be changed in place; delete it to have it made again: {refusal}"),
    )
}

pub(super) fn changed_meanwhile(desired: &Desired) -> Problem {
    Problem::new(
        Class::Stale,
        reason::PROGRESSING,
        format!("{} changed while it was being written", desired.id),
    )
}
