//! Calls a planner, and adopts the orphans that it names. A restore or an orphaning delete leaves our children so.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::desired::owner_reference;
use super::writer::{Reader, Writer, read_metadata};
use crate::k8s::{Class, Object, Problem, marks, reason};
use crate::planner::{AnyPlan, Context, LastWrites, Observations, Registered, Spawner};

/// Each child that a plan comes to see may show it the names of others, as a Service does those of its routes.
const MAX_ADOPTION_ROUNDS: u32 = 8;

/// The planning of one resource, over one pass.
pub(crate) struct Planning<'a> {
    pub planner: &'a Registered,
    pub writer: &'a dyn Writer,
    pub observations: &'a mut Observations,
    /// With `None` no observer or call runs, and plans get no reports.
    pub spawner: Option<&'a dyn Spawner>,
    /// The time spent in the planner is added to this.
    pub spent: &'a mut Duration,
}

impl Planning<'_> {
    /// Plans until a plan names no orphan. The outer error is an adoption's, and the inner one the planner's.
    pub async fn plan_and_adopt(
        &mut self,
        resource: &Object,
        last_writes: &LastWrites,
    ) -> Result<Result<AnyPlan, Problem>, Problem> {
        for _ in 0..MAX_ADOPTION_ROUNDS {
            match self.call_planner(resource, last_writes) {
                (plan, orphans) if orphans.is_empty() => return Ok(plan),
                (_, orphans) => self.writer.adopt(resource, &orphans).await?,
            }
        }
        Err(Problem::new(
            Class::Transient,
            reason::FIELD_CONFLICT,
            "its children keep losing the owner that they are given",
        ))
    }

    /// Plans once and writes nothing. A plan that names an orphan is an error.
    pub fn plan(
        &mut self,
        resource: &Object,
        last_writes: &LastWrites,
    ) -> Result<AnyPlan, Problem> {
        self.call_planner(resource, last_writes).0
    }

    /// Returns the plan, and the orphans that it named. If there are any, it could not see them and is withheld.
    fn call_planner(
        &mut self,
        resource: &Object,
        last_writes: &LastWrites,
    ) -> (Result<AnyPlan, Problem>, Vec<Arc<Object>>) {
        let started = Instant::now();
        let (mut plan, orphans) = self.writer.cache().with(|cache| {
            let context = Context::new(
                resource,
                Timestamp::now(),
                last_writes,
                cache,
                self.observations,
            );
            (
                self.planner.plan(&context),
                Vec::from_iter(context.orphans.take().into_values()),
            )
        });
        *self.spent += started.elapsed();
        if !orphans.is_empty() {
            plan = Err(Problem::new(
                Class::Stale,
                reason::PROGRESSING,
                "children are being adopted",
            ));
        }
        if resource.is_paused() {
            self.observations.retain_calls(|_| false);
        } else if let Ok(plan) = &plan {
            self.observations
                .retain_calls(|task| plan.calls.iter().any(|call| call.task == *task));
        }
        match self.spawner.filter(|_| plan.is_ok()) {
            Some(spawner) => self.observations.commit(spawner),
            None => self.observations.discard(),
        }
        (plan, orphans)
    }
}

/// Adopts orphans in a cluster. It writes nothing but the owner, as the plan could not see what they hold.
pub(crate) async fn adopt_orphans(
    reader: &dyn Reader,
    writer: &dyn Writer,
    resource: &Object,
    orphans: &[Arc<Object>],
) -> Result<(), Problem> {
    let id = resource.id();
    // An orphaning delete frees the children before our watch tells of it, and the garbage collector would delete one
    // that we took back. This read also shows that no earlier resource of this name is left.
    if !read_metadata(reader, &id)
        .await?
        .is_some_and(|live| live.uid == resource.uid && !live.deleting)
    {
        return Err(Problem::new(
            Class::Stale,
            reason::PROGRESSING,
            format!("{id} is being deleted"),
        ));
    }
    for orphan in orphans {
        let metadata = if resource.is_remote_from(orphan.namespace()) {
            json!({"annotations": {marks::OWNER: resource.as_remote_owner()}})
        } else {
            json!({"ownerReferences": [owner_reference(resource)]})
        };
        writer.patch(orphan, json!({"metadata": metadata})).await?;
        tracing::info!(resource = %id, child = %orphan.id(), "adopted");
    }
    Ok(())
}
