//! Which Kubernetes the API server is, for the fields that an older one refuses.

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Engine;
use super::retry::Retry;
use crate::shapes::json::text;

impl Engine {
    /// No pass may run before. A server that will not tell is taken for a recent one.
    pub(super) async fn learn_version(&self) {
        let mut retry = Retry::new(self.denial_patience);
        let answer = loop {
            match self.api.get::<Value>("/version").await {
                Ok(answer) => break answer,
                Err(error) => {
                    tracing::warn!(%error, "cannot ask for the API server's version");
                    retry.failed(&error, self.own_kind_is_listed(), Instant::now());
                }
            }
            if retry.is_denied() {
                break None;
            }
            sleep(retry.next_delay(Instant::now())).await;
        };
        self.cache.lock().minor_version = answer.and_then(|answer| minor(text(&answer["gitVersion"])));
    }
}

fn minor(version: &str) -> Option<u32> {
    version.strip_prefix("v1.")?.split('.').next()?.parse().ok()
}

#[test]
fn a_distributions_suffix_does_not_matter() {
    assert_eq!(["v1.34.3", "v1.29.15-eks-b707fbb", "v2.0.0", ""].map(minor), [Some(34), Some(29), None, None]);
}
