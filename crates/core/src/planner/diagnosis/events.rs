//! The Warning Events about one object.

use serde::{Deserialize, Serialize};

use crate::cache::{Cached, Source};
use crate::k8s::{Object, kind};
use crate::planner::context::Context;

/// Events last an hour, and all that a watch selects are held in memory.
const OF_INTEREST: &str = "type=Warning,reason!=FailedScheduling,reason!=Unhealthy,reason!=BackOff";

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    involved_object: Reference,
    reason: String,
    message: String,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Reference {
    uid: String,
}

/// Returns the reason and the message of the latest Event about `object` that has one of these reasons.
pub(super) fn latest(
    object: &Object,
    reasons: &[&'static str],
    context: &Context<'_>,
) -> Option<(&'static str, String)> {
    let selector = format!("involvedObject.kind={},{OF_INTEREST}", object.kind.name);
    let warnings = Source::new(kind::EVENT)
        .only_in(object.namespace())
        .field_selector(selector)
        .optional()
        .skipping_unreadable();
    let by_uid = |event: &Cached<Event>| vec![event.involved_object.uid.clone()];
    let mut events = context
        .optional(|| context.find(&warnings, by_uid, object.uid.to_string()))
        .value;
    events.sort_by_key(|event| event.meta.created());
    events.into_iter().rev().find_map(|event| {
        let reason = reasons.iter().find(|reason| event.reason == **reason)?;
        Some((*reason, event.into_view().message))
    })
}
