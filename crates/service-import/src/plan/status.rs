//! The status that the controller writes. It has only upstream's three fields, as KubeSlice's hub erases any other.

use flotilla_core::status::Field;
use flotilla_core::{Class, Health, reason};
use serde::Serialize;

pub type Plan = flotilla_core::Plan<Status>;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "Field::is_unchanged")]
    pub exposed_ports: Field<String>,
    #[serde(skip_serializing_if = "Field::is_unchanged")]
    pub available_endpoints: Field<usize>,
    #[serde(skip_serializing_if = "Field::is_unchanged")]
    import_status: Field<Phase>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "UPPERCASE")]
enum Phase {
    Ready,
    Pending,
    Error,
}

impl Status {
    /// Sets `importStatus`, which a paused import keeps as it is.
    pub fn with_health(self, health: &Health) -> Self {
        let import_status = match health.problem() {
            None => Field::Set(Phase::Ready),
            Some(problem) if problem.reason == reason::PAUSED => Field::Unchanged,
            Some(problem) if problem.class == Class::Terminal => Field::Set(Phase::Error),
            Some(_) => Field::Set(Phase::Pending),
        };
        Self {
            import_status,
            ..self
        }
    }
}
