//! Children in another namespace, which the garbage collector cannot follow.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::backoff::earlier;
use super::executor::delete_all;
use super::writer::{Reader, Writer, read_metadata};
use crate::cache::{Cache, SharedCache, StoreId, SyncState};
use crate::k8s::{Id, Object, Problem, Watch, marks};
use crate::planner::{Declaration, Finalizers};

/// How long a restored child waits for its resource, which the same restore may bring much later.
const RESTORE_GRACE: Duration = Duration::from_secs(3600);

/// Manages the finalizer that a resource has while it has such children. Each method that changes the resource replaces
/// it with the result.
pub(super) struct Finalizer<'a> {
    pub reader: &'a dyn Reader,
    pub writer: &'a dyn Writer,
    pub declaration: &'a Declaration,
}

impl Finalizer<'_> {
    pub async fn add(&self, resource: &mut Arc<Object>) -> Result<(), Problem> {
        self.set(resource, true).await
    }

    /// Removes the finalizer of a living resource that has no remote child. It deletes none, as only a plan can tell
    /// whether a child is wanted.
    pub async fn release_if_unused(&self, resource: &mut Arc<Object>) -> Result<(), Problem> {
        if !self.is_on(resource) || self.may_have_remote_children(resource) {
            return Ok(());
        }
        for watch in &self.declaration.children {
            // The watch has yet to bring such a child, and will cause another pass.
            if !self.list_remote_children(resource, watch).await?.is_empty() {
                return Ok(());
            }
        }
        self.set(resource, false).await
    }

    fn is_on(&self, resource: &Object) -> bool {
        let name = self.declaration.remote_child_finalizer;
        name.is_some_and(|name| resource.has_finalizer(name))
    }

    /// Whether the cache has one, or cannot tell yet.
    fn may_have_remote_children(&self, resource: &Object) -> bool {
        let (cache, id) = (self.writer.cache(), resource.id());
        let is_unknown = |watch: &Watch| {
            let state = cache.with(|it| it.state(&id, &StoreId::Managed(watch.kind)));
            state != SyncState::Absent && state.problem(watch.kind).is_some()
        };
        let is_ours = |child: &Arc<Object>| child.is_owned_by(resource);
        remote_claims(cache, &id).iter().any(is_ours)
            || self.declaration.children.iter().any(is_unknown)
    }

    /// Deletes or orphans the remote children of a resource that is being deleted, and then removes the finalizer. It
    /// goes by a live list, as the cache may not yet have a child whose creation we never heard back from. `known` are
    /// the children that the last plan asked for.
    pub async fn release(&self, resource: &mut Arc<Object>, known: Vec<Id>) -> Result<(), Problem> {
        if !self.is_on(resource) {
            return Ok(());
        }
        let is_orphaning = self.is_orphaning(resource, known).await?;
        for watch in self.declaration.children.iter().rev() {
            let left = self.list_remote_children(resource, watch).await?;
            if !is_orphaning {
                delete_all(self.writer, &left)
                    .await
                    .into_iter()
                    .collect::<Result<(), _>>()?;
                continue;
            }
            let orphaned =
                json!({"metadata": {"annotations": {marks::OWNER: resource.as_former_owner()}}});
            for child in left {
                self.writer.patch(&child, orphaned.clone()).await?;
            }
        }
        self.set(resource, false).await
    }

    /// The garbage collector removes its finalizer within moments, so we may never see that. Our own then still holds
    /// the resource, and a child beside it tells: it has lost its owner only if the deletion was an orphaning one.
    async fn is_orphaning(&self, resource: &Object, known: Vec<Id>) -> Result<bool, Problem> {
        if resource.is_orphaning() {
            return Ok(true);
        }
        let namesakes = self.declaration.children.iter().map(|watch| Id {
            kind: watch.kind,
            key: resource.key.clone(),
        });
        let mut candidates: Vec<Id> = self.writer.cache().with(|cache| {
            let claimed: Vec<Id> = cache
                .claimed_by(&resource.id())
                .map(|child| child.id())
                .collect();
            claimed
                .into_iter()
                .chain(known)
                .chain(namesakes)
                .filter(|id| cache.get(id).is_some())
                .collect()
        });
        candidates.retain(|id| !resource.is_remote_from(&id.key.namespace));
        for id in candidates {
            let Some(live) = read_metadata(self.reader, &id).await? else {
                continue;
            };
            if live.owner.is_none() || live.is_owned_by(resource) {
                return Ok(live.owner.is_none());
            }
        }
        Ok(false)
    }

    async fn list_remote_children(
        &self,
        resource: &Object,
        declared: &Watch,
    ) -> Result<Vec<Arc<Object>>, Problem> {
        let (cache, kind, mut children) = (self.writer.cache(), declared.kind, Vec::new());
        let Some(namespace) = declared.named_namespace() else {
            return Ok(children);
        };
        let watch = Watch::metadata(kind).label_selector(format!(
            "{}={}",
            marks::CONTROLLER,
            cache.controller
        ));
        let mut each = |object: Value| {
            let child = Object::new(&watch, object);
            if child.is_owned_by(resource) && child.has_remote_owner() {
                children.push(Arc::new(child));
            }
        };
        let is_absent = |cache: &mut Cache| cache.is_absent(kind);
        match self.reader.list_each(&watch, namespace, &mut each).await {
            Ok(()) => Ok(children),
            // Where a kind is not served there is nothing to clean, and we may have no right to ask.
            Err(error)
                if (error.is_not_found() || error.is_forbidden()) && cache.with(is_absent) =>
            {
                Ok(Vec::new())
            }
            Err(error) => {
                Err(error.problem(format_args!("list {} in {namespace}", kind.resource_name())))
            }
        }
    }

    async fn set(&self, resource: &mut Arc<Object>, held: bool) -> Result<(), Problem> {
        if let Some(name) = self.declaration.remote_child_finalizer
            && let Some(patch) = Finalizers::one(name, held).patch_for(resource)
            && let Some(updated) = self.writer.patch(resource, patch).await?
        {
            *resource = updated;
        }
        Ok(())
    }

    /// Deletes remote children whose resource went without our finalizer having run. Returns when to look again.
    pub async fn sweep(&self, id: &Id) -> Result<Option<Instant>, Problem> {
        let (cached, mut again) = (self.writer.cache().get(id), None);
        let mut leftovers = remote_claims(self.writer.cache(), id);
        leftovers.retain(|child| {
            let was_orphaned = child
                .owner
                .as_ref()
                .is_some_and(|owner| owner.uid.is_empty());
            if child.deleting
                || was_orphaned
                || cached
                    .as_ref()
                    .is_some_and(|resource| child.is_owned_by(resource))
            {
                return false;
            }
            let grace = grace_left(child);
            again = earlier(again, grace.map(|left| Instant::now() + left));
            grace.is_none()
        });
        if leftovers.is_empty()
            || !self
                .writer
                .cache()
                .with(|cache| cache.scope.has_namespace(&id.key.namespace))
        {
            return Ok(again);
        }
        // A resource that our cache lacks may still exist, as another instance may serve it.
        let live = read_metadata(self.reader, id).await?;
        // A resource that we have not planned yet may want to adopt them.
        if live.as_ref().map(|live| &live.uid) == cached.as_ref().map(|cached| &cached.uid) {
            for child in leftovers.iter().rev() {
                self.writer.delete(child).await?;
            }
        }
        Ok(again)
    }
}

/// The remote children that name `owner`, whatever the UID.
fn remote_claims(cache: &SharedCache, owner: &Id) -> Vec<Arc<Object>> {
    cache.with(|cache| {
        cache
            .claimed_by(owner)
            .filter(|child| child.has_remote_owner())
            .collect()
    })
}

fn grace_left(child: &Object) -> Option<Duration> {
    let age =
        Timestamp::now().duration_since(child.created().filter(|_| child.managed.is_restored)?);
    RESTORE_GRACE.checked_sub(age.try_into().unwrap_or_default())
}
