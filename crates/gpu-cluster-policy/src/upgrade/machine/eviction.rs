//! The steps that take a node's workloads off it.

use super::transitions::Machine;
use crate::driver::record::{Failure, Step};
use crate::upgrade::model::{Decision, Workload};
use crate::upgrade::settings::{Removal, Settings};

impl Machine<'_> {
    pub fn await_jobs(&self, pods: &[Workload], settings: &Settings) -> Decision {
        let Some(job) = pods.iter().find(|pod| pod.is_awaited) else {
            return self.go(Step::Evict);
        };
        self.wait_until(
            settings.await_timeout,
            format!("pod {} to finish", job.name),
            |_| self.go(Step::Evict),
        )
    }

    pub fn evict(&self, pods: &[Workload], settings: &Settings) -> Decision {
        let give_up = |cause| {
            if settings.drain.is_some() {
                self.go(Step::Drain)
            } else {
                self.fail(Failure::Eviction(cause))
            }
        };
        self.remove(
            pods.iter().filter(|pod| pod.uses_gpu).collect(),
            settings.eviction,
            give_up,
        )
    }

    pub fn drain(&self, pods: &[Workload], settings: &Settings) -> Decision {
        let Some(drain) = settings.drain else {
            return self.go(Step::Evict);
        };
        let give_up = |cause| self.fail(Failure::Eviction(cause));
        let is_drained = |pod: &Workload| pod.is_drained && !pod.is_bound_to_node;
        match pods
            .iter()
            .find(|pod| pod.uses_gpu && !pod.is_terminating && !is_drained(pod))
        {
            Some(pod) => give_up(format!(
                "pod {} uses a GPU, and a drain would leave it there",
                pod.name
            )),
            None => {
                // A pod that came after the cordon is left, or draining it would never end.
                let goes =
                    |pod: &&Workload| pod.uses_gpu || (is_drained(pod) && !pod.came_after_cordon);
                self.remove(pods.iter().filter(goes).collect(), drain, give_up)
            }
        }
    }

    /// Evicts all of `pods`, or none if one of them cannot be.
    fn remove(
        &self,
        pods: Vec<&Workload>,
        terms: Removal,
        give_up: impl Fn(String) -> Decision,
    ) -> Decision {
        let staying = || pods.iter().filter(|pod| !pod.is_terminating);
        if let Some(cause) = staying().find_map(|pod| reason_not_to_evict(pod, terms)) {
            return give_up(cause);
        }
        let blocked = staying().find_map(|pod| Some((&pod.name, pod.budget.as_ref()?)));
        let awaited = match (blocked, pods.first()) {
            (Some((pod, budget)), _) => {
                format!("PodDisruptionBudget {budget} to allow the eviction of pod {pod}")
            }
            (None, Some(pod)) => format!("pod {} to end", pod.name),
            (None, None) => return self.go(Step::Restart),
        };
        let mut decision = self.wait_until(terms.timeout, awaited, give_up);
        if decision.record == self.node.record {
            decision.evictions = staying()
                .filter(|pod| pod.budget.is_none())
                .map(|pod| pod.name.clone())
                .collect();
        }
        decision
    }
}

fn reason_not_to_evict(
    pod: &Workload,
    Removal {
        field,
        force,
        delete_empty_dir,
        ..
    }: Removal,
) -> Option<String> {
    let cause = if pod.is_bound_to_node {
        "belongs to a DaemonSet or to the node itself".to_owned()
    } else if pod.uses_gpu && pod.has_controller && pod.tolerates_cordon {
        "tolerates the cordon (node.kubernetes.io/unschedulable), so its controller would bring it back".to_owned()
    } else if pod.has_controller && pod.came_after_cordon {
        "came to the node in spite of the cordon, and would come again".to_owned()
    } else if !pod.has_controller && !force {
        format!("has no controller, and {field}.force is not set")
    } else if pod.has_empty_dir && !delete_empty_dir {
        format!("has an emptyDir, and {field}.deleteEmptyDir is not set")
    } else {
        return None;
    };
    Some(format!("pod {} cannot be evicted: it {cause}", pod.name))
}
