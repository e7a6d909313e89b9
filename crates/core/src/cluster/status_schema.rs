//! Reads which status fields the installed CRD can hold.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::shared::Shared;
use crate::cache::CrdState;
use crate::k8s::shapes::json::items;
use crate::k8s::{ApiError, Kind, kind};

/// Each schema with the state of the CRD that it was read at.
#[derive(Default)]
pub(super) struct StatusSchemas(tokio::sync::Mutex<HashMap<&'static Kind, (CrdState, Arc<Value>)>>);

// These types skip all but the status, as upstream's schemas run to megabytes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Root {
    properties: Properties,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Properties {
    status: Value,
}

#[derive(Deserialize)]
struct Crd {
    spec: CrdSpec,
}

#[derive(Deserialize)]
struct CrdSpec {
    versions: Vec<CrdVersion>,
}

#[derive(Deserialize)]
struct CrdVersion {
    name: String,
    schema: BTreeMap<String, Root>,
}

#[derive(Deserialize)]
struct OpenApi {
    components: Components,
}

#[derive(Deserialize)]
struct Components {
    schemas: BTreeMap<String, Root>,
}

impl StatusSchemas {
    pub async fn get(&self, shared: &Shared, kind: &'static Kind) -> Result<Arc<Value>, ApiError> {
        let mut schemas = self.0.lock().await;
        let crd_state = shared.crd_state(kind);
        if let Some((_, schema)) = schemas
            .get(kind)
            .filter(|(read_at, _)| *read_at == crd_state)
        {
            return Ok(schema.clone());
        }
        let root = match shared
            .api
            .get::<Crd>(&kind::CRD.path("", &kind.resource_name()))
            .await
        {
            // Everyone may read the OpenAPI document, but it lags behind the CRD.
            Err(error) if error.is_forbidden() => {
                let document = shared
                    .api
                    .get::<OpenApi>(&format!("/openapi/v3{}", kind.group_path()))
                    .await?;
                let mut roots = document
                    .into_iter()
                    .flat_map(|document| document.components.schemas.into_values());
                roots.find(|root| items(&root.kinds).any(|served| served["kind"] == kind.name))
            }
            crd => (crd?.into_iter().flat_map(|crd| crd.spec.versions))
                .find(|version| version.name == kind.version)
                .and_then(|mut version| version.schema.remove("openAPIV3Schema")),
        };
        let schema = Arc::new(
            root.ok_or_else(|| ApiError::unanswered("its schema is not published yet"))?
                .properties
                .status,
        );
        schemas.insert(kind, (crd_state, schema.clone()));
        Ok(schema)
    }

    pub async fn forget(&self, kind: &Kind) {
        self.0.lock().await.remove(kind);
    }
}
