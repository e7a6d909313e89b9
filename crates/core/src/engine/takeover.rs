//! Takes over the children that the operator we replace made. They lack our label, so no watch of ours shows them.
//!
//! A leader scans each kind of child once, and notes them by their resource. That resource's next pass puts our label
//! on, and from then on they are children like any other.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Engine;
use super::api::{ApiError, parse};
use super::backoff::Backoff;
use super::pass::Pass;
use crate::cache::StoreId;
use crate::cache::store::State;
use crate::object::{Id, Owner};
use crate::{Key, Kind, Object, Problem, Registered, Watch, marks};

/// A kind of child, and a namespace in which it is watched.
pub(super) type Scan = (&'static Kind, String);

/// An object without the bulk of its metadata: most of a cluster passes through here at start-up.
#[derive(Deserialize)]
struct Scanned {
    metadata: ScannedMetadata,
}

#[derive(Default, Deserialize, serde::Serialize)]
#[serde(default, rename_all = "camelCase")]
struct ScannedMetadata {
    name: String,
    namespace: String,
    owner_references: Value,
    annotations: ScannedAnnotations,
}

#[derive(Default, Deserialize, serde::Serialize)]
struct ScannedAnnotations {
    #[serde(rename = "flotilla.dev/owner")]
    owner: Option<String>,
}

impl Engine {
    /// Scans the kinds that can be listed now, and returns the others. Until a kind is scanned no plan can read it, as it
    /// would take a child that holds state, such as an address's readiness, for absent.
    pub(super) async fn scan_for_takeover(&self) -> Vec<Scan> {
        let kinds = self.planners.iter().flat_map(|planner| &planner.declaration.children).map(|watch| watch.kind);
        let mut late = Vec::new();
        for kind in kinds.collect::<std::collections::BTreeSet<_>>() {
            let namespaces: Vec<String> =
                self.with_cache(|cache| cache.declared(kind).iter().flat_map(|it| it.feeds.keys().cloned()).collect());
            for scan in namespaces.into_iter().map(|namespace| (kind, namespace)) {
                self.with_cache(|cache| cache.set_scan(kind, &scan.1, State::Starting));
                if !self.is_listed(&scan) || !self.try_scan(&scan).await {
                    late.push(scan);
                }
            }
        }
        late
    }

    pub(super) async fn scan_when_listed(&self, scan: Scan) {
        let mut backoff = Backoff::default();
        loop {
            let changed = self.feed_changed.notified();
            if !self.is_listed(&scan) {
                changed.await;
            } else if self.try_scan(&scan).await {
                return;
            } else {
                sleep(backoff.next_delay()).await;
            }
        }
    }

    fn is_listed(&self, (kind, namespace): &Scan) -> bool {
        self.cache.lock().feed(&StoreId::Declared(kind), namespace).is_some_and(|feed| feed.state == State::Synced)
    }

    async fn try_scan(&self, (kind, namespace): &Scan) -> bool {
        let scanned = self.scan(kind, namespace).await;
        let state = scanned.as_ref().map_or_else(
            |error| {
                tracing::warn!(%kind, %error, "cannot look for children to take over");
                State::Failed(error.problem(format_args!("look for {} to take over", kind.resource_name())))
            },
            |()| State::Synced,
        );
        self.with_cache(|cache| cache.set_scan(kind, namespace, state));
        scanned.is_ok()
    }

    async fn scan(&self, kind: &'static Kind, namespace: &str) -> Result<(), ApiError> {
        let note = |owner: Id, child: Key| {
            self.unlabelled.lock().entry(owner).or_default().insert(Id { kind, key: child });
        };
        let planned = self.cache.lock().planned.clone();
        let by_reference = |json: &[u8]| {
            let metadata = serde_json::from_slice(json).map(|it: Scanned| json!(it.metadata)).unwrap_or_default();
            if let Some(owner) = Owner::from_metadata(&metadata).and_then(|owner| owner.id_among(&planned)) {
                note(owner, Key::of(&metadata));
            }
        };
        self.api.list(&Watch::metadata(kind).label_selector(self.without_our_label()), namespace, by_reference).await?;

        for Registered { declaration, .. } in &self.planners {
            let watch = declaration.children.iter().find(|watch| watch.kind == kind);
            let remote = watch.and_then(Watch::named_namespace).filter(|it| [*it, ""].contains(&namespace));
            let (Some(remote), Some(legacy_owner)) = (remote, declaration.legacy_owner) else { continue };
            let by_shape = |json: &[u8]| {
                let object = parse(json).unwrap_or_default();
                if let Some(key) = legacy_owner(kind, &object) {
                    note(Id { kind: declaration.kind(), key }, Key::of(&object["metadata"]));
                }
            };
            self.api.list(&Watch::whole(kind).label_selector(self.without_our_label()), remote, by_shape).await?;
        }
        Ok(())
    }

    /// Selects what our watches of children do not.
    pub(super) fn without_our_label(&self) -> String {
        format!("{}!={}", marks::CONTROLLER, self.name)
    }

    /// For `diff`, which writes nothing: shows every child in the cache as if it had been taken over.
    pub(super) async fn overlay_takeover(&self) -> Result<(), Problem> {
        let unlabelled = std::mem::take(&mut *self.unlabelled.lock());
        for (owner, children) in unlabelled {
            let Some(resource) = self.with_cache(|cache| cache.get(&owner)) else { continue };
            for child in children {
                if let Some((child_now, _)) = self.read_unlabelled(&resource, &child).await? {
                    self.remember(child.kind, child_now);
                }
            }
        }
        Ok(())
    }

    /// The child with its owner named, and the patch that takes it over. `None` if it is not that resource's after all.
    async fn read_unlabelled(&self, resource: &Object, id: &Id) -> Result<Option<(Value, Value)>, Problem> {
        let child = self.api.get_object(id).await.map_err(|error| error.problem(format_args!("read {id}")))?;
        let Some(mut child) = child else { return Ok(None) };
        let mut patch = json!({"metadata": {"labels": {marks::CONTROLLER: self.name}}});
        if let Some(owner) = Owner::from_metadata(&child["metadata"]) {
            return Ok((*owner.uid == *resource.uid).then_some((child, patch)));
        }
        let planner = self.planners.iter().find(|planner| planner.declaration.kind() == resource.kind);
        let legacy_owner = planner.and_then(|planner| planner.declaration.legacy_owner?(id.kind, &child));
        for object in [&mut child, &mut patch] {
            object["metadata"]["annotations"][marks::OWNER] = resource.as_remote_owner().into();
        }
        Ok((legacy_owner.as_ref() == Some(&resource.key)).then_some((child, patch)))
    }
}

impl Pass<'_> {
    /// Labels the children that the scan found, and returns why some could not be. Those, and a paused resource's, are
    /// put in the cache unlabelled, so that the plan sees them all the same.
    pub(super) async fn take_over(&self) -> Result<Vec<(Id, Problem)>, Problem> {
        let engine: &Arc<Engine> = self.engine;
        let (children, mut failures) = (engine.unlabelled.lock().get(&self.id).cloned(), Vec::new());
        let is_paused = self.resource.is_paused();
        for id in children.iter().flatten() {
            if is_paused && engine.with_cache(|cache| cache.get(id)).is_some() {
                continue;
            }
            if let Some((child, patch)) = engine.read_unlabelled(&self.resource, id).await? {
                let Some(child) = engine.remember(id.kind, child).filter(|_| !is_paused) else { continue };
                match engine.edit(&child, patch).await {
                    Ok(_) => tracing::info!(resource = %self.id, child = %id, "took over"),
                    Err(problem) => {
                        failures.push((id.clone(), problem));
                        continue;
                    }
                }
            } else if let Some(overlaid) = engine.with_cache(|cache| cache.get(id))
                && overlaid.label(marks::CONTROLLER).is_none()
            {
                engine.forget(&overlaid);
            }
            let mut unlabelled = engine.unlabelled.lock();
            if unlabelled.get_mut(&self.id).is_some_and(|left| left.remove(id) && left.is_empty()) {
                unlabelled.remove(&self.id);
            }
        }
        Ok(failures)
    }
}
