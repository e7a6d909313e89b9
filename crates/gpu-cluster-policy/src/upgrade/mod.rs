//! Every change to which driver a node runs. It is part of the plan of a policy or an NVIDIADriver. Each has its own slots,
//! runs one pass at a time and sees its own writes, so no two nodes can be given the same slot.
//!
//! [`machine`] decides. This module reads its input from the caches, and turns its decisions into a plan.

mod attention;
mod gpu_use;
mod input;
mod machine;
mod model;
mod observe;
mod placement;
mod progress;
mod settings;
#[cfg(test)]
mod simulation;
mod slots;
#[cfg(test)]
mod tests;
mod views;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};

use flotilla_core::{Context, Notice, Object, Problem};
use jiff::Timestamp;

use self::attention::BOOKKEEPING_PER_PLAN;
pub use self::input::Input;
use self::machine::Mode;
use self::model::{Decision, Node};
use self::placement::placement;
use self::progress::Tally;
pub use self::progress::measure_sums;
use self::settings::Settings;
use self::slots::Slots;
use self::workloads::Workloads;
use crate::driver::marks;
use crate::driver::record::{Failure, Step};
use crate::driver::{DriverKind, DriverNode, Templates};
use crate::plan::Plan;

pub struct Progress {
    /// Why a kind of driver is not ready, if the upgrade knows a reason.
    pub obstacles: BTreeMap<DriverKind, Problem>,
    /// The DaemonSets, by their assignment, that must go on making the driver that they make now.
    pub held: BTreeSet<String>,
}

pub fn plan(
    input: &Input<'_>,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Result<Progress, Problem> {
    let (is_enabled, now) = (input.is_enabled, context.now());
    let settings = Settings::new(input.upgrade_policy, input.field);
    let mode = match (&settings, input.layout(DriverKind::Gpu).templates) {
        _ if !is_enabled => Mode::Off,
        (Err(_), _) | (_, Templates::Unknown) => Mode::Halted,
        (Ok(_), Templates::Changing) => Mode::Waiting,
        (Ok(settings), Templates::Settled) => Mode::On(settings),
    };
    let mut workloads = Workloads::new(context, input, settings.as_ref().ok())?;
    let singled_out = attention::nodes(input, mode, context)?;
    let (managed, leaving): (Vec<_>, Vec<_>) =
        singled_out.iter().partition(|node| node.role.is_managed);
    let mut nodes: Vec<Node> = managed
        .iter()
        .map(|node| input.observe(node, &mut workloads))
        .collect();
    if input.was_paused {
        // Nothing was evicted during the pause, so each step gets its time anew.
        nodes.iter_mut().for_each(|node| node.record.since = None);
    }
    let mut slots = Slots::count(&nodes, mode.settings(), input.rolling.unwrap_or_default());
    let decisions = machine::decide(&nodes, mode, &mut slots, now);

    let mut held = held_for(&leaving, input, &mut workloads, now);
    let mut bookkeeping = 0;
    for ((driver_node, node), decision) in managed.iter().zip(&nodes).zip(&decisions) {
        let (old, new, object) = (&node.record, &decision.record, &driver_node.object);
        let is_urgent = old.holds_slot()
            || new.holds_slot()
            || marks::is_cordoned_or_fenced(object)
            || new.fence.is_some();
        let placement = placement(input, driver_node, decision);
        let is_bookkeeping = !is_urgent && (old != new || placement.is_some());
        bookkeeping += usize::from(is_bookkeeping);
        if is_urgent || (is_bookkeeping && bookkeeping <= BOOKKEEPING_PER_PLAN) {
            store(object, node, decision, placement, plan);
        }
        decision
            .evictions
            .iter()
            .filter_map(|name| workloads.by_name.get(name))
            .for_each(|pod| plan.evict(pod));
        let pod = driver_node.pod().filter(|_| decision.deletes_pod);
        pod.into_iter().for_each(|pod| plan.delete(&pod.object));
        decision
            .requeue_at
            .into_iter()
            .for_each(|time| plan.requeue_at(time));
        held.extend(
            driver_node
                .current
                .clone()
                .filter(|_| decision.holds_template),
        );
    }
    for (kind, pod) in &input.drivers.unplaced {
        if input.layout(*kind).templates == Templates::Settled {
            plan.delete(pod);
        }
    }

    let may_start = settings
        .as_ref()
        .is_ok_and(|settings| settings.max_unavailable(model::count(&nodes)) > 0);
    progress::forecast(&nodes, is_enabled, may_start).for_each(|forecast| plan.diff_note(forecast));
    let mut obstacles = BTreeMap::new();
    for kind in DriverKind::ALL {
        let tally = Tally::of(kind, &nodes, &decisions, is_enabled);
        if kind == DriverKind::Gpu && input.measures {
            tally.measure(is_enabled, slots.free(), plan);
        }
        obstacles.extend(
            tally
                .obstacle(is_enabled, now, plan)
                .map(|obstacle| (kind, obstacle)),
        );
    }
    obstacles.extend(
        settings
            .err()
            .filter(|_| is_enabled)
            .map(|problem| (DriverKind::Gpu, problem)),
    );
    Ok(Progress { obstacles, held })
}

/// The DaemonSets that must not change yet, for the sake of nodes that another plan is taking from them.
fn held_for(
    leaving: &[&DriverNode],
    input: &Input<'_>,
    workloads: &mut Workloads<'_, '_>,
    now: Timestamp,
) -> BTreeSet<String> {
    let mut holds = |node: &DriverNode, current: &String| {
        input.layout(node.kind).changing.contains_key(current) && {
            let seen = [input.observe(node, workloads)];
            let decisions = machine::decide(&seen, Mode::Waiting, &mut Slots::default(), now);
            decisions.iter().any(|decision| decision.holds_template)
        }
    };
    leaving
        .iter()
        .filter_map(|node| node.current.clone().filter(|current| holds(node, current)))
        .collect()
}

fn store(
    object: &Object,
    node: &Node,
    decision: &Decision,
    placement: Option<marks::Placement>,
    plan: &mut Plan,
) {
    let (old, new) = (&node.record, &decision.record);
    let patch = marks::write(new, placement.unwrap_or_default());
    if old.step() == new.step() {
        return plan.patch(object, &patch);
    }
    let mut message = format!(
        "from {} to {}",
        marks::name(old.step()),
        new.step.map_or("no upgrade", marks::name)
    );
    if let Some(Failure::Eviction(cause) | Failure::Driver(cause)) = &new.failure {
        message = format!("{message}: {cause}");
    }
    plan.patch_with_event(
        object,
        &patch,
        Notice {
            is_warning: new.step() == Step::Failed,
            reason: "GPUDriverUpgrade",
            message,
        },
    );
}
