//! Follows the CRD of a custom kind, so that its arrival and departure are noticed without polling.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Engine;
use super::list_watch::{Event, ListWatch};
use super::retry::{RARE_RETRY, Retry};
use crate::shapes::json::text;
use crate::{Kind, Watch, kind};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Definition {
    Unknown,
    Absent,
    /// With the CRD's `resourceVersion`, and when it changed, if that was while we ran.
    Present(String, Option<Instant>),
    /// We cannot watch CRDs, and have to ask discovery instead.
    Hidden,
}

/// When the watch of a CRD last showed life, and whether it has gone silent since.
#[derive(Clone, Copy)]
pub(super) struct Contact {
    pub time: Instant,
    pub is_silent: bool,
}

/// One watch for each CRD lets RBAC grant them by name, and spares us every other CRD of the cluster.
pub(super) async fn follow(engine: Arc<Engine>, custom: &'static Kind, definition: watch::Sender<Definition>) {
    let watch = Watch::metadata(kind::CRD).field_selector(format!("metadata.name={}", custom.resource_name()));
    let (mut crds, mut retry) = (ListWatch::new(&engine.api, &watch, ""), Retry::new(engine.denial_patience));
    let publish = |version: Option<&str>| {
        let is_known = match &*definition.borrow() {
            Definition::Present(known, _) => version == Some(known),
            known => version.is_none() && *known == Definition::Absent,
        };
        if !is_known {
            let changed = matches!(*definition.borrow(), Definition::Present(..)).then(Instant::now);
            let latest = version.map_or(Definition::Absent, |it| Definition::Present(it.to_owned(), changed));
            definition.send_replace(latest);
        }
    };
    loop {
        let mut version = None;
        let error = crds
            .run(|event| {
                if event.is_contact() {
                    engine.crd_contacts.lock().insert(custom, Contact { time: Instant::now(), is_silent: false });
                }
                match event {
                    Event::Listed(crd) => version = Some(text(&crd["metadata"]["resourceVersion"]).to_owned()),
                    Event::ListEnded(_) => publish(version.as_deref()),
                    Event::Synced => retry.succeeded(Instant::now()),
                    Event::Applied(crd) => publish(Some(text(&crd["metadata"]["resourceVersion"]))),
                    Event::Deleted(_) => publish(None),
                    Event::ListStarted | Event::Contact => {}
                }
            })
            .await;
        retry.failed(&error, engine.own_kind_is_listed(), Instant::now());
        engine.crd_contacts.lock().entry(custom).and_modify(|contact| contact.is_silent = error.is_timeout());
        if retry.is_denied() {
            engine.crd_contacts.lock().remove(custom);
        }
        // What we knew stays until the denial is certain. If we knew nothing, the kind's own watch must not wait for us.
        let is_hidden = retry.is_denied() || (error.is_forbidden() && *definition.borrow() == Definition::Unknown);
        if is_hidden && *definition.borrow() != Definition::Hidden {
            tracing::info!(kind = %custom, %error, "cannot watch its CRD, so discovery is asked instead");
            definition.send_replace(Definition::Hidden);
        } else if !error.is_forbidden() && !error.is_expired() {
            tracing::warn!(kind = %custom, %error, "cannot watch its CRD");
        }
        sleep(if retry.is_denied() { RARE_RETRY } else { retry.next_delay(Instant::now()) }).await;
    }
}
