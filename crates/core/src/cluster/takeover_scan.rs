//! Finds the children that the operator we replace made. They lack our label, so no watch of ours shows them.
//!
//! A leader scans each kind of child once. Until then no plan can read that kind, as it would take a child that holds
//! state, such as an address's readiness, for absent.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::shared::Shared;
use crate::cache::{StoreId, SyncState};
use crate::client::parse;
use crate::k8s::{ApiError, Id, Key, Kind, Owner, Watch};
use crate::planner::Registered;
use crate::reconcile::Backoff;

/// The scan of one kind of child, in one of the namespaces in which it is watched.
pub(crate) struct Scan<'a> {
    shared: &'a Shared,
    planners: &'a [Registered],
    kind: &'static Kind,
    namespace: String,
}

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

/// Scans the kinds that can be listed now, and returns the scans of the others.
pub(super) async fn scan_listed_kinds<'a>(
    shared: &'a Shared,
    planners: &'a [Registered],
) -> Vec<Scan<'a>> {
    let kinds = planners
        .iter()
        .flat_map(|planner| &planner.declaration.children)
        .map(|watch| watch.kind);
    let mut late = Vec::new();
    for kind in kinds.collect::<BTreeSet<_>>() {
        let namespaces: Vec<String> = shared.cache.with(|cache| {
            cache
                .managed(kind)
                .iter()
                .flat_map(|it| it.informers.keys().cloned())
                .collect()
        });
        for namespace in namespaces {
            let scan = Scan {
                shared,
                planners,
                kind,
                namespace,
            };
            scan.set_state(SyncState::Starting);
            if !scan.is_listed() || !scan.try_once().await {
                late.push(scan);
            }
        }
    }
    late
}

impl Scan<'_> {
    /// Waits until the kind can be listed, and tries until the scan has succeeded.
    pub async fn run_when_listed(self) {
        let mut backoff = Backoff::default();
        loop {
            let changed = self.shared.sync_changed.notified();
            if !self.is_listed() {
                changed.await;
            } else if self.try_once().await {
                return;
            } else {
                sleep(backoff.next_delay()).await;
            }
        }
    }

    fn is_listed(&self) -> bool {
        self.shared
            .sync_state(&StoreId::Managed(self.kind), &self.namespace)
            == SyncState::Synced
    }

    fn set_state(&self, state: SyncState) {
        self.shared
            .cache
            .with(|cache| cache.set_scan(self.kind, &self.namespace, state));
    }

    async fn try_once(&self) -> bool {
        let Err(error) = self.list().await else {
            self.set_state(SyncState::Synced);
            return true;
        };
        let kind = self.kind;
        tracing::warn!(%kind, %error, "cannot look for children to take over");
        self.set_state(SyncState::Failed(error.problem(format_args!(
            "look for {} to take over",
            kind.resource_name()
        ))));
        false
    }

    async fn list(&self) -> Result<(), ApiError> {
        let (Shared { api, cache, .. }, kind, namespace) =
            (self.shared, self.kind, self.namespace.as_str());
        let note = |owner: Id, child: Key| {
            cache.with(|cache| {
                cache
                    .uncached
                    .entry(owner)
                    .or_default()
                    .insert(Id { kind, key: child })
            });
        };
        // Another tool may give a Namespace, say, children of a kind that only another of our planners makes.
        let declarations = self.planners.iter().map(|planner| &planner.declaration);
        let planned: Vec<_> = declarations
            .filter(|it| it.children.iter().any(|watch| watch.kind == kind))
            .map(|it| it.kind())
            .collect();
        let by_reference = |json: &[u8]| {
            let metadata = serde_json::from_slice(json)
                .map(|it: Scanned| json!(it.metadata))
                .unwrap_or_default();
            if let Some(owner) =
                Owner::from_metadata(&metadata).and_then(|owner| owner.id_among(&planned))
            {
                note(owner, Key::of(&metadata));
            }
        };
        api.list(
            &Watch::metadata(kind).label_selector(cache.without_our_label()),
            namespace,
            by_reference,
        )
        .await?;

        for Registered { declaration, .. } in self.planners {
            let watch = declaration.children.iter().find(|watch| watch.kind == kind);
            let remote = watch
                .and_then(Watch::named_namespace)
                .filter(|it| [*it, ""].contains(&namespace));
            let (Some(remote), Some(legacy_owner)) = (remote, declaration.legacy_owner) else {
                continue;
            };
            let by_shape = |json: &[u8]| {
                let object = parse(json).unwrap_or_default();
                if let Some(key) = legacy_owner(kind, &object) {
                    note(
                        Id {
                            kind: declaration.kind(),
                            key,
                        },
                        Key::of(&object["metadata"]),
                    );
                }
            };
            api.list(
                &Watch::whole(kind).label_selector(cache.without_our_label()),
                remote,
                by_shape,
            )
            .await?;
        }
        Ok(())
    }
}
