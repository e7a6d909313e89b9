//! The driver's state. Unlike any other it has several DaemonSets, and its pods are replaced by the upgrade.

use std::sync::Arc;

use flotilla_core::marks::TEMPLATE;
use flotilla_core::shapes::json::text;
use flotilla_core::{Class, Context, Object, Plan, Problem, kind};
use serde_json::Value;

use super::daemonset;
use super::operands::driver;
use super::pools::{self, Pools};
use super::rollout::{self, Pods, Rollout};
use super::setup::Setup;
use super::states::{self, DRIVER};
use crate::upgrade::drivers::{Drivers, retirement};
use crate::upgrade::{self, Templates};

pub fn plan(setup: &Setup<'_>, context: &Context<'_>, plan: &mut Plan) -> Result<Rollout, Problem> {
    let live = live(context)?;
    let drivers = Drivers::read(&live, context)?;
    let wanted = wanted(setup, &live, &drivers);
    let Wanted { manifests, unserved, misfit } = match wanted {
        Ok(Some(wanted)) => wanted,
        Err(problem) if problem.class == Class::Stale => return Err(problem),
        nothing_to_build => {
            upgrade::plan(setup, &drivers, Templates::Unknown, context, plan)?;
            plan.keep_part(DRIVER);
            return nothing_to_build.map(|_| Rollout::default());
        }
    };

    let name = |manifest: &Value| text(&manifest["metadata"]["name"]).to_owned();
    let live_of = |manifest: &Value| live.iter().find(|daemon_set| daemon_set.name() == name(manifest));
    let is_applied = |manifest: &Value| {
        let fingerprint = manifest["metadata"]["annotations"][TEMPLATE].as_str();
        live_of(manifest).is_some_and(|daemon_set| daemon_set.annotation(TEMPLATE) == fingerprint)
    };
    let is_refused = |manifest: &Value| context.is_refused(kind::DAEMON_SET, setup.namespace, &name(manifest));
    let is_wanted = |daemon_set: &Object| manifests.iter().any(|manifest| name(manifest) == daemon_set.name());
    let is_settled = manifests.iter().all(is_applied)
        && live.iter().all(|it| rollout::is_observed(it) && is_wanted(it) != drivers.is_retired(it));
    let templates = match is_settled {
        true => Templates::Settled(&unserved),
        false if manifests.iter().any(is_refused) => Templates::Unknown,
        false => Templates::Changing,
    };
    let progress = upgrade::plan(setup, &drivers, templates, context, plan)?;

    for daemon_set in &live {
        if progress.holds_templates {
            plan.keep(daemon_set);
        } else if is_wanted(daemon_set) || drivers.has_pods(daemon_set) {
            plan.edit(daemon_set, &retirement(!is_wanted(daemon_set)));
            plan.keep(daemon_set);
        }
    }
    let mut pods = Pods::default();
    let mut is_complete = is_settled;
    for manifest in &manifests {
        if !progress.holds_templates || is_applied(manifest) {
            plan.apply(states::daemon_set(DRIVER, manifest.clone()));
        }
        let counted = live_of(manifest).map(|daemon_set| Pods::of(daemon_set)).unwrap_or_default();
        is_complete &= counted.ready >= counted.desired;
        pods = pods + Pods { updated: drivers.current_pods(&name(manifest)), ..counted };
    }
    let refusal = live.iter().find_map(|daemon_set| rollout::check_admission(daemon_set, context).err());
    let obstacle = refusal.or(misfit).or_else(|| lack_of_labels(&unserved)).or(progress.obstacle);
    Ok(Rollout { pods: Some(pods), obstacle: obstacle.or_else(|| (!is_complete).then(|| pods.shortfall())) })
}

/// While the driver's state is not planned, no upgrade starts, and those under way end as soon as they can.
pub fn wind_down(setup: &Setup<'_>, context: &Context<'_>, plan: &mut Plan) -> Result<(), Problem> {
    let drivers = Drivers::read(&live(context)?, context)?;
    upgrade::plan(setup, &drivers, Templates::Unknown, context, plan).map(drop)
}

/// A driver's DaemonSet has its name from the fleet's past, so after a restore we could not derive it, and would start a
/// second driver beside it. To ask for each by the name that it has is to adopt it.
pub fn adopt_orphans(context: &Context<'_>) -> Result<(), Problem> {
    let daemon_sets = context.list(kind::DAEMON_SET)?;
    let mut orphans = daemon_sets.iter().filter(|it| pools::is_driver(it) && !it.is_owned_by(context.resource()));
    orphans.try_for_each(|orphan| context.child(kind::DAEMON_SET, orphan.name()).map(drop))
}

pub fn live(context: &Context<'_>) -> Result<Vec<Arc<Object>>, Problem> {
    Ok(context.children(kind::DAEMON_SET)?.into_iter().filter(|daemon_set| pools::is_driver(daemon_set)).collect())
}

struct Wanted<'a> {
    manifests: Vec<Value>,
    /// The nodes that lack the labels to choose a driver by.
    unserved: Vec<&'a str>,
    /// Why the policy does not fit some OS that has no driver so far.
    misfit: Option<Problem>,
}

/// `None` without a GPU node.
fn wanted<'a>(setup: &Setup<'a>, live: &[Arc<Object>], drivers: &Drivers) -> Result<Option<Wanted<'a>>, Problem> {
    if setup.fleet.nodes.is_empty() {
        return Ok(None);
    }
    let Pools { pools, unserved } = pools::divide(setup, live)?;
    let (mut manifests, mut misfit) = (Vec::new(), None);
    for pool in &pools {
        let own = live.iter().find(|daemon_set| daemon_set.name() == pool.name);
        match daemonset::manifest(&pool.name, setup, own.map(|own| &**own), |setup| driver::daemon_set(setup, pool)) {
            Ok(manifest) => manifests.push(manifest),
            // The others must still be narrowed, or its nodes would get their driver.
            Err(problem) if own.is_none() && problem.class != Class::Stale => misfit = misfit.or(Some(problem)),
            Err(problem) => return Err(problem),
        }
    }
    if let Some(problem) = misfit.take_if(|_| manifests.is_empty()) {
        return Err(problem);
    }

    // A new driver's pod waits beside the old one's. With a higher priority, the scheduler would make room for it.
    let priority = |daemon_set: &Value| daemon_set["spec"]["template"]["spec"]["priorityClassName"].clone();
    let mut leaving =
        live.iter().filter(|old| drivers.has_pods(old) && pools.iter().all(|pool| pool.name != old.name()));
    if leaving.any(|old| manifests.first().is_some_and(|new| priority(new) != priority(&old.body()))) {
        return Err(Problem::invalid(
            "spec.daemonsets.priorityClassName",
            "cannot change while nodes switch to or from precompiled drivers",
        ));
    }
    Ok(Some(Wanted { manifests, unserved, misfit }))
}

fn lack_of_labels(nodes: &[&str]) -> Option<Problem> {
    let message = || {
        format!("no driver can be chosen for {}: NFD's labels for the OS or the kernel are missing", nodes.join(", "))
    };
    (!nodes.is_empty()).then(|| Problem::waiting("NodeLabelsMissing", message()))
}
