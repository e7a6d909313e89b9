//! An NVIDIADriver's `DRIVER_CONFIG_DIGEST`. Unlike a policy's, upstream takes it from the spec and not from the pod.

use serde_json::json;

use super::setup::Setup;
use crate::api::Operand;
use crate::stack::lookup::Section;
use crate::stack::operands::driver::digest::{
    flag, mounts, of_fields, string, variables, volumes, words,
};
use crate::stack::operands::driver::files::Files;
use crate::stack::operands::driver::sidecars::Module;

/// What goes into the digest beside the spec.
pub struct Resolved<'a> {
    pub driver: &'a str,
    pub manager: &'a str,
    pub modules: &'a [(Module, Section<'a>)],
    pub kernel: Option<&'a str>,
    pub host_root: &'a str,
    pub files: &'a Files,
}

pub fn compute(setup: &Setup<'_>, resolved: &Resolved<'_>) -> String {
    let spec = setup.spec;
    let mut fields = vec![
        (
            "AdditionalVolumeMounts",
            mounts(&json!(resolved.files.mounts)),
        ),
        ("AdditionalVolumes", volumes(&json!(resolved.files.volumes))),
        ("CertConfig", string(&spec.cert_config.name)),
        (
            "DriverArgs",
            words(spec.operand.args.iter().map(String::as_str)),
        ),
        ("DriverEnv", env(&spec.operand)),
        ("DriverImage", string(resolved.driver)),
        ("DriverManagerImage", string(resolved.manager)),
        ("DriverType", string(setup.driver_type())),
        ("GPUDirectRDMAEnabled", flag(spec.rdma.enabled)),
        ("HostRoot", string(resolved.host_root)),
        (
            "KernelModuleConfig",
            string(&spec.kernel_module_config.name),
        ),
        ("KernelModuleType", string(setup.module_type())),
        ("KernelVersion", resolved.kernel.and_then(string)),
        (
            "LicensingConfigName",
            string(&spec.licensing_config.secret_name),
        ),
        ("ManagerEnv", env(&spec.manager)),
        (
            "PeermemImage",
            string(resolved.driver).filter(|_| spec.rdma.enabled),
        ),
        ("RepoConfig", string(&spec.repo_config.name)),
        ("SecretEnvSource", string(&spec.secret_env)),
        ("UseHostMOFED", flag(spec.rdma.uses_host_mofed())),
        ("UsePrecompiled", flag(spec.use_precompiled)),
        (
            "VirtualTopologyConfig",
            string(&spec.virtual_topology_config.name),
        ),
    ];
    for (module, section) in resolved.modules {
        let names = match module.field {
            "gds" => ["GDSEnabled", "GDSEnv", "GDSImage"],
            _ => ["GDRCopyEnabled", "GDRCopyEnv", "GDRCopyImage"],
        };
        fields.extend(names.into_iter().zip([
            flag(true),
            env(section.operand),
            string(&section.image),
        ]));
    }
    of_fields(fields)
}

fn env(operand: &Operand) -> Option<String> {
    variables(
        operand
            .env
            .iter()
            .map(|it| (it.name.as_str(), it.value.as_str())),
    )
}
