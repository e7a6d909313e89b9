//! From the GPUCluster to the DRA driver, its validator, DCGM and the exporter.

mod access;
mod deletion;
mod kinds;
mod monitoring;
mod plugin;
mod setup;
mod status;
#[cfg(test)]
mod tests;
mod validator;

use std::collections::BTreeMap;

use flotilla_core::status::Outcome;
use flotilla_core::{
    Availability, Child, Class, Context, Declaration, Planner, Problem, Source, kind,
};
use serde::Serialize;
use serde_json::json;

use self::kinds::{ADMISSION_BINDING, ADMISSION_POLICY, CLAIM_TEMPLATE, DEVICE_CLASS, deployments};
use self::setup::Setup;
use crate::api::{CLAIMS_FINALIZER, GPU_CLUSTER, GpuCluster};
use crate::authority::Authority;
use crate::driver::{Cohort, Owners};
use crate::plan::{Plan, PlannedStatus};
use crate::stack::keeping::Kept;
use crate::stack::lookup::Lookup;
use crate::stack::rollout::{self, Rollout};
use crate::stack::status::{StateReport, causes};
use crate::stack::{children, cluster, limits};
use crate::views::daemon_sets;
use crate::{facts, support, upgrade};

/// One operand with all its objects. Each fails or succeeds by itself.
struct State {
    name: &'static str,
    is_enabled: fn(&Setup<'_>) -> bool,
    daemon_set: &'static str,
    objects: fn(&Setup<'_>) -> Result<Vec<Child>, Problem>,
}

const STATES: [State; 4] = [
    State {
        name: plugin::STATE,
        is_enabled: |_| true,
        daemon_set: plugin::NAME,
        objects: plugin::objects,
    },
    State {
        name: monitoring::DCGM_STATE,
        is_enabled: |setup| setup.has_dcgm(),
        daemon_set: monitoring::DCGM,
        objects: monitoring::dcgm,
    },
    State {
        name: monitoring::EXPORTER_STATE,
        is_enabled: |setup| setup.exporter().is_some(),
        daemon_set: monitoring::EXPORTER,
        objects: monitoring::exporter,
    },
    State {
        name: validator::STATE,
        is_enabled: |_| true,
        daemon_set: validator::NAME,
        objects: validator::objects,
    },
];

pub struct ClusterPlanner {
    pub namespace: String,
    /// The variables that name an image for a section that gives none.
    pub default_images: BTreeMap<String, String>,
    /// It plans for `render`, with no cluster.
    pub is_offline: bool,
}

impl Planner for ClusterPlanner {
    type Resource = GpuCluster;
    type Status = PlannedStatus;

    fn declare(&self) -> Declaration {
        let namespace = &self.namespace;
        let declaration = Declaration::for_resource(GPU_CLUSTER)
            .optional()
            .holds_finalizers();
        // A cluster that has only a policy needs neither these kinds nor the rights to them.
        let declaration = [
            DEVICE_CLASS,
            CLAIM_TEMPLATE,
            ADMISSION_POLICY,
            ADMISSION_BINDING,
        ]
        .into_iter()
        .map(|kind| <Source>::children(kind).only_in(namespace).optional())
        .fold(declaration, Declaration::owns);
        children::declare(
            declaration,
            &[kind::SERVICE, kind::SERVICE_MONITOR],
            namespace,
        )
        .owns(deployments().only_in(namespace))
    }

    fn plan(&self, cluster: &GpuCluster, context: &Context<'_>) -> Result<Plan, Problem> {
        let resource = context.resource();
        if resource.deleting {
            return deletion::plan(context);
        }
        if let Authority::Policy(older) | Authority::Cluster(older) = Authority::read(context)?
            && older.uid != resource.uid
        {
            let message = format!(
                "the {} {} is older, and only one of the two is acted on",
                older.kind,
                older.name()
            );
            return Ok(Plan::unchanged(Problem::waiting(status::IGNORED, message)));
        }
        support::check_platform(context)?;
        limits::check(resource)?;
        children::check_namespace(&self.namespace, context)?;
        let daemon_sets = context.children(&daemon_sets())?;
        causes::watch_large(&daemon_sets, context);
        let setup = Setup {
            spec: &cluster.spec,
            lookup: Lookup {
                namespace: &self.namespace,
                default_images: &self.default_images,
                cluster: context,
            },
            daemon_sets: &daemon_sets,
            has_prometheus: children::has_prometheus(context),
        };

        let mut plan = Plan::default();
        plan.finalizer(CLAIMS_FINALIZER, true);
        // Without this label, the API server refuses a claim with administrative access.
        let labels = json!({"resource.kubernetes.io/admin-access": "true"});
        children::label_namespace(&self.namespace, labels, context, &mut plan)?;
        let mut reports = STATES.map(|state| StateReport {
            name: state.name,
            rollout: state.plan(&setup, context, &mut plan),
        });
        let mut obstacles = reports.iter().filter_map(StateReport::obstacle);
        if let Some(listing) = obstacles.find(|it| it.class == Class::Stale) {
            return Err(listing.clone());
        }
        causes::explain(&mut reports, &daemon_sets, context);
        Kept::of(&plan, &daemon_sets, context)?.report(&daemon_sets, context, &mut plan)?;
        if setup.spec.dra_driver.compute_domains().is_some() && !self.is_offline {
            warn_of_missing_crds(context, &mut plan);
        }
        if setup.spec.dcgm_exporter.is_none() {
            plan.note("there is no exporter, as spec.dcgmExporter is absent".to_owned());
        }

        let owners = Owners::read(context)?.unwrap_or_default();
        let cohorts = Cohort::without_pods(&owners, context)?;
        upgrade::measure_sums(&cohorts, &owners, None, &mut plan);
        let awaits_labels = (cohorts.iter().map(|cohort| cohort.object()))
            .any(|node| facts::has_gpu_hardware(node) && !facts::is_gpu_node(node));
        plan.health = status::health(&reports, awaits_labels);
        plan.status.states = Some(reports.iter().map(StateReport::entry).collect());
        Ok(plan)
    }

    fn status(&self, planned: PlannedStatus, outcome: &Outcome<'_>) -> impl Serialize {
        status::status(planned, outcome, &self.namespace)
    }
}

impl State {
    /// Adds its objects to the plan or, if it is broken, keeps those that it has. `None` if it is disabled.
    fn plan(&self, setup: &Setup<'_>, context: &Context<'_>, plan: &mut Plan) -> Option<Rollout> {
        if !(self.is_enabled)(setup) {
            return None;
        }
        let mut rollout = rollout::of(setup.live(self.daemon_set), context);
        match check_dra(context).and_then(|()| (self.objects)(setup)) {
            Ok(objects) => (objects.into_iter())
                .for_each(|child| plan.apply(child.in_namespace(setup.namespace).part(self.name))),
            Err(problem) => {
                plan.keep_part(self.name);
                rollout.obstacle = Some(problem);
            }
        }
        if self.name == plugin::STATE && setup.spec.dra_driver.compute_domains().is_some() {
            rollout.obstacle = rollout
                .obstacle
                .or_else(|| kinds::check_deployment(plugin::CONTROLLER, context).err());
        }
        Some(rollout)
    }
}

fn check_dra(context: &Context<'_>) -> Result<(), Problem> {
    let classes = context.optional(|| context.children(&<Source>::children(DEVICE_CLASS)));
    if classes.availability != Availability::Missing {
        return Ok(());
    }
    Err(Problem::waiting(
        flotilla_core::reason::KIND_MISSING,
        "the cluster serves none of resource.k8s.io/v1, v1beta2 and v1beta1; turn Dynamic Resource Allocation on",
    ))
}

/// Only the operands use these kinds, so their absence is no reason to hold anything back.
fn warn_of_missing_crds(context: &Context<'_>, plan: &mut Plan) {
    let is_missing = |name: &&str| {
        let source = <Source>::new(kind::CRD).keys_starting(&[]).optional();
        let found = context.optional(|| cluster::watch_one(context, source, name));
        found.availability == Availability::Current && found.value.is_none()
    };
    let needed = [
        "computedomains.resource.nvidia.com",
        "computedomaincliques.resource.nvidia.com",
    ];
    let missing: Vec<&str> = needed.into_iter().filter(is_missing).collect();
    if !missing.is_empty() {
        let message = format!(
            "compute domains need these CRDs of NVIDIA's DRA driver: {}; install them, or set \
             spec.draDriver.computeDomains.enabled to false",
            missing.join(", ")
        );
        plan.warn("CrdsMissing", message);
    }
}
