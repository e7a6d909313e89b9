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
use std::time::Duration;

use flotilla_core::status::Outcome;
use flotilla_core::{
    Availability, Class, Context, Declaration, Health, Key, Plan, Planner, Problem, Watch, kind,
};
use serde_json::{Value, json};

use self::fleet::Fleet;
use self::keeping::Kept;
use self::operands::sandbox::vgpu_device_manager;
use self::setup::Setup;
use self::states::STATES;
use self::status::Verdict;
use self::status::metrics::Passes;
use self::status::{causes, metrics};
use crate::api::{CLUSTER_POLICY, ClusterPolicy, active_policy};
use crate::release::{Detection, Release};
use crate::support;
use crate::{driver, facts};

pub struct PolicyPlanner {
    namespace: String,
    /// The variables that name an image for a section that gives none.
    default_images: BTreeMap<String, String>,
    passes: Passes,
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
            passes: Passes::new()?,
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
        let children = plain.map(Watch::metadata).into_iter().chain([
            Watch::fields(kind::CLUSTER_ROLE_BINDING, &["subjects"]),
            Watch::fields(
                kind::DAEMON_SET,
                &["spec.template", "spec.updateStrategy.type", "status"],
            ),
        ]);
        let inputs = [facts::watch()]
            .into_iter()
            .chain(support::watches())
            .chain(driver::watches(&self.namespace));
        let declaration = Declaration::for_resource(CLUSTER_POLICY)
            .reports_progress_every(Duration::from_secs(5))
            .consults(kind::CONFIG_MAP)
            .consults(kind::SECRET)
            .metrics(self.passes.registry());
        let declaration = children
            .map(|watch| watch.only_in(&self.namespace))
            .fold(declaration, Declaration::owns);
        inputs.fold(declaration, Declaration::watches)
    }

    fn plan(
        &self,
        ClusterPolicy { spec, .. }: &ClusterPolicy,
        context: &Context<'_>,
    ) -> Result<Plan, Problem> {
        if let Some(active) =
            active_policy(context)?.filter(|active| active.uid != context.resource().uid)
        {
            let message = format!(
                "only the oldest ClusterPolicy is acted on, which is {}",
                active.name()
            );
            return Ok(Plan::new(Problem::waiting(status::IGNORED, message)));
        }
        // Of a cluster that we do not support, only the nodes that we cordoned ourselves are our business.
        let supported = support::check(spec, &self.default_images, context);
        if supported.is_err()
            && !context
                .list(kind::NODE)?
                .iter()
                .any(|node| driver::marks::is_left_in_turn(node))
        {
            supported.clone()?;
        }
        drivers::adopt_orphans(context)?;
        check_namespace(&self.namespace, context)?;
        let fleet = Fleet::survey(
            &context.list(kind::NODE)?,
            spec,
            &context.children(kind::DAEMON_SET)?,
        );
        let detection = Detection::of(context.resource(), spec, &self.default_images);
        let setup = Setup {
            spec,
            release: detection.release,
            namespace: &self.namespace,
            default_images: &self.default_images,
            fleet: &fleet,
            cluster: context,
            // If we cannot tell, the monitors are planned, and the engine says why they cannot be made.
            has_prometheus: context
                .optional(|| context.children(kind::SERVICE_MONITOR))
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
        let mut drivers = drivers::plan(&setup, checked.is_ok(), context, &mut plan)?;
        if let Err(problem) = checked {
            plan.keep_all();
            plan.health = problem.into();
            return Ok(plan);
        }

        if vgpu_device_manager::lacks_types(&setup) {
            plan.warn("VgpuTypesMissing", "a node is to have vGPUs, and no vGPU type is defined: set spec.vgpuDeviceManager.config.name to a ConfigMap that has them");
        }
        let namespace = if spec.psa.enabled {
            allow_privileged_pods(&setup, &mut plan)
        } else {
            Ok(())
        };
        let mut verdicts = STATES.map(|state| Verdict {
            name: state.name,
            rollout: state.plan(&setup, &mut drivers, context, &mut plan),
        });
        causes::explain(&mut verdicts, context)?;
        let kept = Kept::of(&plan, context)?;
        // On a cluster that has nothing of an older release, `diff` has no reason to speak of one.
        if self.is_offline || detection.release < Release::NEWEST || !kept.daemon_sets.is_empty() {
            plan.note(detection.to_string());
        }
        kept.report(context, &mut plan)?;
        plan.health = namespace.map_or_else(Health::from, |()| status::health(&fleet, &verdicts));
        if let Some(problem) = fleet.left_out() {
            plan.warn(problem.reason, &problem.message);
            if plan.health.problem().is_none() {
                plan.health = problem.into();
            }
        }
        plan.set_status(
            status::STATES,
            verdicts.iter().map(Verdict::entry).collect::<Value>(),
        );
        Ok(plan)
    }

    fn status(&self, outcome: &Outcome<'_>) -> Value {
        status::status(outcome, &self.namespace)
    }

    fn record(&self, policy: &Key, health: Option<&Health>) {
        self.passes.record(policy, health);
    }
}

/// We see only our own namespace, so started in another we would load a second driver, and take the first one's rights.
/// The bindings, which have no namespace, tell where the operands are.
fn check_namespace(ours: &str, context: &Context<'_>) -> Result<(), Problem> {
    let bindings = context.children(kind::CLUSTER_ROLE_BINDING)?;
    let namespaces: Vec<Value> = bindings
        .iter()
        .map(|binding| binding.body()["subjects"][0]["namespace"].clone())
        .collect();
    match namespaces.first().and_then(Value::as_str) {
        Some(theirs)
            if theirs != ours && namespaces.iter().all(|namespace| namespace == theirs) =>
        {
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

fn allow_privileged_pods(setup: &Setup<'_>, plan: &mut Plan) -> Result<(), Problem> {
    let modes = ["enforce", "audit", "warn"].iter();
    let labels: Value = modes
        .map(|mode| (format!("pod-security.kubernetes.io/{mode}"), "privileged"))
        .collect();
    if let Some(namespace) = setup
        .cluster
        .find(Watch::metadata(kind::NAMESPACE), setup.namespace)?
    {
        plan.patch(&namespace, &json!({"metadata": {"labels": labels}}));
    }
    Ok(())
}
