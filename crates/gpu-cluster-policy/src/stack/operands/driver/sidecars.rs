//! The further kernel modules that are loaded beside the driver.

use serde_json::Value;

use crate::api::Rdma;
use crate::stack::lookup::Section;
use crate::stack::operands::prelude::*;

pub const PEERMEM: &str = "nvidia-peermem-ctr";

/// GPUDirect RDMA, from the driver's own image.
pub fn peermem(driver: &Section<'_>, env: Env, rdma: &Rdma, files: &[Mount]) -> Value {
    const CHECK: &str = "nvidia-driver probe_nvidia_peermem";
    let mounts = [
        mount("run-nvidia", "/run/nvidia").bidirectional(),
        mount("var-log", "/var/log"),
        mount("dev-log", "/dev/log").read_only(),
        mount("run-mellanox-drivers", "/run/mellanox/drivers").host_to_container(),
    ];
    container(
        driver,
        json!({
            "name": PEERMEM,
            "imagePullPolicy": "IfNotPresent",
            "command": ["nvidia-driver"],
            "args": ["reload_nvidia_peermem"],
            "env": env.then().flag("USE_HOST_MOFED", rdma.uses_host_mofed()),
            "volumeMounts": ([&mounts[..], files].concat()),
            "startupProbe": probe(CHECK, 10, 120),
            "livenessProbe": probe(CHECK, 30, 1),
            "securityContext": selinux_s0(),
        }),
    )
}

/// A module that has an image of its own, and is built on the node.
pub struct Module {
    pub container: &'static str,
    pub field: &'static str,
    pub image_variable: &'static str,
    installer: &'static str,
    name: &'static str,
}

pub const GDS: Module = Module {
    container: "nvidia-fs-ctr",
    field: "gds",
    image_variable: "GDS_IMAGE",
    installer: "nvidia-gds-driver",
    name: "nvidia_fs",
};

pub const GDRCOPY: Module = Module {
    container: "nvidia-gdrcopy-ctr",
    field: "gdrcopy",
    image_variable: "GDRCOPY_IMAGE",
    installer: "nvidia-gdrcopy-driver",
    name: "gdrdrv",
};

impl Module {
    /// The refusal of a module beside a precompiled driver, which `flag` asks for.
    pub fn needs_building(&self, flag: &str) -> Problem {
        Problem::invalid(
            &format!("spec.{}.enabled", self.field),
            format_args!("cannot be used with {flag}"),
        )
    }

    pub fn sidecar(&self, section: &Section<'_>, env_from: &Value, files: &[Mount]) -> Value {
        let mounts = [
            mount("run-nvidia", "/run/nvidia").host_to_container(),
            mount("var-log", "/var/log"),
            mount("dev-log", "/dev/log").read_only(),
        ];
        container(
            section,
            json!({
                "name": self.container,
                "imagePullPolicy": "IfNotPresent",
                "command": ["bash", "-xc"],
                "args": [scripts::driver_extra(self.installer)],
                "env": env().user(&section.operand.env),
                "envFrom": env_from,
                "volumeMounts": ([&mounts[..], files].concat()),
                "startupProbe": probe(&format!("lsmod | grep {}", self.name), 10, 120),
                "securityContext": selinux_s0(),
            }),
        )
    }
}

fn probe(command: &str, period: u8, failures: u8) -> Value {
    json!({
        "exec": {"command": ["sh", "-c", command]},
        "initialDelaySeconds": period,
        "periodSeconds": period,
        "timeoutSeconds": 10,
        "failureThreshold": failures,
    })
}
