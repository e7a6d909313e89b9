//! Decides whether one child needs a write now, and remembers how its writes went. Most passes end here, without a
//! request. Nothing here does I/O or reads a clock.

use std::time::Duration;

use tokio::time::Instant;

use super::backoff::{Backoff, RARE_RETRY};
use super::conflict_backoff::ConflictBackoff;
use super::desired::Desired;
use super::writer::{Hints, Holder, ServerState};
use crate::cache::CrdState;
use crate::k8s::{Class, Id, Object, Problem, marks, names, reason};
use crate::planner::LastWrite;

/// A changed CRD takes a moment to come into force.
const CRD_SETTLING: Duration = Duration::from_secs(10);

/// All that the decision for one child depends on, beside its memory.
pub(super) struct Observed<'a> {
    pub resource: &'a Object,
    pub desired: &'a Desired,
    /// The object that the cache has in the child's place.
    pub live: Option<&'a Object>,
    pub server: ServerState,
    pub now: Instant,
}

#[derive(Debug, PartialEq)]
pub(super) enum Decision<'a> {
    UpToDate(&'a Object),
    /// The object in the child's place may not be written.
    Obstructed(Problem),
    /// The last write failed, and another would fail alike.
    StillFailing {
        problem: Problem,
        retry_at: Option<Instant>,
    },
    Write(Hints),
}

/// What became of one child of a plan.
pub(crate) enum ChildOutcome {
    Unchanged,
    Written,
    /// Another writer keeps changing it, so its repairs are slowed down.
    Contested {
        wrote: bool,
        exists: bool,
        problem: Problem,
        retry_at: Instant,
    },
    Failed {
        problem: Problem,
        retry_at: Option<Instant>,
    },
    /// It was not tried, as it is invalid or an earlier stage of its part is not in place.
    Skipped,
}

/// What we remember of one child between passes. Losing it costs at most a request.
#[derive(Default)]
pub(super) struct ChildMemory {
    applied: Option<Applied>,
    refusal: Option<Box<Refusal>>,
    /// `None` until its first repair.
    conflict: Option<Box<ConflictBackoff>>,
    last_write: Option<LastWrite>,
}

/// The last time that the child was in place: the hash of what we wanted, and of the fields that we then owned.
#[derive(Clone, Copy, PartialEq)]
struct Applied {
    hash: u64,
    fields: u64,
    is_rolled_back: bool,
}

impl Applied {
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
    server: ServerState,
}

impl Attempt {
    fn new(observed: &Observed<'_>) -> Self {
        // A workload's version moves with every change of its status, which makes no refusal of its spec obsolete.
        let state = |live: &Object| {
            u64::try_from(live.generation)
                .ok()
                .filter(|generation| *generation > 0)
                .unwrap_or(live.version)
        };
        let target = observed.live.map(|live| (live.uid.clone(), state(live)));
        Self {
            hash: observed.desired.hash,
            target,
            server: observed.server.clone(),
        }
    }
}

impl From<LastWrite> for ChildMemory {
    fn from(last_write: LastWrite) -> Self {
        Self {
            last_write: Some(last_write),
            ..Self::default()
        }
    }
}

impl ChildMemory {
    pub(super) fn last_write(&self) -> Option<LastWrite> {
        self.last_write
    }

    /// Whether the last write found someone else's object in the child's place.
    pub(super) fn has_name_conflict(&self) -> bool {
        self.refusal
            .as_ref()
            .is_some_and(|refusal| refusal.problem.reason == reason::NAME_CONFLICT)
    }

    pub(super) fn decide<'a>(&self, observed: &Observed<'a>, holder: Holder) -> Decision<'a> {
        let Observed {
            resource,
            desired,
            live,
            now,
            ..
        } = *observed;
        if let Some(problem) = live.and_then(|live| obstacle(resource, live)) {
            return Decision::Obstructed(problem);
        }
        let applied = self.applied.filter(|applied| applied.hash == desired.hash);
        let up_to_date = live.filter(|live| match applied {
            // Once we have seen which fields this very object leaves us owning, that is the exact test. It cannot loop.
            Some(applied) => applied == Applied::new(desired, live) && desired.was_applied_to(live),
            None => desired.is_met_by(live),
        });
        if let Some(live) = up_to_date {
            return Decision::UpToDate(live);
        }
        let still_holds = |refusal: &Refusal| {
            refusal.attempt == Attempt::new(observed)
                && refusal.retry_at.is_none_or(|time| now < time)
        };
        match (holder, self.refusal.as_deref()) {
            // With a watch on the holder a clash costs no request and ends at once. Without one, we poll.
            (Holder::Present(problem), _) => Decision::StillFailing {
                problem,
                retry_at: None,
            },
            (Holder::Unknown, Some(refusal)) if still_holds(refusal) => Decision::StillFailing {
                problem: refusal.problem.clone(),
                retry_at: refusal.retry_at,
            },
            _ => Decision::Write(Hints {
                look_first: desired.yields || self.has_name_conflict(),
                is_drift: applied.is_some()
                    || live.is_some_and(|live| desired.was_applied_to(live)),
            }),
        }
    }

    /// Counts a repair of drift. Returns the child's outcome if the repair has to wait.
    pub(super) fn delay_repair(&mut self, observed: &Observed<'_>) -> Option<ChildOutcome> {
        if self.refusal.is_some() {
            return None;
        }
        let other_writer = observed
            .live
            .and_then(|live| live.managed.last_writer.as_deref());
        let retry_at = self
            .conflict
            .get_or_insert_default()
            .begin_repair(observed.now, other_writer)
            .err()?;
        let problem = self.conflict_problem(&observed.desired.id);
        Some(ChildOutcome::Contested {
            wrote: false,
            exists: observed.live.is_some(),
            problem,
            retry_at,
        })
    }

    /// Records that `live` is as `desired` asks.
    pub(super) fn succeeded(
        &mut self,
        desired: &Desired,
        live: &Object,
        wrote: bool,
        now: Instant,
    ) -> ChildOutcome {
        (self.applied, self.refusal) = (Some(Applied::new(desired, live)), None);
        match self.conflict.as_ref().and_then(|it| it.ends_at(now)) {
            Some(retry_at) => ChildOutcome::Contested {
                wrote,
                exists: true,
                problem: self.conflict_problem(&desired.id),
                retry_at,
            },
            None if wrote => ChildOutcome::Written,
            None => ChildOutcome::Unchanged,
        }
    }

    /// Records a failed write, and works out when to try it again.
    pub(super) fn failed(
        &mut self,
        observed: &Observed<'_>,
        problem: Problem,
        now: Instant,
    ) -> ChildOutcome {
        let mut backoff = self
            .refusal
            .take()
            .map(|refusal| refusal.backoff)
            .unwrap_or_default();
        let delay = match &observed.server.crd {
            _ if problem.reason == reason::NAME_CONFLICT || problem.class != Class::Terminal => {
                Some(backoff.next_delay())
            }
            CrdState::Present(_, Some(changed)) if now - *changed < CRD_SETTLING => {
                Some(CRD_SETTLING / 4)
            }
            CrdState::Hidden => Some(RARE_RETRY),
            _ => None,
        };
        let (attempt, retry_at) = (Attempt::new(observed), delay.map(|delay| now + delay));
        self.refusal = Some(Box::new(Refusal {
            attempt,
            problem: problem.clone(),
            backoff,
            retry_at,
        }));
        ChildOutcome::Failed { problem, retry_at }
    }

    /// Records what the next plan is to be told of `outcome`.
    pub(super) fn tell_plans(&mut self, outcome: &ChildOutcome) {
        self.last_write = match outcome {
            ChildOutcome::Unchanged | ChildOutcome::Written => Some(LastWrite::Succeeded),
            ChildOutcome::Failed { problem, .. } => match problem.reason {
                reason::NAME_CONFLICT if problem.class == Class::Terminal => Some(LastWrite::Taken),
                reason::CHILD_INVALID
                | reason::IMMUTABLE_FIELD
                | reason::FORBIDDEN
                | reason::REFUSED => Some(LastWrite::Refused),
                _ => None,
            },
            _ => None,
        };
    }

    /// Forgets the last write of a child that a plan left out, and returns whether the rest is worth keeping. A plan may
    /// leave a child out for a moment, as while a watch starts, and that must not reset the backoff of a conflict.
    pub(super) fn outlasts_omission(&mut self, now: Instant) -> bool {
        (self.last_write, self.refusal) = (None, None);
        (self.conflict.as_ref()).is_some_and(|it| it.is_building_up(now))
    }

    fn conflict_problem(&self, id: &Id) -> Problem {
        let other = (self.conflict.as_ref()).and_then(|it| it.other_writer.as_ref());
        let other = other.map_or("another writer keeps removing".to_owned(), |name| {
            format!("{name:?} keeps changing")
        });
        Problem::waiting(
            reason::FIELD_CONFLICT,
            format!(
                "{other} {id}, so repairs are slowed down; stop that writer or change this resource to agree with it"
            ),
        )
    }
}

/// Returns the reason why `live` may not be written for `resource`, if there is one.
pub(crate) fn obstacle(resource: &Object, live: &Object) -> Option<Problem> {
    let id = live.id();
    if live.is_owned_by(resource) {
        return live.deleting.then(|| {
            Problem::progressing(format!(
                "{id} is being deleted, and will then be made again"
            ))
        });
    }
    let owner_id = live
        .owner
        .as_ref()
        .and_then(|owner| owner.id_among(&[resource.kind]));
    let holder = match &live.owner {
        Some(_) if owner_id.as_ref() == Some(&resource.id()) => {
            let message = format!(
                "{id} is left from an earlier {} of this name, and is about to be removed",
                resource.kind
            );
            return Some(Problem::new(
                Class::Progressing,
                reason::NAME_CONFLICT,
                message,
            ));
        }
        Some(owner) => format!("belongs to {owner}"),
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::{field_set, kind};
    use crate::planner::Child;

    fn resource(uid: &str) -> Object {
        Object::from_metadata(
            kind::POD,
            json!({"metadata": {"namespace": "ns", "name": uid, "uid": uid}}),
        )
    }

    fn desired(resource: &Object, text: &str) -> Desired {
        let child = Child::new(
            kind::CONFIG_MAP,
            json!({"metadata": {"name": "a"}, "data": {"text": text}}),
        );
        Desired::new(child, resource, "test", "v1").unwrap()
    }

    /// The child as our apply left it, after someone else has taken the fields that `taken` sets to null.
    fn live(desired: &Desired, taken: &serde_json::Value) -> Object {
        let (mut object, mut owned) = (desired.object(), desired.object());
        json_patch::merge(&mut owned, taken);
        object["metadata"]["managedFields"] = field_set::as_if_applied(&owned);
        Object::from_metadata(kind::CONFIG_MAP, object)
    }

    fn observed<'a>(
        resource: &'a Object,
        desired: &'a Desired,
        live: Option<&'a Object>,
    ) -> Observed<'a> {
        let server = ServerState {
            crd: CrdState::Unknown,
            reconnections: 0,
        };
        Observed {
            resource,
            desired,
            live,
            server,
            now: Instant::now(),
        }
    }

    #[test]
    fn a_child_is_written_only_if_it_is_ours_and_absent_outdated_or_edited() {
        let (resource, other) = (resource("ours"), resource("other"));
        let wanted = desired(&resource, "new");
        let decide = |live| {
            ChildMemory::default().decide(&observed(&resource, &wanted, live), Holder::Unknown)
        };
        let write = |is_drift| {
            Decision::Write(Hints {
                look_first: false,
                is_drift,
            })
        };
        let (current, edited) = (
            live(&wanted, &json!({})),
            live(&wanted, &json!({"data": null})),
        );
        let [outdated, foreign] =
            [desired(&resource, "old"), desired(&other, "new")].map(|it| live(&it, &json!({})));

        assert_eq!(decide(Some(&current)), Decision::UpToDate(&current));
        assert_eq!(
            [None, Some(&outdated), Some(&edited)].map(decide),
            [write(false), write(false), write(true)]
        );
        assert!(
            matches!(decide(Some(&foreign)), Decision::Obstructed(it) if it.reason == reason::NAME_CONFLICT)
        );
    }

    #[test]
    fn a_terminal_refusal_holds_until_the_child_or_the_server_changes() {
        let (resource, mut memory) = (resource("ours"), ChildMemory::default());
        let (refused, mended) = (desired(&resource, "bad"), desired(&resource, "good"));
        let problem = Problem::terminal(reason::CHILD_INVALID, "no");
        let mut same = observed(&resource, &refused, None);
        memory.failed(&same, problem.clone(), same.now);

        assert_eq!(
            memory.decide(&same, Holder::Unknown),
            Decision::StillFailing {
                problem,
                retry_at: None
            }
        );
        assert!(matches!(
            memory.decide(&observed(&resource, &mended, None), Holder::Unknown),
            Decision::Write(_)
        ));
        same.server.reconnections += 1;
        assert!(matches!(
            memory.decide(&same, Holder::Unknown),
            Decision::Write(_)
        ));
    }
}
