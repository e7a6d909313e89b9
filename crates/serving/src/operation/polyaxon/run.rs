//! The run that an Operation names, and which Operation may report for it.

use std::sync::Arc;

use flotilla_core::{Cached, Context, Object, Problem, Source};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::operation::record::Record;
use crate::operation::template::INSTANCE;
use crate::operation::variant::{NEW_KINDS, OLD_KINDS};

pub const PREFIX: &str = "operation.polyaxon.com/";

/// A run as Polyaxon's paths name it.
pub struct Run {
    /// `OWNER/PROJECT/runs/UUID`.
    pub path: String,
    /// Such as `job` or `raycluster`.
    pub kind: Option<String>,
}

impl Run {
    pub fn of(operation: &Object) -> Option<Self> {
        let noted = |key: &str| {
            operation
                .annotation(&format!("{PREFIX}{key}"))
                .and_then(segment)
        };
        let path = format!(
            "{}/{}/runs/{}",
            noted("owner")?,
            noted("project")?,
            segment(operation.label(INSTANCE)?)?
        );
        Some(Self {
            path,
            kind: noted("kind"),
        })
    }
}

/// Escapes users' text as one segment of a path. It refuses `.` and `..`, which a server resolves even when escaped.
fn segment(text: &str) -> Option<String> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    (!["", ".", ".."].contains(&text)).then(|| utf8_percent_encode(text, RESERVED).to_string())
}

/// The ID of the run, in one spelling. An Operation that is known to be a copy has none.
fn run_id(operation: &Object) -> Option<String> {
    let id = Run::of(operation).and(operation.label(INSTANCE))?;
    // A UUID is the same in either case, and with or without hyphens.
    let digits = id.replace('-', "").to_ascii_lowercase();
    let is_uuid = digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    Record::of(operation)
        .copy_of
        .is_none()
        .then(|| if is_uuid { digits } else { id.to_owned() })
}

/// The resource, of any kind and in any namespace, that named this run before this one did.
pub fn original(context: &Context<'_>) -> Result<Option<Arc<Object>>, Problem> {
    let resource = context.resource();
    let Some(id) = run_id(resource) else {
        return Ok(None);
    };
    let rank = |operation: &Object| {
        // An old Operation that is relabelled must not take a run from the one that has it. It then carries the record of
        // another run, or none, while the one that we saw first has this run's.
        let has_record = Record::stored(operation).is_some();
        (
            Record::is_inherited(operation),
            !has_record,
            operation.created(),
            operation.key.clone(),
            operation.kind,
        )
    };
    let by_run = |operation: &Cached| Vec::from_iter(run_id(&operation.meta));
    let find = |kind| context.find(&Source::resources(kind), by_run, id.clone());
    let mut rivals = find(resource.kind)?;
    // One that has its record outranks every newcomer, so it need not follow the other kinds, which would cost memory.
    if Record::stored(resource).is_none() || Record::is_inherited(resource) {
        for variant in OLD_KINDS.iter().chain(NEW_KINDS) {
            if variant.kind != resource.kind {
                rivals.extend(context.optional(|| find(variant.kind)).value);
            }
        }
    }
    let first = rivals.into_iter().map(|operation| operation.meta);
    Ok(first
        .min_by_key(|operation| rank(operation))
        .filter(|first| (first.kind, &first.key) != (resource.kind, &resource.key)))
}
