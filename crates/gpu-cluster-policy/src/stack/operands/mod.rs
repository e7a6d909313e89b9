//! One file for each operand, which reads like its manifest. The order of variables, mounts and volumes is upstream's,
//! because a different one would restart the pods of a DaemonSet that we take over.

pub mod dcgm;
pub mod dcgm_exporter;
pub mod device_plugin;
pub mod driver;
pub mod feature_discovery;
mod mig_layouts;
pub mod mig_manager;
pub mod mps;
pub mod node_status;
pub mod operator;
mod plugin_config;
pub mod sandbox;
pub mod toolkit;
pub mod validator;

/// What every operand's file uses.
mod prelude {
    pub use flotilla_core::{Child, Problem};
    pub use serde_json::json;

    pub use crate::stack::daemonset::DaemonSet;
    pub use crate::stack::manifest::rbac::{Account, READ, cluster_versions, privileged, rule};
    pub use crate::stack::manifest::*;
    pub(super) use crate::stack::scripts;
    pub use crate::stack::setup::{DRIVER_ROOT, Setup};
}
