//! Follows the CRD of a custom kind, so that its arrival and departure are noticed without polling.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::list_watch::{Event, ListWatch};
use super::retry::Retry;
use super::shared::{Contact, Shared};
use crate::cache::CrdState;
use crate::k8s::shapes::json::text;
use crate::k8s::{Kind, Watch, kind};
use crate::reconcile::RARE_RETRY;

/// One watch for each CRD lets RBAC grant them by name, and spares us every other CRD of the cluster.
pub(super) async fn follow(
    shared: Arc<Shared>,
    custom: &'static Kind,
    crd_state: watch::Sender<CrdState>,
) {
    let watch = Watch::metadata(kind::CRD)
        .field_selector(format!("metadata.name={}", custom.resource_name()));
    let (mut crds, mut retry) = (
        ListWatch::new(&shared.api, &watch, ""),
        Retry::new(shared.forbidden_after),
    );
    let publish = |version: Option<&str>| {
        let is_known = match &*crd_state.borrow() {
            CrdState::Present(known, _) => version == Some(known),
            known => version.is_none() && *known == CrdState::Absent,
        };
        if !is_known {
            let changed = matches!(*crd_state.borrow(), CrdState::Present(..)).then(Instant::now);
            let latest = version.map_or(CrdState::Absent, |it| {
                CrdState::Present(it.to_owned(), changed)
            });
            crd_state.send_replace(latest);
        }
    };
    loop {
        let mut version = None;
        let error = crds
            .run(|event| {
                if event.is_contact() {
                    shared.crd_contacts.lock().insert(
                        custom,
                        Contact {
                            time: Instant::now(),
                            is_silent: false,
                        },
                    );
                }
                match event {
                    Event::Listed(crd) => {
                        version = Some(text(&crd["metadata"]["resourceVersion"]).to_owned())
                    }
                    Event::ListEnded(_) => publish(version.as_deref()),
                    Event::Synced => retry.succeeded(Instant::now()),
                    Event::Applied(crd) => publish(Some(text(&crd["metadata"]["resourceVersion"]))),
                    Event::Deleted(_) => publish(None),
                    Event::ListStarted | Event::Contact => {}
                }
            })
            .await;
        retry.failed(&error, shared.own_kind_is_listed(), Instant::now());
        shared
            .crd_contacts
            .lock()
            .entry(custom)
            .and_modify(|contact| contact.is_silent = error.is_timeout());
        if retry.is_denied() {
            shared.crd_contacts.lock().remove(custom);
        }
        // What we knew stays until the denial is certain. If we knew nothing, the kind's own watch must not wait for us.
        let is_hidden =
            retry.is_denied() || (error.is_forbidden() && *crd_state.borrow() == CrdState::Unknown);
        if is_hidden && *crd_state.borrow() != CrdState::Hidden {
            tracing::info!(kind = %custom, %error, "cannot watch its CRD, so discovery is asked instead");
            crd_state.send_replace(CrdState::Hidden);
        } else if !error.is_forbidden() && !error.is_expired() {
            tracing::warn!(kind = %custom, %error, "cannot watch its CRD");
        }
        sleep(if retry.is_denied() {
            RARE_RETRY
        } else {
            retry.next_delay(Instant::now())
        })
        .await;
    }
}
