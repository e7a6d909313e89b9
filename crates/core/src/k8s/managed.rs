//! What the cache keeps of a child's `managedFields`.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::kind::Kind;
use super::marks;
use super::shapes::json::{compact, items, text};

/// The time in `managedFields` is taken before admission and `creationTimestamp` after it, so they can differ by this.
const ADMISSION_TIME: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Managed {
    /// The `fieldsV1` of our apply, as JSON. It lacks the owner's UID, so that children of one shape can share it.
    pub applied: Option<Box<str>>,
    /// Our apply was made as one of the kind's fallback versions.
    pub is_applied_as_fallback: bool,
    /// Who else wrote it last, so that a conflict can be reported with their name.
    pub last_writer: Option<Box<str>>,
    /// We have not written to this very object, so someone made it from a copy.
    pub is_restored: bool,
    /// Someone has put an earlier pod template back.
    pub is_rolled_back: bool,
    /// Its pod template has fields from a restore, and we cannot tell whether we once set them.
    pub has_restored_template: bool,
}

impl Managed {
    pub fn of(kind: &Kind, metadata: &Value, owner_uid: &str) -> Self {
        let entries =
            || items(&metadata["managedFields"]).filter(|entry| entry["subresource"] != "status");
        let owner_key = format!(r#"\"uid\":\"{owner_uid}\""#);
        let applied = entries().find(|entry| is_our_apply(entry));
        let time = |value: &Value| text(value).parse::<Timestamp>().ok();
        let predates_object = |entry: &Value| {
            let times = time(&entry["time"]).zip(time(&metadata["creationTimestamp"]));
            times.is_some_and(|(written, created)| created.duration_since(written) > ADMISSION_TIME)
        };
        Self {
            applied: applied
                .map(|entry| compact(&entry["fieldsV1"]).replace(&owner_key, "").into()),
            is_applied_as_fallback: !kind.fallbacks.is_empty()
                && applied.is_some_and(|entry| entry["apiVersion"] != kind.api_version()),
            last_writer: entries()
                .filter(|entry| {
                    ![marks::FIELD_MANAGER, marks::RESTORED_MANAGER]
                        .contains(&text(&entry["manager"]))
                })
                .max_by_key(|entry| text(&entry["time"]))
                .map(|entry| text(&entry["manager"]).into()),
            is_restored: entries()
                .filter(|entry| entry["manager"] == marks::FIELD_MANAGER)
                .all(predates_object),
            is_rolled_back: applied.is_some() && entries().any(is_rollback),
            has_restored_template: entries()
                .any(|entry| is_restore_remainder(entry) && has_template(entry)),
        }
    }
}

pub(crate) fn is_our_apply(entry: &Value) -> bool {
    entry["manager"] == marks::FIELD_MANAGER && entry["operation"] == "Apply"
}

/// Whether someone else wrote our hash, which only a tool that writes a stored copy of the object does.
pub(crate) fn is_copy(entry: &Value) -> bool {
    entry["manager"] != marks::FIELD_MANAGER
        && entry["fieldsV1"]["f:metadata"]["f:annotations"]
            .get(format!("f:{}", marks::HASH))
            .is_some()
}

/// `rollout undo` is the one command that updates under kubectl's bare name. The others add their own to it.
pub(crate) fn is_rollback(entry: &Value) -> bool {
    entry["operation"] == "Update"
        && has_template(entry)
        && (entry["manager"] == "kubectl" || is_copy(entry))
}

pub(crate) fn is_restore_remainder(entry: &Value) -> bool {
    entry["manager"] == marks::RESTORED_MANAGER
}

fn has_template(entry: &Value) -> bool {
    entry["fieldsV1"]["f:spec"].get("f:template").is_some()
}
