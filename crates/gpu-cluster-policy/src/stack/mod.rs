//! NVIDIA's GPU stack: the operands, and all else that the planners of the policy, of NVIDIADrivers and of the GPUCluster
//! build their objects and their statuses from.

pub mod children;
pub mod cluster;
pub mod daemonset;
pub mod fleet;
pub mod keeping;
pub mod limits;
pub mod lookup;
pub mod manifest;
pub mod operands;
pub mod pools;
pub mod probe_script;
pub mod rollout;
pub mod scripts;
pub mod setup;
pub mod status;
pub mod transition;
