//! Keeps one store fed. Each feed has a backoff of its own, so trouble with one kind delays no other.

use std::sync::Arc;

use kube::runtime::watcher::Event;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::api::{ApiError, REQUEST_TIMEOUT};
use super::backoff::Backoff;
use super::definition::Definition;
use super::{Engine, stream};
use crate::cache::StoreId;
use crate::cache::store::State;
use crate::shapes::json::{items, text};
use crate::{Key, Watch};

/// How often a first list may fail before the resources that need it are told. A blip should not reach their status.
const FAILURES_BEFORE_REPORTING: u32 = 5;

pub(super) struct Feed {
    pub engine: Arc<Engine>,
    pub store: StoreId,
    pub watch: Arc<Watch>,
    pub namespace: String,
}

impl Feed {
    pub async fn run(self) {
        let mut definition = self.engine.definition(self.watch.kind);
        let mut backoff = Backoff::default();
        let mut has_synced = false;
        loop {
            wait_for(&mut definition, |crd| *crd != Definition::Unknown).await;
            if *definition.borrow() == Definition::Absent {
                self.mark_absent();
                wait_for(&mut definition, |crd| *crd != Definition::Absent).await;
                backoff = Backoff::default();
            }
            let started = Instant::now();
            let error = tokio::select! {
                error = self.follow(&mut has_synced) => error,
                () = wait_for(&mut definition, |crd| *crd == Definition::Absent) => continue,
            };
            // A list that succeeds proves little: the watch after it may be refused every time.
            if started.elapsed() > 2 * REQUEST_TIMEOUT {
                backoff = Backoff::default();
            }
            let is_unavailable = if self.means_absent(&error).await {
                self.mark_absent();
                true
            } else {
                tracing::warn!(kind = %self.watch.kind, namespace = self.namespace, %error, "cannot watch");
                let is_dispensable = self.watch.is_optional && matches!(self.store, StoreId::Narrow(_));
                // What a synced store holds is still our best knowledge while the API server is away.
                let report = error.is_forbidden() || (!has_synced && backoff.failures() >= FAILURES_BEFORE_REPORTING);
                if report {
                    let state = if error.is_forbidden() { State::Forbidden } else { State::Failed };
                    self.set_state(state(error.problem(format_args!("watch {}", self.watch.kind.resource_name()))));
                }
                if is_dispensable && error.is_forbidden() {
                    return;
                }
                report
            };
            self.pause(&mut backoff, is_unavailable).await;
        }
    }

    async fn follow(&self, has_synced: &mut bool) -> ApiError {
        let (store, namespace) = (&self.store, &self.namespace);
        stream::follow(self.engine.api.client(), &self.watch, namespace, |event| match event {
            Event::Init => self.engine.with_cache(|cache| cache.begin_list(store, namespace)),
            Event::InitApply(object) | Event::Apply(object) => {
                drop(self.engine.with_cache(|cache| cache.put(store, object)))
            }
            Event::Delete(object) => {
                let (key, version) =
                    (Key::of(&object["metadata"]), text(&object["metadata"]["resourceVersion"]).parse());
                self.engine.with_cache(|cache| cache.remove(store, &key, version.unwrap_or(u64::MAX)));
            }
            Event::InitDone => {
                *has_synced = true;
                self.engine.with_cache(|cache| cache.end_list(store, namespace));
                self.set_state(State::Synced);
            }
        })
        .await
    }

    /// Authorisation comes before routing, so without the right an absent kind answers 403 too.
    async fn means_absent(&self, error: &ApiError) -> bool {
        let kind = self.watch.kind;
        if !kind.custom || !error.is_forbidden() {
            return (kind.custom || self.watch.is_optional) && error.is_not_found();
        }
        let discovery = self.engine.api.get::<Value>(&kind.group_path()).await;
        discovery.is_ok_and(|group| {
            !items(&group.unwrap_or_default()["resources"]).any(|served| served["name"] == kind.plural)
        })
    }

    /// An optional kind that cannot be had is not asked for again until someone needs it. The exception is a CRD that
    /// has just arrived, as it is listed a moment before it is served.
    async fn pause(&self, backoff: &mut Backoff, is_unavailable: bool) {
        let kind = self.watch.kind;
        let mut definition = self.engine.definition(kind);
        let seen = definition.borrow().clone();
        let is_arriving =
            kind.custom && matches!(seen, Definition::Present(_)) && backoff.failures() < FAILURES_BEFORE_REPORTING;
        let waits_for_need = is_unavailable && !is_arriving && self.engine.with_cache(|cache| cache.is_optional(kind));
        let until_due = async {
            sleep(backoff.next_delay()).await;
            while waits_for_need && !self.engine.with_cache(|cache| cache.is_needed(&self.store)) {
                sleep(std::time::Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            () = until_due => {}
            () = wait_for(&mut definition, |crd| *crd != seen) => {}
        }
    }

    fn mark_absent(&self) {
        self.engine.with_cache(|cache| {
            cache.begin_list(&self.store, &self.namespace);
            cache.end_list(&self.store, &self.namespace);
        });
        self.set_state(State::Absent);
    }

    fn set_state(&self, state: State) {
        let is_absent = state == State::Absent;
        if self.engine.with_cache(|cache| cache.set_state(&self.store, &self.namespace, state)) && is_absent {
            tracing::info!(
                kind = self.watch.kind.resource_name(),
                "the cluster does not serve this kind, so we do without"
            );
        }
        self.engine.feed_changed.notify_waiters();
    }
}

/// Never returns if the definition can no longer change, as for a built-in kind.
async fn wait_for(definition: &mut watch::Receiver<Definition>, wanted: impl FnMut(&Definition) -> bool) {
    if definition.wait_for(wanted).await.is_err() {
        std::future::pending::<()>().await;
    }
}
