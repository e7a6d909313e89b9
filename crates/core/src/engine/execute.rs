//! Carries out a plan: actions, then children stage by stage, then pruning.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::converge::{ChildMemory, Converged};
use super::desired::Desired;
use super::pass::{Pass, earlier};
use super::unknown_fields;
use crate::object::Id;
use crate::plan::Action;
use crate::status::Failure;
use crate::{Kind, Object, Plan, Problem, reason};

/// The most requests that one pass has in flight.
const WRITES_AT_ONCE: usize = 8;

#[derive(Default)]
pub(super) struct Executed {
    pub wrote: bool,
    pub failures: Vec<Failure>,
    /// Worth an Event, but no failure.
    pub notes: Vec<Problem>,
    pub retry_at: Option<Instant>,
    /// Something failed that has no retry of its own, so the whole pass backs off.
    pub needs_retry: bool,
    /// The parts in which a child is not in place.
    blocked: BTreeSet<&'static str>,
}

impl Executed {
    pub fn record(&mut self, kind: &'static Kind, result: Result<(), Problem>) {
        match result {
            Ok(()) => self.wrote = true,
            Err(problem) => {
                self.needs_retry = true;
                self.failures.push(Failure { kind, part: "", problem });
            }
        }
    }

    fn record_child(&mut self, desired: &Desired, converged: Converged) {
        self.wrote |= converged.wrote;
        self.retry_at = earlier(self.retry_at, converged.retry_at);
        match converged.problem {
            Some(problem) if desired.yields && problem.reason == reason::NAME_CONFLICT => {
                return self.notes.push(problem);
            }
            Some(problem) if desired.is_optional && problem.is_warning() => return self.notes.push(problem),
            Some(problem) => self.failures.push(Failure { kind: desired.id.kind, part: desired.part, problem }),
            None => {}
        }
        if !converged.in_place {
            self.blocked.insert(desired.part);
        }
    }
}

impl Pass<'_> {
    pub(super) async fn execute(&mut self, plan: &mut Plan, memories: &mut HashMap<Id, ChildMemory>) -> Executed {
        let mut executed = Executed::default();
        let mut children = Vec::new();
        for child in std::mem::take(&mut plan.children) {
            let version = self.engine.api.served.of(child.kind).version;
            match Desired::new(&child, &self.resource, self.engine.name, version) {
                Ok(desired) => children.push(desired),
                Err(problem) => {
                    executed.blocked.insert(child.part);
                    executed.failures.push(Failure { kind: child.kind, part: child.part, problem });
                }
            }
        }
        let has_remote = children.iter().any(|child| child.remote);
        if has_remote && let Err(problem) = self.add_finalizer().await {
            executed.record(self.id.kind, Err(problem));
            return executed;
        }

        for action in &plan.actions {
            self.act(action, &mut executed).await;
        }
        let wanted: BTreeSet<&Id> = children.iter().map(|child| &child.id).collect();
        memories.retain(|id, memory| wanted.contains(id) || plan.avoided.contains(id) || memory.outlasts_omission());
        self.apply_stages(&children, memories, &mut executed).await;
        self.prune(plan, &wanted, &mut executed).await;

        if !has_remote
            && self.remote_children().is_empty()
            && let Err(problem) = self.release(Vec::new()).await
        {
            executed.record(self.id.kind, Err(problem));
        }
        executed
    }

    async fn act(&self, action: &Action, executed: &mut Executed) {
        match action {
            Action::Edit(object, patch, notice) => {
                let edited = self.engine.edit(object, patch.clone()).await;
                if let (Ok(Some(_)), Some(notice)) = (&edited, notice) {
                    self.tell(object, notice).await;
                }
                executed.record(object.kind, edited.map(drop));
            }
            Action::Delete(object) | Action::Evict(object) if object.deleting => {}
            Action::Delete(object) if self.resource.is_orphaning() && object.is_owned_by(&self.resource) => {}
            Action::Delete(object) => executed.record(object.kind, self.engine.delete(object).await),
            Action::Evict(pod) => {
                // Success is not recorded as a write: the cache has not seen it, so a second round would evict again.
                if let Err(error) = self.engine.api.evict(pod).await {
                    executed.record(pod.kind, Err(error.problem(format_args!("evict {}", pod.id()))));
                }
            }
        }
    }

    async fn apply_stages(
        &self,
        children: &[Desired],
        memories: &mut HashMap<Id, ChildMemory>,
        executed: &mut Executed,
    ) {
        for stage in children.iter().map(|child| child.stage).collect::<BTreeSet<_>>() {
            let due = children
                .iter()
                .filter(|child| child.stage == stage && (stage == 0 || !executed.blocked.contains(child.part)));
            let work: Vec<_> = due
                .map(|desired| {
                    let mut memory = memories.remove(&desired.id).unwrap_or_default();
                    async move { (desired, self.converge(desired, &mut memory).await, memory) }
                })
                .collect();
            // In the plan's order, so that the same failure heads the status every time.
            for (desired, converged, memory) in self.side_by_side(work).await {
                memories.insert(desired.id.clone(), memory);
                executed.record_child(desired, converged);
            }
        }
    }

    async fn prune(&self, plan: &Plan, wanted: &BTreeSet<&Id>, executed: &mut Executed) {
        for watch in self.planner.declaration.children.iter().rev() {
            let existing = self.engine.with_cache(|cache| cache.children(&self.resource, watch.kind));
            executed.notes.extend(existing.iter().flat_map(|child| notes_on(child)));
            let stays = |child: &Object| {
                wanted.contains(&child.id()) || plan.keeps(child) || child.is_in_any_of(&executed.blocked)
            };
            let is_unwanted = |child: &Arc<Object>| !(child.deleting || stays(child) || self.resource.is_orphaning());
            let unwanted: Vec<_> = existing.into_iter().filter(is_unwanted).collect();
            let results = self.delete_all(&unwanted).await;
            let failed = results.iter().any(Result::is_err);
            results.into_iter().for_each(|result| executed.record(watch.kind, result));
            if failed {
                // The survivor may refer to children of the kinds that come next.
                return;
            }
        }
    }

    pub(super) async fn delete_all(&self, objects: &[Arc<Object>]) -> Vec<Result<(), Problem>> {
        let work: Vec<_> = objects.iter().map(|object| self.engine.delete(object)).collect();
        self.side_by_side(work).await
    }

    /// A pass always has one request of its own, and borrows more only if they are free. So it never waits for
    /// another's requests, however long those hang.
    async fn side_by_side<T>(&self, work: Vec<impl Future<Output = T>>) -> Vec<T> {
        let wanted = work.len().min(WRITES_AT_ONCE).saturating_sub(1);
        let borrowed: Vec<_> = (0..wanted).map_while(|_| self.engine.spare_requests.try_acquire().ok()).collect();
        stream::iter(work).buffered(1 + borrowed.len()).collect().await
    }
}

/// Where a child differs from what its resource asks for, and is left so.
fn notes_on(child: &Object) -> impl Iterator<Item = Problem> + use<> {
    let rollback = child.managed.is_rolled_back.then(|| {
        let message =
            format!("{} was rolled back, and keeps fields of an earlier pod template until its next", child.id());
        Problem::waiting(reason::ROLLED_BACK, message)
    });
    unknown_fields::note(child).into_iter().chain(rollback)
}
