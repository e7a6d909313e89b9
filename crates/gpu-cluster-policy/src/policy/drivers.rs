//! The states of the three drivers. Unlike any other, each may have several DaemonSets, and Kubernetes never replaces or
//! removes their pods on our account: the upgrade does, node by node.

use std::collections::BTreeMap;

use flotilla_core::{Class, Context, Object, Problem};
use serde_json::Value;

use super::daemonset;
use super::operands::driver;
use super::operands::sandbox::{vfio_manager, vgpu_manager};
use super::pools::{self, Pools, Wanted};
use super::rollout::{self, Rollout};
use super::setup::Setup;
use super::transition::Transition;
use crate::driver::{
    ASSIGNED, DriverKind, DriverNode, DriverSet, Drivers, KERNEL, Layout, Target, assignment, marks,
};
use crate::facts;
use crate::plan::{Plan, Pods};
use crate::upgrade::{self, NvidiaRuntime};
use crate::views::{self, DaemonSet, Node, daemon_sets};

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
    nodes: &[Node],
    is_valid: bool,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Result<Outcomes, Problem> {
    let mut sets: Vec<DriverSet> = setup
        .daemon_sets
        .iter()
        .filter_map(DriverSet::new)
        .collect();
    if !setup.release.restart_keeps_driver() {
        // A template that an earlier release of ours made has a digest, which these images ignore.
        sets.iter_mut().for_each(|set| set.digest = None);
    }
    let drivers = Drivers::read(sets, nodes, setup.namespace, context)?;
    let nodes = nodes.iter().filter(|node| has_driver_marks(&node.meta));
    let nodes: Vec<DriverNode> = nodes
        .map(|node| DriverNode::new(node, setup.spec, &drivers))
        .collect();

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
        spec: setup.spec,
        is_valid,
        was_paused: setup.was_paused,
        namespace: setup.namespace,
        tolerations: views::of_manifest(&setup.tolerations()),
        runtime: NvidiaRuntime {
            class: setup.runtime_class(),
            is_default: setup.has_default_runtime(),
        },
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

    let outcome = |(kind, transition): (DriverKind, Result<Option<Transition<'_>>, Problem>)| {
        let upgrade = progress.obstacles.remove(&kind);
        let is_leaving = !kind.is_enabled(setup.spec)
            && (upgrade.is_some() || drivers.sets(kind).next().is_some());
        let (manifests, rollout) = match transition {
            Ok(Some(transition)) => {
                let rollout = rollout_of(&transition, upgrade, &drivers, context);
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

fn has_driver_marks(node: &Object) -> bool {
    let has_label = |key| node.label(key).is_some();
    DriverKind::ALL
        .iter()
        .any(|kind| has_label(kind.deploy_label()))
        || has_label(marks::STATE)
        || has_label(ASSIGNED)
        || marks::is_cordoned_or_fenced(node)
}

/// The name of a driver's DaemonSet depends on the fleet's history. After a restore we could not derive it, and would
/// start a second driver beside it. Reading each orphan as a child makes the engine adopt it.
pub fn adopt_orphans(context: &Context<'_>) -> Result<(), Problem> {
    let source = daemon_sets().metadata();
    let listed = context.list(&source)?;
    let drivers = listed
        .iter()
        .filter(|it| DriverKind::of_daemon_set(it.name()).is_some());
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
        wanted.targets.extend(
            nodes
                .iter()
                .map(|node| (node.name().to_owned(), Target::Nowhere)),
        );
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

fn rollout_of(
    transition: &Transition<'_>,
    upgrade: Option<Problem>,
    drivers: &Drivers,
    context: &Context<'_>,
) -> Rollout {
    let (mut pods, mut is_complete) = (Pods::default(), transition.is_settled());
    for set in transition.wanted_sets() {
        let counted = Pods::of(&set.object);
        is_complete &= counted.ready >= counted.desired;
        pods = pods
            + Pods {
                updated: drivers.current_pods(set),
                ..counted
            };
    }
    // A DaemonSet's status is current for its spec, and may yet lack a node that has only just been labelled.
    is_complete &= pods.desired >= transition.assigned;
    let refusal = transition
        .wanted_sets()
        .find_map(|set| rollout::check_admission(&set.object, context).err());
    let obstacle = refusal
        .or(transition.fault.clone())
        .or(upgrade)
        .or_else(|| transition.awaited());
    Rollout {
        pods: Some(pods),
        obstacle: obstacle.or_else(|| (!is_complete).then(|| pods.shortfall())),
    }
}

/// The pods that run while a state is broken.
pub fn running_pods(kind: DriverKind, daemon_sets: &[DaemonSet]) -> Option<Pods> {
    let own = daemon_sets
        .iter()
        .filter(|it| DriverKind::of_daemon_set(it.name()) == Some(kind));
    own.map(Pods::of).reduce(std::ops::Add::add)
}
