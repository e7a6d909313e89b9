//! Events, which mark transitions: a warning when it first holds, and one Normal Event when the resource has recovered.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::api::ApiError;
use super::backoff::Backoff;
use super::pass::{Pass, earlier};
use super::retry::RARE_RETRY;
use crate::object::Id;
use crate::shapes::json::count;
use crate::status::{Outcome, timestamp};
use crate::{Health, Key, Notice, Object, Problem, Watch, kind, names};

/// client-go's limit for each object and type of Event: a burst, and then one for each refill.
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(300);

/// The backoff takes at least 30 s for these. After them a 403 is a right that we do not have.
const REFUSALS_BEFORE_DENIAL: u32 = 9;

/// What has been announced for one resource.
#[derive(Default)]
pub(super) struct Announced {
    /// The warnings that hold, each with whether its Event is out. `None` until the first pass of this process.
    warnings: Option<BTreeMap<u64, bool>>,
    unwell: bool,
    backoff: Backoff,
}

/// Token buckets, each held as the time at which it will be full again.
#[derive(Default)]
pub(super) struct RateLimiter(HashMap<u64, Instant>);

impl RateLimiter {
    /// When the next token comes, if none is left.
    fn exhausted_until(&self, bucket: u64, now: Instant) -> Option<Instant> {
        let debt = self.0.get(&bucket)?.saturating_duration_since(now);
        debt.checked_sub(REFILL * (BURST - 1)).filter(|wait| !wait.is_zero()).map(|wait| now + wait)
    }

    fn spend(&mut self, bucket: u64, now: Instant) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, full_at| *full_at > now);
        }
        let full_at = self.0.entry(bucket).or_insert(now);
        *full_at = now.max(*full_at) + REFILL;
    }
}

struct Event<'a> {
    object: &'a Object,
    is_warning: bool,
    reason: &'a str,
    message: &'a str,
}

impl Pass<'_> {
    /// Returns when to come back for an Event that could not go out. For some resources it is the only word of a cause.
    pub(super) async fn announce(
        &self,
        outcome: &Outcome<'_>,
        notes: &[&Problem],
        announced: &mut Announced,
    ) -> Option<Instant> {
        let trouble = outcome.health.problem().filter(|problem| problem.is_warning());
        let (mut standing, mut due, object) = (BTreeMap::new(), None, &*self.resource);
        for warning in trouble.into_iter().chain(notes.iter().copied()) {
            let identity = names::hash(&warning.to_string());
            if standing.contains_key(&identity) {
                continue;
            }
            let known = announced.warnings.as_ref().and_then(|known| known.get(&identity)).copied();
            if known.is_none() {
                tracing::warn!(resource = %self.id, reason = warning.reason, "{}", warning.message);
            }
            let mut put_off = None;
            if known != Some(true) {
                let event = Event { object, is_warning: true, reason: warning.reason, message: &warning.message };
                put_off = self.publish(&event, announced.warnings.is_none(), &mut announced.backoff).await;
            }
            standing.insert(identity, put_off.is_none());
            due = earlier(due, put_off);
        }
        announced.warnings = Some(standing);
        announced.unwell |= trouble.is_some();

        if let Health::Ready { reason, message } = outcome.health
            && announced.unwell
        {
            let event = Event { object, is_warning: false, reason, message };
            let put_off = self.publish(&event, false, &mut announced.backoff).await;
            announced.unwell = put_off.is_some();
            if !announced.unwell {
                tracing::info!(resource = %self.id, reason, "recovered");
            }
            due = earlier(due, put_off);
        }
        due
    }

    /// An Event on an object that was edited. The edit itself says the same, so this is not tried again.
    pub(super) async fn tell(&self, object: &Object, Notice { is_warning, reason, message }: &Notice) {
        tracing::info!(object = %object.id(), reason, "{message}");
        self.publish(&Event { object, is_warning: *is_warning, reason, message }, false, &mut Backoff::default()).await;
    }

    /// Returns when to try again, if the rate limit or a passing failure kept it back. It fails no pass.
    async fn publish(&self, event: &Event<'_>, unless_said: bool, backoff: &mut Backoff) -> Option<Instant> {
        let bucket = names::hash(&format!("{}/{}", event.object.uid, event.is_warning));
        if let Some(later) = self.engine.event_limiter.lock().exhausted_until(bucket, Instant::now()) {
            return Some(later);
        }
        if let Err(error) = self.record(event, unless_said).await {
            tracing::warn!(resource = %self.id, %error, "cannot publish an Event");
            let is_denied = error.is_forbidden() && backoff.failures() >= REFUSALS_BEFORE_DENIAL;
            let delay = if is_denied { RARE_RETRY } else { backoff.next_delay() };
            return (!error.is_invalid()).then(|| Instant::now() + delay);
        }
        self.engine.event_limiter.lock().spend(bucket, Instant::now());
        *backoff = Backoff::default();
        None
    }

    /// An Event's name follows from what it says. So a repeat is counted on it, and after a restart we can tell that it
    /// has been said.
    async fn record(&self, event: &Event<'_>, unless_said: bool) -> Result<(), ApiError> {
        let (api, Event { object, reason, message, .. }) = (&self.engine.api, event);
        let namespace = if object.kind.namespaced { object.namespace() } else { "default" };
        let name = names::hashed(object.name(), &format!("{}/{reason}/{message}", object.uid));
        let id = Id { kind: kind::EVENT, key: Key::new(namespace, &name) };
        if unless_said && api.get_metadata(&id).await?.is_some() {
            return Ok(());
        }
        let now = timestamp(Timestamp::now());
        let conflict =
            match api.create(&kind::EVENT.collection_path(namespace), self.manifest(event, &name, &now)).await {
                Err(error) if error.is_already_exists() => error,
                created => return created.map(drop),
            };
        let earlier = api.get_object(&id).await?.ok_or(conflict)?;
        let repeat = json!({"count": count(&earlier["count"]).saturating_add(1), "lastTimestamp": now});
        api.patch(&Object::new(&Watch::metadata(kind::EVENT), earlier), "", repeat).await.map(drop)
    }

    fn manifest(&self, Event { object, is_warning, reason, message }: &Event<'_>, name: &str, now: &str) -> Value {
        let component = format!("flotilla-{}", self.engine.name);
        json!({
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": object.kind.api_version(),
                "kind": object.kind.name,
                "namespace": object.namespace(),
                "name": object.name(),
                "uid": object.uid,
            },
            "type": if *is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "source": {"component": component},
            "reportingComponent": component,
        })
    }
}

#[test]
fn a_burst_of_events_is_followed_by_one_for_each_refill() {
    let (mut limiter, now) = (RateLimiter::default(), Instant::now());
    for _ in 0..BURST {
        assert_eq!(limiter.exhausted_until(1, now), None);
        limiter.spend(1, now);
    }
    let later = now + REFILL;
    assert_eq!([1, 2].map(|bucket| limiter.exhausted_until(bucket, now)), [Some(later), None]);
    assert_eq!(limiter.exhausted_until(1, later), None);
    limiter.spend(1, later);
    assert_eq!(limiter.exhausted_until(1, later), Some(later + REFILL));
}
