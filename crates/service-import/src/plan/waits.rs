//! The two waits of a switch. Each proxy learns of a write at its own pace, so the order of writes is not enough: what a
//! route will need is made some time before it moves, and what it used to need stays for some time after.
//! Both clocks are kept in annotations, so that they survive a restart.

use std::collections::BTreeMap;

use flotilla_core::{Context, Object, names};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::status::Plan;

/// An annotation of the sidecars' route. It is a JSON map from the hash of each awaited destination to the time when
/// that was first seen.
pub const WAITING_SINCE: &str = "flotilla.dev/waiting-since";
/// An annotation of an object that is to be deleted, or to lose a port, host or gateway. It gives the time since which
/// no route has needed that.
pub const UNUSED_SINCE: &str = "flotilla.dev/unused-since";

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Waits {
    /// How long the proxies get to learn of a new destination before a live route moves to it
    #[arg(long = "switch-wait", env = "FLOTILLA_SWITCH_WAIT", value_name = "DURATION", default_value = "2s", value_parser = wait)]
    pub switch: SignedDuration,

    /// How long the proxies get to learn that a route has moved before its old destinations are deleted
    #[arg(long = "drain-wait", env = "FLOTILLA_DRAIN_WAIT", value_name = "DURATION", default_value = "15s", value_parser = wait)]
    pub drain: SignedDuration,
}

fn wait(text: &str) -> Result<SignedDuration, String> {
    let allowed = SignedDuration::ZERO..=SignedDuration::from_hours(1);
    text.parse()
        .ok()
        .filter(|wait| allowed.contains(wait))
        .ok_or_else(|| "expected a duration from 0s to 1h".into())
}

/// The wait before a route moves. Each destination has its own clock, so that a stream of new ones delays none.
pub struct Propagation {
    wait: SignedDuration,
    now: Timestamp,
    stored: BTreeMap<String, Timestamp>,
    /// The clocks that this plan has asked about.
    running: BTreeMap<String, Timestamp>,
}

impl Propagation {
    pub fn new(wait: SignedDuration, route: Option<&Object>, now: Timestamp) -> Self {
        let stored =
            route.and_then(|route| serde_json::from_str(route.annotation(WAITING_SINCE)?).ok());
        Self {
            wait,
            now,
            stored: stored.unwrap_or_default(),
            running: BTreeMap::new(),
        }
    }

    /// Whether the proxies have had time to learn of `subject`. Its clock starts once it is seen to exist.
    pub fn is_over(&mut self, subject: &str, exists: bool, plan: &mut Plan) -> bool {
        let key = format!("{:016x}", names::hash(subject));
        let Some(&since) = self
            .stored
            .get(&key)
            .filter(|since| is_plausible(**since, self.now, self.wait))
        else {
            self.running.extend(exists.then_some((key, self.now)));
            return false;
        };
        self.running.insert(key, since);
        has_passed(since, self.wait, self.now, plan) && exists
    }

    /// The value of [`WAITING_SINCE`]. A route that moves has no more use for the clocks that have run out.
    pub fn annotation(&self, is_moving: bool) -> Option<String> {
        let mut clocks = self.running.clone();
        clocks.retain(|_, since| !is_moving || self.now.duration_since(*since) < self.wait);
        (!clocks.is_empty()).then(|| json!(clocks).to_string())
    }
}

/// The wait after a route has moved.
#[derive(Clone, Copy)]
pub struct Drain {
    wait: SignedDuration,
    now: Timestamp,
}

impl Drain {
    pub fn new(wait: SignedDuration, context: &Context<'_>) -> Self {
        Self {
            wait,
            now: context.now(),
        }
    }

    /// Whether an object, or a part of it, that is no longer wanted has to stay. Its clock starts once it is seen unused.
    pub fn retains(self, object: &Object, is_in_use: bool, plan: &mut Plan) -> bool {
        if is_in_use {
            Self::reset(object, plan);
            return true;
        }
        if self.wait.is_zero() {
            return false;
        }
        let since = object
            .annotation(UNUSED_SINCE)
            .and_then(|since| since.parse().ok());
        let Some(since) = since.filter(|since| is_plausible(*since, self.now, self.wait)) else {
            plan.patch(
                object,
                &json!({"metadata": {"annotations": {UNUSED_SINCE: self.now}}}),
            );
            return true;
        };
        !has_passed(since, self.wait, self.now, plan)
    }

    /// Keeps an object that is no longer wanted for as long as [`Self::retains`] says.
    pub fn retire(self, object: &Object, is_in_use: bool, plan: &mut Plan) {
        if self.retains(object, is_in_use, plan) {
            plan.keep(object);
        }
    }

    /// Stops the clock of an object that is wanted as it is.
    pub fn reset(object: &Object, plan: &mut Plan) {
        if object.annotation(UNUSED_SINCE).is_some() {
            plan.patch(
                object,
                &json!({"metadata": {"annotations": {UNUSED_SINCE: null}}}),
            );
        }
    }
}

/// Rejects a time far in the future, which a replica with a wrong clock can write, so that it does not hold up a
/// switch.
fn is_plausible(since: Timestamp, now: Timestamp, wait: SignedDuration) -> bool {
    since.duration_since(now) <= wait
}

fn has_passed(since: Timestamp, wait: SignedDuration, now: Timestamp, plan: &mut Plan) -> bool {
    let end = since.checked_add(wait).ok().filter(|end| now < *end);
    end.inspect(|end| plan.requeue_at(*end)).is_none()
}
