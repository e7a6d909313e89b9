//! Plays the parts of a cluster that the sandbox lacks.

pub mod gateway;
pub mod kubelet;
mod sync_loop;
