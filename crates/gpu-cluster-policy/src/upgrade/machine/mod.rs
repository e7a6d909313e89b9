//! The upgrade as a pure function: from each node, its pods and the free slots, to that node's next step.
//!
//! A decision either changes the node's record or acts on pods, never both, so every action rests on a record that
//! the API server has accepted.

mod eviction;
mod guard;
mod idle;
mod transitions;

use jiff::{SignedDuration, Timestamp};

use self::transitions::Machine;
use super::model::{Decision, Driver, Node, UpgradeStrategy};
use super::settings::Settings;
use super::slots::Slots;
use crate::driver::Drift;
use crate::driver::record::{Cordon, Failure, Record, Step};

const VALIDATION_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Copy)]
pub enum Mode<'a> {
    On(&'a Settings),
    /// The DaemonSets are changing, so what is outdated now may be current in a moment.
    Waiting,
    /// The policy has a fault. Nodes whose driver has not been touched are released.
    Halted,
    Off,
}

impl<'a> Mode<'a> {
    pub fn settings(self) -> Option<&'a Settings> {
        if let Self::On(settings) = self {
            Some(settings)
        } else {
            None
        }
    }
}

/// One decision for each node.
pub fn decide(nodes: &[Node], mode: Mode<'_>, slots: &mut Slots, now: Timestamp) -> Vec<Decision> {
    let machines = nodes.iter().map(|node| Machine { node, now });
    machines
        .map(|machine| machine.guard(machine.decide(mode, slots)))
        .collect()
}

impl Machine<'_> {
    fn decide(&self, mode: Mode<'_>, slots: &mut Slots) -> Decision {
        let Node { record, .. } = self.node;
        let step = record.step();
        let has_new_driver = step >= Step::Restart && !self.node.is_outdated();
        let rest = record
            .step
            .filter(|_| !matches!(mode, Mode::Off))
            .map(|_| Step::Done);
        match mode {
            _ if !self.node.is_covered() => self.abort(rest),
            _ if self.node.strategy != UpgradeStrategy::Upgrade => self.when_idle(rest, slots),
            Mode::Off => self.abort(None),
            _ if step.is_under_way() && step != Step::Failed && record.since.is_none() => {
                self.go(step)
            }
            Mode::On(settings) => self.advance(settings, slots),
            Mode::Halted | Mode::Waiting if has_new_driver => self.conclude(),
            Mode::Halted if record.holds_slot() && step != Step::Failed => {
                self.abort(Some(Step::Required))
            }
            Mode::Halted | Mode::Waiting => self.stay(),
        }
    }

    fn advance(&self, settings: &Settings, slots: &mut Slots) -> Decision {
        let node = self.node;
        if let Some(blocker) = node.blocker.as_ref().filter(|_| node.is_outdated()) {
            return self.postpone(blocker);
        }
        let is_reopened = node.record.cordon == Cordon::None
            && (node.needs_upgrade() || node.record.fence.is_some());
        match node.record.step() {
            Step::Done if node.needs_upgrade() => self.go(Step::Required),
            Step::Done | Step::Required if !node.needs_upgrade() && node.record.holds_slot() => {
                self.go(Step::Restart)
            }
            Step::Done => self.stay(),
            Step::Required if !node.needs_upgrade() => self.go(Step::Done),
            Step::Required => self.start(slots),
            // The version was put back, or changed so that no pod has to go.
            Step::Cordon | Step::AwaitJobs | Step::Evict | Step::Drain
                if !node.needs_eviction() =>
            {
                self.go_cordoned(Step::Restart)
            }
            Step::Cordon => self.go_cordoned(Step::AwaitJobs),
            step if step.needs_workloads() && is_reopened => {
                // Someone has uncordoned it, so new pods may have arrived.
                self.go_cordoned(Step::Cordon)
            }
            Step::AwaitJobs => self.with_workloads(|pods| self.await_jobs(pods, settings)),
            Step::Evict => self.with_workloads(|pods| self.evict(pods, settings)),
            Step::Drain => self.with_workloads(|pods| self.drain(pods, settings)),
            Step::Restart
                if node.is_blocked()
                    || (node.drift() == Some(Drift::Driver) && node.is_in_use()) =>
            {
                self.go(Step::AwaitJobs)
            }
            Step::Restart if node.is_outdated() => self.restart(),
            Step::Validate
                if node.is_outdated() || node.is_blocked() || node.record.awaits_safe_load =>
            {
                self.go_cordoned(Step::Cordon)
            }
            Step::Failed if self.should_retry() => self.go_cordoned(Step::Cordon),
            Step::Restart | Step::Validate | Step::Uncordon | Step::Failed => self.conclude(),
        }
    }

    fn start(&self, slots: &mut Slots) -> Decision {
        let node = self.node;
        if node.is_skipped {
            return self.postpone("its label nvidia.com/gpu-driver-upgrade.skip to be removed");
        }
        if !node.is_ready {
            return self.wait("its kubelet to be ready");
        }
        match slots.take(node) {
            Ok(()) => self.go_cordoned(if node.needs_eviction() {
                Step::Cordon
            } else {
                Step::Restart
            }),
            Err(limit) => self.wait(limit),
        }
    }

    fn postpone(&self, awaited: &str) -> Decision {
        Decision {
            waits_for: Some(awaited.to_owned()),
            ..self.abort(Some(Step::Required))
        }
    }

    fn restart(&self) -> Decision {
        Decision {
            asks_for_restart: true,
            ..self.wait("its old driver pod to end")
        }
    }

    /// The steps after the old driver has gone, which need no settings.
    fn conclude(&self) -> Decision {
        let Node {
            record,
            is_validated,
            ..
        } = self.node;
        let pod = self
            .node
            .pod()
            .filter(|pod| pod.drift == Drift::None && record.fence.is_none());
        let is_healthy = pod.is_some_and(|pod| pod.is_healthy);
        match (record.step(), pod) {
            (Step::Restart, Some(_)) if record.awaits_safe_load => self.store(Record {
                awaits_safe_load: false,
                ..record.clone()
            }),
            (Step::Restart, _) if is_healthy => self.go(Step::Validate),
            (Step::Restart, _) => self.await_driver(),
            (Step::Uncordon, _) => self.release(Some(Step::Done)),
            (Step::Failed, _) if record.is_requested => self.stay(),
            _ if is_healthy && *is_validated => match record.cordon {
                Cordon::Ours => self.go(Step::Uncordon),
                _ => self.release(Some(Step::Done)),
            },
            (Step::Validate, _) => {
                let awaited = if is_healthy {
                    "its validator pod to be ready"
                } else {
                    "its driver to be ready again"
                };
                self.wait_until(Some(VALIDATION_TIMEOUT), awaited.into(), |cause| {
                    self.fail(Failure::Driver(cause))
                })
            }
            _ => self.stay(),
        }
    }

    /// Whether the policy or the driver's pod has changed so that the cause of the failure no longer applies.
    fn should_retry(&self) -> bool {
        let node = self.node;
        match node.record.failure {
            Some(Failure::Driver(_)) => node.needs_upgrade(),
            Some(Failure::Eviction(_)) => node.is_outdated() && !node.needs_eviction(),
            None => node.needs_upgrade() && !node.is_healthy(),
        }
    }

    /// Ends an upgrade early, as soon as the node has a driver that works or needs none.
    fn abort(&self, step: Option<Step>) -> Decision {
        let node = self.node;
        if !node.record.holds_slot() || !node.is_covered() || node.is_healthy() {
            self.release(step)
        } else if node.record.step() == Step::Restart && node.drift() == Some(Drift::None) {
            self.conclude()
        } else {
            self.await_driver()
        }
    }

    fn await_driver(&self) -> Decision {
        match &self.node.driver {
            Driver::Present(pod) if pod.is_crashing && self.node.record.step() != Step::Failed => {
                self.fail(Failure::Driver(format!("pod {} keeps crashing", pod.name)))
            }
            Driver::Present(pod) => self.wait(&format!("pod {} to be ready", pod.name)),
            Driver::Terminating => self.wait("its old driver pod to end"),
            _ => self.wait(self.node.blocker.as_deref().unwrap_or("its new driver pod")),
        }
    }
}
