//! One pass over one resource: plan, write, and say how it went.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, timeout};

use super::Engine;
use super::backoff::Backoff;
use super::converge::ChildMemory;
use super::events::Announced;
use super::execute::Executed;
use super::queue::Priority;
use super::report::Reported;
use crate::context::Rebuffs;
use crate::object::Id;
use crate::observer::{Observations, Wake};
use crate::process::metrics::Standing;
use crate::status::{Failure, Outcome};
use crate::{Class, Context, Health, Object, Plan, Problem, Registered, marks, reason};

/// A pass that is cut off loses nothing: the next one starts from what it had written.
const PASS_DEADLINE: Duration = Duration::from_secs(120);
/// A resource that changes without pause must still get a status now and then.
const MAX_ROUNDS: u32 = 4;
/// Each child that a plan comes to see may show it the names of others, as a Service does those of its routes.
const MAX_ADOPTION_ROUNDS: u32 = 8;

/// What is kept of one resource between passes.
#[derive(Default)]
pub(super) struct Memory {
    uid: Box<str>,
    children: HashMap<Id, ChildMemory>,
    observations: Observations,
    announced: Announced,
    reported: Reported,
    backoff: Backoff,
}

impl Memory {
    fn rebuffs(&self) -> Rebuffs {
        self.children.iter().filter_map(|(id, child)| Some((id.clone(), child.rebuff?))).collect()
    }
}

pub(super) struct Pass<'a> {
    pub engine: &'a Arc<Engine>,
    pub planner: &'a Registered,
    pub id: Id,
    pub resource: Arc<Object>,
    /// Spent on plans so far.
    planning: &'a mut Duration,
}

#[derive(Default)]
struct Ending {
    /// The class of the resource's problem, if it has one.
    class: Option<Class>,
    wake_at: Option<Instant>,
    needs_retry: bool,
}

/// Returns when the resource wants its next pass, if no change comes first, and how long its plans took.
pub(super) async fn run(engine: &Arc<Engine>, id: &Id) -> (Option<Instant>, Duration) {
    let started = Instant::now();
    let resource = engine.with_cache(|cache| cache.get(id));
    let uid = resource.as_ref().map(|resource| resource.uid.clone()).unwrap_or_default();
    let remembered = engine.memories.lock().remove(id).filter(|memory| memory.uid == uid);
    let mut memory = remembered.unwrap_or_else(|| Memory { uid, ..Memory::default() });
    let (exists, mut planning) = (resource.is_some(), Duration::ZERO);

    let too_slow = |_| Err(Problem::new(Class::Transient, reason::API_ERROR, "the pass did not end in time"));
    let result = timeout(PASS_DEADLINE, reconcile(engine, id, resource, &mut memory, &mut planning))
        .await
        .unwrap_or_else(too_slow);
    let ending = result.unwrap_or_else(|problem| {
        if problem.is_warning() {
            tracing::warn!(resource = %id, reason = problem.reason, "{}", problem.message);
        }
        Ending { class: Some(problem.class), wake_at: None, needs_retry: true }
    });

    let retry_at = ending.needs_retry.then(|| Instant::now() + memory.backoff.next_delay());
    if !ending.needs_retry {
        memory.backoff = Backoff::default();
    }
    if exists || ending.needs_retry {
        engine.memories.lock().insert(id.clone(), memory);
    }
    if exists {
        engine.metrics.record_pass(id.kind, ending.class, started.elapsed());
    } else {
        engine.standings.lock().remove(id);
    }
    engine.with_cache(|cache| cache.end_pass(id));
    engine.start_feeds();
    (earlier(ending.wake_at, retry_at), planning)
}

async fn reconcile(
    engine: &Arc<Engine>,
    id: &Id,
    resource: Option<Arc<Object>>,
    memory: &mut Memory,
    planning: &mut Duration,
) -> Result<Ending, Problem> {
    let planner = engine.planners.iter().find(|planner| planner.declaration.kind() == id.kind);
    let Some(planner) = planner else { return Ok(Ending::default()) };
    let ending = match resource {
        Some(resource) => Pass { engine, planner, id: id.clone(), resource, planning }.run(memory).await?,
        None => {
            planner.record(&id.key, None);
            Ending::default()
        }
    };
    // The sweep comes last, so that a resource can first adopt what an earlier one of its name left.
    let is_paused = engine.with_cache(|cache| cache.get(id)).is_some_and(|resource| resource.is_paused());
    let sweep_at = if is_paused || ending.class == Some(Class::Stale) { None } else { engine.sweep(id).await? };
    Ok(Ending { wake_at: earlier(ending.wake_at, sweep_at), ..ending })
}

impl Pass<'_> {
    async fn run(&mut self, memory: &mut Memory) -> Result<Ending, Problem> {
        if !self.resource.deleting || self.planner.declaration.plans_deletion {
            return self.tend(memory).await;
        }
        memory.observations = Observations::default();
        if !self.resource.is_paused() {
            self.take_over().await?.pop().map_or(Ok(()), |(_, problem)| Err(problem))?;
            self.release(memory.children.keys().cloned().collect()).await?;
        }
        Ok(Ending::default())
    }

    async fn tend(&mut self, memory: &mut Memory) -> Result<Ending, Problem> {
        let (settled, refusals) = match self.take_over().await {
            Ok(refusals) => (self.settle(memory).await, refusals),
            Err(problem) => (Some(given_up(problem)), Vec::new()),
        };
        let Some((mut plan, mut executed)) = settled else { return Ok(Ending::default()) };
        // A role that grants more than we hold cannot be labelled, but our apply narrows it and labels it in one write.
        let is_unlabelled = |id: &Id| {
            self.engine.with_cache(|cache| cache.get(id)).is_some_and(|child| child.label(marks::CONTROLLER).is_none())
        };
        for (id, problem) in refusals.into_iter().filter(|(id, _)| is_unlabelled(id)) {
            executed.record(id.kind, Err(problem));
        }
        plan.children = Vec::new();
        let is_paused = self.resource.is_paused();
        executed.failures.sort_by_key(|failure| std::cmp::Reverse(failure.problem.class));
        let health = if is_paused { paused() } else { overall(&plan.health, &executed.failures) };

        let now = Timestamp::now();
        let delay = plan.wake_at.map(|time| time.duration_since(now).try_into().unwrap_or(Duration::ZERO));
        let wake_at = earlier(executed.retry_at, delay.and_then(|delay| Instant::now().checked_add(delay)));
        let class = health.problem().map(|problem| problem.class);
        let mut ending = Ending { class, wake_at, needs_retry: executed.needs_retry };
        if class == Some(Class::Stale) {
            return Ok(ending);
        }

        self.planner.record(&self.id.key, Some(&health));
        let previous = self.resource.body()["status"].take();
        let outcome = Outcome {
            resource: &self.resource,
            previous: &previous,
            health: &health,
            failures: &executed.failures,
            fields: &plan.status,
            findings: &plan.findings,
            now,
        };
        let mut reported = Ok(None);
        if self.planner.declaration.reports_status {
            let standing =
                Standing { unready: health.problem().map(|problem| problem.reason), samples: plan.samples.clone() };
            self.engine.standings.lock().insert(self.id.clone(), Arc::new(standing));
            reported = self.write_status(&outcome, &mut memory.reported).await;
        }
        // A conflict means that the resource has changed, and what we would announce may be over.
        if !is_paused && !reported.as_ref().is_err_and(|problem| problem.class == Class::Stale) {
            let notes: Vec<_> = plan.warnings.iter().chain(&executed.notes).collect();
            let due = self.announce(&outcome, &notes, &mut memory.announced).await;
            ending.wake_at = earlier(ending.wake_at, due);
        }
        reported.map(|due| Ending { wake_at: earlier(ending.wake_at, due), ..ending })
    }

    /// Plans and writes until a plan needs no write. The cache holds each response, so the last plan cannot take a child
    /// that was just changed for ready. `None` if the resource has gone meanwhile.
    async fn settle(&mut self, memory: &mut Memory) -> Option<(Plan, Executed)> {
        let mut rebuffs = memory.rebuffs();
        for round in 1.. {
            let mut plan = match self.plan_and_adopt(&rebuffs, &mut memory.observations).await {
                Err(problem) => return Some(given_up(problem)),
                Ok(Ok(plan)) if !self.resource.is_paused() => plan,
                Ok(planned) => return Some((planned.unwrap_or_else(Plan::standstill), Executed::default())),
            };
            let executed = self.execute(&mut plan, &mut memory.children).await;
            let assumed = std::mem::replace(&mut rebuffs, memory.rebuffs());
            if !executed.wrote && rebuffs == assumed {
                return Some((plan, executed));
            }
            let latest = self.engine.with_cache(|cache| cache.get(&self.id));
            let is_planned = |latest: &Object| !latest.deleting || self.planner.declaration.plans_deletion;
            self.resource = latest.filter(|latest| latest.uid == self.resource.uid && is_planned(latest))?;
            if round == MAX_ROUNDS {
                let (last, _) = self.plan(&rebuffs, &mut memory.observations);
                return Some((last.unwrap_or_else(Plan::standstill), executed));
            }
        }
        None
    }

    /// Plans until a plan names no orphan. The outer error is an adoption's, and the inner one the planner's.
    async fn plan_and_adopt(
        &mut self,
        rebuffs: &Rebuffs,
        observations: &mut Observations,
    ) -> Result<Result<Plan, Problem>, Problem> {
        for _ in 0..MAX_ADOPTION_ROUNDS {
            match self.plan(rebuffs, observations) {
                (plan, orphans) if orphans.is_empty() || self.resource.is_paused() => return Ok(plan),
                (_, orphans) => self.adopt(&orphans).await?,
            }
        }
        Err(Problem::new(
            Class::Transient,
            reason::FIELD_CONFLICT,
            "its children keep losing the owner that they are given",
        ))
    }

    /// Returns the plan, and the orphans that it named. If there are any, the plan was made blind and is withheld.
    fn plan(
        &mut self,
        rebuffs: &Rebuffs,
        observations: &mut Observations,
    ) -> (Result<Plan, Problem>, Vec<Arc<Object>>) {
        let started = Instant::now();
        let (mut plan, orphans) = self.engine.with_cache(|cache| {
            let context = Context::new(&self.resource, Timestamp::now(), rebuffs, cache, observations);
            (self.planner.plan(&context), Vec::from_iter(context.orphans.take().into_values()))
        });
        *self.planning += started.elapsed();
        if !orphans.is_empty() {
            plan = Err(Problem::new(Class::Stale, reason::PROGRESSING, "children are being adopted"));
        }
        if plan.is_ok() {
            let (engine, id) = (self.engine.clone(), self.id.clone());
            let wake: Wake = Arc::new(move || engine.enqueue([id.clone()], Priority::Fresh));
            observations.settle(&wake);
        } else {
            observations.discard();
        }
        (plan, orphans)
    }
}

/// The end of a pass in which a request failed before there was a plan to carry out.
fn given_up(problem: Problem) -> (Plan, Executed) {
    let mut executed = Executed::default();
    executed.needs_retry = true;
    (Plan::standstill(problem), executed)
}

fn paused() -> Health {
    let message = format!("nothing is written while the annotation {} is \"true\"", marks::PAUSED);
    Problem::new(Class::Progressing, reason::PAUSED, message).into()
}

/// The gravest failure, unless the plan knew of worse. `failures` is sorted.
fn overall(planned: &Health, failures: &[Failure]) -> Health {
    let Some(Failure { problem: worst, .. }) = failures.first() else { return planned.clone() };
    match failures.len() - 1 {
        _ if planned.problem().is_some_and(|own| own.class == Class::Terminal && worst.class < own.class) => {
            planned.clone()
        }
        0 => worst.clone().into(),
        more => Problem::new(worst.class, worst.reason, format!("{} (and {more} more)", worst.message)).into(),
    }
}

pub(super) fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}
