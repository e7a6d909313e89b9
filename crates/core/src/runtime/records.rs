//! What is kept of each resource between its passes.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::k8s::{Health, Id, Interned, Key, Kind, names};
use crate::planner::Sample;
use crate::reconcile::{Backoff, ResourceMemory};
use crate::telemetry::ResourceMetrics;

#[derive(Default)]
pub(super) struct Records {
    by_resource: BTreeMap<Id, Record>,
    samples: Interned<Arc<[Sample]>>,
}

#[derive(Default)]
struct Record {
    /// A pass takes this out, and puts it back when it ends.
    state: Option<Box<State>>,
    /// A scrape must see these during a pass too.
    metrics: Option<ResourceMetrics>,
}

#[derive(Default)]
pub(super) struct State {
    /// The hash of the UID, which tells the resource from an earlier one of its name.
    incarnation: u64,
    pub memory: ResourceMemory,
    pub backoff: Backoff,
}

impl Records {
    /// Takes out the state of the resource with this UID, which is empty for one that is gone.
    pub fn take(&mut self, id: &Id, uid: &str) -> Box<State> {
        let incarnation = names::hash(uid);
        let known = self.by_resource.get_mut(id).and_then(|it| it.state.take());
        known
            .filter(|state| state.incarnation == incarnation)
            .unwrap_or_else(|| {
                Box::new(State {
                    incarnation,
                    ..State::default()
                })
            })
    }

    pub fn put_back(&mut self, id: &Id, state: Box<State>) {
        self.by_resource.entry(id.clone()).or_default().state = Some(state);
    }

    pub fn forget(&mut self, id: &Id) {
        self.by_resource.remove(id);
    }

    pub fn measure(&mut self, id: &Id, health: &Health, samples: &[Sample]) {
        let metrics = ResourceMetrics::new(id, health, samples, &mut self.samples);
        self.by_resource.entry(id.clone()).or_default().metrics = Some(metrics);
    }

    pub fn metrics_of(&self, kind: &Kind) -> Vec<(Key, ResourceMetrics)> {
        self.by_resource
            .iter()
            .filter(|(id, _)| id.kind == kind)
            .filter_map(|(id, record)| Some((id.key.clone(), record.metrics.clone()?)))
            .collect()
    }
}
