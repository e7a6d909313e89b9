//! From an NVIDIADriver to the DaemonSets of its pools, and through the upgrade to its nodes.

mod daemon_set;
mod digest;
mod nodes;
mod pod;
mod pools;
mod setup;
mod status;
#[cfg(test)]
pub mod tests;

use std::collections::{BTreeMap, BTreeSet};

use flotilla_core::status::Outcome;
use flotilla_core::{Child, Class, Context, Declaration, Planner, Problem, kind};
use serde::Serialize;
use serde_json::{Value, json};

use self::nodes::Nodes;
use self::setup::{STATE, Setup, Surroundings};
use crate::api::{NVIDIA_DRIVER, NvidiaDriver, was_paused};
use crate::driver::{self, DriverKind, DriverNode, Labelling, Layout, Templates};
use crate::plan::{Plan, PlannedStatus};
use crate::stack::keeping::Kept;
use crate::stack::lookup::Lookup;
use crate::stack::manifest::{COMPONENT, STATE_LABEL};
use crate::stack::pools::Wanted;
use crate::stack::rollout::Rollout;
use crate::stack::status::{StateReport, causes};
use crate::stack::transition::Transition;
use crate::stack::{children, probe_script};
use crate::views::{self, daemon_sets};
use crate::{support, upgrade};

/// Holds a deleted NVIDIADriver, and so its DaemonSets, until each of its nodes has been emptied.
pub const FINALIZER: &str = "flotilla.dev/driver-removal";

pub struct DriverPlanner {
    pub namespace: String,
    /// The variables that name an image for a section that gives none.
    pub default_images: BTreeMap<String, String>,
}

impl Planner for DriverPlanner {
    type Resource = NvidiaDriver;
    type Status = PlannedStatus;

    fn declare(&self) -> Declaration {
        let declaration = Declaration::for_resource(NVIDIA_DRIVER)
            .optional()
            .holds_finalizers();
        children::declare(declaration, &[], &self.namespace)
            .watches(driver::pods(&self.namespace))
            .watches(driver::revisions(&self.namespace))
    }

    fn plan(&self, driver: &NvidiaDriver, context: &Context<'_>) -> Result<Plan, Problem> {
        let resource = context.resource();
        if resource.is_orphaning() {
            let mut plan = Plan::unchanged(Problem::progressing("it is being deleted"));
            plan.finalizer(FINALIZER, false);
            return Ok(plan);
        }
        support::check_platform(context)?;
        adopt_orphans(context)?;
        children::check_namespace(&self.namespace, context)?;
        let surroundings = Surroundings::read(&self.default_images, context)?;
        let own_sets = context.children(&daemon_sets())?;
        causes::watch_large(&own_sets, context);
        let setup = Setup {
            resource,
            spec: &driver.spec,
            kind: DriverKind::of_driver_type(&driver.spec.driver_type),
            surroundings: &surroundings,
            lookup: Lookup {
                namespace: &self.namespace,
                default_images: &self.default_images,
                cluster: context,
            },
            was_paused: driver.status.iter().any(|it| was_paused(&it.conditions)),
        };
        let nodes = Nodes::read(&setup, &own_sets, context)?;

        let mut plan = Plan::default();
        let rollout = plan_children(&setup, &nodes, context, &mut plan)?;
        let mut reports = [StateReport {
            name: STATE,
            rollout: Some(rollout),
        }];
        causes::explain(&mut reports, &own_sets, context);
        let kept = Kept::of(&plan, &own_sets, context)?;
        kept.report(&own_sets, context, &mut plan)?;
        status::warn_of_unused_fields(setup.spec, &kept, &mut plan);
        status::warn_of_unselected_nodes(&setup, &nodes, &mut plan);
        if surroundings.validator.is_none() && nodes.all.is_empty() {
            plan.note("it gets no nodes without a ClusterPolicy or a GPUCluster".to_owned());
        }
        plan.health = status::health(&setup, &nodes, reports[0].obstacle());
        plan.status.states = surroundings.delegates().then(|| vec![reports[0].entry()]);

        let has_driver = !own_sets.is_empty() || !plan.manifests(kind::DAEMON_SET).is_empty();
        if has_driver {
            probe_script::keep(&self.namespace, context, &mut plan)?;
        }
        let is_passing_on = !has_driver && probe_script::pass_on(context, &mut plan)?;
        let is_busy = resource.deleting && (is_passing_on || nodes.awaits_release(&setup));
        plan.finalizer(FINALIZER, has_driver || is_busy);
        Ok(plan)
    }

    fn status(&self, planned: PlannedStatus, outcome: &Outcome<'_>) -> impl Serialize {
        status::status(planned, outcome)
    }
}

/// A DaemonSet's name has the UID of its NVIDIADriver, which a restore changes. Reading each orphan that was made for a
/// driver of this name makes the engine adopt it, so that no second driver starts beside it.
fn adopt_orphans(context: &Context<'_>) -> Result<(), Problem> {
    let resource = context.resource();
    for listed in context.list(&daemon_sets().metadata())? {
        let is_free = (listed.meta.controller()).is_none_or(|(_, owner)| owner == resource.name());
        if !is_free
            || listed.meta.is_owned_by(resource)
            || DriverKind::of_nvidia_drivers(listed.name()).is_none()
        {
            continue;
        }
        let found = context.get(&daemon_sets(), listed.namespace(), listed.name())?;
        let set = found.and_then(|it| driver::DriverSet::new(&it, resource));
        if set.is_some_and(|set| set.owner() == Some(resource.name())) {
            context.child(&daemon_sets().metadata(), listed.name())?;
        }
    }
    Ok(())
}

fn plan_children(
    setup: &Setup<'_>,
    nodes: &Nodes,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Result<Rollout, Problem> {
    let (kind, drivers) = (setup.kind, &nodes.drivers);
    let of_kind: Vec<&DriverNode> = nodes.all.iter().filter(|it| it.kind == kind).collect();
    let transition = match wanted(setup, nodes) {
        Err(listing) if listing.class == Class::Stale => return Err(listing),
        wanted => {
            wanted.map(|wanted| Some(Transition::new(kind, wanted?, drivers, &of_kind, context)))
        }
    };
    let undecided = Layout {
        labelling: Labelling::Set,
        ..Layout::default()
    };
    let layout = (transition.iter().flatten().next()).map_or(&undecided, |it| &it.layout);
    let of_others = Layout {
        templates: Templates::Settled,
        targets: nodes.targets_without_pool(setup, |node| node.kind != kind),
        labelling: Labelling::Set,
        ..Layout::default()
    };
    let surroundings = setup.surroundings;
    let input = upgrade::Input {
        upgrade_policy: &setup.spec.upgrade_policy,
        field: "spec.upgradePolicy",
        is_enabled: setup.upgrades(),
        rolling: None,
        runs: DriverKind::ALL.map(|it| it == kind),
        is_valid: true,
        was_paused: setup.was_paused,
        has_workloads: surroundings.policy.is_some(),
        validator: surroundings.validator,
        measures: false,
        namespace: setup.namespace,
        tolerations: views::of_manifest(&setup.tolerations()),
        runtime: surroundings.runtime(),
        drivers,
        nodes: &nodes.all,
        layouts: DriverKind::ALL.map(|it| if it == kind { layout } else { &of_others }),
    };
    let mut progress = upgrade::plan(&input, context, plan)?;
    let upgrade = (progress.obstacles.remove(&kind)).or(progress.obstacles.into_values().next());

    match transition {
        Ok(Some(transition)) => {
            let rollout = transition.rollout(upgrade, drivers, context);
            let manifests = transition.carry_out(&progress.held, plan);
            apply(manifests, setup, nodes, context, plan)?;
            Ok(rollout)
        }
        nothing_to_build => {
            drivers
                .sets(kind)
                .for_each(|set| Transition::leave(set, plan));
            plan.keep_all();
            Ok(Rollout {
                pods: None,
                obstacle: nothing_to_build.err().or(upgrade),
            })
        }
    }
}

/// `None` leaves its DaemonSets as they are.
fn wanted(setup: &Setup<'_>, nodes: &Nodes) -> Result<Option<Wanted>, Problem> {
    let mut wanted = Wanted {
        targets: nodes.targets_without_pool(setup, |node| node.kind == setup.kind),
        is_divided: true,
        tolerations: views::of_manifest(&setup.tolerations()),
        ..Wanted::default()
    };
    if setup.resource.deleting {
        return Ok(Some(wanted));
    }
    if !setup.surroundings.delegates() {
        // Its nodes go on getting their pods until the policy has a driver for them.
        let mut sets = nodes.drivers.all_sets(setup.kind);
        let is_replaced = sets.any(|set| set.owner().is_none() && !set.is_retired());
        let has_none = nodes.drivers.sets(setup.kind).next().is_none();
        return Ok((is_replaced || has_none).then_some(wanted));
    }
    setup.check()?;
    pools::add_to(&mut wanted, setup, nodes)?;
    Ok(Some(wanted))
}

/// Adds the DaemonSets, and what their pods need. A DaemonSet that is only kept needs that too.
fn apply(
    manifests: Vec<Value>,
    setup: &Setup<'_>,
    nodes: &Nodes,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Result<(), Problem> {
    let live: Vec<_> = nodes.drivers.sets(setup.kind).collect();
    let tags: BTreeSet<&str> = (manifests.iter())
        .filter_map(|it| it["metadata"]["labels"][daemon_set::OS_LABEL].as_str())
        .chain(
            live.iter()
                .filter_map(|set| set.object.label(daemon_set::OS_LABEL)),
        )
        .collect();
    let mut objects: Vec<Child> = (tags.into_iter())
        .flat_map(|tag| daemon_set::account(setup, tag))
        .collect();
    if let Some(first) = live.first().filter(|_| setup.kind == DriverKind::Gpu)
        && probe_script::is_ours_to_write(setup.namespace, context)?
    {
        let labels = json!({"app": first.name(), COMPONENT: "nvidia-driver", STATE_LABEL: STATE});
        // Another resource may have made it, and have yet to take it over.
        objects.push(probe_script::config_map(labels).unless_taken());
    }
    let daemon_sets = manifests
        .into_iter()
        .map(|it| Child::new(kind::DAEMON_SET, it).stage(2));
    for child in objects.into_iter().chain(daemon_sets) {
        plan.apply(child.in_namespace(setup.namespace).part(STATE));
    }
    Ok(())
}
