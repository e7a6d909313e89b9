//! The Service range of a cluster that has no ServiceCIDR objects, which came with Kubernetes 1.33. Such a server names
//! its range only when it refuses a cluster IP outside it.

use serde_json::{Value, json};

use super::shared::Shared;
use crate::k8s::ApiError;
use crate::k8s::kind::SERVICE;

/// Each family has two addresses that are far apart, as one of them could be within the range.
const CANDIDATES: [[&str; 2]; 2] = [["192.0.2.1", "100.64.0.1"], ["2001:db8::1", "fc00::1"]];
const BEFORE_RANGE: &str = "The range of valid IPs is ";

/// The ServiceCIDR that a newer cluster would have, or `None` if the server does not name its range.
pub(super) async fn discover(shared: &Shared) -> Result<Option<Value>, ApiError> {
    let served = shared
        .cache
        .with(|cache| cache.scope.namespaces.first().cloned());
    let namespace = served.as_deref().unwrap_or(shared.api.default_namespace());
    let mut ranges = Vec::new();
    for family in CANDIDATES {
        for address in family {
            let spec = json!({"clusterIP": address, "ports": [{"port": 443}]});
            let service = json!({"metadata": {"generateName": "flotilla-range-"}, "spec": spec});
            match shared
                .api
                .try_create(&SERVICE.collection_path(namespace), &service)
                .await
            {
                Ok(_) => {}
                Err(refusal) if matches!(refusal.code, 400 | 422) => {
                    let named = refusal
                        .causes
                        .iter()
                        .find_map(|cause| cause.message.rsplit_once(BEFORE_RANGE));
                    ranges.extend(named.map(|(_, range)| range.to_owned()));
                    break;
                }
                Err(error) => return Err(error),
            }
        }
    }
    if ranges.is_empty() {
        tracing::warn!("the API server does not name its Service range");
        return Ok(None);
    }
    tracing::info!(?ranges, "learnt the Service range from a dry run");
    Ok(Some(
        json!({"metadata": {"name": "kubernetes"}, "spec": {"cidrs": ranges}}),
    ))
}
