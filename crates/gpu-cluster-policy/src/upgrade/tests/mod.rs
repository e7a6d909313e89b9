//! Single steps, from the objects in the cluster to the plan.

mod evictions;
mod restarts;
mod steps;

use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::merged;
use serde_json::{Value, json};

use crate::driver::FENCED;
use crate::driver::marks::STATE;
use crate::facts::DEPLOY_DRIVER;
use crate::policy::tests::{
    DRIVER_APP, NAMESPACE, VALIDATOR_APP, daemon_set, empty_cluster, gpu_node, live, owned_by,
    policy, preview,
};

/// A fleet whose drivers are of an older version than the policy's.
struct Scene {
    upgrade_policy: Value,
    /// A further edit to `spec.driver`.
    edit: Value,
    objects: Vec<Value>,
}

impl Scene {
    fn new(upgrade_policy: Value) -> Self {
        let made = |driver: Value| {
            daemon_set(
                &preview().plan(&policy(json!({"driver": driver}))).unwrap(),
                DRIVER_APP,
            )
            .unwrap()
        };
        let revision = |(hash, driver): (&str, Value)| {
            let metadata = marks(hash, hash, DRIVER_APP);
            json!({"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": metadata, "data": {"spec": made(driver)["spec"]}})
        };
        let revisions = [
            ("new", json!({})),
            ("old", json!({"version": "1"})),
            ("same-driver", json!({"hostNetwork": true})),
        ];
        let objects = revisions
            .map(revision)
            .into_iter()
            .chain([live("DaemonSet", made(json!({})))])
            .collect();
        Self {
            upgrade_policy: merged(
                json!({"autoUpgrade": true, "maxUnavailable": "100%"}),
                &upgrade_policy,
            ),
            edit: json!({}),
            objects,
        }
    }

    /// A node in `state`, cordoned as upstream would have it, with a healthy driver of `revision`.
    fn node(mut self, name: &str, state: &str, revision: &str, patch: Value) -> Self {
        let clocks = [
            "flotilla.dev/upgrade-step",
            "nvidia.com/gpu-driver-upgrade-validation",
            "nvidia.com/gpu-driver-upgrade-wait-for-pod-completion",
        ];
        // The preview's clock stands at 0, so each step is 400 seconds old.
        let annotations: Value = clocks
            .iter()
            .map(|clock| (format!("{clock}-start-time"), "-400"))
            .collect();
        let is_cordoned = !["upgrade-done", "upgrade-required"].contains(&state);
        let node = json!({"metadata": {"labels": {STATE: state}, "annotations": annotations}, "spec": {"unschedulable": is_cordoned}});
        let status = json!({"phase": "Running", "containerStatuses": [{"ready": true}]});
        let metadata = marks(&format!("driver-{name}"), revision, DRIVER_APP);
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": name}, "status": status});
        self.objects
            .extend([merged(gpu_node(name, node), &patch), pod]);
        self
    }

    /// A ReplicaSet's pod that uses a GPU on the node `a`.
    fn workload(self, name: &str, patch: Value) -> Self {
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": "team", "uid": name, "labels": {"app": name}, "ownerReferences": owned_by("ReplicaSet", "set")},
            "spec": {"nodeName": "a", "containers": [{"resources": {"limits": {"nvidia.com/mig-1g.5gb": 1}}}]},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        self.with(merged(pod, &patch))
    }

    fn with(mut self, object: Value) -> Self {
        self.objects.push(object);
        self
    }

    fn plan(&self) -> Value {
        let policy = policy(
            json!({"driver": merged(json!({"upgradePolicy": self.upgrade_policy}), &self.edit)}),
        );
        empty_cluster()
            .with(self.objects.clone())
            .plan(&policy)
            .unwrap()
            .describe()
    }

    /// Each change of state or of cordon, each eviction and each deletion.
    fn moves(&self) -> Vec<String> {
        let describe = |action: &Value| {
            let Ok(patch) = serde_json::from_str::<Value>(text(&action["patch"])) else {
                return action
                    .as_object()?
                    .iter()
                    .next()
                    .map(|(verb, pod)| format!("{verb} {}", text(pod)));
            };
            let state = patch["metadata"]["labels"]
                .get(STATE)
                .map(|state| state.as_str().unwrap_or("none"));
            let cordon = patch["spec"].get("unschedulable").map(|cordon| {
                if *cordon == true {
                    "cordon"
                } else {
                    "uncordon"
                }
            });
            let fence = patch["metadata"]["labels"]
                .get(DEPLOY_DRIVER)
                .map(|it| if *it == FENCED { "fence" } else { "lift" });
            let change = state
                .into_iter()
                .chain(cordon)
                .chain(fence)
                .collect::<Vec<_>>()
                .join(" ");
            (!change.is_empty() && change != "uncordon")
                .then(|| format!("{}: {change}", text(&action["edit"]).replace("Node ", "")))
        };
        items(&self.plan()["actions"])
            .filter_map(describe)
            .collect()
    }

    #[track_caller]
    fn assert_says(&self, phrase: &str) {
        let plan = self.plan();
        assert!(
            format!(
                "{} {} {}",
                plan["message"], plan["actions"], plan["consequences"]
            )
            .contains(phrase),
            "{}",
            plan["message"]
        );
    }
}

fn marks(name: &str, revision: &str, app: &str) -> Value {
    let labels = json!({"app": app, "controller-revision-hash": revision});
    json!({"name": name, "namespace": NAMESPACE, "labels": labels, "ownerReferences": owned_by("DaemonSet", app)})
}

fn no_gpu() -> Value {
    json!({"spec": {"containers": [{}]}})
}
