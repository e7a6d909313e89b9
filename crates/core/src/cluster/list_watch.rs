//! Lists a kind and then watches it, and notices when a watch has died in silence.
//!
//! The server is asked to end each watch after half a minute, so one that runs longer is dead. Unlike a TCP keep-alive
//! or an HTTP/2 ping, no balancer in between can give that proof of life in the server's place.

use std::pin::pin;
use std::time::Duration;

use futures::AsyncBufReadExt;
use kube::core::Status;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until};

use crate::client::{Api, parse, unreadable};
use crate::k8s::shapes::json::text;
use crate::k8s::{ApiError, Watch};
use crate::reconcile::RARE_RETRY;

/// The timeouts vary so that the watches do not renew in step.
const WATCH_SECONDS: std::ops::RangeInclusive<u32> = 28..=32;
/// The first watch after a silence is short, so that we soon know whether the silence is over.
const TRIAL_SECONDS: u32 = 2;
/// How long the end of a watch may be overdue.
const GRACE: Duration = Duration::from_secs(5);
/// A server that ends every watch at once is asked no more often than this.
const SHORTEST_ROUND: Duration = Duration::from_millis(500);

pub(super) enum Event {
    ListStarted,
    Listed(Value),
    /// Holds the `resourceVersion` of the list.
    ListEnded(u64),
    /// The list is complete and its watch is open.
    Synced,
    Applied(Value),
    Deleted(Value),
    /// The watch has shown that it is alive, and had no change to tell.
    Contact,
}

impl Event {
    /// Whether this event shows that the watch works. A successful list does not show that.
    pub fn is_contact(&self) -> bool {
        !matches!(
            self,
            Self::ListStarted | Self::Listed(_) | Self::ListEnded(_)
        )
    }
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

pub(super) struct ListWatch<'a> {
    api: &'a Api,
    watch: &'a Watch,
    namespace: &'a str,
    /// A watch went silent, and none has shown life since.
    is_suspect: bool,
    /// The longest that the server is asked to keep a watch open.
    max_seconds: u32,
}

impl<'a> ListWatch<'a> {
    pub fn new(api: &'a Api, watch: &'a Watch, namespace: &'a str) -> Self {
        Self {
            api,
            watch,
            namespace,
            is_suspect: false,
            max_seconds: *WATCH_SECONDS.end(),
        }
    }

    /// Shortens the watches to `period`, for one whose silence has to be noticed sooner.
    pub fn renewed_within(self, period: Duration) -> Self {
        let seconds = u32::try_from(period.as_secs()).unwrap_or(u32::MAX);
        Self {
            max_seconds: seconds.max(TRIAL_SECONDS),
            ..self
        }
    }

    /// Runs until a watch fails. Only one that ended cleanly is resumed: after any other, etcd may have been restored,
    /// and a watch from a version that lies in its future would say nothing.
    pub async fn run(&mut self, mut handle: impl FnMut(Event)) -> ApiError {
        let Err(error) = self.follow(&mut handle).await;
        self.is_suspect |= error.is_timeout();
        error
    }

    async fn follow(
        &mut self,
        handle: &mut impl FnMut(Event),
    ) -> Result<std::convert::Infallible, ApiError> {
        handle(Event::ListStarted);
        let each = |object: Value| handle(Event::Listed(object));
        let listed = self.api.list_objects(self.watch, self.namespace, each);
        let mut version = listed.await?;
        handle(Event::ListEnded(version.parse().unwrap_or_default()));
        let mut versions_tried = Instant::now();
        loop {
            let started = Instant::now();
            self.watch_once(&mut version, handle).await?;
            // The server ends a kind's watches when its CRD changes, which tells even those who may not watch CRDs.
            let shortest = self.max_seconds.min(*WATCH_SECONDS.start());
            let ended_early = started.elapsed().as_secs() < u64::from(shortest);
            if ended_early || versions_tried.elapsed() >= RARE_RETRY {
                self.api
                    .look_for_better_version(self.watch.kind, self.namespace)
                    .await;
                versions_tried = Instant::now();
            }
            sleep_until(started + SHORTEST_ROUND).await;
        }
    }

    async fn watch_once(
        &mut self,
        version: &mut String,
        handle: &mut impl FnMut(Event),
    ) -> Result<(), ApiError> {
        let seconds = if self.is_suspect {
            TRIAL_SECONDS
        } else {
            fastrand::u32(WATCH_SECONDS).min(self.max_seconds)
        };
        let end = Instant::now() + Duration::from_secs(seconds.into());
        // While events keep coming it is alive, however late it is.
        let time_left = || end.saturating_duration_since(Instant::now()) + GRACE;
        let opening = self.api.watch(self.watch, self.namespace, version, seconds);
        let mut lines = pin!(self.api.within(time_left(), opening).await?);
        if !self.is_suspect {
            handle(Event::Synced);
        }
        loop {
            let mut line = Vec::new();
            let next = async {
                lines
                    .read_until(b'\n', &mut line)
                    .await
                    .map_err(ApiError::unanswered)
            };
            let has_ended = self.api.within(time_left(), next).await? == 0;
            let event = if has_ended {
                Event::Contact
            } else {
                decode(&line, version)?
            };
            handle(event);
            if std::mem::take(&mut self.is_suspect) {
                handle(Event::Synced);
            }
            if has_ended {
                return Ok(());
            }
        }
    }
}

/// Moves `version` on to the event's.
fn decode(line: &[u8], version: &mut String) -> Result<Event, ApiError> {
    let WatchEvent { r#type, object } = serde_json::from_slice(line).map_err(unreadable)?;
    if r#type == "ERROR" {
        return Err(
            serde_json::from_str::<Status>(object.get()).map_or_else(unreadable, ApiError::from)
        );
    }
    let object = parse(object.get().as_bytes())?;
    text(&object["metadata"]["resourceVersion"]).clone_into(version);
    Ok(match r#type {
        "ADDED" | "MODIFIED" => Event::Applied(object),
        "DELETED" => Event::Deleted(object),
        _ => Event::Contact,
    })
}
