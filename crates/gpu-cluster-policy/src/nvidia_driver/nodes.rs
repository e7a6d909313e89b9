//! The nodes that concern an NVIDIADriver: those that it manages, and those that are leaving it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use flotilla_core::{Cached, Context, Object, Problem};

use super::setup::Setup;
use crate::driver::{
    ASSIGNED, Claim, Cohort, DriverKind, DriverNode, Drivers, OWNER, Owner, Role, Target,
};
use crate::facts;
use crate::views::DaemonSet;

pub struct Nodes {
    /// One for each cohort.
    pub all: Vec<DriverNode>,
    pub drivers: Drivers,
    /// The first conflict with another driver.
    pub conflict: Option<Problem>,
}

impl Nodes {
    pub fn read(
        setup: &Setup<'_>,
        own_sets: &[DaemonSet],
        context: &Context<'_>,
    ) -> Result<Self, Problem> {
        let (name, surroundings) = (setup.resource.name(), setup.surroundings);
        let (owners, policy) = (&surroundings.owners, surroundings.policy.as_ref());
        let fleet = Cohort::with_pods(owners, setup.namespace, context)?;
        let assignments: BTreeSet<&str> = own_sets.iter().map(Cached::name).collect();
        let is_managed = |node: &Object| {
            owners
                .manager(node, policy)
                .is_some_and(|it| it.name() == name)
        };
        let is_relevant = |cohort: &&Rc<Cohort>| {
            let node = cohort.object();
            node.label(OWNER) == Some(name)
                || node
                    .label(ASSIGNED)
                    .is_some_and(|it| assignments.contains(it))
                || (facts::is_gpu_node(node) && is_managed(node))
        };
        let relevant = Vec::from_iter(fleet.iter().filter(is_relevant));
        let drivers = Drivers::read(
            own_sets,
            &relevant,
            surroundings.release,
            setup.namespace,
            context,
        )?;

        let mut all = Vec::new();
        for cohort in relevant {
            let node = cohort.object();
            let claimed = owners.claim(node).owner();
            let giver = owners.present(node).filter(|it| it.name() != name);
            let role = Role {
                kind: policy.map_or_else(
                    || kind_by_label(node, claimed),
                    |spec| DriverKind::for_node(node, spec),
                ),
                owner: claimed.map(|owner| owner.name().to_owned()),
                is_managed: is_managed(node),
                moves_when_idle: giver.is_some_and(|giver| !giver.upgrades() || !setup.upgrades()),
            };
            all.extend(
                Some(DriverNode::new(cohort, role, &drivers)).filter(DriverNode::concerns_us),
            );
        }
        let conflict = (setup.owner())
            .and_then(|it| owners.conflict(it, fleet.iter().map(|cohort| &**cohort.object())));
        Ok(Self {
            all,
            drivers,
            conflict,
        })
    }

    /// The targets of the nodes that `is_picked` picks, apart from those that are to get one of this driver's pods.
    pub fn targets_without_pool(
        &self,
        setup: &Setup<'_>,
        is_picked: impl Fn(&DriverNode) -> bool,
    ) -> BTreeMap<String, Target> {
        let picked = self.all.iter().filter(|node| is_picked(node));
        picked
            .filter_map(|node| {
                Some((
                    node.name().to_owned(),
                    self.target_without_pool(node, setup)?,
                ))
            })
            .collect()
    }

    fn target_without_pool(&self, node: &DriverNode, setup: &Setup<'_>) -> Option<Target> {
        let has_policys =
            (node.current.as_deref()).is_some_and(|it| DriverKind::of_nvidia_drivers(it).is_none());
        let stays = match setup.surroundings.owners.claim(&node.object) {
            _ if !node.role.is_managed => true,
            Claim::By(_) if node.kind == setup.kind => return None,
            // Its workload needs another type of driver than this one.
            Claim::By(_) => has_policys,
            Claim::Contested => node.has_staying_pod(),
            Claim::Nobody => node.is_foreign && (has_policys || node.has_staying_pod()),
        };
        Some(if stays {
            Target::Untouched
        } else {
            Target::Nowhere
        })
    }

    /// Whether a deleted driver has yet to take its marks off some node.
    pub fn awaits_release(&self, setup: &Setup<'_>) -> bool {
        (self.all.iter()).any(|node| self.target_without_pool(node, setup) == Some(Target::Nowhere))
    }

    /// Those that still have one of its pods.
    pub fn with_our_driver(&self) -> impl Iterator<Item = &Rc<Cohort>> {
        let nodes = self.all.iter().filter(|node| node.has_our_driver());
        nodes.map(|node| &node.cohort)
    }
}

/// Without a policy no node has a workload, and a host manager runs where someone has set its deploy label.
fn kind_by_label(node: &Object, claimed: Option<&Owner>) -> DriverKind {
    let is_host =
        claimed.is_some_and(|it| it.kind == DriverKind::Vgpu) && DriverKind::Vgpu.is_on(node);
    if is_host {
        DriverKind::Vgpu
    } else {
        DriverKind::Gpu
    }
}
