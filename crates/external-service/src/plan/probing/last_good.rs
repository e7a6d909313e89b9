//! Remembers each resource's last good probe, so that dead backends are still found after a typo.
//!
//! The probe is kept as it was written, so its Secrets are read anew each time and a label that has gone takes effect.
//! It is held in memory. For a restart the status has it too, but without what may be a token, which must not outlast
//! its removal from the spec.

use std::sync::Arc;

use flotilla_core::shapes::json::items;
use flotilla_core::{Context, Subscription, Wake};
use serde_json::Value;

use crate::api::stored;

const HEADERS: &str = "/httpGet/httpHeaders";
const PATH: &str = "/httpGet/path";
/// The status has null for these. A path is withheld only if it has a query, and a CA bundle is for its size.
const WITHHELD: [&str; 7] = [
    PATH,
    "/tcpSocket/send",
    "/tcpSocket/sendHex",
    "/udp/send",
    "/udp/sendHex",
    "/exec",
    "/tls/caBundle",
];

/// Remembers the probe for as long as plans go on keeping or recalling it.
pub fn keep(probe: &Value, context: &Context<'_>) {
    context.subscribe(Keep(Some(probe.to_string().into())));
}

/// Returns the last good probe. After a restart only the status has it, and the `current` probe must supply what
/// that withholds. The result must then have any `fingerprint` that was published with the addresses.
pub fn recall(
    in_status: Option<&str>,
    current: &Value,
    fingerprint: Option<&str>,
    context: &Context<'_>,
) -> Option<Value> {
    if let Some(probe) = context.subscribe(Keep(None)).flatten() {
        return serde_json::from_str(&probe).ok();
    }
    restored(in_status?, current)
        .filter(|probe| fingerprint.is_none_or(|it| it == stored::probe_fingerprint(probe.clone())))
}

/// The probe as the status may hold it.
pub fn for_status(mut probe: Value) -> String {
    headers(&mut probe).for_each(|header| drop(header.remove("value")));
    for place in WITHHELD {
        match probe.pointer_mut(place) {
            Some(Value::String(path)) if place == PATH && !path.contains('?') => {}
            Some(value) => *value = Value::Null,
            None => {}
        }
    }
    probe.sort_all_objects();
    probe.to_string()
}

fn restored(in_status: &str, current: &Value) -> Option<Value> {
    let mut probe: Value = serde_json::from_str(in_status).ok()?;
    for place in WITHHELD {
        if let Some(value) = probe.pointer_mut(place).filter(|value| value.is_null()) {
            value.clone_from(current.pointer(place)?);
        }
    }
    let mut given = Vec::from_iter(current.pointer(HEADERS).into_iter().flat_map(items));
    for header in headers(&mut probe).filter(|header| !header.contains_key("valueFrom")) {
        let same = given
            .iter()
            .position(|it| it.get("name") == header.get("name"))?;
        header.insert("value".to_owned(), given.remove(same).get("value")?.clone());
    }
    Some(probe)
}

fn headers(probe: &mut Value) -> impl Iterator<Item = &mut serde_json::Map<String, Value>> {
    let headers = probe.pointer_mut(HEADERS).and_then(Value::as_array_mut);
    headers
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
}

/// The JSON of a probe to remember, or `None` to go on with any earlier one.
struct Keep(Option<Arc<str>>);

impl Subscription for Keep {
    type Handle = Option<Arc<str>>;
    type Report = Option<Arc<str>>;

    fn report(&self, kept: &Self::Handle) -> Self::Report {
        kept.clone()
    }

    fn renew(self, kept: Option<Self::Handle>, _: &Wake) -> Self::Handle {
        self.0.or(kept.flatten())
    }
}
