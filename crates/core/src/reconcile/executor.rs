//! Carries out a plan: actions, then children stage by stage, then pruning. The controller, `render` and `diff` all go
//! through here, and differ in their [`Writer`].

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::child::{ChildMemory, ChildOutcome, Decision, Observed};
use super::child_memories::ChildMemories;
use super::desired::Desired;
use super::dropped_fields;
use super::events::publish_notice;
use super::executed::Executed;
use super::writer::{ChildWrite, Holder, Writer};
use crate::cache::StoreId;
use crate::k8s::{Class, Id, Object, Problem, reason};
use crate::planner::{Action, AnyPlan, Child, Declaration, Failure};

/// The most requests that one pass has in flight.
const WRITES_AT_ONCE: usize = 8;

pub(crate) struct Executor<'a> {
    pub writer: &'a dyn Writer,
    pub declaration: &'a Declaration,
    pub resource: &'a Object,
}

/// Takes the children out of `plan`, and makes each ready to send.
pub(crate) fn take_children(
    plan: &mut AnyPlan,
    resource: &Object,
    writer: &dyn Writer,
) -> Vec<Result<Desired, Failure>> {
    let prepare = |child: Child| {
        let (kind, part) = (child.kind, child.part);
        let version = writer.served_version(kind);
        Desired::new(child, resource, writer.cache().controller, version).map_err(|problem| {
            Failure {
                kind,
                part,
                problem,
            }
        })
    };
    std::mem::take(&mut plan.children)
        .into_iter()
        .map(prepare)
        .collect()
}

impl Executor<'_> {
    /// Returns the sum of the writes, and the outcome for each of `children`, which are from [`take_children`].
    pub async fn execute(
        &self,
        plan: &AnyPlan,
        children: &[Result<Desired, Failure>],
        memories: &mut ChildMemories,
    ) -> (Executed, Vec<ChildOutcome>) {
        let mut executed = Executed::new(children);
        for action in &plan.actions {
            self.act(action, &mut executed).await;
        }
        let wanted: BTreeSet<&Id> = children.iter().flatten().map(|child| &child.id).collect();
        let now = Instant::now();
        memories.retain(wanted.len(), |id, memory| {
            wanted.contains(id) || plan.avoided.contains(id) || memory.outlasts_omission(now)
        });
        let outcomes = self.apply_stages(children, memories, &mut executed).await;
        self.prune(plan, &wanted, &mut executed).await;
        (executed, outcomes)
    }

    async fn act(&self, action: &Action, executed: &mut Executed) {
        match action {
            Action::Edit(object, patch, notice) => {
                let edited = self.writer.patch(object, patch.clone()).await;
                if let (Ok(Some(_)), Some(notice)) = (&edited, notice) {
                    publish_notice(self.writer, &self.resource.id(), object, notice).await;
                }
                executed.record(object.kind, edited.map(drop));
            }
            Action::Delete(object) | Action::Evict(object) if self.is_going(object) => {}
            Action::Delete(object)
                if self.resource.is_orphaning() && object.is_owned_by(self.resource) => {}
            Action::Delete(object) => {
                executed.record(object.kind, self.writer.delete(object).await)
            }
            Action::Evict(pod) => {
                // Success is not recorded as a write: the cache has not seen it, so a second round would evict again.
                if let Err(problem) = self.writer.evict(pod).await {
                    executed.record(pod.kind, Err(problem));
                }
            }
        }
    }

    /// Whether an object is being deleted already, so that we only have to wait.
    fn is_going(&self, object: &Object) -> bool {
        object.deleting && self.writer.waits()
    }

    async fn apply_stages(
        &self,
        children: &[Result<Desired, Failure>],
        memories: &mut ChildMemories,
        executed: &mut Executed,
    ) -> Vec<ChildOutcome> {
        let mut outcomes: Vec<_> = children.iter().map(|_| ChildOutcome::Skipped).collect();
        for stage in children
            .iter()
            .flatten()
            .map(|child| child.stage)
            .collect::<BTreeSet<_>>()
        {
            let mut work = Vec::new();
            for (index, child) in children.iter().enumerate() {
                let Ok(desired) = child else { continue };
                if desired.stage == stage
                    && (stage == 0 || !self.holds_back(desired.part, executed))
                {
                    let mut memory = memories.take(&desired.id);
                    work.push(async move {
                        (
                            index,
                            desired,
                            self.apply(desired, &mut memory).await,
                            memory,
                        )
                    });
                }
            }
            // The results come in the plan's order, so that the same failure heads the status every time.
            for (index, desired, outcome, mut memory) in side_by_side(self.writer, work).await {
                memory.tell_plans(&outcome);
                // The cache's copy of the name is shared, and the plan's would take memory of its own.
                let cached = self.writer.cache().get(&desired.id);
                memories.put(
                    cached.map_or_else(|| desired.id.clone(), |it| it.id()),
                    memory,
                );
                executed.record_child(desired, &outcome);
                outcomes[index] = outcome;
            }
        }
        outcomes
    }

    /// Whether the later stages of `part` have to wait for a child that is not in place.
    fn holds_back(&self, part: &str, executed: &Executed) -> bool {
        let lasts =
            |failure: &Failure| failure.part == part && failure.problem.class > Class::Progressing;
        executed.blocked.contains(part)
            && (self.writer.waits() || executed.failures.iter().any(lasts))
    }

    async fn apply(&self, desired: &Desired, memory: &mut ChildMemory) -> ChildOutcome {
        let (writer, resource, id) = (self.writer, self.resource, &desired.id);
        let cached = match writer.cache().with(|cache| {
            cache
                .require(&resource.id(), id.kind)
                .map(|()| cache.get(id))
        }) {
            Ok(cached) => cached,
            Err(problem) => {
                return ChildOutcome::Failed {
                    problem,
                    retry_at: None,
                };
            }
        };
        let live = cached.as_deref();
        let holder = if live.is_none() && memory.has_name_conflict() {
            writer.watch_holder(resource, id)
        } else {
            Holder::Unknown
        };
        let observed = Observed {
            resource,
            desired,
            live,
            server: writer.server_state(id.kind),
            now: Instant::now(),
        };
        let hints = match memory.decide(&observed, holder) {
            Decision::UpToDate(live) => {
                return memory.succeeded(desired, live, false, observed.now);
            }
            Decision::Obstructed(problem) => {
                // The read wakes the resource when the obstacle changes.
                writer.cache().with(|cache| {
                    cache.read_one(&resource.id(), StoreId::Managed(id.kind), &id.key)
                });
                return ChildOutcome::Failed {
                    problem,
                    retry_at: None,
                };
            }
            Decision::StillFailing { problem, retry_at } => {
                return ChildOutcome::Failed { problem, retry_at };
            }
            Decision::Write(hints) => hints,
        };
        if hints.is_drift
            && let Some(delayed) = memory.delay_repair(&observed)
        {
            return delayed;
        }
        match writer
            .apply(ChildWrite {
                resource,
                desired,
                cached: cached.clone(),
                hints,
            })
            .await
        {
            Ok(written) => memory.succeeded(desired, &written, true, Instant::now()),
            Err(problem) => {
                if problem.reason == reason::NAME_CONFLICT {
                    writer.watch_holder(resource, id);
                }
                memory.failed(&observed, problem, Instant::now())
            }
        }
    }

    async fn prune(&self, plan: &AnyPlan, wanted: &BTreeSet<&Id>, executed: &mut Executed) {
        for watch in self.declaration.children.iter().rev() {
            let mut children = self
                .writer
                .cache()
                .with(|cache| cache.children(self.resource, watch.kind));
            executed
                .notes
                .extend(children.iter().flat_map(|child| notes_on(child)));
            children.retain(|child| {
                !self.is_going(child)
                    && is_unwanted(child, self.resource, plan, wanted, &executed.blocked)
            });
            let results = delete_all(self.writer, &children).await;
            let failed = results.iter().any(Result::is_err);
            results
                .into_iter()
                .for_each(|result| executed.record(watch.kind, result));
            if failed {
                // The child that is left may refer to children of the kinds that come next.
                return;
            }
        }
    }
}

/// Whether an existing child is to be pruned. `blocked` are the parts in which some child is not in place.
fn is_unwanted(
    child: &Object,
    resource: &Object,
    plan: &AnyPlan,
    wanted: &BTreeSet<&Id>,
    blocked: &BTreeSet<&str>,
) -> bool {
    !(wanted.contains(&child.id())
        || plan.keeps(child)
        || child.is_in_any_of(blocked)
        || resource.is_orphaning())
}

pub(super) async fn delete_all(
    writer: &dyn Writer,
    objects: &[Arc<Object>],
) -> Vec<Result<(), Problem>> {
    // Each request is built only when its turn comes.
    let work: Vec<_> = objects
        .iter()
        .map(|object| async move { writer.delete(object).await })
        .collect();
    side_by_side(writer, work).await
}

/// A pass always has one request of its own, and borrows more only if they are free. So it never waits for another's
/// requests, however long those hang.
async fn side_by_side<T>(writer: &dyn Writer, work: Vec<impl Future<Output = T>>) -> Vec<T> {
    let wanted = work.len().min(WRITES_AT_ONCE).saturating_sub(1);
    let borrowed: Vec<_> = (0..wanted)
        .map_while(|_| writer.spare_requests()?.try_acquire().ok())
        .collect();
    stream::iter(work)
        .buffered(1 + borrowed.len())
        .collect()
        .await
}

/// Lists the ways in which a child differs from what its resource asks for, and is left so.
fn notes_on(child: &Object) -> impl Iterator<Item = Problem> + use<> {
    let rollback = child.managed.is_rolled_back.then(|| {
        let message = format!(
            "{} was rolled back, and keeps fields of an earlier pod template until its next",
            child.id()
        );
        Problem::waiting(reason::ROLLED_BACK, message)
    });
    dropped_fields::note(child).into_iter().chain(rollback)
}
