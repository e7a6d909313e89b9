//! All that an NVIDIADriver's DaemonSets are built from, and the checks of its spec.

use std::collections::BTreeMap;
use std::ops::Deref;

use flotilla_core::{Context, Object, Problem, reason};
use serde_json::{Value, json};

use crate::api::{ClusterPolicy, DEFAULT_DRIVER_IMAGE, DriverSpec, Operand, Spec, given, or};
use crate::authority::Authority;
use crate::driver::{DriverKind, Owner, Owners};
use crate::facts::{Os, Runtime};
use crate::release::{Detection, Release};
use crate::runtime::NvidiaRuntime;
use crate::stack::limits;
use crate::stack::lookup::{Lookup, Section};
use crate::stack::operands::driver::sidecars::{GDRCOPY, GDS, Module};
use crate::stack::setup::default_toleration;
use crate::stack::status::convention::sync_failed;
use crate::{facts, image};

pub const STATE: &str = "state-driver";

/// What an NVIDIADriver takes from the other resources.
pub struct Surroundings {
    pub policy: Option<Spec>,
    pub owners: Owners,
    pub release: Release,
    /// The deploy label of the validator, if there is one.
    pub validator: Option<&'static str>,
}

impl Surroundings {
    pub fn read(
        default_images: &BTreeMap<String, String>,
        context: &Context<'_>,
    ) -> Result<Self, Problem> {
        let without_policy = |owners, validator| Self {
            policy: None,
            owners,
            release: Release::NEWEST,
            validator,
        };
        let all = || Owners::read(context).map(Option::unwrap_or_default);
        Ok(match Authority::read(context)? {
            Authority::Nobody => without_policy(all()?.fixed(), None),
            // Its validator goes first, and the rest of its deletion can take as long as the longest job.
            Authority::Cluster(cluster) if cluster.deleting => without_policy(all()?, None),
            Authority::Cluster(_) => without_policy(all()?, Some(facts::DEPLOY_DRA_VALIDATOR)),
            Authority::Policy(policy) => {
                let ClusterPolicy { spec, .. } = policy.decode().map_err(|problem| {
                    let message = format!(
                        "cannot read ClusterPolicy {}: {}",
                        policy.name(),
                        problem.message
                    );
                    Problem::waiting(reason::UNREADABLE, message)
                })?;
                Self {
                    owners: Owners::under(&spec, context)?,
                    release: Detection::of(&policy, &spec, default_images).release,
                    validator: Some(facts::DEPLOY_VALIDATOR),
                    policy: Some(spec),
                }
            }
        })
    }

    /// Whether NVIDIADrivers act.
    pub fn delegates(&self) -> bool {
        self.policy.as_ref().is_none_or(Spec::delegates_drivers)
    }

    /// The node's root as the policy spells it, which may be empty.
    pub fn host_root(&self) -> &str {
        self.policy
            .as_ref()
            .map_or("/", |spec| &spec.host_paths.root_fs)
    }

    pub fn runtime(&self) -> NvidiaRuntime<'_> {
        let of_policy = |spec| NvidiaRuntime::of(spec, self.release);
        (self.policy.as_ref()).map_or(NvidiaRuntime::WITHOUT_TOOLKIT, of_policy)
    }
}

/// The nodes that one DaemonSet serves have these in common.
pub struct Pool {
    pub name: String,
    pub os: Os,
    /// Set only for precompiled drivers.
    pub kernel: Option<String>,
    pub runtime: Runtime,
}

pub struct Setup<'a> {
    pub resource: &'a Object,
    pub spec: &'a DriverSpec,
    pub kind: DriverKind,
    pub surroundings: &'a Surroundings,
    pub lookup: Lookup<'a>,
    /// The last pass found the driver paused.
    pub was_paused: bool,
}

impl<'a> Deref for Setup<'a> {
    type Target = Lookup<'a>;

    fn deref(&self) -> &Lookup<'a> {
        &self.lookup
    }
}

impl<'a> Setup<'a> {
    /// This driver as the other plans see it. `None` while it does not act.
    pub fn owner(&self) -> Option<&'a Owner> {
        self.surroundings.owners.named(self.resource.name())
    }

    pub fn upgrades(&self) -> bool {
        self.owner().is_some_and(Owner::upgrades)
    }

    /// Refuses a spec that could work on no node.
    pub fn check(&self) -> Result<(), Problem> {
        let spec = self.spec;
        self.owner()
            .and_then(|it| it.fault.clone())
            .map_or(Ok(()), Err)?;
        limits::check_whole(self.resource)?;
        for (module, operand) in self.modules() {
            if spec.use_precompiled {
                return Err(module.needs_building("spec.usePrecompiled"));
            }
            self.module_image(&module, operand)?;
        }
        if spec.gds.enabled == Some(true)
            && needs_open_modules(&spec.gds.version)
            && self.module_type() != "open"
        {
            return Err(Problem::invalid(
                "spec.kernelModuleType",
                "must be open for GPUDirect Storage 2.17.5 or later, and for one that is named by its digest",
            ));
        }
        if let Some(secret) = given(&spec.secret_env) {
            self.require_secret("secretEnv", secret)?;
        }
        if spec.use_precompiled && image::is_pinned(&self.driver()?.image) {
            let cause =
                "needs an image that is named by a tag, to which each kernel's version is added";
            return Err(bad_image(Problem::invalid("spec.usePrecompiled", cause)));
        }
        self.driver().map(drop)
    }

    /// The driver's image, before its OS is added.
    pub fn driver(&self) -> Result<Section<'a>, Problem> {
        let operand = &self.spec.operand;
        let name = or(&operand.image, DEFAULT_DRIVER_IMAGE);
        let section = match (operand.repository.as_str(), operand.version.as_str()) {
            ("", "") if name == DEFAULT_DRIVER_IMAGE => Err(Problem::invalid(
                "spec.version",
                "set it to the driver's version",
            )),
            // The CRD's default image has its repository in it.
            ("", version) if name == DEFAULT_DRIVER_IMAGE => {
                let separator = if version.starts_with("sha256:") {
                    '@'
                } else {
                    ':'
                };
                Section::new("", operand, format!("{name}{separator}{version}"))
            }
            _ => self.section("", operand, ""),
        };
        section.map_err(bad_image)
    }

    /// The further modules that are on.
    pub fn modules(&self) -> impl Iterator<Item = (Module, &'a Operand)> + use<'a> {
        [(GDS, &self.spec.gds), (GDRCOPY, &self.spec.gdrcopy)]
            .into_iter()
            .filter(|(_, operand)| operand.enabled == Some(true))
    }

    pub fn module_image(
        &self,
        module: &Module,
        operand: &'a Operand,
    ) -> Result<Section<'a>, Problem> {
        self.section(module.field, operand, "").map_err(bad_image)
    }

    /// The ServiceAccount of the pools of one OS.
    pub fn account_name(&self, os_tag: &str) -> String {
        let (name, os_tag) = (self.resource.name(), os_tag.to_lowercase());
        match self.kind {
            DriverKind::Vgpu => format!("nvidia-vgpu-manager-{name}-{os_tag}"),
            _ => format!("nvidia-{}-driver-{name}-{os_tag}", self.driver_type()),
        }
    }

    pub fn driver_type(&self) -> &'a str {
        or(&self.spec.driver_type, "gpu")
    }

    pub fn module_type(&self) -> &'a str {
        or(&self.spec.kernel_module_type, "auto")
    }

    pub fn tolerations(&self) -> Value {
        let given = self.spec.tolerations.iter().map(|it| json!(it));
        std::iter::once(default_toleration()).chain(given).collect()
    }
}

/// Upstream reports a bad image as the failure of its one state, and other faults of the spec by themselves.
pub fn bad_image(problem: Problem) -> Problem {
    Problem::new(
        problem.class,
        problem.reason,
        sync_failed(STATE, &problem.message),
    )
}

fn needs_open_modules(gds_version: &str) -> bool {
    let numbers = gds_version.trim_start_matches('v').split(['.', '-']);
    let numbers: Vec<u32> = numbers.map_while(|number| number.parse().ok()).collect();
    gds_version.starts_with("sha256:") || numbers[..] >= [2, 17, 5][..]
}
