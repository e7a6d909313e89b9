//! Pod fields that the cluster does not know. The operators that we replace drop them, but our apply is refused.
//! Only the API server can tell them from fields that are newer than this build, so we ask it.

use std::collections::BTreeSet;

use super::api::Api;
use crate::k8s::{Problem, marks};
use crate::reconcile::{Desired, dropped_fields};

const TEMPLATE: &str = "spec.template.";
/// The server names at most 100 in one answer.
const MAX_ROUNDS: usize = 5;

/// `desired` without the pod fields that the server does not know, or `None` if there are none. It keeps its hash, and
/// an annotation says what is missing.
pub(super) async fn pruned(api: &Api, desired: &Desired) -> Result<Option<Desired>, Problem> {
    let kind = desired.id.kind;
    let within = match kind.custom {
        true if desired.is_posted() => "spec.",
        false if desired.object()["spec"]["template"].is_object() => TEMPLATE,
        _ => return Ok(None),
    };
    let (mut pruned, mut dropped) = (desired.clone(), BTreeSet::new());
    for _ in 0..MAX_ROUNDS {
        let answer = api
            .try_create(&desired.collection_path(), pruned.object())
            .await;
        let refusal = match answer {
            Err(refusal) if refusal.code == 400 => refusal,
            // Without an answer we cannot say that the child is invalid for good.
            Err(error)
                if matches!(error.code, 0 | 401 | 403 | 429 | 500..) && dropped.is_empty() =>
            {
                return Err(error.problem(format_args!("check the pod fields of {}", desired.id)));
            }
            _ => break,
        };
        let mut object = pruned.object();
        let removed = dropped_fields::remove(&mut object, &named_in(&refusal.message, within));
        if removed.is_empty() {
            break;
        }
        dropped.extend(removed);
        object["metadata"]["annotations"][marks::DROPPED] =
            serde_json::json!(dropped).to_string().into();
        pruned.set_object(&object);
    }
    Ok((!dropped.is_empty()).then_some(pruned))
}

/// Strict decoding gives no causes, only a message with each path in quotes.
fn named_in(message: &str, within: &str) -> BTreeSet<String> {
    let quoted = |rest| {
        serde_json::Deserializer::from_str(rest)
            .into_iter::<String>()
            .next()?
            .ok()
    };
    message
        .split("unknown field ")
        .skip(1)
        .filter_map(quoted)
        .filter(|path| path.starts_with(within))
        .collect()
}

#[test]
fn only_the_named_fields_of_the_template_go() {
    use serde_json::{Value, json};

    let message = r#"strict decoding error: unknown field "spec.template.spec.containers[1].a.\"b", unknown field "spec.x""#;
    let with = |second: Value| json!({"spec": {"x": 1, "template": {"spec": {"containers": [{"a.\"b": 1}, second]}}}});
    let mut object = with(json!({"a.\"b": 1, "name": "n"}));
    assert_eq!(
        dropped_fields::remove(&mut object, &named_in(message, TEMPLATE)).len(),
        1
    );
    assert_eq!(object, with(json!({"name": "n"})));
}
