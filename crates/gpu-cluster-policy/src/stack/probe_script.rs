//! The ConfigMap with the driver's startup probe, which the pods of the policy and of every NVIDIADriver mount.
//!
//! It is the child of one of them at a time. That one keeps it for as long as it has a driver, and then passes it on.

use std::sync::Arc;

use flotilla_core::{Child, Context, Object, Problem, Source, kind};
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::{manifest, scripts};
use crate::api::{nvidia_drivers, policies};
use crate::driver::DriverKind;
use crate::plan::Plan;
use crate::views::daemon_sets;

pub const NAME: &str = "nvidia-driver-startup-probe";

pub fn config_map(labels: Value) -> Child {
    manifest::config_map(
        NAME,
        labels,
        "startup-probe.sh",
        scripts::DRIVER_STARTUP_PROBE,
    )
}

/// Whether the resource has the ConfigMap, or is the one to make it.
pub fn is_ours_to_write(namespace: &str, context: &Context<'_>) -> Result<bool, Problem> {
    if context.is_anothers(namespace, NAME) {
        return Ok(false);
    }
    Ok(context.own_config_map(NAME)?.is_some()
        || (users(context)?.first()).is_some_and(|first| first.uid == context.resource().uid))
}

/// For a resource that has a driver. The plan that prunes its last DaemonSet must leave the ConfigMap, so that the next
/// can pass it on. One that is another's is kept too, as it may become this resource's before the plan is carried out.
pub fn keep(namespace: &str, context: &Context<'_>, plan: &mut Plan) -> Result<(), Problem> {
    if let Some(live) = context.get(&<Source>::children(kind::CONFIG_MAP), namespace, NAME)? {
        plan.keep(&live.meta);
    }
    Ok(())
}

/// For a resource that has no driver any more. Returns whether another is getting the ConfigMap, which else is pruned.
pub fn pass_on(context: &Context<'_>, plan: &mut Plan) -> Result<bool, Problem> {
    let Some(live) = context.own_config_map(NAME)? else {
        return Ok(false);
    };
    let Some(heir) = users(context)?.into_iter().next() else {
        return Ok(false);
    };
    let owner = json!({
        "apiVersion": heir.kind.api_version(),
        "kind": heir.kind.name,
        "name": heir.name(),
        "uid": heir.uid,
        "controller": true,
        "blockOwnerDeletion": true,
    });
    plan.patch(
        &live.meta,
        &json!({"metadata": {"ownerReferences": [owner]}}),
    );
    plan.keep(&live.meta);
    Ok(true)
}

/// The resources whose pods mount it and that could write it, the one with the oldest DaemonSet first.
fn users(context: &Context<'_>) -> Result<Vec<Arc<Object>>, Problem> {
    let mut resources = Vec::new();
    for source in [policies(), nvidia_drivers().ignoring_status()] {
        resources.extend(context.optional(|| context.list(&source)).value);
    }
    resources.retain(|it| !it.meta.deleting && !it.meta.is_paused());
    let mut sets = context.list(&daemon_sets().metadata())?;
    sets.retain(|set| DriverKind::of_daemon_set(set.name()) == Some(DriverKind::Gpu));
    sets.sort_by_key(|set| set.meta.created());
    let owners = sets
        .iter()
        .filter_map(|set| resources.iter().find(|it| set.meta.is_owned_by(&it.meta)));
    Ok(owners.map(|owner| owner.meta.clone()).collect())
}
