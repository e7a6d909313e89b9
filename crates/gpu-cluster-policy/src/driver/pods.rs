//! The drivers' DaemonSets and pods, and the validators' pods, by node.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use flotilla_core::{Cached, Context, Object, Problem, Source};

use super::pod_shape::{DriverShape, PodShape};
use super::revisions::{Drift, History};
use super::sources::{PodView, Sources};
use super::{ASSIGNED, Cohort, DriverKind, DriverSet, OWNER, assignment};
use crate::api::NVIDIA_DRIVER;
use crate::release::Release;
use crate::views::{DaemonSet, daemon_sets};

#[derive(Clone, Debug)]
pub struct DriverPod {
    pub name: String,
    pub drift: Drift,
    pub is_healthy: bool,
    pub is_crashing: bool,
}

#[derive(Clone)]
pub enum PodState {
    /// Its revision has not reached us yet.
    RevisionUnknown,
    Present(DriverPod),
    Terminating,
}

/// A driver's pod that has a node.
#[derive(Clone)]
pub struct Placed {
    pub object: Arc<Object>,
    /// The assignment of its DaemonSet.
    pub assignment: String,
    pub state: PodState,
    /// No DaemonSet has it.
    pub is_orphan: bool,
    /// Kubernetes also considers the pod up to date.
    is_latest: bool,
}

/// The pods on one node.
#[derive(Clone, Default)]
pub struct NodePods {
    pub drivers: BTreeMap<DriverKind, Placed>,
    pub is_validated: bool,
}

#[derive(Default)]
pub struct Drivers {
    /// The NVIDIADriver that is being planned, or `None` for a policy.
    reader: Option<String>,
    /// The reader's own, and those of others that its nodes may have.
    sets: Vec<DriverSet>,
    /// By the name of the DaemonSet.
    histories: BTreeMap<String, History>,
    sources: Vec<Source<PodView>>,
    orphaned: BTreeSet<DriverKind>,
    /// The pods on the first node of each cohort, and the cohort's size, by its name.
    by_cohort: BTreeMap<String, (NodePods, usize)>,
    /// Outdated pods that are not scheduled yet. They are deleted, so that they cannot start an old driver.
    pub unplaced: Vec<(DriverKind, Arc<Object>)>,
}

impl Drivers {
    /// `own` are the resource's DaemonSets, and `cohorts` are those that concern it.
    pub fn read(
        own: &[DaemonSet],
        cohorts: &[&Rc<Cohort>],
        release: Release,
        namespace: &str,
        context: &Context<'_>,
    ) -> Result<Self, Problem> {
        let resource = context.resource();
        let reader = (resource.kind == NVIDIA_DRIVER).then(|| resource.name().to_owned());
        let foreign = foreign_sets(cohorts, reader.is_some(), context)?;
        let mut sets: Vec<DriverSet> = own
            .iter()
            .chain(&foreign)
            .filter_map(|it| DriverSet::new(it, resource))
            .collect();
        if !release.restart_keeps_driver() {
            // A template that an earlier release of ours made has a digest, which these images ignore.
            sets.iter_mut().for_each(|set| set.digest = None);
        }
        let (sources, mut revisions) = (Sources::read(namespace, context)?, Vec::new());
        for source in &sources.revisions {
            revisions.extend(context.list(source)?);
        }
        let history = |set: &DriverSet| (set.name().to_owned(), History::of(set, &revisions));
        let mut drivers = Self {
            reader,
            histories: sets.iter().map(history).collect(),
            sets,
            sources: sources.pods,
            ..Self::default()
        };
        drivers.read_strays(context)?;
        for cohort in cohorts {
            let pods = drivers.pods_on(cohort.name(), context)?;
            (drivers.by_cohort).insert(cohort.name().to_owned(), (pods, cohort.size()));
        }
        Ok(drivers)
    }

    /// Reads the pods that lack a DaemonSet or a node. There may be many, so it decides by one of each shape.
    fn read_strays(&mut self, context: &Context<'_>) -> Result<(), Problem> {
        for source in &self.sources {
            let examples = context.distinct(source, stray)?;
            for shape in examples.iter().flat_map(stray) {
                self.orphaned.extend(shape.is_orphan.then_some(shape.kind));
                let is_outdated =
                    shape.is_gated || self.drift(&shape).is_some_and(|it| it != Drift::None);
                let is_replaced = (self.sets(shape.kind))
                    .any(|set| set.name() == shape.daemon_set && !set.is_retired());
                if !shape.has_node && !self.will_adopt(&shape) && is_outdated && is_replaced {
                    let kind = shape.kind;
                    let pods = context.find(source, stray, shape)?.into_iter();
                    self.unplaced.extend(pods.map(|pod| (kind, pod.meta)));
                }
            }
        }
        Ok(())
    }

    pub(super) fn pods_on(&self, node: &str, context: &Context<'_>) -> Result<NodePods, Problem> {
        let (mut pods, mut drivers) = (NodePods::default(), Vec::new());
        for source in &self.sources {
            for pod in context.find(source, by_node, node.to_owned())? {
                match PodShape::of(&pod) {
                    Some(PodShape::HealthyValidator) => pods.is_validated = true,
                    Some(PodShape::Driver(shape)) if !self.will_adopt(&shape) => {
                        drivers.push((shape, pod.meta));
                    }
                    _ => {}
                }
            }
        }
        drivers.sort_by(|(one, _), (other, _)| one.cmp(other));
        for (shape, object) in drivers {
            pods.drivers.insert(shape.kind, self.place(&shape, object));
        }
        Ok(pods)
    }

    /// The pods on the first node of one of the cohorts that were read.
    pub(super) fn pods_of_cohort(&self, cohort: &Cohort) -> NodePods {
        let found = self.by_cohort.get(cohort.name());
        found.map(|(pods, _)| pods.clone()).unwrap_or_default()
    }

    /// A policy's own DaemonSet adopts an orphan.
    fn will_adopt(&self, pod: &DriverShape) -> bool {
        pod.is_orphan && self.reader.is_none()
    }

    fn drift(&self, pod: &DriverShape) -> Option<Drift> {
        match self.histories.get(&pod.daemon_set) {
            Some(history) => history.drift(pod.revision.as_deref()),
            None => pod.is_orphan.then_some(Drift::Driver),
        }
    }

    fn place(&self, pod: &DriverShape, object: Arc<Object>) -> Placed {
        let state = match self.drift(pod) {
            _ if !pod.stays => PodState::Terminating,
            None => PodState::RevisionUnknown,
            Some(drift) => PodState::Present(DriverPod {
                name: object.name().to_owned(),
                drift,
                is_healthy: pod.is_healthy,
                is_crashing: pod.is_crashing,
            }),
        };
        let history = self.histories.get(&pod.daemon_set);
        Placed {
            assignment: assignment(&pod.daemon_set),
            state,
            is_orphan: pod.is_orphan,
            is_latest: pod.revision.is_some()
                && history.is_some_and(|history| history.latest == pod.revision),
            object,
        }
    }

    /// The resource's own DaemonSets.
    pub fn sets(&self, kind: DriverKind) -> impl Iterator<Item = &DriverSet> {
        self.all_sets(kind).filter(|set| set.is_own)
    }

    pub fn all_sets(&self, kind: DriverKind) -> impl Iterator<Item = &DriverSet> {
        self.sets.iter().filter(move |set| set.kind == kind)
    }

    /// Whether the node's driver, which has this assignment, is another resource's.
    pub fn is_foreign(&self, assignment: &str, node: &Object) -> bool {
        let is_policys = DriverKind::of_nvidia_drivers(assignment).is_none();
        match (self.set(assignment), &self.reader) {
            (Some(set), _) => !set.is_own,
            (None, None) => !is_policys,
            (None, Some(reader)) => is_policys || node.label(OWNER) != Some(reader),
        }
    }

    pub fn has_orphans(&self, kind: DriverKind) -> bool {
        self.orphaned.contains(&kind)
    }

    pub fn set(&self, assignment: &str) -> Option<&DriverSet> {
        self.sets.iter().find(|set| set.assignment == assignment)
    }

    pub fn has_pods(&self, set: &DriverSet) -> bool {
        self.pods_of(set)
            .any(|(pod, _)| !matches!(pod.state, PodState::Terminating))
    }

    pub fn current_pods(&self, set: &DriverSet) -> i64 {
        let is_current =
            |pod: &Placed| matches!(&pod.state, PodState::Present(pod) if pod.drift == Drift::None);
        let current = self.pods_of(set).filter(|(pod, _)| is_current(pod));
        current.map(|(_, count)| count as i64).sum()
    }

    /// Whether Kubernetes might replace one of its pods, if it were left to roll them.
    pub fn would_roll(&self, set: &DriverSet) -> bool {
        let is_old = |(pod, _): (&Placed, usize)| {
            !pod.is_latest && (set.is_on_delete() || matches!(pod.state, PodState::Present(_)))
        };
        (set.is_on_delete() && !set.is_observed) || self.pods_of(set).any(is_old)
    }

    /// Each pod comes with the number of those that it stands for.
    fn pods_of(&self, set: &DriverSet) -> impl Iterator<Item = (&Placed, usize)> {
        let cohorts = self.by_cohort.values();
        cohorts
            .filter_map(|(pods, size)| Some((pods.drivers.get(&set.kind)?, *size)))
            .filter(|(pod, _)| pod.assignment == set.assignment)
    }
}

fn by_node(pod: &Cached<PodView>) -> Vec<String> {
    vec![pod.spec.node_name.clone()]
}

fn stray(pod: &Cached<PodView>) -> Vec<DriverShape> {
    match PodShape::of(pod) {
        Some(PodShape::Driver(shape)) if shape.is_orphan || !shape.has_node => vec![shape],
        _ => Vec::new(),
    }
}

/// The driver DaemonSets of other resources that `cohorts` may have. Templates are large, so the rest stay undecoded.
fn foreign_sets(
    cohorts: &[&Rc<Cohort>],
    with_policys: bool,
    context: &Context<'_>,
) -> Result<Vec<DaemonSet>, Problem> {
    let [owners, assignments] = [OWNER, ASSIGNED]
        .map(|key| BTreeSet::from_iter(cohorts.iter().filter_map(|it| it.node().label(key))));
    let is_relevant = |set: &&Cached| {
        let (name, owner) = (set.name(), set.meta.controller());
        let is_named =
            assignments.contains(name) || owner.is_none_or(|(_, owner)| owners.contains(owner));
        !set.meta.is_owned_by(context.resource())
            && ((with_policys && DriverKind::of_policys(name).is_some())
                || (is_named && DriverKind::of_nvidia_drivers(name).is_some()))
    };
    let listed = context.list(&daemon_sets().metadata())?;
    let read = |set: &Cached| context.get(&daemon_sets(), set.namespace(), set.name());
    let relevant = listed.iter().filter(is_relevant);
    relevant.filter_map(|set| read(set).transpose()).collect()
}
