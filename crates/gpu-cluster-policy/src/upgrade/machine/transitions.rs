//! The state machine of one node, and the transitions that it can make.

use jiff::{SignedDuration, Timestamp};

use crate::driver::record::{Cordon, Failure, Record, Step};
use crate::upgrade::model::{Decision, Node, Workload};

/// One node at one moment.
pub struct Machine<'a> {
    pub node: &'a Node,
    pub now: Timestamp,
}

impl Machine<'_> {
    pub fn with_workloads(&self, decide: impl FnOnce(&[Workload]) -> Decision) -> Decision {
        self.node
            .workloads
            .as_deref()
            .map_or_else(|awaited| self.wait(awaited), decide)
    }

    pub fn release(&self, step: Option<Step>) -> Decision {
        let record = &self.node.record;
        let cordon = if record.cordon == Cordon::Ours {
            Cordon::None
        } else {
            record.cordon
        };
        self.store(Record {
            step,
            cordon,
            since: None,
            failure: None,
            ..record.clone()
        })
    }

    pub fn go(&self, step: Step) -> Decision {
        let record = &self.node.record;
        self.store(Record {
            step: Some(step),
            since: (step.is_under_way() && step != Step::Failed).then_some(self.now),
            failure: None,
            is_requested: record.is_requested && step != Step::Restart,
            ..record.clone()
        })
    }

    pub fn go_cordoned(&self, step: Step) -> Decision {
        let mut decision = self.go(step);
        if decision.record.cordon == Cordon::None {
            decision.record.cordon = Cordon::Ours;
        }
        decision
    }

    pub fn fail(&self, failure: Failure) -> Decision {
        self.store(Record {
            failure: Some(failure),
            ..self.go(Step::Failed).record
        })
    }

    /// Waits for something, and once the step has lasted for `timeout` decides by `otherwise`, which is told the cause.
    pub fn wait_until(
        &self,
        timeout: Option<SignedDuration>,
        awaited: String,
        otherwise: impl FnOnce(String) -> Decision,
    ) -> Decision {
        match self.deadline(timeout) {
            None => self.wait(&awaited),
            Some(deadline) if self.now < deadline => Decision {
                requeue_at: Some(deadline),
                ..self.wait(&format!("{awaited}, until the timeout at {deadline:.0}"))
            },
            Some(_) => otherwise(format!("timed out waiting for {awaited}")),
        }
    }

    pub fn deadline(&self, timeout: Option<SignedDuration>) -> Option<Timestamp> {
        self.node.record.since?.checked_add(timeout?).ok()
    }

    pub fn wait(&self, awaited: &str) -> Decision {
        Decision {
            waits_for: Some(awaited.to_owned()),
            ..self.stay()
        }
    }

    pub fn stay(&self) -> Decision {
        self.store(self.node.record.clone())
    }

    pub fn store(&self, record: Record) -> Decision {
        Decision {
            record,
            ..Decision::default()
        }
    }
}
