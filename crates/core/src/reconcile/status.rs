//! Writes a resource's status, when it differs from what is stored.

use serde_json::{Value, json};
use tokio::time::Instant;

use super::writer::Clients;
use crate::k8s::shapes::json::effective_patch;
use crate::k8s::{ApiError, Class, Problem, reason};
use crate::planner::{AnyStatus, Outcome, Registered};

/// A changed CRD takes a moment to come into force, so a status that comes back altered is tried again, but not for ever.
const MAX_ALTERED_WRITES: u8 = 3;

/// What we remember of the last status write.
#[derive(Default)]
pub(super) struct StatusMemory {
    /// The writes in a row that did not store what was sent.
    altered: u8,
    version: u64,
    /// If the last status reported progress: its generation, and when the next such status may be written.
    progress: Option<(i64, Instant)>,
}

impl StatusMemory {
    /// Writes the status if it differs from the stored one. Returns when to come back, if the write was put off.
    pub async fn write(
        &mut self,
        clients: Clients<'_>,
        planner: &Registered,
        planned: &AnyStatus,
        outcome: &Outcome<'_>,
    ) -> Result<Option<Instant>, Problem> {
        let (resource, id, cache) = (
            outcome.resource,
            outcome.resource.id(),
            clients.writer.cache(),
        );
        let failed = |error: ApiError| error.problem(format_args!("write the status of {id}"));
        let mut status = planner.status(planned, outcome)?;
        prune(
            &mut status,
            &*clients
                .status
                .status_schema(id.kind)
                .await
                .map_err(failed)?,
        );
        let Some(patch) = effective_patch(outcome.previous, &status) else {
            return Ok(None);
        };
        if self.altered >= MAX_ALTERED_WRITES && self.version == resource.version {
            return Ok(None);
        }
        let (generation, now) = (resource.generation, Instant::now());
        let is_progress = outcome
            .health
            .problem()
            .is_some_and(|problem| problem.class == Class::Progressing);
        if let Some((_, due)) = self
            .progress
            .filter(|(of, due)| is_progress && *of == generation && now < *due)
        {
            return Ok(Some(due));
        }

        let response = match clients
            .status
            .patch_status(resource, json!({"status": patch}))
            .await
        {
            Err(error) if error.is_not_found() => {
                // Until our watch tells of its deletion, we would make again what the garbage collector removes.
                if clients
                    .reader
                    .metadata(&id)
                    .await
                    .map_err(failed)?
                    .is_none()
                {
                    cache.forget(resource);
                }
                return Ok(None);
            }
            response => response.map_err(failed)?,
        };
        let is_stored = effective_patch(&response["status"], &status).is_none();
        let version = cache
            .remember(id.kind, response)
            .map_or(0, |resource| resource.version);
        if is_stored {
            let progress =
                is_progress.then(|| (generation, now + planner.declaration.progress_interval));
            *self = Self {
                altered: 0,
                version,
                progress,
            };
            return Ok(None);
        }
        *self = Self {
            altered: self.altered.saturating_add(1),
            version,
            progress: None,
        };
        clients.status.forget_status_schema(id.kind).await;
        Err(Problem::new(
            Class::Transient,
            reason::API_ERROR,
            format!("the status of {id} was not stored as it was sent"),
        ))
    }
}

/// Drops the fields that the server would. Under upstream's CRD every pass would otherwise find ours missing, and write again.
fn prune(value: &mut Value, schema: &Value) {
    match value {
        Value::Array(list) => list
            .iter_mut()
            .for_each(|item| prune(item, &schema["items"])),
        Value::Object(fields) => fields.retain(|name, field| {
            let declared = schema["properties"]
                .get(name)
                .or(schema.get("additionalProperties"));
            if let Some(schema) = declared {
                prune(field, schema);
            }
            declared.is_some() || schema["x-kubernetes-preserve-unknown-fields"] == true
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_declared_or_preserved_fields_stay() {
        let schema = json!({"properties": {
            "conditions": {"items": {"properties": {"type": {}}}},
            "open": {"x-kubernetes-preserve-unknown-fields": true},
        }});
        let mut status = json!({"observedGeneration": 1, "conditions": [{"type": "Ready", "new": 1}], "open": {"any": {"depth": 1}}});
        prune(&mut status, &schema);
        assert_eq!(
            status,
            json!({"conditions": [{"type": "Ready"}], "open": {"any": {"depth": 1}}})
        );
    }
}
