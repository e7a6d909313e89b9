//! Adopts our own children after a restore or an orphaning delete, which leave them without their owner.

use std::sync::Arc;

use serde_json::json;

use super::desired::owner_reference;
use super::pass::Pass;
use crate::{Class, Object, Problem, Watch, marks, reason};

impl Pass<'_> {
    /// Writes nothing but the owner, as the plan that named these orphans could not see what they hold.
    pub(super) async fn adopt(&self, orphans: &[Arc<Object>]) -> Result<(), Problem> {
        // An orphaning delete frees the children before our watch tells of it, and the garbage collector would delete
        // one that we took back. This read also shows that no earlier resource of this name is left.
        let live = self.engine.api.get_metadata(&self.id).await;
        let live = live.map_err(|error| error.problem(format_args!("read {}", self.id)))?;
        let live = live.map(|live| Object::new(&Watch::metadata(self.id.kind), live));
        if !live.is_some_and(|live| live.uid == self.resource.uid && !live.deleting) {
            return Err(Problem::new(Class::Stale, reason::PROGRESSING, format!("{} is being deleted", self.id)));
        }
        for orphan in orphans {
            let metadata = if self.resource.is_remote_from(orphan.namespace()) {
                json!({"annotations": {marks::OWNER: self.resource.as_remote_owner()}})
            } else {
                json!({"ownerReferences": [owner_reference(&self.resource)]})
            };
            self.engine.edit(orphan, json!({"metadata": metadata})).await?;
            tracing::info!(resource = %self.id, child = %orphan.id(), "adopted");
        }
        Ok(())
    }
}
