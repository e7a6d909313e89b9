//! Which Kubernetes the API server is, for the fields that an older one refuses.

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::retry::Retry;
use super::shared::Shared;
use crate::k8s::shapes::json::text;

/// Notes the version in the cache, which must happen before the first pass. A server that will not tell is taken for a
/// recent one.
pub(super) async fn learn(shared: &Shared) {
    let mut retry = Retry::new(shared.forbidden_after);
    let answer = loop {
        match shared.api.get::<Value>("/version").await {
            Ok(answer) => break answer,
            Err(error) => {
                tracing::warn!(%error, "cannot ask for the API server's version");
                retry.failed(&error, shared.own_kind_is_listed(), Instant::now());
            }
        }
        if retry.is_denied() {
            break None;
        }
        sleep(retry.next_delay(Instant::now())).await;
    };
    shared.cache.with(|cache| {
        cache.minor_version = answer.and_then(|answer| minor(text(&answer["gitVersion"])))
    });
}

fn minor(version: &str) -> Option<u32> {
    version.strip_prefix("v1.")?.split('.').next()?.parse().ok()
}

#[test]
fn a_distributions_suffix_does_not_matter() {
    assert_eq!(
        ["v1.34.3", "v1.29.15-eks-b707fbb", "v2.0.0", ""].map(minor),
        [Some(34), Some(29), None, None]
    );
}
