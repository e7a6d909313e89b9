//! One list in place of a narrow watch, for a rehearsal.

use std::sync::Arc;

use kube::api::ListParams;
use serde_json::Value;

use super::api::{Api, ApiError};
use crate::Watch;
use crate::cache::Cache;
use crate::cache::store::State;
use crate::cache::watch::Namespaces;
use crate::commands::Given;
use crate::shapes::json::items;

/// Fills `watch` from the cluster, if there is one, and then from the files.
pub(super) async fn supply(cache: &mut Cache, watch: &Arc<Watch>, api: Option<&Api>, given: &[Given]) {
    let listed = match api {
        Some(api) => list(api, watch).await,
        None => Ok(Some(Value::Null)),
    };
    let (live, state) = match listed {
        Ok(Some(list)) => (list, State::Synced),
        Ok(None) => (Value::Null, State::Absent),
        Err(error) => {
            let state = if error.is_forbidden() { State::Forbidden } else { State::Failed };
            (Value::Null, state(error.problem(format_args!("list {}", watch.kind.resource_name()))))
        }
    };
    let given = given.iter().map(|given| &given.object).filter(|object| watch.selects(object));
    cache.supply(watch, items(&live["items"]).chain(given).cloned(), &state);
}

async fn list(api: &Api, watch: &Watch) -> Result<Option<Value>, ApiError> {
    let namespace = if let Namespaces::Only(namespace) = &watch.namespaces { namespace.as_str() } else { "" };
    let params = ListParams {
        label_selector: watch.labels.clone(),
        field_selector: watch.fields.clone(),
        ..ListParams::default()
    };
    let request = kube::core::Request::new(watch.kind.collection_path(namespace)).list(&params);
    api.get(&request.map_err(ApiError::unanswered)?.uri().to_string()).await
}
