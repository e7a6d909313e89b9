//! The real planners, with as much of the engine as it takes to carry their plans out.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use flotilla_core::shapes::json::{count, items, text};
use flotilla_core::{Plan, Preview};
use flotilla_e2e::merged;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::{Value, json};

use super::cluster::{Cluster, is_owned_by, name, terminate};
use crate::node::NodePlanner;
use crate::nvidia_driver::tests::{self as drivers, child_of};
use crate::policy::tests::empty_cluster;

const DRIVER_STATES: [&str; 3] = ["state-driver", "state-vfio-manager", "state-vgpu-manager"];
const ROUNDS: usize = 3;

/// Returns `None` if the controller was killed meanwhile.
type Pass = fn(&mut Controller, &mut Cluster) -> Option<()>;

#[derive(Default)]
pub struct Controller {
    /// It is killed after this many more writes.
    pub writes_left: Option<usize>,
    ticks_down: usize,
    /// What each resource's last plan read, and when it asked to be woken. To plan is what takes the time.
    planned: BTreeMap<String, (Vec<Value>, Option<Timestamp>)>,
}

impl Controller {
    pub fn run(&mut self, cluster: &mut Cluster, rng: &mut Rng) {
        if self.ticks_down > 0 {
            self.ticks_down -= 1;
            return;
        }
        let is_paused = cluster.policy["metadata"]["annotations"]["flotilla.dev/paused"] == "true";
        if is_paused {
            cluster.policy["status"] =
                json!({"conditions": [{"type": "Error", "status": "True", "reason": "Paused"}]});
        }
        for _ in 0..ROUNDS {
            let order: &[Pass] = match is_paused {
                true => &[Self::plan_drivers],
                false if rng.bool() => &[Self::plan_nodes, Self::plan_policy, Self::plan_drivers],
                false => &[Self::plan_drivers, Self::plan_policy, Self::plan_nodes],
            };
            if order
                .iter()
                .try_for_each(|plan| plan(self, cluster))
                .is_none()
            {
                *self = Self {
                    ticks_down: rng.usize(..6),
                    ..Self::default()
                };
                return;
            }
        }
        if !is_paused {
            cluster.policy["status"] = Value::Null;
        }
    }

    fn plan_nodes(&mut self, cluster: &mut Cluster) -> Option<()> {
        for (name, node) in cluster.nodes.clone() {
            let shared = cluster
                .daemon_sets
                .values()
                .chain(cluster.nvidia_drivers.values())
                .chain([&cluster.policy])
                .cloned();
            let objects: Vec<Value> = shared.chain([node.clone()]).collect();
            if self.is_due(&name, &objects, cluster.now) {
                let preview = Preview::new(NodePlanner {
                    grace: SignedDuration::from_secs(30),
                    ..NodePlanner::default()
                });
                let plan = preview.with(objects.clone()).at(cluster.now).plan(&node);
                self.carry_out(&name, objects, &plan.unwrap(), cluster)?;
            }
        }
        Some(())
    }

    fn plan_policy(&mut self, cluster: &mut Cluster) -> Option<()> {
        self.plan_children(&cluster.policy.clone(), cluster)
    }

    fn plan_drivers(&mut self, cluster: &mut Cluster) -> Option<()> {
        (cluster.nvidia_drivers.clone().values()).try_for_each(|it| self.plan_children(it, cluster))
    }

    fn plan_children(&mut self, resource: &Value, cluster: &mut Cluster) -> Option<()> {
        let objects = objects_of(cluster);
        let uid = text(&resource["metadata"]["uid"]);
        if !self.is_due(uid, &objects, cluster.now) {
            return Some(());
        }
        let plan = plan_of(resource, objects.clone(), cluster.now);
        let plan = self.carry_out(uid, objects, &plan, cluster)?;

        let mut wanted = BTreeSet::new();
        let is_driver = |child: &&Value| {
            child["kind"] == "DaemonSet" && DRIVER_STATES.contains(&text(&child["part"]))
        };
        for child in items(&plan["children"]).filter(is_driver) {
            wanted.insert(name(&child["manifest"]));
            self.apply(child, resource, cluster)?;
        }
        for (name, daemon_set) in cluster.daemon_sets.clone() {
            let reasons = [
                format!("/{name}"),
                format!("part {}", daemon_set["part"]),
                "everything".to_owned(),
            ];
            let is_kept = items(&plan["kept"])
                .any(|kept| reasons.iter().any(|reason| text(kept).ends_with(reason)));
            if is_owned_by(&daemon_set, resource) && !is_kept && !wanted.contains(name.as_str()) {
                self.write()?;
                cluster.daemon_sets.remove(&name);
            }
        }
        let daemon_sets = &cluster.daemon_sets;
        cluster.revisions.retain(|_, it| {
            daemon_sets.contains_key(text(&it["metadata"]["ownerReferences"][0]["name"]))
        });
        Some(())
    }

    fn is_due(&self, resource: &str, objects: &[Value], now: Timestamp) -> bool {
        let planned = self.planned.get(resource);
        planned.is_none_or(|(read, requeue_at)| {
            read != objects || requeue_at.is_some_and(|time| time <= now)
        })
    }

    /// Makes a plan's edits, deletions and evictions, and returns it as a document.
    fn carry_out(
        &mut self,
        resource: &str,
        read: Vec<Value>,
        plan: &Plan<impl Serialize>,
        cluster: &mut Cluster,
    ) -> Option<Value> {
        let plan = plan.describe();
        self.planned.insert(
            resource.to_owned(),
            (read, text(&plan["requeueAt"]).parse().ok()),
        );
        let mut edited = BTreeSet::new();
        for action in items(&plan["actions"]) {
            self.write()?;
            let verb = ["edit", "delete", "evict"]
                .into_iter()
                .find(|verb| action[verb].is_string())?;
            let (kind, key) = text(&action[verb]).split_once(' ')?;
            let target = key.rsplit('/').next()?;
            let patch = || serde_json::from_str::<Value>(text(&action["patch"])).unwrap();
            match (verb, kind) {
                // The first edit has changed the version that the second is bound to.
                ("edit", _) if !edited.insert(key) => {}
                ("edit", "Node") => drop(cluster.nodes.insert(
                    target.into(),
                    merged(cluster.nodes[target].clone(), &patch()),
                )),
                ("edit", "NVIDIADriver") => drop(cluster.nvidia_drivers.insert(
                    target.into(),
                    merged(cluster.nvidia_drivers[target].clone(), &patch()),
                )),
                ("edit", "DaemonSet") => store(
                    cluster,
                    merged(cluster.daemon_sets[target].clone(), &patch()),
                ),
                ("delete", "DaemonSet") => drop(cluster.daemon_sets.remove(target)),
                ("delete", "Pod") => cluster.delete_driver(target),
                ("evict", _) => cluster
                    .jobs
                    .iter_mut()
                    .filter(|job| name(job) == target)
                    .for_each(terminate),
                _ => panic!("{action} is not simulated"),
            }
        }
        Some(plan)
    }

    /// What was patched in, and is not in the manifest, stays.
    fn apply(&mut self, child: &Value, resource: &Value, cluster: &mut Cluster) -> Option<()> {
        let manifest = &child["manifest"];
        let old = cluster
            .daemon_sets
            .get(name(manifest))
            .cloned()
            .unwrap_or_default();
        let patched = json!({
            "part": child["part"],
            "status": old["status"],
            "metadata": {"annotations": old["metadata"]["annotations"]},
            "spec": {"template": {"spec": {"schedulingGates": old["spec"]["template"]["spec"]["schedulingGates"]}}},
        });
        let new = child_of(
            resource,
            "DaemonSet",
            merged(merged(json!({}), &patched), manifest),
        );
        if (&new["spec"], &new["metadata"]["annotations"])
            != (&old["spec"], &old["metadata"]["annotations"])
        {
            self.write()?;
            store(cluster, new);
        }
        Some(())
    }

    fn write(&mut self) -> Option<()> {
        if let Some(left) = &mut self.writes_left {
            *left = left.checked_sub(1)?;
        }
        Some(())
    }
}

/// All that the plan of a policy or an NVIDIADriver can read.
pub fn objects_of(cluster: &Cluster) -> Vec<Value> {
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "training", "namespace": "team"},
        "spec": {"selector": {"matchLabels": {"protected": "true"}}},
    });
    let sets = [
        &cluster.nodes,
        &cluster.daemon_sets,
        &cluster.revisions,
        &cluster.nvidia_drivers,
    ]
    .into_iter()
    .flat_map(BTreeMap::values);
    let others = [&cluster.policy, &cluster.certificates, &budget];
    sets.chain(&cluster.drivers)
        .chain(&cluster.jobs)
        .chain(others)
        .cloned()
        .chain(cluster.claims())
        .collect()
}

pub fn plan_of(resource: &Value, objects: Vec<Value>, now: Timestamp) -> crate::plan::Plan {
    let plan = match resource["kind"] == "ClusterPolicy" {
        true => empty_cluster().with(objects).at(now).plan(resource),
        false => (drivers::empty_cluster().with(objects).at(now)).plan(resource),
    };
    plan.unwrap()
}

fn store(cluster: &mut Cluster, mut daemon_set: Value) {
    let old = cluster
        .daemon_sets
        .get(name(&daemon_set))
        .unwrap_or(&Value::Null);
    let generation =
        count(&old["metadata"]["generation"]) + i64::from(old["spec"] != daemon_set["spec"]);
    daemon_set["metadata"]["generation"] = generation.into();
    cluster
        .daemon_sets
        .insert(name(&daemon_set).to_owned(), daemon_set);
}
