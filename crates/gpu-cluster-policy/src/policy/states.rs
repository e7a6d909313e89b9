//! The table of states. Each is one operand with all its objects, and fails or succeeds by itself.
//!
//! No state waits for another. On a node, the operands order themselves by files in `/run/nvidia/validations`.

use flotilla_core::{Child, Context, Problem, kind};
use serde_json::Value;

use super::drivers::{self, Outcome, Outcomes};
use crate::driver::DriverKind;
use crate::plan::{Plan, Pods};
use crate::stack::daemonset::{self, DaemonSet};
use crate::stack::keeping::Kept;
use crate::stack::operands::sandbox::{
    cc_manager, kata_plugin, sandbox_plugin, sandbox_validator, vfio_manager, vgpu_device_manager,
    vgpu_manager,
};
use crate::stack::operands::{
    dcgm, dcgm_exporter, device_plugin, driver, feature_discovery, mig_manager, mps, node_status,
    operator, toolkit, validator,
};
use crate::stack::rollout::{self, Rollout};
use crate::stack::setup::Setup;
use crate::views::daemon_sets;

pub const DRIVER: &str = "state-driver";

pub struct State {
    pub name: &'static str,
    enabled: fn(&Setup<'_>) -> bool,
    /// Its account, rights, scripts and Services.
    objects: fn(&Setup<'_>) -> Vec<Child>,
    work: Work,
    /// ConfigMaps that stay, unwritten, when the user's own take their place.
    defaults: &'static [&'static str],
}

enum Work {
    None,
    RuntimeClasses,
    Drivers(DriverKind),
    DaemonSet(
        &'static str,
        for<'a> fn(&Setup<'a>) -> Result<DaemonSet<'a>, Problem>,
    ),
}

const BARE: State = State {
    name: "",
    enabled: |_| true,
    objects: |_| Vec::new(),
    work: Work::None,
    defaults: &[],
};

pub const STATES: [State; 20] = [
    State {
        name: "pre-requisites",
        enabled: |setup| !setup.uses_nri(),
        work: Work::RuntimeClasses,
        ..BARE
    },
    State {
        name: "state-operator-metrics",
        objects: operator::metrics,
        ..BARE
    },
    State {
        name: DRIVER,
        enabled: |setup| DriverKind::Gpu.is_enabled(setup.spec),
        objects: driver::objects,
        work: Work::Drivers(DriverKind::Gpu),
        ..BARE
    },
    State {
        name: "state-container-toolkit",
        enabled: |setup| setup.has_toolkit(),
        objects: toolkit::objects,
        work: Work::DaemonSet(toolkit::NAME, toolkit::daemon_set),
        ..BARE
    },
    State {
        name: "state-operator-validation",
        enabled: |_| true,
        objects: validator::objects,
        work: Work::DaemonSet(validator::NAME, validator::daemon_set),
        ..BARE
    },
    State {
        name: "state-device-plugin",
        enabled: |setup| setup.has_device_plugin(),
        objects: device_plugin::objects,
        work: Work::DaemonSet(device_plugin::NAME, device_plugin::daemon_set),
        ..BARE
    },
    State {
        name: "state-mps-control-daemon",
        enabled: |setup| setup.has_device_plugin(),
        objects: mps::objects,
        work: Work::DaemonSet(mps::NAME, mps::daemon_set),
        ..BARE
    },
    State {
        name: "state-dcgm",
        enabled: |setup| setup.has_dcgm(),
        objects: dcgm::objects,
        work: Work::DaemonSet(dcgm::NAME, dcgm::daemon_set),
        ..BARE
    },
    State {
        name: "state-dcgm-exporter",
        enabled: |setup| setup.spec.dcgm_exporter.operand.enabled != Some(false),
        objects: dcgm_exporter::objects,
        work: Work::DaemonSet(dcgm_exporter::NAME, dcgm_exporter::daemon_set),
        ..BARE
    },
    State {
        name: "gpu-feature-discovery",
        enabled: |setup| setup.spec.gfd.enabled != Some(false),
        objects: feature_discovery::objects,
        work: Work::DaemonSet(feature_discovery::NAME, feature_discovery::daemon_set),
        ..BARE
    },
    State {
        name: "state-mig-manager",
        enabled: |setup| setup.spec.mig_manager.operand.enabled != Some(false),
        objects: mig_manager::objects,
        work: Work::DaemonSet(mig_manager::NAME, mig_manager::daemon_set),
        defaults: &[mig_manager::LAYOUTS, mig_manager::CLIENTS],
    },
    State {
        name: "state-node-status-exporter",
        enabled: |setup| setup.spec.node_status_exporter.enabled == Some(true),
        objects: node_status::objects,
        work: Work::DaemonSet(node_status::NAME, node_status::daemon_set),
        ..BARE
    },
    State {
        name: "state-vgpu-manager",
        enabled: |setup| DriverKind::Vgpu.is_enabled(setup.spec),
        objects: vgpu_manager::objects,
        work: Work::Drivers(DriverKind::Vgpu),
        ..BARE
    },
    State {
        name: "state-vgpu-device-manager",
        enabled: |setup| setup.has_sandbox(&setup.spec.vgpu_device_manager.operand),
        objects: vgpu_device_manager::objects,
        work: Work::DaemonSet(vgpu_device_manager::NAME, vgpu_device_manager::daemon_set),
        defaults: &[vgpu_device_manager::CATALOGUE],
    },
    State {
        name: "state-sandbox-validation",
        enabled: |setup| setup.spec.sandbox_workloads.enabled,
        objects: sandbox_validator::objects,
        work: Work::DaemonSet(sandbox_validator::NAME, sandbox_validator::daemon_set),
        ..BARE
    },
    State {
        name: "state-vfio-manager",
        enabled: |setup| DriverKind::Vfio.is_enabled(setup.spec),
        objects: vfio_manager::objects,
        work: Work::Drivers(DriverKind::Vfio),
        ..BARE
    },
    State {
        name: "state-sandbox-device-plugin",
        enabled: |setup| {
            setup.has_sandbox(&setup.spec.sandbox_device_plugin) && !setup.spec.uses_kata()
        },
        objects: sandbox_plugin::objects,
        work: Work::DaemonSet(sandbox_plugin::NAME, sandbox_plugin::daemon_set),
        ..BARE
    },
    State {
        name: "state-kata-device-plugin",
        enabled: |setup| {
            setup.has_sandbox(&setup.spec.kata_sandbox_device_plugin) && setup.spec.uses_kata()
        },
        objects: kata_plugin::objects,
        work: Work::DaemonSet(kata_plugin::NAME, kata_plugin::daemon_set),
        ..BARE
    },
    // Upstream has retired it. What an older version made for it is the policy's, and so is pruned.
    State {
        name: "state-kata-manager",
        enabled: |_| false,
        ..BARE
    },
    State {
        name: "state-cc-manager",
        enabled: |setup| {
            setup.has_sandbox(&setup.spec.cc_manager.operand) && setup.spec.uses_kata()
        },
        objects: cc_manager::objects,
        work: Work::DaemonSet(cc_manager::NAME, cc_manager::daemon_set),
        ..BARE
    },
];

impl State {
    /// Adds its objects to the plan or, if it is broken, keeps those that it has. `None` if it is disabled.
    pub fn plan(
        &self,
        setup: &Setup<'_>,
        drivers: &mut Outcomes,
        context: &Context<'_>,
        plan: &mut Plan,
    ) -> Option<Rollout> {
        let driver = if let Work::Drivers(kind) = self.work {
            drivers.remove(&kind)
        } else {
            None
        };
        let planned = match driver {
            // A driver's pod needs its account and its scripts for as long as it stays.
            Some(Outcome {
                is_leaving: true,
                rollout,
                ..
            }) => {
                plan.keep_part(self.name);
                rollout
            }
            _ if !(self.enabled)(setup) => return None,
            driver => self.try_plan(setup, driver, context, plan),
        };
        Some(planned.unwrap_or_else(|problem| {
            plan.keep_part(self.name);
            Rollout {
                pods: self.running_pods(setup, context),
                obstacle: Some(problem),
            }
        }))
    }

    fn running_pods(&self, setup: &Setup<'_>, context: &Context<'_>) -> Option<Pods> {
        match self.work {
            Work::None | Work::RuntimeClasses => None,
            Work::Drivers(kind) => drivers::running_pods(kind, setup.daemon_sets),
            Work::DaemonSet(name, _) => context
                .child(&daemon_sets(), name)
                .ok()?
                .map(|live| Pods::of(&live)),
        }
    }

    fn try_plan(
        &self,
        setup: &Setup<'_>,
        driver: Option<Outcome>,
        context: &Context<'_>,
        plan: &mut Plan,
    ) -> Result<Rollout, Problem> {
        let mut objects = (self.objects)(setup);
        let mut rollout = Rollout::default();
        if let Some(driver) = driver {
            rollout = driver.rollout?;
            driver
                .manifests
                .into_iter()
                .for_each(|manifest| plan.apply(daemon_set(self.name, manifest)));
        }
        match self.work {
            Work::None | Work::Drivers(_) => {}
            Work::RuntimeClasses => objects.extend(operator::runtime_classes(setup)?),
            Work::DaemonSet(name, build) => {
                // Naming the child adopts an orphan. The pass has decoded the DaemonSets already.
                context.child(&daemon_sets().metadata(), name)?;
                let live = setup.daemon_sets.iter().find(|it| it.name() == name);
                // The runtime and the OS are read from GPU nodes, so without one there is nothing to build from.
                if setup.fleet.nodes.is_empty() {
                    live.iter().for_each(|live| plan.keep(&live.meta));
                } else {
                    plan.apply(daemon_set(
                        self.name,
                        daemonset::manifest(name, setup, live, build)?,
                    ));
                    rollout = rollout::of(live, context);
                }
            }
        }
        for name in self.defaults {
            setup
                .cluster
                .own_config_map(name)?
                .iter()
                .for_each(|live| plan.keep(&live.meta));
        }
        let kept = Kept::of(plan, setup.daemon_sets, context)?.config_maps;
        for child in objects
            .into_iter()
            .filter(|child| !kept.iter().any(|name| child.is(kind::CONFIG_MAP, name)))
        {
            plan.apply(child.in_namespace(setup.namespace).part(self.name));
        }
        Ok(rollout)
    }
}

/// A DaemonSet waits for its account, the account's rights, and its scripts.
fn daemon_set(state: &'static str, manifest: Value) -> Child {
    Child::new(kind::DAEMON_SET, manifest).part(state).stage(2)
}
