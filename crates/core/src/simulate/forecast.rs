//! The result of a simulation, for one resource.

use std::sync::Arc;

use super::edits::Edit;
use crate::k8s::{Class, Health, Id, Object, Problem, reason};
use crate::planner::{AnyPlan, LastWrites};
use crate::reconcile::Desired;

/// What would become of one resource.
pub(crate) struct Forecast {
    pub resource: Id,
    pub children: Vec<PlannedChild>,
    pub removed: Vec<Arc<Object>>,
    pub edits: Vec<Edit>,
    /// Transient and terminal problems are errors, and the rest are warnings.
    pub problems: Vec<Problem>,
    /// What its status would say, if it would be ready at once.
    pub summary: String,
    pub notes: Vec<String>,
    /// The descriptions of the calls that would be made next.
    pub calls: Vec<String>,
    pub(super) last_writes: LastWrites,
    /// The children of the last plan that succeeded, while later plans fail. A later one may keep them.
    pub(super) earlier_children: Vec<PlannedChild>,
}

impl Forecast {
    pub(super) fn new(resource: Id) -> Self {
        Self {
            resource,
            children: Vec::new(),
            removed: Vec::new(),
            edits: Vec::new(),
            problems: Vec::new(),
            summary: String::new(),
            notes: Vec::new(),
            calls: Vec::new(),
            last_writes: LastWrites::new(),
            earlier_children: Vec::new(),
        }
    }

    /// Records what a plan says. Only a fault of the resource itself is an error, and failing pods, say, are a warning.
    pub(super) fn record_plan(&mut self, plan: &AnyPlan) {
        self.summary.clear();
        self.notes.clone_from(&plan.notes);
        self.calls = Vec::from_iter(plan.calls.iter().map(|call| call.description.clone()));
        match &plan.health {
            Health::Ready { message, .. } => self.summary.clone_from(message),
            Health::Unready(problem)
                if [reason::INVALID_SPEC, reason::UNSUPPORTED].contains(&problem.reason) =>
            {
                self.problems.push(problem.clone())
            }
            Health::Unready(problem) if problem.is_warning() => self.problems.push(Problem {
                class: Class::Waiting,
                ..problem.clone()
            }),
            Health::Unready(_) => {}
        }
        self.problems.extend(plan.warnings.iter().cloned());
        self.problems
            .extend(plan.consequences.iter().map(Problem::progressing));
    }

    /// Records why a child could not be written. A clash that the resource can live with is only a warning.
    pub(super) fn record_failure(&mut self, desired: Option<&Desired>, mut problem: Problem) {
        if problem.reason == reason::NAME_CONFLICT
            && desired.is_some_and(|child| child.yields || child.is_optional)
        {
            problem.class = Class::Waiting;
        }
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}

pub(crate) struct PlannedChild {
    pub desired: Desired,
    /// The cluster has it already.
    pub is_current: bool,
}
