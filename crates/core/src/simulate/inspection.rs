//! Plans resources with their observers running, and carries no plan out. A command reads its answers from the plans.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::manifest::Manifest;
use super::overlay;
use crate::cache::{Cache, Scope};
use crate::k8s::{Class, Id, Object, Problem};
use crate::planner::{
    AnyPlan, Context, LastWrites, Observations, ObserverTask, Registered, Spawner, Wake, cache_for,
};

pub(crate) struct Inspection<'a> {
    planner: &'a Registered,
    cache: Cache,
}

impl<'a> Inspection<'a> {
    /// `cluster` is a cache that was filled from a cluster. The objects of `manifests` replace those in it.
    pub fn new(
        controller: &'static str,
        planner: &'a Registered,
        cluster: Option<Cache>,
        manifests: &[Manifest],
    ) -> Self {
        let mut cache = cluster.unwrap_or_else(|| {
            let mut cache = cache_for(controller, Scope::default(), [&planner.declaration]);
            overlay::fill_declared(&mut cache, &[], &[]);
            cache
        });
        for manifest in manifests {
            overlay::put(&mut cache, manifest.id.kind, manifest.decode());
        }
        Self { planner, cache }
    }

    pub fn resource(&self, id: &Id) -> Option<Arc<Object>> {
        self.cache.get(id)
    }

    /// Plans `resource` after each report of an observer, until the plan is no longer progressing.
    pub async fn plan(&mut self, resource: &Object) -> Result<AnyPlan, Problem> {
        let (mut observations, reported) = (Observations::default(), Arc::new(Notify::new()));
        let notify = reported.clone();
        let tasks = Tasks(Arc::new(move || notify.notify_one()));
        loop {
            let plan = self.planner.plan(&Context::new(
                resource,
                Timestamp::now(),
                &LastWrites::new(),
                &mut self.cache,
                &mut observations,
            ))?;
            let class = plan.health.problem().map(|problem| problem.class);
            if class != Some(Class::Progressing) {
                return Ok(plan);
            }
            observations.retain_calls(|_| false);
            observations.commit(&tasks);
            reported.notified().await;
        }
    }
}

struct Tasks(Wake);

impl Spawner for Tasks {
    fn wake(&self) -> &Wake {
        &self.0
    }

    fn spawn(&self, ObserverTask { run, .. }: ObserverTask) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(run(self.0.clone())))
    }
}
