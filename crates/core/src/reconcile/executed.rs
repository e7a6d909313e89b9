//! The sum of a plan's writes, from which the status and the next retry follow.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::backoff::earlier;
use super::child::ChildOutcome;
use super::desired::Desired;
use crate::k8s::{Class, Health, Kind, Problem, reason};
use crate::planner::Failure;

#[derive(Default)]
pub(crate) struct Executed {
    pub wrote: bool,
    pub failures: Vec<Failure>,
    /// Problems that are worth an Event, and are no failure.
    pub notes: Vec<Problem>,
    pub retry_at: Option<Instant>,
    /// Something failed that has no retry of its own, so the whole pass backs off.
    pub needs_retry: bool,
    /// The parts in which a child is not in place.
    pub blocked: BTreeSet<&'static str>,
}

impl Executed {
    /// Starts with the children that are invalid before any request.
    pub fn new(children: &[Result<Desired, Failure>]) -> Self {
        let failures: Vec<Failure> = children
            .iter()
            .filter_map(|child| child.as_ref().err())
            .cloned()
            .collect();
        Self {
            blocked: failures.iter().map(|failure| failure.part).collect(),
            failures,
            ..Self::default()
        }
    }

    pub fn record(&mut self, kind: &'static Kind, result: Result<(), Problem>) {
        match result {
            Ok(()) => self.wrote = true,
            Err(problem) => {
                self.needs_retry = true;
                self.failures.push(Failure {
                    kind,
                    part: "",
                    problem,
                });
            }
        }
    }

    pub fn record_child(&mut self, desired: &Desired, outcome: &ChildOutcome) {
        let (problem, retry_at, is_in_place) = match outcome {
            ChildOutcome::Unchanged | ChildOutcome::Skipped => return,
            ChildOutcome::Written => return self.wrote = true,
            ChildOutcome::Contested {
                wrote,
                exists,
                problem,
                retry_at,
            } => {
                self.wrote |= wrote;
                (problem.clone(), Some(*retry_at), *exists)
            }
            ChildOutcome::Failed { problem, retry_at } => (problem.clone(), *retry_at, false),
        };
        self.retry_at = earlier(self.retry_at, retry_at);
        if (desired.yields && problem.reason == reason::NAME_CONFLICT)
            || (desired.is_optional && problem.is_warning())
        {
            return self.notes.push(problem);
        }
        self.failures.push(Failure {
            kind: desired.id.kind,
            part: desired.part,
            problem,
        });
        if !is_in_place {
            self.blocked.insert(desired.part);
        }
    }

    /// Sorts the failures, and returns the gravest as the resource's health, unless the plan knew of worse.
    pub fn health(&mut self, planned: &Health) -> Health {
        self.failures
            .sort_by_key(|failure| std::cmp::Reverse(failure.problem.class));
        let Some(Failure { problem: worst, .. }) = self.failures.first() else {
            return planned.clone();
        };
        match self.failures.len() - 1 {
            _ if planned
                .problem()
                .is_some_and(|own| own.class == Class::Terminal && worst.class < own.class) =>
            {
                planned.clone()
            }
            0 => worst.clone().into(),
            more => Problem::new(
                worst.class,
                worst.reason,
                format!("{} (and {more} more)", worst.message),
            )
            .into(),
        }
    }
}
