//! Which DaemonSets a driver has: one for each OS or, with precompiled drivers, for each kernel.
//!
//! A DaemonSet keeps its name for as long as it has nodes, as under another its pods would start anew.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use flotilla_core::{Problem, names};
use serde_json::Value;

use super::fleet::{GpuNode, listed_nodes, no_os_labels};
use super::setup::Setup;
use crate::driver::{Cohort, DriverKind, DriverNode, DriverSet, Drivers, OS, Target, assignment};
use crate::facts::{self, Os};
use crate::image;
use crate::views::Toleration;

/// What a policy or an NVIDIADriver asks for, of one kind of driver.
#[derive(Default)]
pub struct Wanted {
    /// The DaemonSets before any narrowing, when each selects every node that has the kind's deploy label.
    pub manifests: Vec<Value>,
    /// The target of each cohort, by name.
    pub targets: BTreeMap<String, Target>,
    /// The nodes are split between DaemonSets, so each must select only the nodes that are assigned to it.
    pub is_divided: bool,
    pub tolerations: Vec<Toleration>,
    /// Why some node gets no driver.
    pub fault: Option<Problem>,
}

pub struct Pool<'a> {
    pub name: String,
    pub os: Os,
    /// Set only for precompiled drivers.
    pub kernel: Option<String>,
    /// The names of its cohorts.
    pub nodes: Vec<&'a str>,
    kind: DriverKind,
}

impl Pool<'_> {
    /// One image serves several versions of an OS where it is built for a major version.
    fn has(&self, os: &Os, kernel: Option<&str>) -> bool {
        self.kernel.as_deref() == kernel
            && self.os.tag == os.tag
            && (kernel.is_none() || self.os == *os)
    }

    fn usual_name(&self) -> String {
        let suffix = match &self.kernel {
            Some(kernel) => format!(
                "{}-{}{}",
                without_architecture(kernel),
                self.os.id,
                self.os.version
            ),
            None => self.os.tag.clone(),
        };
        format!("{}-{}", self.kind.name(), suffix.to_lowercase())
    }

    /// For when the usual name is taken, as by the same kernel on another architecture, or is not valid.
    fn unique_name(&self) -> String {
        names::hashed(
            &self.usual_name(),
            &format!("{:?}/{}", self.kernel, self.usual_name()),
        )
    }

    fn is_served_by(&self, set: &DriverSet) -> bool {
        set.kernel() == self.kernel.as_deref()
            && (set.name() == self.usual_name()
                || set.name() == self.unique_name()
                || (set.name() == self.kind.name() && set.is_built_for(&self.os)))
    }

    /// Whether it could give the DaemonSet its own driver without giving that to a node of another pool.
    fn has_all_nodes_of(&self, set: &DriverSet, nodes: &[&DriverNode]) -> bool {
        let own: BTreeSet<&str> = self.nodes.iter().copied().collect();
        nodes
            .iter()
            .all(|node| node.current.as_ref() != Some(&set.assignment) || own.contains(node.name()))
    }
}

pub struct Pools<'a> {
    pub pools: Vec<Pool<'a>>,
    pub is_divided: bool,
    /// The nodes that lack the labels to choose a driver by. Each keeps what it has.
    pub unlabelled: Vec<&'a Rc<Cohort>>,
}

/// `nodes` are those that have this kind of driver now.
pub fn divide<'a>(
    kind: DriverKind,
    setup: &Setup<'a>,
    drivers: &Drivers,
    nodes: &[&DriverNode],
) -> Result<Pools<'a>, Problem> {
    let (fleet, is_precompiled) = (
        setup.fleet,
        kind == DriverKind::Gpu && setup.spec.driver.use_precompiled,
    );
    let section = if kind == DriverKind::Gpu {
        setup.driver()?
    } else {
        setup.vgpu_manager()?
    };
    let members: Vec<&GpuNode> = fleet
        .nodes
        .iter()
        .filter(|node| node.driver == Some(kind))
        .collect();
    let pool = |os: &Os, kernel: Option<&str>, nodes| Pool {
        name: String::new(),
        os: os.clone(),
        kernel: kernel.map(str::to_owned),
        nodes,
        kind,
    };
    let is_pinned = !is_precompiled && image::is_pinned(&section.image);
    let (mut pools, mut unknown) = (Vec::<Pool<'a>>::new(), Vec::new());
    for node in &members {
        let (name, kernel) = (node.object.name(), node.kernel().filter(|_| is_precompiled));
        match node
            .os
            .as_ref()
            .filter(|_| kernel.is_some() == is_precompiled)
        {
            None => unknown.push(&node.cohort),
            Some(os) => match pools.iter_mut().find(|pool| pool.has(os, kernel)) {
                Some(pool) => pool.nodes.push(name),
                None => pools.push(pool(os, kernel, vec![name])),
            },
        }
    }

    let pinned = drivers
        .sets(kind)
        .filter(|set| is_pinned && set.is_pinned())
        .min_by_key(|set| set.is_retired());
    let in_force = pinned.or(drivers.set(kind.name()));
    // An image that is pinned by its digest is the same for every OS, so there is nothing to divide. Without a node, the
    // DaemonSet is there for the first that wants it.
    if is_pinned || (members.is_empty() && !is_precompiled) {
        let os = fleet.os_for(kind, in_force).ok_or_else(no_os_labels)?;
        // Its mounts depend on the OS, and the last node of that OS may only have lost its labels.
        if in_force
            .and_then(|set| set.object.annotation(OS))
            .is_some_and(|tag| tag != os.tag)
        {
            lack_of_labels(&unknown).map_or(Ok(()), Err)?;
        }
        pools = vec![pool(
            os,
            None,
            members.iter().map(|node| node.object.name()).collect(),
        )];
        pools[0].name.extend(pinned.map(DriverSet::name));
        unknown.clear();
    } else if pools.is_empty() && !is_precompiled {
        return Err(no_os_labels());
    }
    assign_names(kind, &mut pools, drivers, nodes);

    // A node that has lost its labels may be the last of another OS.
    let was_divided = drivers
        .sets(kind)
        .any(|set| set.is_narrowed() || pools.iter().all(|it| it.name != set.name()));
    let is_divided = is_precompiled || pools.len() > 1 || (was_divided && !unknown.is_empty());
    unknown.retain(|&cohort| {
        let name = cohort.name();
        let current = nodes
            .iter()
            .find(|node| node.name() == name)
            .and_then(|node| node.current.as_ref());
        let own = pools
            .iter_mut()
            .find(|pool| !is_divided || current == Some(&assignment(&pool.name)));
        own.map(|pool| pool.nodes.push(name)).is_none()
    });
    let is_unlabelled = |cohort: &&Rc<Cohort>| {
        !facts::has_nfd_labels(cohort.object()) || unknown.iter().any(|it| Rc::ptr_eq(it, cohort))
    };
    let cohorts = members.into_iter().map(|node| &node.cohort);
    let unlabelled = cohorts.filter(is_unlabelled).collect();
    Ok(Pools {
        pools,
        is_divided,
        unlabelled,
    })
}

fn assign_names(
    kind: DriverKind,
    pools: &mut [Pool<'_>],
    drivers: &Drivers,
    nodes: &[&DriverNode],
) {
    for pool in pools.iter_mut().filter(|pool| pool.name.is_empty()) {
        let serves = |set: &&DriverSet| {
            pool.is_served_by(set) && (!set.is_pinned() || pool.has_all_nodes_of(set, nodes))
        };
        let found = drivers
            .sets(kind)
            .filter(serves)
            .min_by_key(|set| (set.is_pinned(), set.is_retired()));
        pool.name.extend(found.map(DriverSet::name));
    }
    let mut taken: BTreeSet<String> = pools.iter().map(|pool| pool.name.clone()).collect();
    for pool in pools.iter_mut().filter(|pool| pool.name.is_empty()) {
        let is_free = |name: &String| {
            let is_reusable = |set: &DriverSet| {
                set.kernel() == pool.kernel.as_deref() && pool.has_all_nodes_of(set, nodes)
            };
            names::is_subdomain(name)
                && !taken.contains(name)
                && drivers.set(&assignment(name)).is_none_or(is_reusable)
        };
        let mut choices = pool
            .kernel
            .is_none()
            .then(|| kind.name().to_owned())
            .into_iter()
            .chain([pool.usual_name()]);
        pool.name = choices.find(is_free).unwrap_or_else(|| pool.unique_name());
        taken.insert(pool.name.clone());
    }
}

pub fn lack_of_labels(cohorts: &[&Rc<Cohort>]) -> Option<Problem> {
    let message = format!(
        "no driver can be chosen for {}: NFD's labels for the OS or the kernel are missing; a driver that is there stays",
        listed_nodes(cohorts.iter().copied())?
    );
    Some(Problem::waiting("NodeLabelsMissing", message))
}

pub fn without_architecture(kernel: &str) -> String {
    let bare = ["x86_64_64k", "x86_64", "aarch64_64k", "aarch64"]
        .iter()
        .fold(kernel.to_owned(), |rest, word| rest.replace(word, ""));
    let dotted = bare.replace('_', ".");
    dotted.strip_suffix('.').unwrap_or(&dotted).to_owned()
}
