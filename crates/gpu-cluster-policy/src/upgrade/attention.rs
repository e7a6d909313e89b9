//! Which nodes of a cohort the upgrade decides for one by one.

use flotilla_core::{Context, Problem};

use super::Input;
use super::machine::{self, Mode};
use super::placement::placement;
use super::slots::Slots;
use crate::driver::{DriverNode, marks};

/// Limits the node writes that only record state, so that labelling a large fleet never delays an urgent write.
pub const BOOKKEEPING_PER_PLAN: usize = 20;

/// The nodes to decide for, ordered by name. Some also stand for others of their cohort.
pub fn nodes(
    input: &Input<'_>,
    mode: Mode<'_>,
    context: &Context<'_>,
) -> Result<Vec<DriverNode>, Problem> {
    let managed = input.nodes.iter().filter(|cohort| cohort.role.is_managed);
    let managed = Vec::from_iter(managed.map(|cohort| input.observe_without_workloads(cohort)));
    let slots = Slots::count(&managed, mode.settings(), input.rolling.unwrap_or_default());
    let mut nodes = Vec::new();
    for cohort in input.nodes {
        match how_many(cohort, input, mode, &slots, context) {
            1 => nodes.push(cohort.clone()),
            limit => nodes.extend(cohort.split(limit, input.drivers, context)?),
        }
    }
    nodes.sort_by(|one, other| one.name().cmp(other.name()));
    Ok(nodes)
}

fn how_many(
    cohort: &DriverNode,
    input: &Input<'_>,
    mode: Mode<'_>,
    slots: &Slots,
    context: &Context<'_>,
) -> usize {
    if cohort.count == 1 {
        return 1;
    }
    let node = input.observe_without_workloads(cohort);
    // Workloads differ within a cohort, so no node that depends on its own may stand for another.
    if !cohort.role.is_managed {
        let may_hold = node.next.changes_by.is_some() && node.needs_workloads();
        return if may_hold { cohort.count } else { 1 };
    }
    if node.needs_workloads()
        || node.record.holds_slot()
        || marks::is_cordoned_or_fenced(&cohort.object)
    {
        return cohort.count;
    }
    let nodes = std::slice::from_ref(&node);
    let decisions = machine::decide(nodes, mode, &mut slots.clone(), context.now());
    // The free slots go to the first nodes by name, whichever cohorts those are in.
    if decisions.iter().any(|it| it.record.holds_slot()) {
        return slots
            .room_for(&node)
            .saturating_add(BOOKKEEPING_PER_PLAN + 1);
    }
    let is_at_rest = !node.is_pending(input.is_enabled)
        && (decisions.iter())
            .all(|it| it.record == node.record && placement(input, cohort, it).is_none());
    // A write takes a node out of its cohort, so the next plan comes to the next ones.
    if is_at_rest {
        1
    } else {
        BOOKKEEPING_PER_PLAN + 1
    }
}
