//! From the active ClusterPolicy to the objects of its operands.

mod delegation;
mod drivers;
mod states;
mod status;
#[cfg(test)]
pub mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_core::status::Outcome;
use flotilla_core::{Cached, Class, Context, Declaration, Health, Planner, Problem, kind};
use serde::Serialize;
use serde_json::Value;

use self::states::STATES;
use self::status::metrics::Passes;
use self::status::{images, metrics};
use crate::api::{CLUSTER_POLICY, ClusterPolicy};
use crate::authority::Authority;
use crate::driver::{self, Cohort, Owners};
use crate::plan::{Plan, PlannedStatus};
use crate::release::{Detection, Release};
use crate::stack::fleet::Fleet;
use crate::stack::keeping::Kept;
use crate::stack::lookup::Lookup;
use crate::stack::operands::sandbox::vgpu_device_manager;
use crate::stack::setup::Setup;
use crate::stack::status::{StateReport, causes};
use crate::stack::{children, limits, rollout};
use crate::views::{daemon_sets, nodes};
use crate::{support, upgrade};

pub struct PolicyPlanner {
    namespace: String,
    /// The variables that name an image for a section that gives none.
    default_images: BTreeMap<String, String>,
    passes: Arc<Passes>,
    is_offline: bool,
}

impl PolicyPlanner {
    pub fn new(
        namespace: String,
        default_images: BTreeMap<String, String>,
    ) -> prometheus::Result<Self> {
        Ok(Self {
            namespace,
            default_images,
            passes: Arc::new(Passes::new()?),
            is_offline: false,
        })
    }

    /// Says whether it plans for `render`, with no cluster.
    pub fn offline(self, is_offline: bool) -> Self {
        Self { is_offline, ..self }
    }
}

impl Planner for PolicyPlanner {
    type Resource = ClusterPolicy;
    type Status = PlannedStatus;

    fn declare(&self) -> Declaration {
        let namespace = &self.namespace;
        let declaration = Declaration::for_resource(CLUSTER_POLICY).metrics(self.passes.clone());
        let kinds = [kind::RUNTIME_CLASS, kind::SERVICE, kind::SERVICE_MONITOR];
        children::declare(declaration, &kinds, namespace)
            .watches(driver::pods(namespace))
            .watches(driver::revisions(namespace))
    }

    fn plan(&self, policy: &ClusterPolicy, context: &Context<'_>) -> Result<Plan, Problem> {
        let spec = &policy.spec;
        match Authority::read(context)? {
            Authority::Policy(active) if active.uid != context.resource().uid => {
                let message = format!(
                    "only the oldest ClusterPolicy is acted on, which is {}",
                    active.name()
                );
                return Ok(Plan::new(Problem::waiting(status::IGNORED, message)));
            }
            Authority::Cluster(older) => {
                let message = format!(
                    "the GPUCluster {} is older, and only one of the two is acted on",
                    older.name()
                );
                return Ok(Plan::unchanged(Problem::waiting(status::IGNORED, message)));
            }
            Authority::Policy(_) | Authority::Nobody => {}
        }
        // In a cluster that we do not support, the plan goes on only to release nodes that we cordoned or fenced.
        let supported = support::check(context.resource(), spec, &self.default_images, context);
        if supported.is_err() && !has_marked_nodes(context)? {
            supported.clone()?;
        }
        drivers::adopt_orphans(context)?;
        children::check_namespace(&self.namespace, context)?;
        let owners = Owners::under(spec, context)?;
        // A read decodes what it returns, so these two are read once for the whole pass.
        let daemon_sets = context.children(&daemon_sets())?;
        causes::watch_large(&daemon_sets, context);
        let cohorts = Cohort::with_pods(&owners, &self.namespace, context)?;
        let fleet = Fleet::survey(&cohorts, spec, &daemon_sets);
        let detection = Detection::of(context.resource(), spec, &self.default_images);
        let setup = Setup {
            spec,
            release: detection.release,
            lookup: Lookup {
                namespace: &self.namespace,
                default_images: &self.default_images,
                cluster: context,
            },
            fleet: &fleet,
            daemon_sets: &daemon_sets,
            was_paused: policy.was_paused(),
            has_prometheus: children::has_prometheus(context),
        };
        let mut plan = Plan::default();
        metrics::measure(&fleet, &mut plan);
        detection.report(&mut plan);
        let checked = match supported
            .and_then(|()| limits::check(context.resource()))
            .and_then(|()| setup.check())
        {
            Err(listing) if listing.class == Class::Stale => return Err(listing),
            checked => checked,
        };
        if spec.delegates_drivers() {
            upgrade::measure_sums(&cohorts, &owners, Some(spec), &mut plan);
        }
        let mut drivers = drivers::plan(
            &setup,
            &cohorts,
            &owners,
            checked.is_ok(),
            context,
            &mut plan,
        )?;
        if let Err(problem) = checked {
            plan.keep_all();
            plan.health = problem.into();
            return Ok(plan);
        }

        if vgpu_device_manager::lacks_types(&setup) {
            plan.warn("VgpuTypesMissing", "a node is to have vGPUs, and no vGPU type is defined: set spec.vgpuDeviceManager.config.name to a ConfigMap that has them");
        }
        let namespace = if spec.psa.enabled {
            allow_privileged_pods(&self.namespace, context, &mut plan)
        } else {
            Ok(())
        };
        let mut reports = STATES.map(|state| StateReport {
            name: state.name,
            rollout: state.plan(&setup, &mut drivers, context, &mut plan),
        });
        causes::explain(&mut reports, &daemon_sets, context);
        if spec.delegates_drivers()
            && let Some(obstacle) = delegation::obstacle(&cohorts, context)
            && let Some(report) = reports.iter_mut().find(|it| it.name == states::DRIVER)
        {
            let rollout = report.rollout.get_or_insert_default();
            let own = rollout
                .obstacle
                .take()
                .filter(|it| it.reason != rollout::PODS_NOT_READY);
            rollout.obstacle = own.or(Some(obstacle));
        }
        let kept = Kept::of(&plan, &daemon_sets, context)?;
        // On a cluster that has nothing of an older release, `diff` has no reason to speak of one.
        if self.is_offline || detection.release < Release::NEWEST || !kept.daemon_sets.is_empty() {
            plan.note(detection.to_string());
        }
        kept.report(&daemon_sets, context, &mut plan)?;
        plan.health = namespace.map_or_else(Health::from, |()| status::health(&fleet, &reports));
        let has_failed = plan.health.problem().is_some_and(Problem::is_warning);
        if let Some(problem) = images::missing(&setup, has_failed) {
            plan.health = problem.into();
        }
        if let Some(problem) = fleet.left_out() {
            plan.warn(problem.reason, &problem.message);
            if plan.health.problem().is_none() {
                plan.health = problem.into();
            }
        }
        plan.status.states = Some(reports.iter().map(StateReport::entry).collect());
        Ok(plan)
    }

    fn status(&self, planned: PlannedStatus, outcome: &Outcome<'_>) -> impl Serialize {
        status::status(planned, outcome, &self.namespace)
    }
}

/// Whether some node bears our cordon or our fence.
fn has_marked_nodes(context: &Context<'_>) -> Result<bool, Problem> {
    let is_marked = |node: &Cached| {
        Vec::from_iter(driver::marks::is_cordoned_or_fenced(&node.meta).then_some(()))
    };
    Ok(!context.distinct(&nodes().metadata(), is_marked)?.is_empty())
}

fn allow_privileged_pods(
    namespace: &str,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Result<(), Problem> {
    let modes = ["enforce", "audit", "warn"].iter();
    let labels: Value = modes
        .map(|mode| (format!("pod-security.kubernetes.io/{mode}"), "privileged"))
        .collect();
    children::label_namespace(namespace, labels, context, plan)
}
