//! From the active ClusterPolicy to the objects of its operands.

mod cluster;
mod daemonset;
mod drivers;
mod fleet;
mod keeping;
mod limits;
mod lookup;
mod manifest;
mod operands;
mod pools;
mod rollout;
mod scripts;
mod setup;
mod states;
mod status;
#[cfg(test)]
pub mod tests;
mod transition;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flotilla_core::status::Outcome;
use flotilla_core::{
    Availability, Class, Context, Declaration, Health, Planner, Problem, Source, kind,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::fleet::Fleet;
use self::keeping::Kept;
use self::operands::sandbox::vgpu_device_manager;
use self::setup::Setup;
use self::states::STATES;
use self::status::StateReport;
use self::status::metrics::Passes;
use self::status::{causes, metrics};
use crate::api::{CLUSTER_POLICY, ClusterPolicy, active_policy};
use crate::driver;
use crate::plan::{Plan, PlannedStatus};
use crate::release::{Detection, Release};
use crate::support;
use crate::views::{daemon_sets, nodes};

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
        let plain = [
            kind::RUNTIME_CLASS,
            kind::SERVICE_ACCOUNT,
            kind::ROLE,
            kind::ROLE_BINDING,
            kind::CLUSTER_ROLE,
            kind::CONFIG_MAP,
            kind::SERVICE,
            kind::SERVICE_MONITOR,
        ];
        let namespace = &self.namespace;
        let declaration = Declaration::for_resource(CLUSTER_POLICY)
            .reports_progress_every(Duration::from_secs(5))
            .watches_on_demand(kind::CONFIG_MAP)
            .watches_on_demand(kind::SECRET)
            .metrics(self.passes.clone());
        let declaration = plain
            .into_iter()
            .map(|kind| <Source>::children(kind).only_in(namespace))
            .fold(declaration, Declaration::owns)
            .owns(cluster_role_bindings().only_in(namespace))
            .owns(daemon_sets().only_in(namespace))
            .watches(nodes());
        support::sources()
            .into_iter()
            .fold(declaration, Declaration::watches)
            .watches(driver::pods(namespace))
            .watches(driver::revisions(namespace))
    }

    fn plan(&self, policy: &ClusterPolicy, context: &Context<'_>) -> Result<Plan, Problem> {
        let spec = &policy.spec;
        if let Some(active) =
            active_policy(context)?.filter(|active| active.uid != context.resource().uid)
        {
            let message = format!(
                "only the oldest ClusterPolicy is acted on, which is {}",
                active.name()
            );
            return Ok(Plan::new(Problem::waiting(status::IGNORED, message)));
        }
        // In a cluster that we do not support, the plan goes on only to release nodes that we cordoned or fenced.
        let supported = support::check(spec, &self.default_images, context);
        if supported.is_err()
            && !context
                .list(&nodes().metadata())?
                .iter()
                .any(|node| driver::marks::is_cordoned_or_fenced(&node.meta))
        {
            supported.clone()?;
        }
        drivers::adopt_orphans(context)?;
        check_namespace(&self.namespace, context)?;
        // A read decodes what it returns, so these two are read once for the whole pass.
        let (nodes, daemon_sets) = (context.list(&nodes())?, context.children(&daemon_sets())?);
        let fleet = Fleet::survey(&nodes, spec, &daemon_sets);
        let detection = Detection::of(context.resource(), spec, &self.default_images);
        let setup = Setup {
            spec,
            release: detection.release,
            namespace: &self.namespace,
            default_images: &self.default_images,
            fleet: &fleet,
            cluster: context,
            daemon_sets: &daemon_sets,
            was_paused: policy.was_paused(),
            // If we cannot tell, the monitors are planned, and the engine says why they cannot be made.
            has_prometheus: context
                .optional(|| context.children(&<Source>::children(kind::SERVICE_MONITOR)))
                .availability
                != Availability::Missing,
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
        let mut drivers = drivers::plan(&setup, &nodes, checked.is_ok(), context, &mut plan)?;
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
        let kept = Kept::of(&plan, &setup)?;
        // On a cluster that has nothing of an older release, `diff` has no reason to speak of one.
        if self.is_offline || detection.release < Release::NEWEST || !kept.daemon_sets.is_empty() {
            plan.note(detection.to_string());
        }
        kept.report(&setup, context, &mut plan)?;
        plan.health = namespace.map_or_else(Health::from, |()| status::health(&fleet, &reports));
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

fn cluster_role_bindings() -> Source<BindingView> {
    Source::children(kind::CLUSTER_ROLE_BINDING)
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct BindingView {
    subjects: Vec<Subject>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Subject {
    namespace: Option<String>,
}

/// The controller sees only its own namespace. Started in another, it would load a second driver and rebind the roles.
/// The bindings, which have no namespace, tell where the operands are.
fn check_namespace(ours: &str, context: &Context<'_>) -> Result<(), Problem> {
    let bindings = context.children(&cluster_role_bindings())?;
    let mut namespaces = bindings
        .iter()
        .map(|binding| binding.subjects.first()?.namespace.as_deref());
    match namespaces.next().flatten() {
        Some(theirs) if theirs != ours && namespaces.all(|namespace| namespace == Some(theirs)) => {
            Err(Problem::terminal(
                status::WRONG_NAMESPACE,
                format!(
                    "this policy's operands are in {theirs}, but OPERATOR_NAMESPACE is {ours}; run the controller in {theirs}"
                ),
            ))
        }
        _ => Ok(()),
    }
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
    if let Some(namespace) = cluster::watch_one(context, <Source>::new(kind::NAMESPACE), namespace)?
    {
        plan.patch(&namespace.meta, &json!({"metadata": {"labels": labels}}));
    }
    Ok(())
}
