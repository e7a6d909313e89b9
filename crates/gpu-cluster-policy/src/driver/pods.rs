//! The drivers' and validators' pods, and whether each driver is what its DaemonSet would make now.
//!
//! Kubernetes calls a pod outdated after any change to the template, even one to where it may run. So we look up the
//! template that the pod was made from, in its ControllerRevision, and compare the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_core::{Context, Object, Problem, Watch, kind};

use super::daemon_set::has_our_gate;
use super::{DriverKind, DriverSet, assignment, digest_of};
use crate::template::essence;
use crate::views::{PodSpec, PodStatus, PodView};

const REVISION: &str = "controller-revision-hash";
const VALIDATOR: &str = "nvidia-operator-validator";
const MAX_RESTARTS: i64 = 10;

pub fn watches(namespace: &str) -> [Watch; 2] {
    let (gpu, vgpu) = (DriverKind::Gpu.name(), DriverKind::Vgpu.name());
    // One watch for both, so that we never see a new driver beside a validator that ended before it began.
    watches_of(
        namespace,
        format!("app in ({gpu},{vgpu},{VALIDATOR})"),
        format!("app in ({gpu},{vgpu})"),
    )
}

/// Its pods have no label `app`.
fn vfio_watches(namespace: &str) -> [Watch; 2] {
    let selector = format!("name={}", DriverKind::Vfio.name());
    watches_of(namespace, selector.clone(), selector)
}

fn watches_of(namespace: &str, pods: String, revisions: String) -> [Watch; 2] {
    let fields = [
        "spec.nodeName",
        "spec.schedulingGates",
        "status.phase",
        "status.containerStatuses[].ready",
        "status.containerStatuses[].restartCount",
        "status.initContainerStatuses[].ready",
        "status.initContainerStatuses[].restartCount",
    ];
    let pods = Watch::fields(kind::POD, &fields).label_selector(pods);
    let revisions =
        Watch::fields(kind::CONTROLLER_REVISION, &["data.spec.template"]).label_selector(revisions);
    [pods, revisions].map(|watch| watch.only_in(namespace).keys_starting(&["app", REVISION]))
}

/// How a driver's pod differs from the one that would replace it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drift {
    None,
    /// The same driver, which stays loaded while its pod restarts.
    Pod,
    Driver,
}

#[derive(Clone, Debug)]
pub struct DriverPod {
    pub name: String,
    pub drift: Drift,
    pub is_healthy: bool,
    pub is_crashing: bool,
}

pub enum PodState {
    /// Its revision has not reached us yet.
    Unjudged,
    Present(DriverPod),
    Terminating,
}

/// A driver's pod that has a node.
pub struct Placed {
    pub object: Arc<Object>,
    /// That of its DaemonSet.
    pub assignment: String,
    pub state: PodState,
    /// Kubernetes too takes it for up to date.
    is_latest: bool,
}

#[derive(Default)]
pub struct Drivers {
    sets: Vec<DriverSet>,
    by_node: BTreeMap<DriverKind, BTreeMap<String, Placed>>,
    validated: BTreeSet<String>,
    /// Outdated pods that no node has yet. They run nothing, and must not be the next to.
    pub unplaced: Vec<(DriverKind, Arc<Object>)>,
}

impl Drivers {
    pub fn read(
        sets: Vec<DriverSet>,
        namespace: &str,
        context: &Context<'_>,
    ) -> Result<Self, Problem> {
        let nodes = context.list(kind::NODE)?;
        let (mut pods, mut revisions) = (
            context.list(kind::POD)?,
            context.list(kind::CONTROLLER_REVISION)?,
        );
        if sets.iter().any(|set| set.kind == DriverKind::Vfio)
            || nodes.iter().any(|it| DriverKind::Vfio.is_on(it))
        {
            let [more_pods, more_revisions] =
                vfio_watches(namespace).map(|watch| context.watch(watch));
            pods.extend(more_pods?);
            revisions.extend(more_revisions?);
        }
        let histories: BTreeMap<&str, History> = sets
            .iter()
            .map(|set| (set.name(), History::of(set, &revisions)))
            .collect();
        let mut drivers = Self::default();
        for object in pods {
            let PodView {
                spec:
                    PodSpec {
                        node_name: node,
                        scheduling_gates,
                    },
                status,
            } = object.view();
            let containers = &status.container_statuses;
            let is_healthy = status.phase == "Running"
                && !containers.is_empty()
                && containers.iter().all(|it| it.ready);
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
                let is_outdated = has_our_gate(&scheduling_gates)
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
                None => PodState::Unjudged,
                Some(drift) => PodState::Present(DriverPod {
                    name: object.name().to_owned(),
                    drift,
                    is_healthy,
                    is_crashing: is_crashing(&status),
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
            !pod.is_latest && (set.is_on_delete || matches!(pod.state, PodState::Present(_)))
        };
        (set.is_on_delete && !set.is_observed) || self.pods_of(set).any(is_old)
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

/// How each revision of a DaemonSet differs from its present template.
struct History {
    is_retired: bool,
    /// The revision of the present template, once it is among them.
    latest: Option<String>,
    drifts: BTreeMap<String, Drift>,
}

impl History {
    fn of(set: &DriverSet, revisions: &[Arc<Object>]) -> Self {
        let wanted = essence(&set.template);
        let own = revisions.iter().filter(|it| {
            it.controller()
                .is_some_and(|(_, owner)| owner == set.name())
        });
        let mut latest = None;
        let drifts = own.filter_map(|revision| {
            let (hash, past) = (
                revision.label(REVISION)?,
                revision.body()["data"]["spec"]["template"].take(),
            );
            if past["spec"] == set.template["spec"] && past["metadata"] == set.template["metadata"]
            {
                latest = Some(hash.to_owned());
            }
            let drift = match digest_of(&past["spec"]) {
                _ if essence(&past) == wanted => Drift::None,
                Some(digest) if Some(digest) == set.digest.as_deref() => Drift::Pod,
                _ => Drift::Driver,
            };
            Some((hash.to_owned(), drift))
        });
        let drifts = drifts.collect();
        Self {
            is_retired: set.is_retired(),
            latest,
            drifts,
        }
    }

    /// `None` while the pod may be of a revision that has not reached us yet.
    fn drift(&self, pod: &Object) -> Option<Drift> {
        if self.is_retired {
            return Some(Drift::Driver);
        }
        pod.label(REVISION)
            .and_then(|hash| self.drifts.get(hash))
            .copied()
            .or_else(|| {
                // Every revision reaches us in order, so if the latest has, this pod's was deleted.
                self.latest.is_some().then_some(Drift::Driver)
            })
    }
}

fn is_crashing(status: &PodStatus) -> bool {
    let mut containers = status
        .init_container_statuses
        .iter()
        .chain(&status.container_statuses);
    containers.any(|container| !container.ready && container.restart_count > MAX_RESTARTS)
}
