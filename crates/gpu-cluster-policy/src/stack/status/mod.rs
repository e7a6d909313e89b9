//! What the statuses of all three resources have in common.

pub mod causes;
pub mod convention;

use flotilla_core::Problem;

use super::rollout::Rollout;
use crate::plan::{Phase, StateEntry};

pub const WRONG_NAMESPACE: &str = "WrongNamespace";
pub const NOT_READY: &str = "OperandNotReady";

/// How one state is doing.
pub struct StateReport {
    pub name: &'static str,
    /// `None` if it is disabled.
    pub rollout: Option<Rollout>,
}

impl StateReport {
    pub fn entry(&self) -> StateEntry {
        let Some(Rollout { pods, obstacle }) = &self.rollout else {
            return StateEntry::new(self.name, Phase::Disabled, None);
        };
        let mut entry = StateEntry::new(self.name, Phase::Ready, *pods);
        if let Some(problem) = obstacle {
            entry.set_problem(problem);
        }
        entry
    }

    pub fn obstacle(&self) -> Option<&Problem> {
        self.rollout.as_ref()?.obstacle.as_ref()
    }
}
