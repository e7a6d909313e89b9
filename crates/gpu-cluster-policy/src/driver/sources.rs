//! The watches of the drivers' and validators' pods, and of the drivers' ControllerRevisions.

use flotilla_core::{Cached, Context, Kind, Problem, Source, View, kind};
use serde::{Deserialize, Serialize};

use super::DriverKind;
use crate::runtime::VALIDATOR;
use crate::views::{PodTemplate, SchedulingGate, daemon_sets, nodes};

pub const REVISION: &str = "controller-revision-hash";
const MAX_RESTARTS: i64 = 10;

/// The label `app` of each operand that is neither a driver nor the validator, which is also its DaemonSet's name.
pub const OTHER_OPERANDS: [&str; 16] = [
    "gpu-feature-discovery",
    "nvidia-cc-manager",
    "nvidia-container-toolkit-daemonset",
    "nvidia-dcgm",
    "nvidia-dcgm-dra",
    "nvidia-dcgm-exporter",
    "nvidia-dcgm-exporter-dra",
    "nvidia-device-plugin-daemonset",
    "nvidia-device-plugin-mps-control-daemon",
    "nvidia-dra-driver-kubelet-plugin",
    "nvidia-kata-sandbox-device-plugin-daemonset",
    "nvidia-mig-manager",
    "nvidia-node-status-exporter",
    "nvidia-sandbox-device-plugin-daemonset",
    "nvidia-sandbox-validator",
    "nvidia-vgpu-device-manager",
];

/// Drivers and validators share one watch, so that we never see a new driver beside a validator that ended before it
/// began. A pod that does not fit the view fails the read. If it were skipped, its node would seem to have no driver.
pub fn pods(namespace: &str) -> Source<PodView> {
    of_drivers(kind::POD, namespace, &[])
}

pub fn revisions(namespace: &str) -> Source<RevisionView> {
    of_drivers(kind::CONTROLLER_REVISION, namespace, &[VALIDATOR])
}

/// The sources that the fleet's drivers are read from.
pub struct Sources {
    pub pods: Vec<Source<PodView>>,
    pub revisions: Vec<Source>,
}

impl Sources {
    /// The VFIO manager's are among them while it has a DaemonSet or a node.
    pub fn read(namespace: &str, context: &Context<'_>) -> Result<Self, Problem> {
        let mut sources = Self {
            pods: vec![pods(namespace)],
            revisions: vec![revisions(namespace).metadata()],
        };
        let is_its_set = |set: &Cached| {
            let is_vfio = DriverKind::of_daemon_set(set.name()) == Some(DriverKind::Vfio);
            Vec::from_iter(is_vfio.then_some(()))
        };
        let is_its_node =
            |node: &Cached| Vec::from_iter(DriverKind::Vfio.is_on(&node.meta).then_some(()));
        let sets = context.distinct(&daemon_sets().metadata(), is_its_set)?;
        let nodes = context.distinct(&nodes().metadata(), is_its_node)?;
        if !sets.is_empty() || !nodes.is_empty() {
            let more_revisions = of_vfio_manager(revisions(namespace)).metadata();
            // This read starts the watch, which would otherwise wait until the pods are listed.
            context.list(&more_revisions).ok();
            sources.revisions.push(more_revisions);
            sources.pods.push(of_vfio_manager(pods(namespace)));
        }
        Ok(sources)
    }
}

/// Turns [`pods`] or [`revisions`] into the source for the VFIO manager, whose pods have no label `app`.
fn of_vfio_manager<T>(source: Source<T>) -> Source<T> {
    source.label_selector(format!("name={}", DriverKind::Vfio.name()))
}

/// An NVIDIADriver's pods have a hash in their label `app`, and share no other label with the validator's. So the
/// selector names the DaemonSets that it leaves out.
fn of_drivers<T: View>(kind: &'static Kind, namespace: &str, without: &[&str]) -> Source<T> {
    let others = [&OTHER_OPERANDS, without].concat().join(",");
    Source::new(kind)
        .only_in(namespace)
        .keys_starting(&["app", REVISION])
        .label_selector(format!("app,{REVISION},app notin ({others})"))
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodView {
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub scheduling_gates: Vec<SchedulingGate>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    phase: String,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    ready: bool,
    restart_count: i64,
}

impl PodStatus {
    pub fn is_healthy(&self) -> bool {
        let containers = &self.container_statuses;
        self.phase == "Running" && !containers.is_empty() && containers.iter().all(|it| it.ready)
    }

    pub fn is_crashing(&self) -> bool {
        let mut containers = self
            .init_container_statuses
            .iter()
            .chain(&self.container_statuses);
        containers.any(|container| !container.ready && container.restart_count > MAX_RESTARTS)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RevisionView {
    data: RevisionData,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct RevisionData {
    spec: RevisionSpec,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct RevisionSpec {
    template: PodTemplate,
}

impl RevisionView {
    pub fn template(&self) -> &PodTemplate {
        &self.data.spec.template
    }
}
