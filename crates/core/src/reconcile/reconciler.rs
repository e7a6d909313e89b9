//! One pass over one resource: plan, write, and report how it went.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::backoff::earlier;
use super::child_memories::ChildMemories;
use super::events::{EventMemory, publish_notice};
use super::executed::Executed;
use super::executor::{Executor, take_children};
use super::finalizer::Finalizer;
use super::planning::Planning;
use super::status::StatusMemory;
use super::takeover::take_over;
use super::writer::Clients;
use crate::k8s::{Class, Health, Id, Object, Problem, marks, reason};
use crate::planner::{AnyPlan, Observations, Outcome, Registered, Sample, Spawner};

/// A resource that changes without pause must still get a status now and then.
const MAX_ROUNDS: u32 = 4;
/// So must one whose every pass writes a child while urgent passes wait, as when backends flap.
const MAX_POSTPONED_REPORTS: u8 = 3;

/// What is kept of one resource between passes.
#[derive(Default)]
pub(crate) struct ResourceMemory {
    children: ChildMemories,
    observations: Observations,
    events: EventMemory,
    status: StatusMemory,
    postponed_reports: PostponedReports,
}

/// How many passes in a row have left the status and the Events to the next.
#[derive(Default)]
struct PostponedReports(u8);

impl PostponedReports {
    /// Returns whether the report of a pass that has carried out `plan` is to wait.
    fn postpone(&mut self, plan: &AnyPlan, is_in_the_way: bool) -> bool {
        let waits = is_in_the_way && !plan.reports_at_once && self.0 < MAX_POSTPONED_REPORTS;
        self.0 = if waits { self.0 + 1 } else { 0 };
        waits
    }
}

/// How a pass ended, and when the next is due.
#[derive(Default)]
pub(crate) struct Reconciled {
    /// The class of the resource's problem, if it has one.
    pub class: Option<Class>,
    pub requeue_at: Option<Instant>,
    /// Whether the whole pass is to be repeated after a backoff.
    pub needs_retry: bool,
}

pub(crate) struct Reconciler<'a> {
    pub clients: Clients<'a>,
    pub planner: &'a Registered,
    pub spawner: &'a dyn Spawner,
    /// Is given the resource's health and its plan's gauges before its status is written.
    pub measure: &'a (dyn Fn(&Health, &[Sample]) + Sync),
    /// Whether an urgent pass waits for this one's place.
    pub is_holding_up: &'a (dyn Fn() -> bool + Sync),
    pub memory: &'a mut ResourceMemory,
    /// The time spent in the planner is added to this.
    pub planning_time: &'a mut Duration,
}

impl<'a> Reconciler<'a> {
    /// `resource` is what the cache has at `id`.
    pub async fn reconcile(
        mut self,
        id: &Id,
        resource: Option<Arc<Object>>,
    ) -> Result<Reconciled, Problem> {
        let reconciled = match resource {
            Some(resource) if self.is_planned(&resource) => self.converge(resource).await?,
            Some(resource) => self
                .finalize(resource)
                .await
                .map(|()| Reconciled::default())?,
            None => {
                self.planner.record(&id.key, None);
                Reconciled::default()
            }
        };
        // The sweep comes last, so that a resource can first adopt what an earlier one of its name left.
        let is_paused = self
            .clients
            .writer
            .cache()
            .get(id)
            .is_some_and(|resource| resource.is_paused());
        if is_paused || reconciled.class == Some(Class::Stale) {
            return Ok(reconciled);
        }
        let sweep_at = self.finalizer().sweep(id).await?;
        Ok(Reconciled {
            requeue_at: earlier(reconciled.requeue_at, sweep_at),
            ..reconciled
        })
    }

    /// A resource that is being deleted is planned only if its planner may have finalizers to remove.
    fn is_planned(&self, resource: &Object) -> bool {
        !resource.deleting || self.planner.declaration.holds_finalizers
    }

    /// Cleans up after a resource that is being deleted, and whose planner has no part in that.
    async fn finalize(&mut self, mut resource: Arc<Object>) -> Result<(), Problem> {
        self.memory.observations = Observations::default();
        if resource.is_paused() {
            return Ok(());
        }
        if let Some((_, problem)) = take_over(self.clients, &self.planner.declaration, &resource)
            .await?
            .pop()
        {
            return Err(problem);
        }
        let known = self.memory.children.ids();
        self.finalizer().release(&mut resource, known).await
    }

    async fn converge(&mut self, mut resource: Arc<Object>) -> Result<Reconciled, Problem> {
        let (last, refusals) =
            match take_over(self.clients, &self.planner.declaration, &resource).await {
                Ok(refusals) => (self.plan_and_execute(&mut resource).await, refusals),
                Err(problem) => (Some(failed_early(problem)), Vec::new()),
            };
        let Some((mut plan, mut executed)) = last else {
            return Ok(Reconciled::default());
        };
        // A role that grants more than we hold cannot be labelled, but our apply narrows it and labels it in one write.
        let cache = self.clients.writer.cache();
        let is_unlabelled = |id: &Id| {
            cache
                .get(id)
                .is_some_and(|child| child.label(marks::CONTROLLER).is_none())
        };
        for (id, problem) in refusals.into_iter().filter(|(id, _)| is_unlabelled(id)) {
            executed.record(id.kind, Err(problem));
        }
        plan.children = Vec::new();
        self.report(&resource, &plan, executed).await
    }

    /// Plans and writes until a plan needs no write. The cache holds each response, so the last plan cannot take a child
    /// that was just changed for ready. Returns `None` if the resource has gone meanwhile.
    async fn plan_and_execute(
        &mut self,
        resource: &mut Arc<Object>,
    ) -> Option<(AnyPlan, Executed)> {
        let cache = self.clients.writer.cache();
        let (mut known, mut has_written) = (self.memory.children.last_writes(cache), false);
        for round in 1.. {
            let planned = if resource.is_paused() {
                Ok(self.planning().plan(resource, &known))
            } else {
                self.planning().plan_and_adopt(resource, &known).await
            };
            let mut plan = match planned {
                Err(problem) => return Some(failed_early(problem)),
                Ok(Ok(plan)) if !resource.is_paused() => plan,
                Ok(planned) => {
                    return Some((
                        planned.unwrap_or_else(AnyPlan::unchanged),
                        Executed::default(),
                    ));
                }
            };
            let mut executed = self.execute(resource, &mut plan).await;
            let assumed = std::mem::replace(&mut known, self.memory.children.last_writes(cache));
            let is_settled = !executed.wrote && known == assumed;
            has_written |= executed.wrote;
            executed.wrote = has_written;
            if is_settled {
                return Some((plan, executed));
            }
            let latest = cache.get(&resource.id());
            *resource =
                latest.filter(|latest| latest.uid == resource.uid && self.is_planned(latest))?;
            if round == MAX_ROUNDS {
                return Some((
                    self.planning()
                        .plan(resource, &known)
                        .unwrap_or_else(AnyPlan::unchanged),
                    executed,
                ));
            }
        }
        None
    }

    /// Carries out a plan, with the finalizer on for as long as the resource has children in another namespace.
    async fn execute(&mut self, resource: &mut Arc<Object>, plan: &mut AnyPlan) -> Executed {
        let (writer, finalizer) = (self.clients.writer, self.finalizer());
        if resource.deleting {
            // What becomes of the children is now up to the garbage collector.
            plan.children.clear();
            plan.keep_all();
        }
        let children = take_children(plan, resource, writer);
        let has_remote = children.iter().flatten().any(|child| child.remote);
        if has_remote && let Err(problem) = finalizer.add(resource).await {
            let mut executed = Executed::new(&children);
            executed.record(resource.kind, Err(problem));
            return executed;
        }
        let executor = Executor {
            writer,
            declaration: &self.planner.declaration,
            resource,
        };
        let (mut executed, _) = executor
            .execute(plan, &children, &mut self.memory.children)
            .await;
        let released = if resource.deleting {
            let known = self.memory.children.ids();
            finalizer.release(resource, known).await
        } else if has_remote {
            Ok(())
        } else {
            finalizer.release_if_unused(resource).await
        };
        if let Err(problem) = released {
            executed.record(resource.kind, Err(problem));
        }
        executed
    }

    /// Writes the status and the Events.
    async fn report(
        &mut self,
        resource: &Object,
        plan: &AnyPlan,
        mut executed: Executed,
    ) -> Result<Reconciled, Problem> {
        let written = executed.health(&plan.health);
        let health = if resource.is_paused() {
            paused()
        } else {
            written
        };
        let now = Timestamp::now();
        let delay = plan.requeue_at.map(|time| {
            time.duration_since(now)
                .try_into()
                .unwrap_or(Duration::ZERO)
        });
        let mut reconciled = Reconciled {
            class: health.problem().map(|problem| problem.class),
            requeue_at: earlier(
                executed.retry_at,
                delay.and_then(|delay| Instant::now().checked_add(delay)),
            ),
            needs_retry: executed.needs_retry,
        };
        if reconciled.class == Some(Class::Stale) {
            return Ok(reconciled);
        }

        self.planner.record(&resource.key, Some(&health));
        if self.planner.declaration.reports_status {
            (self.measure)(&health, &plan.samples);
        }
        // Children carry traffic, and a status only tells of it. The next pass has no child to write, so it reports.
        let is_in_the_way = executed.wrote && (self.is_holding_up)();
        if self.memory.postponed_reports.postpone(plan, is_in_the_way) {
            reconciled.requeue_at = Some(Instant::now());
            return Ok(reconciled);
        }
        let mut reported = Ok(None);
        if self.planner.declaration.reports_status {
            let previous = resource.body()["status"].take();
            let outcome = Outcome {
                resource,
                previous: &previous,
                health: &health,
                failures: &executed.failures,
                now,
            };
            reported = self
                .memory
                .status
                .write(self.clients, self.planner, &plan.status, &outcome)
                .await;
        }
        // A conflict means that the resource has changed, and what an Event would say may be over.
        if !resource.is_paused()
            && !reported
                .as_ref()
                .is_err_and(|problem| problem.class == Class::Stale)
        {
            for notice in plan.announcements.iter().filter(|_| reported == Ok(None)) {
                publish_notice(self.clients.writer, &resource.id(), resource, notice).await;
            }
            let notes: Vec<_> = plan.warnings.iter().chain(&executed.notes).collect();
            let due = self
                .memory
                .events
                .publish(self.clients.writer, resource, &health, &notes)
                .await;
            reconciled.requeue_at = earlier(reconciled.requeue_at, due);
        }
        reported.map(|due| Reconciled {
            requeue_at: earlier(reconciled.requeue_at, due),
            ..reconciled
        })
    }

    fn planning(&mut self) -> Planning<'_> {
        Planning {
            planner: self.planner,
            writer: self.clients.writer,
            observations: &mut self.memory.observations,
            spawner: Some(self.spawner),
            spent: self.planning_time,
        }
    }

    fn finalizer(&self) -> Finalizer<'a> {
        Finalizer {
            reader: self.clients.reader,
            writer: self.clients.writer,
            declaration: &self.planner.declaration,
        }
    }
}

/// The end of a pass in which a request failed before there was a plan to carry out.
fn failed_early(problem: Problem) -> (AnyPlan, Executed) {
    (
        AnyPlan::unchanged(problem),
        Executed {
            needs_retry: true,
            ..Executed::default()
        },
    )
}

fn paused() -> Health {
    let message = format!(
        "nothing is written while the annotation {} is \"true\"",
        marks::PAUSED
    );
    Problem::new(Class::Progressing, reason::PAUSED, message).into()
}

#[test]
fn a_report_waits_only_a_few_passes_and_never_against_its_plan() {
    let (mut postponed, mut plan) = (PostponedReports::default(), AnyPlan::default());
    assert!(!postponed.postpone(&plan, false));
    let in_a_row = [(); 5].map(|()| postponed.postpone(&plan, true));
    assert_eq!(in_a_row, [true, true, true, false, true]);
    plan.report_at_once();
    assert!(!postponed.postpone(&plan, true));
}
