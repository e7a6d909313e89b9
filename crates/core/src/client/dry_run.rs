//! Asks the API server what a write would leave, without making it.

use serde_json::{Value, json};

use super::api::Api;
use super::child::{ONLY_IF_ABSENT, check_replacement, immutable_field};
use super::{lost_fields, unknown_fields};
use crate::k8s::shapes::json::{items, patch_between, text};
use crate::k8s::{
    ApiError, Id, Object, Owner, Problem, field_set, is_our_apply, is_rollback, reason,
};
use crate::reconcile::{Desired, Reader};

const PRUNED: &str = "pod fields that the cluster does not know are left out; flotilla.dev/dropped-fields names them";
const REPLACED: &str = "it would be deleted and made again, as an immutable field changes";

pub(crate) struct Change {
    pub id: Id,
    pub before: Option<Value>,
    pub after: Option<Value>,
    pub caveat: Option<&'static str>,
}

/// `batch` is all that the plan would write, this child too.
pub(crate) async fn apply(
    api: &Api,
    desired: &Desired,
    batch: &[&Desired],
) -> Result<Change, Problem> {
    match apply_whole(api, desired).await {
        // The server judges a binding by the rights that its role has now. The role's own dry run checks those to come.
        Err(problem)
            if problem.reason == reason::FORBIDDEN
                && batch.iter().any(|role| binds(desired, role)) =>
        {
            let before = api.object(&desired.id).await?;
            let mut after = before.clone().unwrap_or_default();
            json_patch::merge(&mut after, &desired.object());
            Ok(Change {
                id: desired.id.clone(),
                before,
                after: Some(after),
                caveat: None,
            })
        }
        Err(problem) if problem.reason == reason::CHILD_INVALID => {
            let pruned = unknown_fields::pruned(api, desired).await?.ok_or(problem)?;
            Ok(Change {
                caveat: Some(PRUNED),
                ..apply_whole(api, &pruned).await?
            })
        }
        change => change,
    }
}

fn binds(binding: &Desired, role: &Desired) -> bool {
    let reference = binding.object()["roleRef"].take();
    reference["apiGroup"] == role.id.kind.group
        && reference["kind"] == role.id.kind.name
        && reference["name"] == *role.id.key.name
        && (!role.id.kind.namespaced || role.id.key.namespace == binding.id.key.namespace)
}

async fn apply_whole(api: &Api, desired: &Desired) -> Result<Change, Problem> {
    let id = &desired.id;
    let before = api.object(id).await?;
    let mut caveat = None;
    let after = match &before {
        None => match create(api, desired).await {
            // Its namespace may be in the same files, and a role is in the same plan as its binding.
            Err(error) if error.is_not_found() => {
                caveat = Some(
                    "the server could not check it, as something that it needs does not exist yet",
                );
                Ok(desired.object())
            }
            created => created,
        },
        Some(live) if desired.replaces(text(&live["metadata"]["uid"])) => {
            check_replacement(api, desired).await?;
            caveat = Some(REPLACED);
            Ok(desired.object())
        }
        Some(live) => match update(api, desired, live).await {
            Err(refusal) if refusal.is_immutable() && !id.kind.replaceable => {
                return Err(immutable_field(id, &refusal));
            }
            Err(refusal) if refusal.is_immutable() => {
                check_replacement(api, desired).await?;
                caveat = Some(REPLACED);
                Ok(desired.object())
            }
            updated => updated,
        },
    };
    let after = after.map_err(|error| error.problem(format_args!("apply {id}")))?;
    Ok(Change {
        id: id.clone(),
        before,
        after: Some(after),
        caveat,
    })
}

async fn create(api: &Api, desired: &Desired) -> Result<Value, ApiError> {
    if desired.is_posted() {
        return api
            .try_create(&desired.collection_path(), desired.object())
            .await;
    }
    api.try_apply(
        &desired.path(),
        desired.provided("resourceVersion", ONLY_IF_ABSENT),
    )
    .await
}

/// The controller would first take over the fields of the child's maker, or of an editor that is in the way, and its
/// apply would then drop those that it does not set. A dry run cannot build on another, so we drop them ourselves.
async fn update(api: &Api, desired: &Desired, live: &Value) -> Result<Value, ApiError> {
    let target = match api
        .try_apply(
            &desired.path(),
            desired.provided("uid", text(&live["metadata"]["uid"])),
        )
        .await
    {
        Ok(mut applied) => {
            if lost_fields::are_possible(
                desired,
                &Object::from_metadata(desired.id.kind, live.clone()),
            ) {
                lost_fields::remove(desired, live, &mut applied);
            }
            let owner_uid = Owner::from_metadata(&live["metadata"])
                .map(|owner| owner.uid)
                .unwrap_or_default();
            let managed = applied["metadata"]["managedFields"].clone();
            let rollback =
                items(&live["metadata"]["managedFields"]).find(|entry| is_rollback(entry));
            let was_ours = items(&live["metadata"]["managedFields"]).any(is_our_apply);
            let was_rollback = |entry: &Value| {
                was_ours && rollback.is_some_and(|it| it["manager"] == entry["manager"])
            };
            let (makers, others): (Vec<_>, Vec<_>) = items(&managed)
                .partition(|entry| field_set::is_maker(entry, &owner_uid) || was_rollback(entry));
            if makers.is_empty() {
                return Ok(applied);
            }
            let others: Vec<&Value> = others.iter().map(|entry| &entry["fieldsV1"]).collect();
            makers.iter().for_each(|maker| {
                field_set::remove_sole(&mut applied, &maker["fieldsV1"], &others)
            });
            applied
        }
        Err(refusal) if refusal.is_invalid() && !refusal.is_immutable() => {
            let mut replaced = desired.object();
            replaced["metadata"] = live["metadata"].clone();
            json_patch::merge(
                &mut replaced,
                &json!({"metadata": desired.object()["metadata"]}),
            );
            replaced
        }
        refused => return refused,
    };
    let mut patch = patch_between(live, &target);
    json_patch::merge(
        &mut patch,
        &json!({"metadata": {"managedFields": null}, "status": null}),
    );
    api.try_patch(&desired.id, &patch).await
}

pub(crate) async fn delete(api: &Api, child: &Object) -> Result<Change, Problem> {
    Ok(Change {
        id: child.id(),
        before: api.object(&child.id()).await?,
        after: None,
        caveat: None,
    })
}
