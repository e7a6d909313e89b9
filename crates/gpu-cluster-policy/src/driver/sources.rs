//! The watches of the drivers' and validators' pods, and of the drivers' ControllerRevisions.

use flotilla_core::{Source, View, kind};
use serde::{Deserialize, Serialize};

use super::DriverKind;
use crate::runtime::VALIDATOR;
use crate::views::{PodTemplate, SchedulingGate};

pub const REVISION: &str = "controller-revision-hash";
const MAX_RESTARTS: i64 = 10;

/// Drivers and validators share one watch, so that we never see a new driver beside a validator that ended before it
/// began. A pod that does not fit the view fails the read. If it were skipped, its node would seem to have no driver.
pub fn pods(namespace: &str) -> Source<PodView> {
    let (gpu, vgpu) = (DriverKind::Gpu.name(), DriverKind::Vgpu.name());
    narrow(Source::new(kind::POD), namespace)
        .label_selector(format!("app in ({gpu},{vgpu},{VALIDATOR})"))
}

pub fn revisions(namespace: &str) -> Source<RevisionView> {
    let (gpu, vgpu) = (DriverKind::Gpu.name(), DriverKind::Vgpu.name());
    narrow(Source::new(kind::CONTROLLER_REVISION), namespace)
        .label_selector(format!("app in ({gpu},{vgpu})"))
}

/// Turns [`pods`] or [`revisions`] into the source for the VFIO manager, whose pods have no label `app`.
pub fn of_vfio_manager<T>(source: Source<T>) -> Source<T> {
    source.label_selector(format!("name={}", DriverKind::Vfio.name()))
}

fn narrow<T: View>(source: Source<T>, namespace: &str) -> Source<T> {
    source.only_in(namespace).keys_starting(&["app", REVISION])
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
