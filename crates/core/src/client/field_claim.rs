//! Takes a child's fields over from other managers, because an apply can remove only what we alone own.

use serde_json::{Value, json};

use super::api::Api;
use super::child::{changed_meanwhile, look_up};
use super::lost_fields;
use crate::cache::SharedCache;
use crate::k8s::{ApiError, Object, Problem, field_set, is_restore_remainder, is_rollback, marks};
use crate::reconcile::Desired;

/// One child that exists, and is about to be updated.
pub(super) struct FieldClaim<'a> {
    pub api: &'a Api,
    pub cache: &'a SharedCache,
    /// The child's owner.
    pub resource: &'a Object,
    pub desired: &'a Desired,
    pub live: &'a Object,
}

impl FieldClaim<'_> {
    /// Takes the fields that the child's maker, a restore or a rollback wrote in our place.
    pub async fn take_our_fields(&self, is_drift: bool) -> Result<(), Problem> {
        let (desired, live) = (self.desired, self.live);
        let mut has_restored_template = live.managed.has_restored_template;
        if live.managed.applied.is_none() && live.annotation(marks::HASH).is_none() {
            self.take_fields(|managed| field_set::take_from_maker(managed, &self.resource.uid))
                .await?;
        } else if live.managed.applied.is_none() && live.label(marks::CONTROLLER).is_some() {
            let applied = self
                .api
                .try_apply(&desired.path(), desired.provided("uid", &live.uid))
                .await;
            match applied.map(|mut applied| applied["metadata"]["managedFields"].take()) {
                Ok(applied) => {
                    has_restored_template |= self
                        .take_fields(|managed| field_set::take_from_restorer(managed, &applied))
                        .await?;
                }
                // The real apply will get the same refusal, and its caller handles that.
                Err(error) if error.is_invalid() || error.is_conflict() => {}
                Err(error) => return Err(error.problem(format_args!("update {}", desired.id))),
            }
        }
        if lost_fields::are_possible(desired, live) {
            self.reclaim_lost_fields().await?;
        }
        // To remove a field from a pod template restarts its pods, so that waits until they are to restart anyway.
        let restarts = (has_restored_template || live.managed.is_rolled_back)
            && self.changes_template().await?;
        if restarts || (live.managed.is_rolled_back && is_drift) {
            let is_stale =
                |entry: &Value| is_rollback(entry) || (restarts && is_restore_remainder(entry));
            self.take_fields(|managed| field_set::take_template(managed, is_stale))
                .await?;
        }
        Ok(())
    }

    async fn reclaim_lost_fields(&self) -> Result<(), Problem> {
        let (desired, live) = (self.desired, self.live);
        let (api, id) = (self.api, &desired.id);
        let failed = |error: ApiError| error.problem(format_args!("take back the fields of {id}"));
        let now = api
            .get_object(id)
            .await
            .map_err(failed)?
            .filter(|now| now["metadata"]["uid"] == *live.uid);
        let Some(now) = now else {
            self.cache.forget(live);
            return Err(changed_meanwhile(desired));
        };
        let Some(managed) = lost_fields::reclaimed(desired, &now) else {
            return Ok(());
        };
        let now = Object::from_metadata(id.kind, now);
        api.patch(&now, "", json!({"metadata": {"managedFields": managed}}))
            .await
            .map(drop)
            .map_err(failed)
    }

    /// Whether an apply would give `live` another pod template. Its fingerprint also tells of a field that we no longer
    /// set and that someone else holds, but not every workload has one.
    async fn changes_template(&self) -> Result<bool, Problem> {
        let (desired, live) = (self.desired, self.live);
        if desired.object()["metadata"]["annotations"][marks::TEMPLATE].as_str()
            != live.annotation(marks::TEMPLATE)
        {
            return Ok(true);
        }
        let (api, failed) = (self.api, |error: ApiError| {
            error.problem(format_args!("update {}", desired.id))
        });
        let before = api
            .get_object(&desired.id)
            .await
            .map_err(failed)?
            .ok_or_else(|| changed_meanwhile(desired))?;
        match api
            .try_apply(&desired.path(), desired.provided("uid", &live.uid))
            .await
        {
            Ok(after) => Ok(after["spec"]["template"] != before["spec"]["template"]),
            // Our fields and the leftovers do not fit together, so ours have changed.
            Err(refusal) if refusal.code == 422 && refusal.is_invalid() => {
                Ok(!refusal.is_immutable())
            }
            Err(error) => Err(failed(error)),
        }
    }

    /// Rewrites the child's `managedFields`. Returns whether there was anything to take.
    pub async fn take_fields(
        &self,
        take: impl Fn(&Value) -> Option<Value>,
    ) -> Result<bool, Problem> {
        let (desired, live) = (self.desired, self.live);
        let is_same =
            |(now, _): &(Object, Value)| now.uid == live.uid && now.is_owned_by(self.resource);
        let Some((now, managed)) = look_up(self.api, &desired.id).await?.filter(is_same) else {
            self.cache.forget(live);
            return Err(changed_meanwhile(desired));
        };
        let Some(managed) = take(&managed) else {
            return Ok(false);
        };
        let patched = self
            .api
            .patch(&now, "", json!({"metadata": {"managedFields": managed}}))
            .await;
        patched
            .map(|_| true)
            .map_err(|error| error.problem(format_args!("take over the fields of {}", desired.id)))
    }
}
