//! Planning without a cluster: the caches are filled from documents, and no observer runs.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use jiff::Timestamp;
use serde_json::Value;

use super::{members, overlay};
use crate::cache::cluster_set::Outage;
use crate::cache::{Scope, SyncState};
use crate::k8s::{Class, Kind, Object, Problem, reason};
use crate::planner::{
    AnyPlan, Context, LastWrites, Observations, Outcome, Plan, Planner, Registered, cache_for,
};

/// Plans one resource against an imagined cluster, for a planner's tests.
pub struct Preview<P> {
    planner: Registered,
    types: PhantomData<P>,
    objects: Vec<Value>,
    peers: BTreeMap<&'static str, Vec<Value>>,
    outages: BTreeMap<&'static str, Outage>,
    absent: Vec<&'static Kind>,
    failing: Vec<&'static Kind>,
    minor_version: Option<u32>,
    now: Timestamp,
}

impl<P: Planner> Preview<P> {
    pub fn new(planner: P) -> Self {
        Self {
            planner: Registered::new(planner),
            types: PhantomData,
            objects: Vec::new(),
            peers: BTreeMap::new(),
            outages: BTreeMap::new(),
            absent: Vec::new(),
            failing: Vec::new(),
            minor_version: None,
            now: Timestamp::UNIX_EPOCH,
        }
    }

    /// Adds objects to the imagined cluster. Those that the planner does not watch are skipped.
    pub fn with(mut self, objects: impl IntoIterator<Item = Value>) -> Self {
        self.objects.extend(objects);
        self
    }

    /// Imagines that a peer has been read, and has these objects. Its Secret must be among this cluster's.
    pub fn with_peer(mut self, name: &'static str, objects: Vec<Value>) -> Self {
        self.peers.insert(name, objects);
        self
    }

    /// Imagines that a peer is out of contact.
    pub fn with_outage(mut self, peer: &'static str, outage: Outage) -> Self {
        self.outages.insert(peer, outage);
        self
    }

    /// Sets the time of the plan. The default is the start of 1970.
    pub fn at(self, now: Timestamp) -> Self {
        Self { now, ..self }
    }

    /// Imagines Kubernetes 1.`minor`.
    pub fn on_version(self, minor: u32) -> Self {
        Self {
            minor_version: Some(minor),
            ..self
        }
    }

    /// Imagines that the CRD of `kind` is not installed.
    pub fn without(mut self, kind: &'static Kind) -> Self {
        self.absent.push(kind);
        self
    }

    /// Imagines that the first list of a declared kind keeps failing.
    pub fn unable_to_list(mut self, kind: &'static Kind) -> Self {
        self.failing.push(kind);
        self
    }

    pub fn plan(&self, resource: &Value) -> Result<Plan<P::Status>, Problem> {
        let (plan, _) = self.any_plan(resource)?;
        Ok(plan.map_status(|status| status.typed()))
    }

    /// How many objects the plan reads. Those that only an index or a grouping looks at do not count.
    pub fn objects_read(&self, resource: &Value) -> Result<usize, Problem> {
        self.any_plan(resource).map(|(_, count)| count)
    }

    /// Returns the plan, and how many objects it has read.
    fn any_plan(&self, resource: &Value) -> Result<(AnyPlan, usize), Problem> {
        let declaration = &self.planner.declaration;
        let mut cache = cache_for("preview", Scope::default(), [declaration]);
        cache.minor_version = self.minor_version;
        let objects = Vec::from_iter(self.objects.iter().chain([resource]));
        overlay::fill_declared(&mut cache, &self.absent, &objects);
        members::fill_local(&mut cache, &objects);
        for (peer, objects) in &self.peers {
            members::fill(&mut cache, peer, &Vec::from_iter(objects));
        }
        for (peer, outage) in &self.outages {
            cache.update_member(peer, |state| state.member.outage = Some(*outage));
        }
        for kind in &self.failing {
            let problem = Problem::new(
                Class::Transient,
                reason::API_ERROR,
                format!("cannot list {kind}"),
            );
            for id in cache.stores_of(kind, |_, _| true) {
                overlay::set_state(&mut cache, &id, &SyncState::Failed(problem.clone()));
            }
        }
        let resource = Object::new(&declaration.resource, resource.clone());
        loop {
            let (last_writes, mut observations) = (LastWrites::new(), Observations::default());
            let context = Context::new(
                &resource,
                self.now,
                &last_writes,
                &mut cache,
                &mut observations,
            );
            let (plan, objects_read) = (self.planner.plan(&context), context.objects_read.get());
            let unfilled = overlay::unfilled_watches(&cache);
            if unfilled.is_empty() {
                return plan.map(|plan| (plan, objects_read));
            }
            for watch in unfilled {
                let state = if self.absent.contains(&watch.kind) {
                    SyncState::Absent
                } else {
                    SyncState::Synced
                };
                overlay::fill_on_demand(
                    &mut cache,
                    &watch,
                    self.objects
                        .iter()
                        .filter(|object| watch.selects(object))
                        .cloned(),
                    &state,
                );
            }
        }
    }

    /// The status that the resource would get if every write were accepted.
    pub fn status(&self, resource: &Value) -> Result<Value, Problem> {
        let plan = self
            .any_plan(resource)
            .map_or_else(Plan::unchanged, |(plan, _)| plan);
        self.planner.status(
            &plan.status,
            &Outcome {
                resource: &Object::new(&self.planner.declaration.resource, resource.clone()),
                previous: &resource["status"],
                health: &plan.health,
                failures: &[],
                now: self.now,
            },
        )
    }
}
