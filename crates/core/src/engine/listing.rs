//! One list in place of a narrow watch, for a rehearsal.

use std::sync::Arc;

use serde_json::Value;

use super::api::{Api, parse};
use crate::Watch;
use crate::cache::Cache;
use crate::cache::store::State;
use crate::cache::watch::Namespaces;

/// Fills `watch` from the cluster, if there is one, and then from the files.
pub(super) async fn supply(cache: &mut Cache, watch: &Arc<Watch>, api: Option<&Api>, given: Vec<Value>) {
    let mut live = Vec::new();
    let namespace = if let Namespaces::Only(namespace) = &watch.namespaces { namespace.as_str() } else { "" };
    let listed = match api {
        Some(api) => api.list(watch, namespace, |json| live.extend(parse(json).ok())).await.map(drop),
        None => Ok(()),
    };
    let state = match listed {
        Ok(()) => State::Synced,
        Err(error) if error.is_not_found() => State::Absent,
        Err(error) => {
            let state = if error.is_forbidden() { State::Forbidden } else { State::Failed };
            state(error.problem(format_args!("list {}", watch.kind.resource_name())))
        }
    };
    cache.supply(watch, live.into_iter().chain(given), &state);
}
