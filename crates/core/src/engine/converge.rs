//! Decides whether one child needs a write now. Most passes end here, without a request.

use std::time::Duration;

use tokio::time::Instant;

use super::backoff::Backoff;
use super::definition::Definition;
use super::desired::Desired;
use super::fight::Fight;
use super::pass::Pass;
use super::retry::RARE_RETRY;
use super::write::Hints;
use crate::cache::StoreId;
use crate::context::Rebuff;
use crate::object::Id;
use crate::{Class, Object, Problem, Watch, marks, names, reason};

/// A changed CRD takes a moment to come into force.
const CRD_SETTLING: Duration = Duration::from_secs(10);

/// What we remember of one child between passes. Losing it costs at most a request.
#[derive(Default)]
pub(super) struct ChildMemory {
    settled: Option<Settled>,
    refusal: Option<Box<Refusal>>,
    fight: Fight,
    pub rebuff: Option<Rebuff>,
}

impl ChildMemory {
    /// A plan may leave a child out for a moment, as while a watch starts. That must not end a fight over it.
    pub fn outlasts_omission(&mut self) -> bool {
        (self.rebuff, self.refusal) = (None, None);
        self.fight.is_brewing(Instant::now())
    }
}

/// The last time that the child was in place: the hash of what we wanted, and of the fields that we then owned.
#[derive(Clone, Copy, PartialEq)]
struct Settled {
    hash: u64,
    fields: u64,
    is_rolled_back: bool,
}

impl Settled {
    fn new(desired: &Desired, live: &Object) -> Self {
        Self {
            hash: desired.hash,
            fields: names::hash(live.managed.applied.as_deref().unwrap_or_default()),
            is_rolled_back: live.managed.is_rolled_back,
        }
    }
}

/// A failed write, which is not repeated until something changes or its time has come.
struct Refusal {
    attempt: Attempt,
    problem: Problem,
    backoff: Backoff,
    retry_at: Option<Instant>,
}

/// All that the answer to a write depends on, as far as we can see it.
#[derive(PartialEq)]
struct Attempt {
    hash: u64,
    /// The UID and the state of the object that it was sent to.
    target: Option<(Box<str>, u64)>,
    definition: Definition,
    /// An API server that has been away may have been upgraded.
    reconnections: u64,
}

#[derive(Default)]
pub(super) struct Converged {
    pub wrote: bool,
    /// Later stages may rely on it.
    pub in_place: bool,
    pub problem: Option<Problem>,
    pub retry_at: Option<Instant>,
}

impl Converged {
    fn failed(problem: Problem, retry_at: Option<Instant>) -> Self {
        Self { problem: Some(problem), retry_at, ..Self::default() }
    }
}

impl Pass<'_> {
    pub(super) async fn converge(&self, desired: &Desired, memory: &mut ChildMemory) -> Converged {
        let converged = self.attempt(desired, memory).await;
        memory.rebuff = converged.problem.as_ref().and_then(|problem| match problem.reason {
            reason::NAME_CONFLICT if problem.class == Class::Terminal => Some(Rebuff::Taken),
            reason::CHILD_INVALID | reason::IMMUTABLE_FIELD | reason::FORBIDDEN | reason::REFUSED => {
                Some(Rebuff::Refused)
            }
            _ => None,
        });
        converged
    }

    async fn attempt(&self, desired: &Desired, memory: &mut ChildMemory) -> Converged {
        let live = match self
            .engine
            .with_cache(|cache| cache.require(&self.id, desired.id.kind).map(|()| cache.get(&desired.id)))
        {
            Ok(live) => live,
            Err(problem) => return Converged::failed(problem, None),
        };
        if let Some(problem) = live.as_ref().and_then(|live| obstacle(&self.resource, live)) {
            self.engine
                .with_cache(|cache| cache.read_one(&self.id, StoreId::Declared(desired.id.kind), &desired.id.key));
            return Converged::failed(problem, None);
        }
        let settled = memory.settled.filter(|settled| settled.hash == desired.hash);
        // Once we have seen which fields this very object leaves us owning, that is the exact test. It cannot loop.
        if let Some(live) = &live
            && settled.map_or_else(
                || desired.is_met_by(live),
                |settled| settled == Settled::new(desired, live) && desired.was_applied_to(live),
            )
        {
            return in_place(desired, live, memory, false);
        }

        // A workload's version moves with every change of its status, which makes no refusal of its spec obsolete.
        let state = |live: &Object| {
            u64::try_from(live.generation).ok().filter(|generation| *generation > 0).unwrap_or(live.version)
        };
        let attempt = Attempt {
            hash: desired.hash,
            target: live.as_deref().map(|live| (live.uid.clone(), state(live))),
            definition: self.engine.definition(desired.id.kind).borrow().clone(),
            reconnections: *self.engine.reconnections.borrow(),
        };
        if let Some(standing) = memory.refusal.as_deref().and_then(|refusal| self.standing(refusal, desired, &attempt))
        {
            return standing;
        }

        let is_drift = settled.is_some() || live.as_ref().is_some_and(|live| desired.was_applied_to(live));
        let is_retry = memory.refusal.is_some();
        let rival = live.as_ref().and_then(|live| live.managed.last_writer.as_deref());
        if is_drift
            && !is_retry
            && let Err(later) = memory.fight.begin_repair(Instant::now(), rival)
        {
            return Converged {
                in_place: live.is_some(),
                ..Converged::failed(fight_problem(&desired.id, &memory.fight), Some(later))
            };
        }

        let look_first = desired.yields
            || memory.refusal.as_ref().is_some_and(|refusal| refusal.problem.reason == reason::NAME_CONFLICT);
        match self.write(desired, live, Hints { look_first, is_drift }).await {
            Ok(written) => {
                if is_drift {
                    self.engine.metrics.drift_repairs.with_label_values(&[desired.id.kind.name]).inc();
                }
                tracing::info!(resource = %self.id, child = %desired.id, "{}", if is_drift { "repaired" } else { "applied" });
                in_place(desired, &written, memory, true)
            }
            Err(problem) => {
                let mut backoff = memory.refusal.take().map(|refusal| refusal.backoff).unwrap_or_default();
                let is_clash = problem.reason == reason::NAME_CONFLICT;
                if is_clash {
                    self.holder_of(&desired.id).ok();
                }
                let delay = match &attempt.definition {
                    _ if is_clash || problem.class != Class::Terminal => Some(backoff.next_delay()),
                    Definition::Present(_, Some(changed)) if changed.elapsed() < CRD_SETTLING => Some(CRD_SETTLING / 4),
                    Definition::Hidden => Some(RARE_RETRY),
                    _ => None,
                };
                let retry_at = delay.map(|delay| Instant::now() + delay);
                memory.refusal = Some(Box::new(Refusal { attempt, problem: problem.clone(), backoff, retry_at }));
                Converged::failed(problem, retry_at)
            }
        }
    }

    /// The outcome of the last refusal, if it still holds.
    fn standing(&self, refusal: &Refusal, desired: &Desired, attempt: &Attempt) -> Option<Converged> {
        if refusal.problem.reason == reason::NAME_CONFLICT && attempt.target.is_none() {
            // With a watch on the holder a clash costs no request and ends at once. Without one, we poll.
            if let Ok(obstacle) = self.holder_of(&desired.id) {
                return obstacle.map(|problem| Converged::failed(problem, None));
            }
        }
        let holds = refusal.attempt == *attempt && refusal.retry_at.is_none_or(|time| Instant::now() < time);
        holds.then(|| Converged::failed(refusal.problem.clone(), refusal.retry_at))
    }

    /// Looks for someone else's object in our child's place, through a watch that all clashes in its namespace share.
    fn holder_of(&self, id: &Id) -> Result<Option<Problem>, Problem> {
        let others = Watch::metadata(id.kind)
            .only_in(&id.key.namespace)
            .label_selector(self.engine.without_our_label())
            .keys_starting(&[]);
        let holder = self.engine.with_cache(|cache| {
            cache.read_one(&self.id, StoreId::Declared(id.kind), &id.key);
            let others = cache.open_narrow(&self.id, others);
            cache.require_store(&self.id, &others).map(|()| cache.read_one(&self.id, others, &id.key))
        })?;
        Ok(holder.and_then(|holder| obstacle(&self.resource, &holder)))
    }
}

/// Why `live` may not be written for `resource`, if so.
pub(super) fn obstacle(resource: &Object, live: &Object) -> Option<Problem> {
    let id = live.id();
    if live.is_owned_by(resource) {
        return live
            .deleting
            .then(|| Problem::progressing(format!("{id} is being deleted, and will then be made again")));
    }
    let owner_id = live.owner.as_ref().and_then(|owner| owner.id_among(&[resource.kind]));
    let holder = match &live.owner {
        Some(_) if owner_id.as_ref() == Some(&resource.id()) => {
            let message =
                format!("{id} is left from an earlier {} of this name, and is about to be removed", resource.kind);
            return Some(Problem::new(Class::Progressing, reason::NAME_CONFLICT, message));
        }
        Some(owner) => format!("belongs to {} {}", owner.kind, owner.key.name),
        None if live.label(marks::CONTROLLER).is_some() => {
            "has our label and no owner that we may take it from".to_owned()
        }
        None => "was made by someone else".to_owned(),
    };
    Some(Problem::terminal(
        reason::NAME_CONFLICT,
        format!("{id} already exists and {holder}; it is left alone until it is deleted"),
    ))
}

fn in_place(desired: &Desired, live: &Object, memory: &mut ChildMemory, wrote: bool) -> Converged {
    memory.settled = Some(Settled::new(desired, live));
    memory.refusal = None;
    let retry_at = memory.fight.ends_at(Instant::now());
    Converged { wrote, in_place: true, problem: retry_at.map(|_| fight_problem(&desired.id, &memory.fight)), retry_at }
}

fn fight_problem(id: &Id, fight: &Fight) -> Problem {
    let rival = fight
        .rival
        .as_ref()
        .map_or("another writer keeps removing".to_owned(), |name| format!("{name:?} keeps changing"));
    Problem::waiting(
        reason::FIELD_CONFLICT,
        format!("{rival} {id}, so repairs are slowed down; stop that writer or change this resource to agree with it"),
    )
}
