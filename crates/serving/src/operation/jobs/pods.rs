//! The pods of a job or a cluster.

use flotilla_core::{Availability, Context, Problem, kind};

use super::view::Job;
use crate::kinds::{DASK_CLUSTER, DASK_JOB, RAY_CLUSTER, RAY_JOB};
use crate::operation::template::INSTANCE;
use crate::workload::diagnosis::{self, Pod};

/// Dask puts this on all that it makes for a cluster.
pub const DASK_CLUSTER_LABEL: &str = "dask.org/cluster-name";

pub struct Pods {
    /// The oldest first, with those that are being deleted.
    pub all: Vec<Pod>,
    /// Whether a pod that is not among them does not exist.
    pub is_complete: bool,
}

impl Pods {
    pub fn of(job: &Job, context: &Context<'_>) -> Self {
        let (name, namespace) = (job.name(), job.namespace());
        let (label, value) = match (job.meta.kind, job.label(INSTANCE)) {
            (kind::JOB, _) => ("batch.kubernetes.io/controller-uid", &*job.meta.uid),
            (DASK_CLUSTER | DASK_JOB, _) => (DASK_CLUSTER_LABEL, name),
            (_, Some(instance)) => (INSTANCE, instance),
            (RAY_CLUSTER, None) => ("ray.io/cluster", name),
            (RAY_JOB, None) => ("ray.io/cluster", &*job.status.ray_cluster_name),
            (_, None) => ("training.kubeflow.org/job-name", name),
        };
        let mut source = diagnosis::pods().label_selector(label).only_in(namespace);
        if label == DASK_CLUSTER_LABEL {
            source = source.keys_starting(&["dask.org/component"]);
        }
        let found =
            context.optional(|| diagnosis::find(&source, namespace, (label, value), context));
        let mut all: Vec<Pod> = found.value.into_iter().map(Pod::new).collect();
        // The pods of a resource that copies this run's ID have the same label, and their trouble is not this run's.
        all.retain(|pod| {
            let owner = pod.meta().controller();
            owner.is_none_or(|(_, owner)| owner.starts_with(name))
        });
        all.sort_by_key(|pod| pod.meta().created());
        Self {
            all,
            is_complete: found.availability == Availability::Current,
        }
    }

    /// Those that are not being deleted.
    fn staying(&self) -> impl DoubleEndedIterator<Item = &Pod> + Clone {
        self.all.iter().filter(|pod| !pod.meta().deleting)
    }

    /// Those that run, or are yet to.
    pub fn live(&self) -> impl Iterator<Item = &Pod> + Clone {
        self.staying().filter(|pod| !pod.has_ended())
    }

    pub fn trouble(&self, context: &Context<'_>) -> Option<Problem> {
        diagnosis::trouble(self.live(), context)
    }

    /// The eviction of the newest pod that has had one.
    pub fn eviction(&self) -> Option<Problem> {
        self.all.iter().rev().find_map(eviction)
    }

    /// How many have failed or were evicted.
    pub fn failed(&self) -> i64 {
        let has_failed = |pod: &&Pod| pod.phase() == "Failed" || eviction(pod).is_some();
        self.all.iter().filter(has_failed).map(|_| 1).sum()
    }
}

/// A pod is marked before it is evicted, and the mark is taken back if that does not happen.
pub fn eviction(pod: &Pod) -> Option<Problem> {
    pod.eviction()
        .filter(|_| pod.meta().deleting || pod.phase() == "Failed")
}
