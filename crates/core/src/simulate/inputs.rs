//! Gives a simulation what its plans read: the objects of the files, and those of watches that are opened on demand.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::manifest::Manifest;
use super::memory_writer::MemoryWriter;
use super::{members, overlay};
use crate::cache::SyncState;
use crate::k8s::shapes::json::drop_nulls;
use crate::k8s::{Class, Id, Namespaces, Problem, Watch, field_set};
use crate::planner::Registered;
use crate::reconcile::{Reader, Writer};

/// Puts the objects in the cache as applying them would leave them. Returns those that could not be read.
pub(super) async fn put_manifests(
    writer: &MemoryWriter<'_>,
    planners: &[Registered],
    manifests: &[Manifest],
) -> BTreeMap<Id, Problem> {
    let (cache, mut unreadable) = (writer.cache(), BTreeMap::new());
    let declarations = || planners.iter().map(|planner| &planner.declaration);
    let has_cluster_set = declarations().any(|it| it.cluster_set.is_some());
    let mut for_members = Vec::new();
    for (index, manifest) in manifests.iter().enumerate() {
        let id = &manifest.id;
        if declarations().any(|it| it.on_demand.contains(&id.kind)) {
            continue;
        }
        match as_applied(writer.cluster, manifest, index).await {
            Ok(object) => {
                for_members.extend(has_cluster_set.then(|| object.clone()));
                cache.with(|cache| overlay::put(cache, id.kind, object));
            }
            Err(problem) => drop(unreadable.insert(id.clone(), problem)),
        }
    }
    let for_members = Vec::from_iter(&for_members);
    unreadable.extend(members::add_files(cache, writer.cluster, &for_members).await);
    for problem in unreadable.values_mut() {
        problem.class = Class::Terminal;
    }
    unreadable
}

async fn as_applied(
    cluster: Option<&dyn Reader>,
    manifest: &Manifest,
    index: usize,
) -> Result<Value, Problem> {
    let id = &manifest.id;
    let live = match cluster {
        Some(cluster) => cluster.object(id).await?,
        None => None,
    };
    let mut object = match live {
        Some(mut live) => {
            field_set::drop_applied_marks(&mut live["metadata"]);
            json!({"metadata": live["metadata"], "status": live["status"]})
        }
        None => {
            json!({"metadata": {"uid": overlay::placeholder_uid(index), "creationTimestamp": Timestamp::now()}})
        }
    };
    let identity = json!({"uid": object["metadata"]["uid"], "creationTimestamp": object["metadata"]["creationTimestamp"]});
    json_patch::merge(&mut object, &manifest.decode());
    if cluster.is_some() {
        json_patch::merge(&mut object["metadata"], &identity);
    }
    drop_nulls(&mut object);
    Ok(object)
}

/// Fills an undeclared watch from one list of the cluster, if there is one, and then from the files.
pub(super) async fn fill_on_demand(
    writer: &MemoryWriter<'_>,
    watch: &Arc<Watch>,
    manifests: &[Manifest],
) {
    let mut objects = Vec::new();
    let namespace = if let Namespaces::Only(namespace) = &watch.namespaces {
        namespace.as_str()
    } else {
        ""
    };
    let listed = match writer.cluster {
        Some(cluster) => {
            cluster
                .list_each(watch, namespace, &mut |object| objects.push(object))
                .await
        }
        None => Ok(()),
    };
    let state = match listed {
        Ok(()) => SyncState::Synced,
        Err(error) if error.is_not_found() => SyncState::Absent,
        Err(error) => {
            let state = if error.is_forbidden() {
                SyncState::Forbidden
            } else {
                SyncState::Failed
            };
            state(error.problem(format_args!("list {}", watch.kind.resource_name())))
        }
    };
    let of_kind = manifests
        .iter()
        .filter(|manifest| manifest.id.kind == watch.kind);
    objects.extend(
        of_kind
            .map(Manifest::decode)
            .filter(|object| watch.selects(object)),
    );
    writer
        .cache()
        .with(|cache| overlay::fill_on_demand(cache, watch, objects, &state));
}
