//! The states of the three drivers. Unlike any other, each may have several DaemonSets, and Kubernetes never replaces or
//! removes their pods on our account: the upgrade does, node by node.

use std::collections::BTreeMap;
use std::rc::Rc;

use flotilla_core::{Class, Context, Object, Problem};
use serde_json::Value;

use crate::driver::{
    ASSIGNED, Cohort, DriverKind, DriverNode, Drivers, KERNEL, Layout, OWNER, Owners, Role, Target,
    assignment, marks,
};
use crate::facts;
use crate::plan::{Plan, Pods};
use crate::runtime::NvidiaRuntime;
use crate::stack::daemonset;
use crate::stack::fleet::listed_nodes;
use crate::stack::operands::driver;
use crate::stack::operands::sandbox::{vfio_manager, vgpu_manager};
use crate::stack::pools::{self, Pools, Wanted};
use crate::stack::probe_script;
use crate::stack::rollout::Rollout;
use crate::stack::setup::Setup;
use crate::stack::transition::Transition;
use crate::upgrade;
use crate::views::{self, DaemonSet, daemon_sets};

/// What a driver's state is to apply. Its other DaemonSets are already kept or deleted in the plan.
pub struct Outcome {
    pub manifests: Vec<Value>,
    pub rollout: Result<Rollout, Problem>,
    /// It is switched off, and some node still has it.
    pub is_leaving: bool,
}

pub type Outcomes = BTreeMap<DriverKind, Outcome>;

/// Under a policy that is not valid, no DaemonSet changes, no upgrade starts, and those under way end as soon as they can.
pub fn plan(
    setup: &Setup<'_>,
    cohorts: &[Rc<Cohort>],
    owners: &Owners,
    is_valid: bool,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Result<Outcomes, Problem> {
    let spec = setup.spec;
    let (drivers, nodes) = read(setup, cohorts, owners, context)?;

    let transitions = DriverKind::ALL.map(|kind| {
        let own: Vec<&DriverNode> = nodes.iter().filter(|node| node.kind == kind).collect();
        let wanted = if is_valid {
            wanted(kind, setup, &drivers, &own)?
        } else {
            None
        };
        Ok::<_, Problem>(
            wanted.map(|wanted| Transition::new(kind, wanted, &drivers, &own, context)),
        )
    });
    if let Some(listing) = transitions
        .iter()
        .filter_map(|it| it.as_ref().err())
        .find(|it| it.class == Class::Stale)
    {
        return Err(listing.clone());
    }
    let undecided = Layout::default();
    let input = upgrade::Input {
        upgrade_policy: &spec.driver.upgrade_policy,
        field: "spec.driver.upgradePolicy",
        is_enabled: spec.upgrades_drivers(),
        rolling: (spec.daemonsets.update_strategy != "OnDelete")
            .then_some(&spec.daemonsets.rolling_update.max_unavailable),
        runs: DriverKind::ALL.map(|kind| kind.is_enabled(spec)),
        is_valid,
        was_paused: setup.was_paused,
        has_workloads: true,
        validator: Some(facts::DEPLOY_VALIDATOR),
        measures: !spec.delegates_drivers(),
        namespace: setup.namespace,
        tolerations: views::of_manifest(&setup.tolerations()),
        runtime: NvidiaRuntime::of(spec, setup.release),
        drivers: &drivers,
        nodes: &nodes,
        layouts: transitions.each_ref().map(|it| {
            it.iter()
                .flatten()
                .next()
                .map_or(&undecided, |it| &it.layout)
        }),
    };
    let mut progress = upgrade::plan(&input, context, plan)?;
    let has_pods = |kind| drivers.sets(kind).next().is_some() || drivers.has_orphans(kind);
    if is_valid {
        if spec.has_driver() || has_pods(DriverKind::Gpu) {
            probe_script::keep(setup.namespace, context, plan)?;
        } else {
            probe_script::pass_on(context, plan)?;
        }
    }
    warn_of_unclaimed(&nodes, setup, plan);

    let outcome = |(kind, transition): (DriverKind, Result<Option<Transition<'_>>, Problem>)| {
        let upgrade = progress.obstacles.remove(&kind);
        let is_leaving = !kind.is_enabled(spec) && (upgrade.is_some() || has_pods(kind));
        let (manifests, rollout) = match transition {
            Ok(Some(transition)) => {
                let rollout = transition.rollout(upgrade, &drivers, context);
                (transition.carry_out(&progress.held, plan), Ok(rollout))
            }
            nothing_to_build => {
                drivers
                    .sets(kind)
                    .for_each(|set| Transition::leave(set, plan));
                (
                    Vec::new(),
                    nothing_to_build.map(|_| Rollout {
                        pods: None,
                        obstacle: upgrade,
                    }),
                )
            }
        };
        (
            kind,
            Outcome {
                manifests,
                rollout,
                is_leaving,
            },
        )
    };
    Ok(DriverKind::ALL
        .into_iter()
        .zip(transitions)
        .map(outcome)
        .collect())
}

/// The nodes that the policy manages, and those that an NVIDIADriver is taking from it.
fn read(
    setup: &Setup<'_>,
    cohorts: &[Rc<Cohort>],
    owners: &Owners,
    context: &Context<'_>,
) -> Result<(Drivers, Vec<DriverNode>), Problem> {
    let is_managed = |node: &Object| owners.manager(node, Some(setup.spec)).is_none();
    let has_left = |node: &Object| {
        (node.label(ASSIGNED)).is_some_and(|it| DriverKind::of_nvidia_drivers(it).is_some())
            && !is_managed(node)
    };
    let cohorts = Vec::from_iter(cohorts.iter().filter(|it| !has_left(it.object())));
    let drivers = Drivers::read(
        setup.daemon_sets,
        &cohorts,
        setup.release,
        setup.namespace,
        context,
    )?;
    let describe = |cohort: &Rc<Cohort>| {
        let node = cohort.object();
        let role = Role {
            kind: DriverKind::for_node(node, setup.spec),
            owner: (owners.claim(node).owner()).map(|owner| owner.name().to_owned()),
            is_managed: is_managed(node),
            moves_when_idle: false,
        };
        DriverNode::new(cohort, role, &drivers)
    };
    let nodes = cohorts
        .into_iter()
        .filter(|cohort| has_driver_marks(cohort.object()))
        .map(describe)
        .filter(DriverNode::concerns_us)
        .collect();
    Ok((drivers, nodes))
}

fn warn_of_unclaimed(nodes: &[DriverNode], setup: &Setup<'_>, plan: &mut Plan) {
    let is_unclaimed = |node: &&DriverNode| {
        node.role.is_managed
            && node.is_wanted
            && node.has_our_driver()
            && node.kind != DriverKind::Vfio
    };
    let unclaimed = nodes.iter().filter(is_unclaimed).map(|node| &node.cohort);
    if setup.spec.delegates_drivers()
        && let Some(names) = listed_nodes(unclaimed)
    {
        let message = format!(
            "no NVIDIADriver selects {names}; each keeps the policy's driver pod, but gets no other if that is lost"
        );
        plan.warn("NoNvidiaDriver", message);
    }
}

/// The target of a node while the policy does not run its kind of driver.
fn target_while_off(node: &DriverNode, setup: &Setup<'_>, drivers: &Drivers) -> Target {
    let has_pod = node.has_staying_pod();
    let stays = if node.is_foreign {
        // An NVIDIADriver retires its DaemonSets when it is deleted.
        let set = node.current.as_deref().and_then(|it| drivers.set(it));
        set.map_or(has_pod, |set| !set.is_retired())
    } else {
        // The NVIDIADriver for this node may be yet to come.
        has_pod && setup.spec.delegates_drivers() && node.kind != DriverKind::Vfio
    };
    if stays || !node.role.is_managed {
        Target::Untouched
    } else {
        Target::Nowhere
    }
}

fn has_driver_marks(node: &Object) -> bool {
    let has_label = |key| node.label(key).is_some();
    DriverKind::ALL
        .iter()
        .any(|kind| has_label(kind.deploy_label()))
        || has_label(marks::STATE)
        || has_label(ASSIGNED)
        || has_label(OWNER)
        || marks::is_cordoned_or_fenced(node)
}

/// The name of a driver's DaemonSet depends on the fleet's history. After a restore we could not derive it, and would
/// start a second driver beside it. Reading each orphan as a child makes the engine adopt it.
pub fn adopt_orphans(context: &Context<'_>) -> Result<(), Problem> {
    let source = daemon_sets().metadata();
    let listed = context.list(&source)?;
    let drivers = listed
        .iter()
        .filter(|it| DriverKind::of_policys(it.name()).is_some());
    let mut orphans = drivers.filter(|it| !it.meta.is_owned_by(context.resource()));
    orphans.try_for_each(|orphan| context.child(&source, orphan.name()).map(drop))
}

/// `None` while there is nothing to build from.
fn wanted(
    kind: DriverKind,
    setup: &Setup<'_>,
    drivers: &Drivers,
    nodes: &[&DriverNode],
) -> Result<Option<Wanted>, Problem> {
    let mut wanted = Wanted {
        tolerations: views::of_manifest(&setup.tolerations()),
        ..Wanted::default()
    };
    if !kind.is_enabled(setup.spec) {
        wanted.targets.extend(nodes.iter().map(|node| {
            (
                node.name().to_owned(),
                target_while_off(node, setup, drivers),
            )
        }));
        return Ok(Some(wanted));
    }
    // The first DaemonSet would start a driver on a node that is about to lose a stale label.
    let is_stale =
        |node: &&DriverNode| kind.is_on(&node.object) && facts::is_losing_gpu(&node.object);
    if setup.fleet.nodes.is_empty()
        || (drivers.sets(kind).next().is_none() && nodes.iter().any(is_stale))
    {
        return Ok(None);
    }
    let live = |name: &str| drivers.set(&assignment(name)).map(|set| &set.object);
    let mut serve = |manifest: Value, name: &str, members: &[&str]| {
        wanted.targets.extend(
            members
                .iter()
                .map(|node| ((*node).to_owned(), Target::DaemonSet(assignment(name)))),
        );
        wanted.manifests.push(manifest);
    };
    if kind == DriverKind::Vfio {
        let manifest = daemonset::manifest(
            kind.name(),
            setup,
            live(kind.name()),
            vfio_manager::daemon_set,
        )?;
        serve(
            manifest,
            kind.name(),
            &nodes.iter().map(|node| node.name()).collect::<Vec<_>>(),
        );
        return Ok(Some(wanted));
    }

    let Pools {
        pools,
        is_divided,
        unlabelled,
    } = pools::divide(kind, setup, drivers, nodes)?;
    let build = if kind == DriverKind::Gpu {
        driver::daemon_set
    } else {
        vgpu_manager::daemon_set
    };
    let mut first_error = None;
    for pool in &pools {
        match daemonset::manifest(&pool.name, setup, live(&pool.name), |setup| {
            build(setup, pool)
        }) {
            Ok(mut manifest) => {
                manifest["metadata"]["annotations"][KERNEL] = pool.kernel.clone().into();
                serve(manifest, &pool.name, &pool.nodes);
            }
            // The other pools go on, as their DaemonSets must be narrowed or they would select this pool's nodes.
            Err(problem) if live(&pool.name).is_none() && problem.class != Class::Stale => {
                first_error = first_error.or(Some(problem));
            }
            Err(problem) => return Err(problem),
        }
    }
    if let Some(problem) = first_error.take_if(|_| wanted.manifests.is_empty()) {
        return Err(problem);
    }
    Ok(Some(Wanted {
        is_divided,
        fault: first_error.or_else(|| pools::lack_of_labels(&unlabelled)),
        ..wanted
    }))
}

/// The pods that run while a state is broken.
pub fn running_pods(kind: DriverKind, daemon_sets: &[DaemonSet]) -> Option<Pods> {
    let own = daemon_sets
        .iter()
        .filter(|it| DriverKind::of_daemon_set(it.name()) == Some(kind));
    own.map(Pods::of).reduce(std::ops::Add::add)
}
