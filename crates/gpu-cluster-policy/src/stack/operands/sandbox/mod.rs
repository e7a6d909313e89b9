//! The operands that give GPUs to virtual machines.

pub mod cc_manager;
pub mod kata_plugin;
pub mod sandbox_plugin;
pub mod sandbox_validator;
pub mod vfio_manager;
pub mod vgpu_device_manager;
pub mod vgpu_manager;
