//! An NVIDIADriver's pools: one for each OS and, with precompiled drivers, for each kernel.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_core::{Class, Problem};

use super::daemon_set::{self, OS_LABEL};
use super::nodes::Nodes;
use super::setup::{Pool, Setup};
use crate::api::given;
use crate::driver::{DriverNode, DriverSet, Target};
use crate::facts::{self, Runtime};
use crate::runtime::RUNTIME;
use crate::stack::operands::driver::digest::fnv_1a;
use crate::stack::pools::{Wanted, lack_of_labels};

const MAX_NAME: usize = 63;

/// Adds a DaemonSet for each pool, and gives each of the driver's nodes that of its pool.
pub fn add_to(wanted: &mut Wanted, setup: &Setup<'_>, nodes: &Nodes) -> Result<(), Problem> {
    let is_claimed = |node: &DriverNode| node.role.owner.as_deref() == Some(setup.resource.name());
    let mut pools = BTreeMap::<String, (Pool, Vec<&DriverNode>)>::new();
    let mut unlabelled = Vec::new();
    for node in &nodes.all {
        match pool_of(node, setup, nodes) {
            // A node that is leaving keeps its pool, so that it gets its pod back if that is lost before its turn.
            Some(pool)
                if is_claimed(node)
                    || (!node.role.is_managed && node.current.as_ref() == Some(&pool.name)) =>
            {
                pools
                    .entry(pool.name.clone())
                    .or_insert((pool, Vec::new()))
                    .1
                    .push(node);
            }
            None if is_claimed(node) && node.is_on && node.kind == setup.kind => {
                unlabelled.push(node)
            }
            _ => {}
        }
    }
    for node in &unlabelled {
        let present = node.current.as_ref().and_then(|it| pools.get_mut(it));
        present
            .into_iter()
            .for_each(|(_, members)| members.push(node));
    }

    let mut first_error = None;
    for (name, (mut pool, members)) in pools {
        let live = nodes.drivers.set(&name);
        pool.runtime = runtime_of(&members, live);
        match daemon_set::manifest(setup, &pool, live) {
            Ok(manifest) => wanted.manifests.push(manifest),
            // A new pool that cannot be built stops no other.
            Err(problem) if live.is_none() && problem.class != Class::Stale => {
                first_error = first_error.or(Some(problem));
                continue;
            }
            Err(problem) => return Err(problem),
        }
        for node in members
            .iter()
            .filter(|it| it.role.is_managed && it.kind == setup.kind)
        {
            (wanted.targets).insert(node.name().to_owned(), Target::DaemonSet(name.clone()));
        }
    }
    let unlabelled = Vec::from_iter(unlabelled.into_iter().map(|node| &node.cohort));
    wanted.fault = first_error.or_else(|| lack_of_labels(&unlabelled));
    Ok(())
}

/// `None` if the node lacks the labels to tell.
fn pool_of(node: &DriverNode, setup: &Setup<'_>, nodes: &Nodes) -> Option<Pool> {
    let os = facts::os(&node.object)?;
    let kernel = match setup.spec.use_precompiled {
        true => Some(given(node.object.label(facts::KERNEL)?)?),
        false => None,
    };
    // A DaemonSet that was restored has the name of an earlier UID.
    let serves =
        |set: &&DriverSet| set.object.label(OS_LABEL) == Some(&os.tag) && kernel_of(set) == kernel;
    let live = nodes
        .drivers
        .sets(setup.kind)
        .filter(serves)
        .min_by_key(|set| set.object.meta.created());
    Some(Pool {
        name: live.map_or_else(
            || name(setup.driver_type(), &os.tag, &setup.resource.uid, kernel),
            |set| set.name().to_owned(),
        ),
        kernel: kernel.map(str::to_owned),
        runtime: Runtime::Containerd,
        os,
    })
}

/// A user's selector may name a kernel too, and upstream copies that to the DaemonSet's.
fn kernel_of(set: &DriverSet) -> Option<&str> {
    (set.kernel()).filter(|_| set.object.label(daemon_set::PRECOMPILED) == Some("true"))
}

/// Upstream's name, which a takeover needs. It spells the hash with the characters that Kubernetes uses for its own.
pub fn name(driver_type: &str, os_tag: &str, uid: &str, kernel: Option<&str>) -> String {
    let hashed = kernel.map_or_else(|| uid.to_owned(), |kernel| format!("{uid}-{kernel}"));
    let digits = fnv_1a(&hashed).to_string();
    let hash: String = (digits.bytes())
        .map(|digit| char::from(b"456789bcdf"[usize::from(digit - b'0')]))
        .collect();
    let stem = format!("nvidia-{driver_type}-driver-{os_tag}").to_lowercase();
    let stem = &stem[..stem.floor_char_boundary(MAX_NAME - 1 - hash.len())];
    format!("{}-{hash}", stem.trim_end_matches('.'))
}

/// The runtime decides some mounts, so the one in force stays while a node of the pool has it.
fn runtime_of(members: &[&DriverNode], live: Option<&DriverSet>) -> Runtime {
    let runtimes: BTreeSet<Runtime> = (members.iter())
        .filter_map(|node| Runtime::of(node.cohort.node()))
        .collect();
    let in_force = live.and_then(|set| set.object.annotation(RUNTIME));
    let kept = runtimes.iter().find(|it| Some(it.name()) == in_force);
    *kept.or(runtimes.first()).unwrap_or(&Runtime::Containerd)
}
