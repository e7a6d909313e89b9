//! The requests that create or update one child. Each is conditional, so none can reach someone else's object.

use std::sync::Arc;

use serde_json::{Value, json};

use super::api::Api;
use super::child::{
    ONLY_IF_ABSENT, changed_meanwhile, check_replacement, immutable_field, look_up,
};
use super::field_claim::FieldClaim;
use super::unknown_fields;
use crate::cache::SharedCache;
use crate::k8s::{ApiError, Object, Problem, field_set, marks, reason};
use crate::planner::Precondition;
use crate::reconcile::{Desired, Hints, obstacle};

pub(crate) struct Applier<'a> {
    pub api: &'a Api,
    pub cache: &'a SharedCache,
    /// The child's owner.
    pub resource: &'a Object,
}

impl Applier<'_> {
    /// Returns the child as it is now.
    pub async fn write(
        &self,
        desired: &Desired,
        cached: Option<Arc<Object>>,
        hints: Hints,
    ) -> Result<Arc<Object>, Problem> {
        match self.write_whole(desired, cached.clone(), hints).await {
            Err(problem) if problem.reason == reason::CHILD_INVALID => {
                let pruned = unknown_fields::pruned(self.api, desired)
                    .await?
                    .ok_or(problem)?;
                self.write_whole(&pruned, cached, hints).await
            }
            written => written,
        }
    }

    async fn write_whole(
        &self,
        desired: &Desired,
        cached: Option<Arc<Object>>,
        hints: Hints,
    ) -> Result<Arc<Object>, Problem> {
        let failed =
            |verb: &str, error: ApiError| error.problem(format_args!("{verb} {}", desired.id));
        let now = Precondition::of(cached.as_deref());
        if desired.precondition.is_some_and(|seen| seen != now) {
            return Err(changed_meanwhile(desired));
        }
        let live = match cached {
            Some(live) => live,
            None => {
                let mut found = if hints.look_first {
                    look_up(self.api, &desired.id).await?
                } else {
                    None
                };
                if found.is_none() {
                    match self.create(desired).await {
                        // It may be our own with the label removed, which took it out of the cache.
                        Err(error) if error.is_conflict() => {
                            found = look_up(self.api, &desired.id).await?
                        }
                        created => return created.map_err(|error| failed("create", error)),
                    }
                }
                let (live, _) = found.ok_or_else(|| changed_meanwhile(desired))?;
                if live.is_adoptable_by(self.resource, self.cache.controller) {
                    // The next plan sees it in the cache, and adopts it.
                    return Err(changed_meanwhile(desired));
                }
                obstacle(self.resource, &live).map_or(Ok(Arc::new(live)), Err)?
            }
        };
        let is_unseen = desired.precondition == Some(Precondition::Absent);
        if desired.once || is_unseen {
            // It is ours, and was not in the cache only for want of our label or of the answer to its creation.
            let label = json!({"metadata": {"labels": {marks::CONTROLLER: self.cache.controller}}});
            let found = self
                .api
                .patch(&live, "", label)
                .await
                .map_err(|error| failed("label", error))?;
            let found = self
                .remember(desired, found)
                .map_err(|error| failed("label", error))?;
            return if is_unseen {
                Err(changed_meanwhile(desired))
            } else {
                Ok(found)
            };
        }
        if desired.replaces(&live.uid) {
            return self.replace(desired, &live).await;
        }
        let claim = self.field_claim(desired, &live);
        claim.take_our_fields(hints.is_drift).await?;
        match self.update(desired, &live).await {
            Err(error) if error.is_conflict() || error.is_uid_mismatch() => {
                self.cache.forget(&live);
                Err(changed_meanwhile(desired))
            }
            Err(error) if error.is_invalid() => self.update_despite(desired, &live, &error).await,
            updated => updated.map_err(|error| failed("update", error)),
        }
    }

    /// Deals with an update that is refused although the object may be valid by itself: the live one is in the way.
    async fn update_despite(
        &self,
        desired: &Desired,
        live: &Object,
        refusal: &ApiError,
    ) -> Result<Arc<Object>, Problem> {
        let id = &desired.id;
        let failed = |error: &ApiError| error.problem(format_args!("update {id}"));
        if refusal.is_immutable() && id.kind.replaceable {
            return self.replace(desired, live).await;
        }
        match self
            .api
            .try_create(&desired.collection_path(), desired.object())
            .await
        {
            Err(error) if error.is_invalid() || error.code == 400 => return Err(failed(refusal)),
            Err(error) if error.code == 0 || error.code == 429 || error.code >= 500 => {
                return Err(failed(&error));
            }
            // A quota or a port in use refuses a second copy, and says nothing about this one.
            _ => {}
        }
        if refusal.is_immutable() {
            return Err(immutable_field(id, refusal));
        }
        // Apply never removes what others added, and an edited port number, say, leaves two ports with one name.
        let claim = self.field_claim(desired, live);
        if !claim.take_fields(field_set::take_from_editors).await? {
            return Err(failed(refusal));
        }
        self.update(desired, live)
            .await
            .map_err(|error| failed(&error))
    }

    async fn replace(&self, desired: &Desired, live: &Object) -> Result<Arc<Object>, Problem> {
        check_replacement(self.api, desired).await?;
        delete_object(self.api, self.cache, live).await?;
        self.create(desired)
            .await
            .map_err(|error| error.problem(format_args!("create {}", desired.id)))
    }

    async fn create(&self, desired: &Desired) -> Result<Arc<Object>, ApiError> {
        if desired.is_posted() {
            let collection = desired.collection_path();
            return self.remember(
                desired,
                self.api
                    .create_strictly(&collection, desired.object())
                    .await?,
            );
        }
        self.apply(desired, desired.provided("resourceVersion", ONLY_IF_ABSENT))
            .await
    }

    async fn update(&self, desired: &Desired, live: &Object) -> Result<Arc<Object>, ApiError> {
        self.apply(desired, desired.as_update_of(live)).await
    }

    async fn apply(&self, desired: &Desired, object: String) -> Result<Arc<Object>, ApiError> {
        self.remember(desired, self.api.apply(&desired.path(), object).await?)
    }

    fn field_claim<'a>(&'a self, desired: &'a Desired, live: &'a Object) -> FieldClaim<'a> {
        FieldClaim {
            api: self.api,
            cache: self.cache,
            resource: self.resource,
            desired,
            live,
        }
    }

    fn remember(&self, desired: &Desired, response: Value) -> Result<Arc<Object>, ApiError> {
        self.cache
            .remember(desired.id.kind, response)
            .ok_or_else(|| ApiError::unanswered("its kind is not declared"))
    }
}

/// Deletes this very object, and drops it from the cache.
pub(crate) async fn delete_object(
    api: &Api,
    cache: &SharedCache,
    object: &Object,
) -> Result<(), Problem> {
    api.delete(object)
        .await
        .map_err(|error| error.problem(format_args!("delete {}", object.id())))?;
    tracing::info!(object = %object.id(), "deleted");
    cache.forget(object);
    Ok(())
}
