//! Takes over the children that the operator we replace made. They lack our label, so no watch of ours shows them.
//!
//! A leader's scan notes them in the cache by their resource. That resource's next pass puts our label on, and from
//! then on they are children like any other. The same pass reads the children that were set aside as another shard's.

use std::sync::Arc;

use serde_json::{Value, json};

use super::writer::{Clients, Reader};
use crate::cache::{SharedCache, StoreId};
use crate::k8s::{Id, Object, Owner, Problem, marks};
use crate::planner::{Declaration, Registered, planner_of};

/// Labels the children that the scan found, and returns why some could not be. Those, and a paused resource's, are put
/// in the cache unlabelled, so that the plan sees them all the same.
pub(super) async fn take_over(
    Clients { reader, writer, .. }: Clients<'_>,
    declaration: &Declaration,
    resource: &Object,
) -> Result<Vec<(Id, Problem)>, Problem> {
    let (cache, owner, is_paused) = (writer.cache(), resource.id(), resource.is_paused());
    let children = cache.with(|cache| {
        let mut children = cache.uncached.get(&owner).cloned().unwrap_or_default();
        children.extend(cache.set_aside_for(&owner));
        children
    });
    let mut failures = Vec::new();
    for id in &children {
        if is_paused && cache.get(id).is_some() {
            continue;
        }
        if let Some((child, patch)) =
            read_unlabelled(reader, cache.controller, declaration, resource, id).await?
        {
            let Some(child) = overlay(cache, id, child).filter(|_| !is_paused) else {
                continue;
            };
            if let Some(patch) = patch {
                if let Err(problem) = writer.patch(&child, patch).await {
                    failures.push((id.clone(), problem));
                    continue;
                }
                tracing::info!(resource = %owner, child = %id, "took over");
            }
        } else if let Some(overlaid) = cache.get(id)
            && overlaid.label(marks::CONTROLLER).is_none()
        {
            cache.with(|cache| cache.remove(&StoreId::Managed(id.kind), &id.key, overlaid.version));
        }
        cache.with(|cache| {
            if cache
                .uncached
                .get_mut(&owner)
                .is_some_and(|left| left.remove(id) && left.is_empty())
            {
                cache.uncached.remove(&owner);
            }
        });
    }
    Ok(failures)
}

/// Puts every child that the scan found in the cache as if it had been taken over, for `diff`, which writes nothing.
pub(crate) async fn overlay_unlabelled(
    reader: &dyn Reader,
    cache: &SharedCache,
    planners: &[Registered],
) -> Result<(), Problem> {
    for (owner, children) in cache.with(|cache| std::mem::take(&mut cache.uncached)) {
        let (Some(resource), Some(planner)) = (cache.get(&owner), planner_of(planners, owner.kind))
        else {
            continue;
        };
        for id in children {
            if let Some((child, _)) = read_unlabelled(
                reader,
                cache.controller,
                &planner.declaration,
                &resource,
                &id,
            )
            .await?
            {
                overlay(cache, &id, child);
            }
        }
    }
    Ok(())
}

/// Puts a child that lacks our label among those that have it.
fn overlay(cache: &SharedCache, id: &Id, child: Value) -> Option<Arc<Object>> {
    cache.with(|cache| cache.put(&StoreId::Managed(id.kind), child))
}

/// Returns the child with its owner named, and any patch that takes it over, or `None` if it is not this resource's.
async fn read_unlabelled(
    reader: &dyn Reader,
    controller: &str,
    declaration: &Declaration,
    resource: &Object,
    id: &Id,
) -> Result<Option<(Value, Option<Value>)>, Problem> {
    let Some(mut child) = reader.object(id).await? else {
        return Ok(None);
    };
    if child["metadata"]["labels"][marks::CONTROLLER] == controller {
        return Ok(Some((child, None)));
    }
    let mut patch = json!({"metadata": {"labels": {marks::CONTROLLER: controller}}});
    if let Some(owner) = Owner::from_metadata(&child["metadata"]) {
        return Ok((*owner.uid == *resource.uid).then_some((child, Some(patch))));
    }
    let legacy_owner = declaration
        .legacy_owner
        .and_then(|legacy_owner| legacy_owner(id.kind, &child));
    for object in [&mut child, &mut patch] {
        object["metadata"]["annotations"][marks::OWNER] = resource.as_remote_owner().into();
    }
    Ok((legacy_owner.as_ref() == Some(&resource.key)).then_some((child, Some(patch))))
}
