//! Keeps one store current. Each informer has a backoff of its own, so trouble with one kind delays no other, and none
//! ever gives up.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep};

use super::list_watch::{Event, ListWatch};
use super::retry::Retry;
use super::service_range;
use super::shared::Shared;
use crate::cache::{Cache, CrdState, InformerStatus, StoreId, SyncState, health};
use crate::k8s::shapes::json::{items, text};
use crate::k8s::{ApiError, Key, UNREADABLE, Watch, kind};
use crate::reconcile::RARE_RETRY;

/// How often a watch may fail before the store counts as failing, so that a brief error reaches no status.
const FAILURES_BEFORE_REPORTING: u32 = 5;
/// How often an informer that is waiting looks whether a resource has come to need it. That costs no request.
const NEED_POLL: Duration = Duration::from_secs(1);

pub(super) struct Informer {
    pub shared: Arc<Shared>,
    pub store: StoreId,
    pub watch: Arc<Watch>,
    pub namespace: String,
    /// Each of its lists first waits for one of these.
    pub list_slots: Option<Arc<Semaphore>>,
}

/// What makes an informer try again, beside a change to its CRD.
#[derive(Clone, Copy, PartialEq)]
enum Resume {
    AfterBackoff,
    /// When a resource needs the kind, or the API server has been away and may have been upgraded.
    OnDemand,
    /// On demand, and also every few minutes, as nothing would tell us of a change.
    Rarely,
}

impl Informer {
    pub async fn run(self) {
        let mut crd_state = self.shared.crd_changes(self.watch.kind);
        let mut list_watch = ListWatch::new(&self.shared.api, &self.watch, &self.namespace);
        let mut retry = Retry::new(self.shared.forbidden_after);
        let awaits_resources = |cache: &Cache| cache.awaits_resources(&self.store);
        self.shared.wait_while(awaits_resources).await;
        loop {
            wait_for(&mut crd_state, |crd| *crd != CrdState::Unknown).await;
            if *crd_state.borrow() == CrdState::Absent {
                self.mark_absent();
                wait_for(&mut crd_state, |crd| *crd != CrdState::Absent).await;
                retry = Retry::new(self.shared.forbidden_after);
            }
            let error = tokio::select! {
                error = self.list_and_watch(&mut list_watch, &mut retry) => error,
                () = wait_for(&mut crd_state, |crd| *crd == CrdState::Absent) => continue,
            };
            let resume = self.recover(error, &mut retry).await;
            self.pause(retry.next_delay(Instant::now()), resume).await;
        }
    }

    async fn list_and_watch(&self, list_watch: &mut ListWatch<'_>, retry: &mut Retry) -> ApiError {
        let is_new = retry.failures() == 0 && self.state() == SyncState::Starting;
        let mut slot = self.wait_for_slot(is_new).await;
        let handle = |event| {
            if matches!(event, Event::ListEnded(_)) {
                slot.take();
            }
            self.handle(event, retry);
        };
        list_watch.run(handle).await
    }

    /// A new store has asked nothing of the API server yet, so its wait does not count as silence.
    async fn wait_for_slot(&self, is_new: bool) -> Option<SemaphorePermit<'_>> {
        let slots = self.list_slots.as_deref()?;
        if !is_new {
            return slots.acquire().await.ok();
        }
        self.update_status(|status| status.last_contact = None);
        let slot = slots.acquire().await.ok();
        self.update_status(|status| status.last_contact = Some(std::time::Instant::now()));
        slot
    }

    fn handle(&self, event: Event, retry: &mut Retry) {
        let (cache, store, namespace) = (&self.shared.cache, &self.store, self.namespace.as_str());
        if let Event::Listed(object) | Event::Applied(object) = &event
            && let Some(fields) = object.get(UNREADABLE)
        {
            tracing::warn!(kind = %self.watch.kind, object = %Key::of(&object["metadata"]), %fields, "cannot read");
        }
        let is_contact = event.is_contact();
        match event {
            Event::ListStarted => cache.with(|it| it.begin_list(store, namespace)),
            Event::Listed(object) => cache.with(|it| it.put_listed(store, object)),
            Event::ListEnded(version) => cache.with(|it| it.end_list(store, namespace, version)),
            Event::Applied(object) => cache.with(|it| it.put_watched(store, object)),
            Event::Deleted(object) => {
                let version = text(&object["metadata"]["resourceVersion"])
                    .parse()
                    .unwrap_or(u64::MAX);
                cache.with(|it| it.remove(store, &Key::of(&object["metadata"]), version));
            }
            Event::Synced if self.state() == SyncState::Synced => retry.succeeded(Instant::now()),
            Event::Synced => {
                retry.succeeded(Instant::now());
                let was_away = matches!(self.state(), SyncState::Interrupted(_));
                if was_away && self.shared.is_own_kind(self.watch.kind) {
                    self.shared.reconnections.send_modify(|count| *count += 1);
                }
                self.set_state(SyncState::Synced);
            }
            Event::Contact => {}
        }
        if is_contact {
            self.update_status(|status| status.last_contact = Some(std::time::Instant::now()));
        }
    }

    /// Records what a failure means for the store.
    async fn recover(&self, mut error: ApiError, retry: &mut Retry) -> Resume {
        let kind = self.watch.kind;
        let was_synced = matches!(self.state(), SyncState::Synced | SyncState::Interrupted(_));
        let is_repeated = retry.failures() >= FAILURES_BEFORE_REPORTING;
        // A server that is starting may not serve a kind yet, and that must not empty the store.
        if (!was_synced || is_repeated) && self.means_absent(&error).await {
            match self.handle_absence().await {
                Ok(()) => return self.resume_when_absent(is_repeated),
                Err(failure) => error = failure,
            }
        }
        retry.failed(&error, self.shared.own_kind_is_listed(), Instant::now());
        let problem = error.problem(format_args!("watch {}", kind.resource_name()));
        let state = match was_synced {
            _ if retry.is_denied() => SyncState::Forbidden(problem),
            _ if error.is_expired() => return Resume::AfterBackoff,
            true => SyncState::Interrupted(problem),
            false if error.is_forbidden() || is_repeated => SyncState::Failed(problem),
            false => self.state(),
        };
        if !error.is_forbidden() || state != self.state() {
            tracing::warn!(%kind, namespace = self.namespace, %error, "cannot watch");
        }
        let is_optional = self
            .shared
            .cache
            .with(|cache| health::is_optional(cache, &self.watch));
        let is_dispensable = retry.is_denied() && is_optional;
        self.update_status(|status| {
            status.is_silent = error.is_timeout();
            if is_dispensable {
                status.last_contact = None;
            }
        });
        self.set_state(state);
        if is_dispensable {
            Resume::Rarely
        } else {
            Resume::AfterBackoff
        }
    }

    /// Authorisation comes before routing, so without the right an absent kind answers 403 too.
    async fn means_absent(&self, error: &ApiError) -> bool {
        let kind = self.watch.kind;
        if !error.is_forbidden() {
            return (kind.custom || self.watch.is_optional) && error.is_not_found();
        }
        if self.shared.crd_state(kind) != CrdState::Hidden {
            return false;
        }
        for version in kind.versions() {
            let Ok(group) = self.shared.api.get::<Value>(&version.group_path()).await else {
                return false;
            };
            if items(&group.unwrap_or_default()["resources"])
                .any(|served| served["name"] == kind.plural)
            {
                return false;
            }
        }
        true
    }

    /// Marks the kind as absent. For ServiceCIDRs it first tries to learn the Service range in another way.
    async fn handle_absence(&self) -> Result<(), ApiError> {
        let substitute = if self.watch.kind == kind::SERVICE_CIDR {
            service_range::discover(&self.shared).await?
        } else {
            None
        };
        match substitute {
            Some(object) => self.replace_contents(Some(object), SyncState::Synced),
            None => self.mark_absent(),
        }
        Ok(())
    }

    fn resume_when_absent(&self, is_repeated: bool) -> Resume {
        let kind = self.watch.kind;
        match self.shared.crd_state(kind) {
            _ if self.shared.is_own_kind(kind) => Resume::AfterBackoff,
            // A CRD is listed a moment before it is served.
            CrdState::Present(..) if kind.custom && !is_repeated => Resume::AfterBackoff,
            CrdState::Hidden => Resume::Rarely,
            _ => Resume::OnDemand,
        }
    }

    async fn pause(&self, backoff: Duration, resume: Resume) {
        let mut crd_state = self.shared.crd_changes(self.watch.kind);
        let seen = crd_state.borrow().clone();
        let reconnections = *self.shared.reconnections.borrow();
        let until_due = async {
            let started = Instant::now();
            sleep(backoff).await;
            let is_due = || match resume {
                Resume::AfterBackoff => true,
                Resume::Rarely if started.elapsed() >= RARE_RETRY => true,
                _ => {
                    *self.shared.reconnections.borrow() != reconnections
                        || self.shared.cache.with(|cache| cache.is_needed(&self.store))
                }
            };
            while !is_due() {
                sleep(NEED_POLL).await;
            }
        };
        tokio::select! {
            () = until_due => {}
            () = wait_for(&mut crd_state, |crd| *crd != seen) => {}
        }
    }

    fn mark_absent(&self) {
        if self.state() != SyncState::Absent {
            let kind = self.watch.kind.resource_name();
            tracing::info!(
                kind,
                "the cluster does not serve this kind, so we do without"
            );
        }
        self.replace_contents(None, SyncState::Absent);
    }

    fn replace_contents(&self, object: Option<Value>, state: SyncState) {
        let (store, namespace) = (&self.store, self.namespace.as_str());
        self.shared.cache.with(|cache| {
            cache.begin_list(store, namespace);
            object
                .into_iter()
                .for_each(|object| cache.put_listed(store, object));
            cache.end_list(store, namespace, u64::MAX);
        });
        self.update_status(|status| status.last_contact = None);
        self.set_state(state);
    }

    fn state(&self) -> SyncState {
        self.shared.sync_state(&self.store, &self.namespace)
    }

    fn update_status(&self, update: impl FnOnce(&mut InformerStatus)) {
        self.shared
            .cache
            .with(|cache| cache.informer_mut(&self.store, &self.namespace).map(update));
    }

    fn set_state(&self, state: SyncState) {
        self.shared
            .cache
            .with(|cache| cache.set_state(&self.store, &self.namespace, state));
        self.shared.sync_changed.notify_waiters();
    }
}

/// Never returns if the CRD's state can no longer change, as for a built-in kind.
async fn wait_for(
    crd_state: &mut watch::Receiver<CrdState>,
    wanted: impl FnMut(&CrdState) -> bool,
) {
    if crd_state.wait_for(wanted).await.is_err() {
        std::future::pending::<()>().await;
    }
}
