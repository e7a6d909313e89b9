//! One imagined node, and what the controller has seen of it.

use fastrand::Rng;
use jiff::Timestamp;

use crate::driver::record::*;
use crate::driver::{Drift, DriverKind, DriverPod};
use crate::upgrade::model::*;

/// A driver's version, and that of the rest of its pod.
pub type Template = (u8, u8);

#[derive(Clone)]
pub struct Pod {
    pub id: u64,
    pub template: Template,
    pub is_healthy: bool,
    pub is_crashing: bool,
    pub is_terminating: bool,
}

/// The Node object.
#[derive(Clone)]
pub struct Stored {
    pub version: u64,
    pub record: Record,
    pub is_ready: bool,
}

pub struct Host {
    pub name: String,
    pub stored: Stored,
    pub pod: Option<Pod>,
    pub is_validated: bool,
    pub workloads: Vec<Workload>,
    pub loaded: Option<u8>,
    pub ticks_down: u32,
    /// The version that crashes here, and the one that never validates.
    pub faults: [u8; 2],
    pub is_cordoned_by_admin: bool,
    pub seen: Stored,
    pub seen_pods: (Option<Pod>, bool),
    pub seen_workloads: Option<Vec<Workload>>,
}

impl Host {
    pub fn change(&mut self, change: impl FnOnce(&mut Stored)) {
        change(&mut self.stored);
        self.stored.version += 1;
    }

    pub fn is_watched(&self) -> bool {
        let is_vacant = self
            .seen_pods
            .0
            .as_ref()
            .is_none_or(|pod| pod.is_terminating);
        self.seen.record.step().needs_workloads() || self.seen.record.fence.is_some() || is_vacant
    }

    pub fn run_kubelet(&mut self, template: Template, rng: &mut Rng) {
        self.workloads
            .retain(|pod| !pod.is_terminating && rng.u8(..60) > 0);
        self.workloads
            .iter_mut()
            .for_each(|pod| drop(pod.budget.take_if(|_| rng.u8(..10) == 0)));
        let is_fenced = self.stored.record.fence.is_some();
        match &mut self.pod {
            None if is_fenced => {}
            None => {
                let is_another = self
                    .loaded
                    .replace(template.0)
                    .is_some_and(|old| old != template.0);
                assert!(
                    !is_another || self.workloads.iter().all(|pod| !pod.uses_gpu),
                    "a driver changed under a GPU pod"
                );
                self.pod = Some(Pod {
                    id: rng.u64(..),
                    template,
                    is_healthy: false,
                    is_crashing: false,
                    is_terminating: false,
                });
                self.is_validated = false;
            }
            Some(pod) if pod.is_terminating => self.pod = None,
            Some(pod) if is_fenced => pod.is_terminating = true,
            Some(pod) if pod.template.0 == self.faults[0] => pod.is_crashing = true,
            Some(pod) if !pod.is_healthy => pod.is_healthy = true,
            Some(pod) => self.is_validated = pod.template.0 != self.faults[1],
        }
    }

    /// `template` is the DaemonSet's, which is to become `wanted`.
    pub fn view(&self, template: Template, wanted: Template, changes_by: Timestamp) -> Node {
        let (digest, is_changing) = (Some(template.0.to_string()), template.0 != wanted.0);
        let next = Next {
            is_settled: template == wanted,
            changes_by: is_changing.then_some(changes_by),
            digest: digest.clone().filter(|_| !is_changing),
            present_digest: digest,
            ..Next::default()
        };
        let driver = match &self.seen_pods.0 {
            None => Driver::Absent,
            Some(pod) if pod.is_terminating => Driver::Terminating,
            Some(pod) => {
                let drift = match (pod.template.0 == template.0, pod.template.1 == template.1) {
                    (true, true) => Drift::None,
                    (true, false) => Drift::Pod,
                    (false, _) => Drift::Driver,
                };
                Driver::Present(DriverPod {
                    name: pod.id.to_string(),
                    drift,
                    is_healthy: pod.is_healthy,
                    is_crashing: pod.is_crashing,
                })
            }
        };
        Node {
            name: self.name.clone(),
            count: 1,
            record: self.seen.record.clone(),
            is_ready: self.seen.is_ready,
            is_skipped: false,
            blocker: None,
            kind: DriverKind::Gpu,
            strategy: UpgradeStrategy::Upgrade,
            next,
            driver,
            is_validated: self.seen_pods.1,
            workloads: self.seen_workloads.clone().ok_or_else(String::new),
        }
    }

    /// With the engine's preconditions, and like the engine with each response put in the cache.
    pub fn carry_out(&mut self, decision: &Decision) {
        if decision.record != self.seen.record {
            if self.seen.version == self.stored.version {
                self.change(|stored| stored.record = decision.record.clone());
            }
            self.seen = self.stored.clone();
            let is_watched = self.is_watched();
            self.seen_workloads.take_if(|_| !is_watched);
        }
        for pod in self
            .workloads
            .iter_mut()
            .filter(|pod| decision.evictions.contains(&pod.name))
        {
            pod.is_terminating |= pod.budget.is_none();
        }
        if let Some(seen) = self.seen_pods.0.take_if(|_| decision.deletes_pod) {
            self.pod
                .iter_mut()
                .filter(|pod| pod.id == seen.id)
                .for_each(|pod| pod.is_terminating = true);
        }
    }
}
