//! The shell scripts that run in the operands' containers.

#[cfg(test)]
mod tests;

pub const DRIVER_STARTUP_PROBE: &str = include_str!("driver-startup-probe.sh");
pub const TOOLKIT_GATE: &str = include_str!("toolkit-gate.sh");
pub const VALIDATOR_IDLE: &str = include_str!("validator-idle.sh");
pub const VFIO_MANAGER: &str = include_str!("vfio-manager.sh");
pub const VGPU_GATE: &str = include_str!("vgpu-gate.sh");

pub const TOOLKIT: &str = include_str!("toolkit.sh");
pub const DEVICE_PLUGIN: &str = include_str!("device-plugin.sh");
pub const MIG_MANAGER: &str = include_str!("mig-manager.sh");

/// An operand's script, run once the driver is ready and with its settings in the environment.
pub fn entrypoint(script: &str) -> String {
    format!("{}\n{}", include_str!("await-driver.sh"), inline(script))
}

pub fn vfio_manager_with_modprobe() -> String {
    format!(
        "chroot /host modprobe vfio-pci || exit\n{}",
        inline(VFIO_MANAGER)
    )
}

/// Runs `installer` once the driver is loaded.
pub fn driver_extra(installer: &'static str) -> String {
    format!(
        "installer={installer}\n{}",
        inline(include_str!("driver-extra.sh"))
    )
}

/// On a node for `workload`, waits for the validator to leave the file `result`.
pub fn sandbox_gate(workload: &'static str, result: &'static str) -> String {
    format!(
        "workload={workload} result={result}\n{}",
        inline(include_str!("sandbox-gate.sh"))
    )
}

/// Starts one of the DRA driver's kubelet plugins.
pub fn dra_plugin(program: &'static str) -> String {
    format!(
        "program={program}\n{}",
        inline(include_str!("dra-plugin.sh"))
    )
}

/// A script without its comments, for a container's `args`: rewording one must not restart pods.
pub fn inline(script: &str) -> String {
    script
        .lines()
        .filter(|line| !line.is_empty() && !line.trim_start().starts_with('#'))
        .flat_map(|line| [line, "\n"])
        .collect()
}
