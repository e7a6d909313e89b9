//! What users are told of an upgrade: in the policy's status, in metrics, and by `diff`.

use std::rc::Rc;

use flotilla_core::{Class, Gauge, Problem, reason};
use jiff::{SignedDuration, Timestamp};

use super::model::{Decision, Node, UpgradeStrategy, count};
use super::settings::Settings;
use super::slots::Slots;
use crate::api::Spec;
use crate::driver::record::{Failure, Step};
use crate::driver::{Cohort, Drift, DriverKind, MAX_NAMED, Owners, marks};
use crate::plan::Plan;

/// An upgrade of many nodes takes hours. It counts as stuck, for the alerts, once no node has moved for this long.
const STALL_TIMEOUT: SignedDuration = SignedDuration::from_mins(30);

const fn gauge(name: &'static str, help: &'static str) -> Gauge {
    Gauge {
        name,
        help,
        labels: &[],
    }
}

const ENABLED: &Gauge = &gauge(
    "gpu_operator_driver_auto_upgrade_enabled",
    "1 if the controller upgrades drivers.",
);
const DONE: &Gauge = &gauge(
    "gpu_operator_nodes_upgrades_done",
    "Nodes whose driver is current.",
);
const IN_PROGRESS: &Gauge = &gauge(
    "gpu_operator_nodes_upgrades_in_progress",
    "Nodes that hold a slot, failed ones included.",
);
const PENDING: &Gauge = &gauge(
    "gpu_operator_nodes_upgrades_pending",
    "Nodes that wait for their upgrade to start.",
);
const FAILED: &Gauge = &gauge(
    "gpu_operator_nodes_upgrades_failed",
    "Nodes whose upgrade has failed.",
);
const AVAILABLE: &Gauge = &gauge("gpu_operator_nodes_upgrades_available", "Free slots.");

/// The gauges for all NVIDIADrivers together. Each plans by itself, so this goes by what they have stored on the nodes.
pub fn measure_sums(
    cohorts: &[Rc<Cohort>],
    owners: &Owners,
    policy: Option<&Spec>,
    plan: &mut Plan,
) {
    let managers: Vec<_> = cohorts
        .iter()
        .filter(|it| DriverKind::Gpu.is_on(it.object()))
        .filter_map(|it| Some((owners.manager(it.object(), policy)?.name(), it)))
        .collect();
    let [mut done, mut in_progress, mut pending, mut failed, mut free] = [0; 5];
    for owner in owners.iter().filter(|owner| owner.upgrades()) {
        let [mut count, mut held, mut unavailable] = [0; 3];
        for (_, cohort) in managers.iter().filter(|(name, _)| *name == owner.name()) {
            let (node, size) = (cohort.node(), cohort.size());
            let record = marks::read(&node.meta, node.spec.unschedulable);
            *match record.step() {
                _ if record.holds_slot() => &mut held,
                Step::Required => &mut pending,
                _ => &mut done,
            } += size;
            count += size;
            if record.step() == Step::Failed {
                failed += size;
            }
            if record.holds_slot() || node.spec.unschedulable || !node.is_ready() {
                unavailable += size;
            }
        }
        in_progress += held;
        free += Settings::new(&owner.upgrade_policy, "")
            .map_or(0, |it| Slots::left(&it, count, held, unavailable).free());
    }
    plan.measure(ENABLED, &[], owners.iter().any(|owner| owner.upgrades()));
    for (gauge, sum) in [
        (DONE, done),
        (IN_PROGRESS, in_progress),
        (PENDING, pending),
        (FAILED, failed),
        (AVAILABLE, free),
    ] {
        plan.measure(gauge, &[], sum);
    }
}

type Group<'a> = Vec<(&'a Node, &'a Decision)>;

fn size(group: &Group<'_>) -> usize {
    count(group.iter().map(|(node, _)| *node))
}

#[derive(Default)]
pub struct Tally<'a> {
    done: Group<'a>,
    moving: Group<'a>,
    pending: Group<'a>,
    failed: Group<'a>,
}

impl<'a> Tally<'a> {
    pub fn of(
        kind: DriverKind,
        nodes: &'a [Node],
        decisions: &'a [Decision],
        is_enabled: bool,
    ) -> Self {
        let mut tally = Self::default();
        for (node, decision) in nodes
            .iter()
            .zip(decisions)
            .filter(|(node, _)| node.kind == kind)
        {
            let group = match node.record.step() {
                Step::Failed => &mut tally.failed,
                _ if node.record.holds_slot() => &mut tally.moving,
                _ if node.is_pending(is_enabled) => &mut tally.pending,
                _ if node.is_covered() => &mut tally.done,
                _ => continue,
            };
            group.push((node, decision));
        }
        tally
    }

    pub fn measure(&self, is_enabled: bool, free_slots: usize, plan: &mut Plan) {
        plan.measure(ENABLED, &[], is_enabled);
        for (gauge, nodes) in [
            (DONE, size(&self.done)),
            (IN_PROGRESS, size(&self.moving) + size(&self.failed)),
            (PENDING, size(&self.pending)),
            (FAILED, size(&self.failed)),
            (AVAILABLE, free_slots),
        ] {
            plan.measure(gauge, &[], if is_enabled { nodes } else { 0 });
        }
    }

    /// Why the driver is not ready, if some node is not done.
    pub fn obstacle(&self, is_enabled: bool, now: Timestamp, plan: &mut Plan) -> Option<Problem> {
        let [done, moving, pending, failed] =
            [&self.done, &self.moving, &self.pending, &self.failed].map(size);
        if moving + pending + failed == 0 {
            return None;
        }
        let is_removal = |(node, _): &(&Node, &Decision)| node.next.is_removal;
        let task = if self.moving.iter().chain(&self.pending).all(is_removal) && failed == 0 {
            "removal"
        } else {
            "upgrade"
        };
        let mut parts = vec![format!(
            "driver {task}: {done} done, {moving} in progress, {pending} pending, {failed} failed"
        )];
        parts.extend(
            self.failed
                .iter()
                .map(|(node, _)| match &node.record.failure {
                    Some(Failure::Eviction(cause) | Failure::Driver(cause)) => {
                        format!("{} failed: {cause}", node.name)
                    }
                    None => format!("{} failed", node.name),
                }),
        );
        let by_hand = "its driver pod to be deleted by hand, as upgrades are off";
        let mut waiting = Vec::<(&str, Vec<&Node>)>::new();
        for (node, decision) in self.moving.iter().chain(&self.pending) {
            let Some(awaited) = decision
                .waits_for
                .as_deref()
                .or((!is_enabled).then_some(by_hand))
            else {
                continue;
            };
            match waiting.iter_mut().find(|(known, _)| *known == awaited) {
                Some((_, nodes)) => nodes.push(node),
                None => waiting.push((awaited, vec![node])),
            }
        }
        parts.extend(
            waiting
                .iter()
                .map(|(awaited, nodes)| format!("{} for {awaited}", subject(nodes))),
        );

        let latest_move = self
            .moving
            .iter()
            .filter_map(|(node, _)| node.record.since)
            .max();
        let stuck_at = latest_move
            .and_then(|since| since.checked_add(STALL_TIMEOUT).ok())
            .filter(|time| now < *time);
        stuck_at.into_iter().for_each(|time| plan.requeue_at(time));
        let (class, reason) = match stuck_at {
            _ if failed > 0 => (Class::Waiting, "UpgradeFailed"),
            Some(_) => (Class::Progressing, reason::PROGRESSING),
            None => (Class::Progressing, "UpgradeWaiting"),
        };
        Some(Problem::new(class, reason, parts.join("; ")))
    }
}

fn subject(nodes: &[&Node]) -> String {
    let named = Vec::from_iter(nodes.iter().take(MAX_NAMED).map(|node| &*node.name));
    match (&named[..], count(nodes.iter().copied()) - named.len()) {
        ([node], 0) => format!("{node} waits"),
        (_, 0) => format!("{} each wait", named.join(", ")),
        (_, rest) => format!("{} and {rest} more each wait", named.join(", ")),
    }
}

pub fn forecast(nodes: &[Node], is_enabled: bool, may_start: bool) -> impl Iterator<Item = String> {
    let when_idle = |is_removal: bool, fate: &str| {
        let is_due = |node: &&Node| {
            node.is_outdated()
                && node.strategy != UpgradeStrategy::Upgrade
                && node.next.is_removal == is_removal
        };
        let count = count(nodes.iter().filter(is_due));
        (count > 0).then(|| {
            format!(
                "{} would {fate}, each once no pod uses its GPUs",
                counted(count)
            )
        })
    };
    [
        upgrades(nodes, is_enabled, may_start),
        when_idle(false, "get another driver"),
        when_idle(true, "lose a driver"),
    ]
    .into_iter()
    .flatten()
}

fn counted(count: usize) -> String {
    format!("{count} node{}", if count == 1 { "" } else { "s" })
}

fn upgrades(nodes: &[Node], is_enabled: bool, may_start: bool) -> Option<String> {
    let is_passed_over = |node: &Node| {
        node.strategy != UpgradeStrategy::Upgrade
            || (is_enabled && (node.is_skipped || node.blocker.is_some()))
    };
    let outdated = || {
        nodes
            .iter()
            .filter(|node| node.is_outdated() && !is_passed_over(node))
    };
    let (total, emptied) = (
        count(outdated()),
        count(outdated().filter(|node| node.drift() == Some(Drift::Driver))),
    );
    match (total, emptied) {
        (0, _) => None,
        _ if !is_enabled => Some(format!(
            "{} would keep an outdated driver, as upgrades are off; no GPU pod would be evicted",
            counted(total)
        )),
        _ if !may_start => Some(format!(
            "{} would wait, as the upgrade policy lets none start",
            counted(total)
        )),
        (_, 0) => Some(format!(
            "{} would be upgraded; no GPU pod would be evicted, as the driver itself stays the same",
            counted(total)
        )),
        _ => Some(format!(
            "{} would be upgraded; GPU pods would be evicted from {}",
            counted(total),
            counted(emptied)
        )),
    }
}
