//! Children in another namespace, which the garbage collector cannot follow.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::Engine;
use super::api::parse;
use super::pass::{Pass, earlier};
use crate::cache::store::State;
use crate::object::Id;
use crate::{Key, Object, Problem, Watch, marks};

/// How long a restored child waits for its resource, which the same restore may bring much later.
const RESTORE_GRACE: Duration = Duration::from_secs(3600);

impl Pass<'_> {
    pub(super) fn remote_children(&self) -> Vec<Arc<Object>> {
        self.engine.remote_claims(&self.id).into_iter().filter(|child| child.is_owned_by(&self.resource)).collect()
    }

    pub(super) async fn add_finalizer(&mut self) -> Result<(), Problem> {
        let Some(name) = self.planner.declaration.finalizer.filter(|name| !self.resource.has_finalizer(name)) else {
            return Ok(());
        };
        let finalizers =
            self.resource.finalizers.iter().map(|other| other.to_string()).chain([name.to_owned()]).collect();
        self.set_finalizers(finalizers).await
    }

    /// Deletes or orphans whatever remote children are left, and then removes the finalizer. It goes by a live list, as
    /// the cache may not yet have a child whose creation we never heard back from. `known` are the children that the
    /// last plan asked for.
    pub(super) async fn release(&mut self, known: Vec<Id>) -> Result<(), Problem> {
        let Some(name) = self.planner.declaration.finalizer.filter(|name| self.resource.has_finalizer(name)) else {
            return Ok(());
        };
        let is_orphaning = self.resource.deleting && self.is_orphaning(known).await?;
        for watch in self.planner.declaration.children.iter().rev() {
            let left = self.list_remote_children(watch).await?;
            if !is_orphaning {
                self.delete_all(&left).await.into_iter().collect::<Result<(), _>>()?;
                continue;
            }
            let orphaned = json!({"metadata": {"annotations": {marks::OWNER: self.resource.as_former_owner()}}});
            for child in left {
                self.engine.edit(&child, orphaned.clone()).await?;
            }
        }
        let others =
            self.resource.finalizers.iter().filter(|other| &***other != name).map(|other| other.to_string()).collect();
        self.set_finalizers(others).await
    }

    /// The garbage collector removes its finalizer within moments, so we may never see that. Our own then still holds
    /// the resource, and a child beside it tells: it has lost its owner only if the deletion was an orphaning one.
    async fn is_orphaning(&self, known: Vec<Id>) -> Result<bool, Problem> {
        if self.resource.is_orphaning() {
            return Ok(true);
        }
        let kinds = self.planner.declaration.children.iter().map(|watch| watch.kind);
        let namesakes = kinds.map(|kind| Id { kind, key: Key::clone(&self.id.key) });
        let mut witnesses: Vec<Id> = self.engine.with_cache(|cache| {
            let claimed: Vec<Id> = cache.claimed_by(&self.id).map(|child| child.id()).collect();
            claimed.into_iter().chain(known).chain(namesakes).filter(|id| cache.get(id).is_some()).collect()
        });
        witnesses.retain(|id| !self.resource.is_remote_from(&id.key.namespace));
        for id in witnesses {
            let live = self.engine.api.get_metadata(&id).await;
            let Some(live) = live.map_err(|error| error.problem(format_args!("read {id}")))? else { continue };
            let live = Object::new(&Watch::metadata(id.kind), live);
            if live.owner.is_none() || live.is_owned_by(&self.resource) {
                return Ok(live.owner.is_none());
            }
        }
        Ok(false)
    }

    async fn list_remote_children(&self, declared: &Watch) -> Result<Vec<Arc<Object>>, Problem> {
        let (kind, mut children) = (declared.kind, Vec::new());
        let Some(namespace) = declared.named_namespace() else { return Ok(children) };
        let watch = Watch::metadata(kind).label_selector(format!("{}={}", marks::CONTROLLER, self.engine.name));
        let each = |json: &[u8]| {
            let child = Object::new(&watch, parse(json).unwrap_or_default());
            if child.is_owned_by(&self.resource) && child.owner.as_ref().is_some_and(|owner| owner.remote) {
                children.push(Arc::new(child));
            }
        };
        let is_absent = |cache: &mut crate::cache::Cache| {
            cache.declared(kind).is_some_and(|store| *store.state(|_| true) == State::Absent)
        };
        match self.engine.api.list(&watch, namespace, each).await {
            Ok(_) => Ok(children),
            // Where a kind is not served there is nothing to clean, and we may have no right to ask.
            Err(error) if (error.is_not_found() || error.is_forbidden()) && self.engine.with_cache(is_absent) => {
                Ok(Vec::new())
            }
            Err(error) => Err(error.problem(format_args!("list {} in {namespace}", kind.resource_name()))),
        }
    }

    async fn set_finalizers(&mut self, finalizers: Vec<String>) -> Result<(), Problem> {
        let updated = self.engine.edit(&self.resource, json!({"metadata": {"finalizers": finalizers}})).await?;
        self.resource = updated.unwrap_or_else(|| self.resource.clone());
        Ok(())
    }
}

impl Engine {
    fn remote_claims(&self, owner: &Id) -> Vec<Arc<Object>> {
        let is_remote = |child: &Arc<Object>| child.owner.as_ref().is_some_and(|owner| owner.remote);
        self.with_cache(|cache| cache.claimed_by(owner).filter(is_remote).collect())
    }

    /// Deletes remote children whose resource went without our finalizer having run. Returns when to look again.
    pub(super) async fn sweep(&self, id: &Id) -> Result<Option<Instant>, Problem> {
        let (cached, mut again) = (self.with_cache(|cache| cache.get(id)), None);
        let mut suspects = self.remote_claims(id);
        suspects.retain(|child| {
            let was_orphaned = child.owner.as_ref().is_some_and(|owner| owner.uid.is_empty());
            if child.deleting || was_orphaned || cached.as_ref().is_some_and(|resource| child.is_owned_by(resource)) {
                return false;
            }
            let grace = grace_left(child);
            again = earlier(again, grace.map(|left| Instant::now() + left));
            grace.is_none()
        });
        if suspects.is_empty() || !self.scope.has_namespace(&id.key.namespace) {
            return Ok(again);
        }
        // Absent from our cache is not gone: another instance may serve it.
        let live = self.api.get_metadata(id).await.map_err(|error| error.problem(format_args!("read {id}")))?;
        let live = live.map(|live| Object::new(&Watch::metadata(id.kind), live));
        // A resource that we have not planned yet may want to adopt them.
        if live.as_ref().map(|live| &live.uid) == cached.as_ref().map(|cached| &cached.uid) {
            for child in suspects.iter().rev() {
                self.delete(child).await?;
            }
        }
        Ok(again)
    }
}

fn grace_left(child: &Object) -> Option<Duration> {
    let age = Timestamp::now().duration_since(child.created.filter(|_| child.managed.is_restored)?);
    RESTORE_GRACE.checked_sub(age.try_into().unwrap_or_default())
}
