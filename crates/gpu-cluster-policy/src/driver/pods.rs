//! The drivers' DaemonSets and pods, and the validators' pods, by node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_core::{Context, Object, Problem};

use super::daemon_set::has_our_gate;
use super::revisions::{Drift, History};
use super::sources::{self, PodView, REVISION};
use super::{DriverKind, DriverSet, assignment};
use crate::runtime::VALIDATOR;
use crate::views::Node;

#[derive(Clone, Debug)]
pub struct DriverPod {
    pub name: String,
    pub drift: Drift,
    pub is_healthy: bool,
    pub is_crashing: bool,
}

pub enum PodState {
    /// Its revision has not reached us yet.
    RevisionUnknown,
    Present(DriverPod),
    Terminating,
}

/// A driver's pod that has a node.
pub struct Placed {
    pub object: Arc<Object>,
    /// The assignment of its DaemonSet.
    pub assignment: String,
    pub state: PodState,
    /// Kubernetes also considers the pod up to date.
    is_latest: bool,
}

#[derive(Default)]
pub struct Drivers {
    sets: Vec<DriverSet>,
    by_node: BTreeMap<DriverKind, BTreeMap<String, Placed>>,
    validated: BTreeSet<String>,
    /// Outdated pods that are not scheduled yet. They are deleted, so that they cannot start an old driver.
    pub unplaced: Vec<(DriverKind, Arc<Object>)>,
}

impl Drivers {
    /// `nodes` are all nodes, ordered by name.
    pub fn read(
        sets: Vec<DriverSet>,
        nodes: &[Node],
        namespace: &str,
        context: &Context<'_>,
    ) -> Result<Self, Problem> {
        let mut pods = context.list(&sources::pods(namespace))?;
        let mut revisions = context.list(&sources::revisions(namespace).metadata())?;
        if sets.iter().any(|set| set.kind == DriverKind::Vfio)
            || nodes.iter().any(|node| DriverKind::Vfio.is_on(&node.meta))
        {
            // Both are read before either can fail, so that their watches start together.
            let more_pods = context.list(&sources::of_vfio_manager(sources::pods(namespace)));
            let more_revisions =
                context.list(&sources::of_vfio_manager(sources::revisions(namespace)).metadata());
            pods.extend(more_pods?);
            revisions.extend(more_revisions?);
        }
        let histories: BTreeMap<&str, History> = sets
            .iter()
            .map(|set| (set.name(), History::of(set, &revisions)))
            .collect();
        let mut drivers = Self::default();
        for pod in pods {
            let object = pod.meta.clone();
            let PodView { spec, status } = pod.into_view();
            let (node, is_healthy) = (spec.node_name, status.is_healthy());
            if object.label("app") == Some(VALIDATOR) && is_healthy && !object.deleting {
                drivers.validated.insert(node);
                continue;
            }
            let Some(("DaemonSet", owner)) = object.controller() else {
                continue;
            };
            let Some(kind) = DriverKind::of_daemon_set(owner) else {
                continue;
            };
            let history = histories.get(owner);
            let drift = history.and_then(|history| history.drift(&object));
            if node.is_empty() {
                let is_outdated = has_our_gate(&spec.scheduling_gates)
                    || drift.is_some_and(|drift| drift != Drift::None);
                let is_replaced = history.is_some_and(|history| !history.is_retired);
                drivers
                    .unplaced
                    .extend((is_outdated && is_replaced).then_some((kind, object)));
                continue;
            }
            // The pods of a deleted node outlast it by a minute.
            if nodes
                .binary_search_by(|known| known.name().cmp(&node))
                .is_err()
            {
                continue;
            }
            let state = match drift {
                _ if object.deleting => PodState::Terminating,
                None => PodState::RevisionUnknown,
                Some(drift) => PodState::Present(DriverPod {
                    name: object.name().to_owned(),
                    drift,
                    is_healthy,
                    is_crashing: status.is_crashing(),
                }),
            };
            let latest = history.and_then(|history| history.latest.as_deref());
            let is_latest = latest.is_some() && latest == object.label(REVISION);
            let of_kind = drivers.by_node.entry(kind).or_default();
            if !object.deleting || !of_kind.contains_key(&node) {
                of_kind.insert(
                    node,
                    Placed {
                        assignment: assignment(owner),
                        state,
                        is_latest,
                        object,
                    },
                );
            }
        }
        Ok(Self { sets, ..drivers })
    }

    pub fn sets(&self, kind: DriverKind) -> impl Iterator<Item = &DriverSet> {
        self.sets.iter().filter(move |set| set.kind == kind)
    }

    pub fn set(&self, assignment: &str) -> Option<&DriverSet> {
        self.sets.iter().find(|set| set.assignment == assignment)
    }

    pub fn on(&self, kind: DriverKind, node: &str) -> Option<&Placed> {
        self.by_node.get(&kind)?.get(node)
    }

    pub fn is_validated(&self, node: &str) -> bool {
        self.validated.contains(node)
    }

    pub fn has_pods(&self, set: &DriverSet) -> bool {
        self.pods_of(set)
            .any(|pod| !matches!(pod.state, PodState::Terminating))
    }

    pub fn current_pods(&self, set: &DriverSet) -> i64 {
        let is_current =
            |pod: &Placed| matches!(&pod.state, PodState::Present(pod) if pod.drift == Drift::None);
        self.pods_of(set)
            .map(|pod| i64::from(is_current(pod)))
            .sum()
    }

    /// Whether Kubernetes might replace one of its pods, if it were left to roll them.
    pub fn would_roll(&self, set: &DriverSet) -> bool {
        let is_old = |pod: &Placed| {
            !pod.is_latest && (set.is_on_delete() || matches!(pod.state, PodState::Present(_)))
        };
        (set.is_on_delete() && !set.is_observed) || self.pods_of(set).any(is_old)
    }

    fn pods_of(&self, set: &DriverSet) -> impl Iterator<Item = &Placed> {
        let of_kind = self
            .by_node
            .get(&set.kind)
            .into_iter()
            .flat_map(BTreeMap::values);
        of_kind.filter(|pod| pod.assignment == set.assignment)
    }
}
