//! The release's examples, and what their users do before and after the upgrade.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use flotilla_core::shapes::json::{count, items, text};
use flotilla_core::{Kind, kind, marks};
use flotilla_e2e::fleet::{
    CLUSTER_POLICY, EXTERNAL_SERVICE, GPU_NAMESPACE, OPERATION, SERVICE_IMPORT, SERVING,
};
use flotilla_e2e::{
    Backend, Cluster, Gateway, Handle, History, Kubelet, documents, eventually, merged, within,
};
use serde_json::{Value, json};

use crate::installation::Version;

pub const PYTORCH_JOB: &Kind = &Kind::custom("kubeflow.org", "v1", "PyTorchJob", "pytorchjobs");
pub const UPGRADE_STATE: &str = "nvidia.com/gpu-driver-upgrade-state";
/// At the takeover the first node has its new driver, the second waits for its driver to start, and the third has not begun.
const GPU_NODES: [&str; 3] = ["gpu-a", "gpu-b", "gpu-c"];
/// The one node that no driver upgrade empties.
pub const PLAIN_NODE: &str = "plain";
/// The stand-in kubelet never starts a pod of this image.
pub const BROKEN_IMAGE: &str = "broken";
const NEW_DRIVER: &str = "600.1.1";
/// The example, which at the takeover waits to be promoted, and a copy, which is then in the middle of a timed step.
const CANARIES: [&str; 2] = ["ranker", "ranker-timed"];
const NEW_RANKER: &str = "registry.example.com/ranker:2";
/// What each added field puts into a child.
const EXTRA: u16 = 19191;

pub struct Workloads<'a> {
    cluster: &'a Cluster,
    is_driver_held: Arc<AtomicBool>,
    _surroundings: (Kubelet, Gateway, [Backend; 2]),
}

/// A field that the release adds to a child, and the present version has to remove.
struct Field {
    resource: Handle,
    child: Handle,
    with: Value,
    without: Value,
}

/// Whether the rollouts may change or remove this object as they finish.
pub fn is_rolled_out(object: &Value) -> bool {
    let is_new_driver = text(&object["spec"]["containers"][0]["image"]).contains(NEW_DRIVER);
    let is_on_pending_node = GPU_NODES[1..].contains(&text(&object["spec"]["nodeName"]));
    let is_operand = object["metadata"]["namespace"] == GPU_NAMESPACE;
    let is_late_driver = is_new_driver && object["spec"]["nodeName"] == GPU_NODES[2];
    text(&object["metadata"]["name"]).starts_with("ranker")
        || (is_operand && is_on_pending_node && (!is_new_driver || is_late_driver))
}

impl<'a> Workloads<'a> {
    pub fn create(cluster: &'a Cluster, release: &Version) -> Self {
        let is_driver_held = Arc::new(AtomicBool::new(true));
        let is_held = is_driver_held.clone();
        let kubelet = Kubelet::admitting(cluster, move |pod| {
            let image = text(&pod["spec"]["containers"][0]["image"]);
            let is_late_driver =
                image.contains(NEW_DRIVER) && pod["spec"]["nodeName"] != GPU_NODES[0];
            image != BROKEN_IMAGE && !(is_late_driver && is_held.load(Ordering::SeqCst))
        });
        let backends = ["10.77.1.10:8080", "10.77.1.11:8080"].map(Backend::http);
        let workloads = Self {
            cluster,
            is_driver_held,
            _surroundings: (kubelet, Gateway::start(cluster), backends),
        };

        cluster.create(&Kubelet::node(PLAIN_NODE));
        create_claim(cluster, "models");
        let manifests = manifests_in(&release.source.join("examples"));
        let ranker = manifests
            .iter()
            .find(|it| it["metadata"]["name"] == CANARIES[0])
            .expect("the canary's example");
        let timed = merged(
            ranker.clone(),
            &json!({"metadata": {"name": CANARIES[1]}, "spec": first_step(3600)}),
        );
        manifests
            .iter()
            .chain([&timed])
            .for_each(|manifest| drop(cluster.create(manifest)));
        for serving in cluster.list(SERVING, "") {
            cluster
                .place_of(&serving)
                .wait_for_condition("Ready", "True");
        }
        // The example's first step takes a minute, so it begins at once.
        for name in CANARIES {
            let image = json!([{"op": "replace", "path": "/spec/template/containers/0/image", "value": NEW_RANKER}]);
            workloads.resource(SERVING, name).patch(image);
        }

        // The GPU nodes are created late, so that the example that uses a GPU is not on a node that is to be drained.
        GPU_NODES
            .iter()
            .for_each(|name| drop(cluster.create(&Kubelet::gpu_node(name))));
        workloads.wait_for_nodes(["upgrade-done"; 3]);
        workloads
            .resource(EXTERNAL_SERVICE, "shop")
            .wait_for_condition("Ready", "True");
        workloads
            .resource(SERVICE_IMPORT, "ledger")
            .wait("to be routed", |it| it["status"]["importStatus"] == "READY");
        for name in ["notebook", "train"] {
            workloads
                .resource(OPERATION, name)
                .wait_for_condition("Running", "True");
        }
        workloads
            .resource(PYTORCH_JOB, "train-distributed")
            .wait_to_exist();
        workloads
    }

    pub fn add_fields(&self) {
        for Field {
            resource,
            child,
            with,
            ..
        } in self.fields()
        {
            resource.patch(with);
            child.wait("to have the added field", has_extra);
        }
    }

    pub fn remove_fields(&self) {
        for Field {
            resource,
            child,
            without,
            ..
        } in self.fields()
        {
            let uid =
                child.wait("to have kept the added field", has_extra)["metadata"]["uid"].take();
            resource.patch(without);
            child.wait("to lose the added field in place", |now| {
                !has_extra(now) && now["metadata"]["uid"] == uid
            });
        }
    }

    /// Has the controller repair a child, as that is counted in a series of its own.
    pub fn undo_a_change(&self) {
        let service = self.resource(kind::SERVICE, "classifier");
        service.patch(json!({"metadata": {"annotations": {marks::HASH: "edited"}}}));
        service.wait("to be repaired", |now| {
            now["metadata"]["annotations"][marks::HASH] != "edited"
        });
    }

    pub fn start_rollouts(&self) {
        self.wait_for_policy();
        self.policy()
            .patch(json!({"spec": {"driver": {"version": NEW_DRIVER}}}));
        self.wait_for_nodes(["upgrade-done", "pod-restart-required", "upgrade-required"]);
        self.wait_for_weight(CANARIES[0], 50);
        self.wait_for_weight(CANARIES[1], 10);
    }

    pub fn finish_rollouts(&self) {
        let history = History::record(self.cluster, &[kind::HTTP_ROUTE, kind::NODE]);
        self.is_driver_held.store(false, Ordering::SeqCst);
        self.resource(SERVING, CANARIES[1])
            .patch(json!({"spec": first_step(1)}));
        for name in CANARIES {
            self.wait_for_weight(name, 50);
            self.resource(SERVING, name)
                .patch(json!({"metadata": {"annotations": {"flotilla.dev/promote": "true"}}}));
        }
        for name in CANARIES {
            self.resource(SERVING, name)
                .wait("to end its canary", |now| now["status"]["canary"].is_null());
            self.resource(kind::DEPLOYMENT, &format!("{name}-canary"))
                .wait_to_go();
            let stable = self.resource(kind::DEPLOYMENT, name).get();
            assert_eq!(
                stable["spec"]["template"]["spec"]["containers"][0]["image"],
                NEW_RANKER
            );
        }
        self.wait_for_nodes(["upgrade-done"; 3]);
        self.wait_for_policy();
        let pods = self.cluster.list(kind::POD, GPU_NAMESPACE);
        let drivers = pods
            .iter()
            .filter(|pod| text(&pod["spec"]["containers"][0]["image"]).contains(NEW_DRIVER));
        assert_eq!(drivers.count(), GPU_NODES.len());

        let mut weights = [vec![50], vec![10]];
        history.replay(|objects| {
            let named = |name: &str| {
                *objects
                    .iter()
                    .find(|it| it["metadata"]["name"] == name)
                    .unwrap_or(&&Value::Null)
            };
            weights
                .iter_mut()
                .zip(CANARIES)
                .for_each(|(seen, name)| seen.push(canary_weight(named(name))));
            match GPU_NODES.map(|name| named(name)["spec"]["unschedulable"] == true) {
                [true, ..] | [_, true, true] => Err("a node was cordoned out of turn".into()),
                _ => Ok(()),
            }
        });
        weights.iter_mut().for_each(Vec::dedup);
        assert_eq!(weights, [vec![50, 100, 0], vec![10, 50, 100, 0]]);
    }

    fn fields(&self) -> [Field; 5] {
        let service = |kind, name, with, without| Field {
            resource: self.resource(kind, name),
            child: self.resource(kind::SERVICE, name),
            with,
            without,
        };
        let append =
            |path: &str, value| json!([{"op": "add", "path": format!("{path}/-"), "value": value}]);
        let drop_second = |path: &str| json!([{"op": "remove", "path": format!("{path}/1")}]);
        let ports = json!([{"name": "web", "port": 8080}, {"name": "extra", "port": EXTRA}]);
        let variables = |env| json!({"spec": {"gfd": {"env": env}}});
        [
            service(
                SERVING,
                "classifier",
                append(
                    "/spec/service/ports",
                    json!({"name": "extra", "port": EXTRA}),
                ),
                drop_second("/spec/service/ports"),
            ),
            service(
                OPERATION,
                "notebook",
                append("/serviceSpec/ports", json!(EXTRA)),
                drop_second("/serviceSpec/ports"),
            ),
            service(
                EXTERNAL_SERVICE,
                "shop",
                json!({"spec": {"port": null, "ports": ports}}),
                drop_second("/spec/ports"),
            ),
            service(
                SERVICE_IMPORT,
                "ledger",
                append(
                    "/spec/ports",
                    json!({"name": "tcp", "containerPort": EXTRA}),
                ),
                drop_second("/spec/ports"),
            ),
            Field {
                resource: self.policy(),
                child: self.cluster.object(
                    kind::DAEMON_SET,
                    GPU_NAMESPACE,
                    "gpu-feature-discovery",
                ),
                with: variables(json!([{"name": "EXTRA", "value": EXTRA.to_string()}])),
                without: variables(Value::Null),
            },
        ]
    }

    fn wait_for_weight(&self, name: &str, weight: i64) {
        within(
            Duration::from_mins(3),
            &format!("{name} to hold at {weight}%"),
            || {
                let canary = self.resource(SERVING, name).get()["status"]["canary"].take();
                if canary["phase"] == "Holding" && canary["weight"] == weight {
                    Ok(())
                } else {
                    Err(canary)
                }
            },
        );
    }

    fn wait_for_nodes(&self, wanted: [&str; 3]) {
        eventually(&format!("the nodes to be in {wanted:?}"), || {
            let state = |name| {
                self.cluster.object(kind::NODE, "", name).get()["metadata"]["labels"][UPGRADE_STATE]
                    .take()
            };
            let states = GPU_NODES.map(state);
            if states == wanted {
                Ok(())
            } else {
                Err(json!(states))
            }
        });
    }

    fn wait_for_policy(&self) {
        self.policy()
            .wait("to be ready", |now| now["status"]["state"] == "ready");
    }

    fn policy(&self) -> Handle {
        self.cluster.object(CLUSTER_POLICY, "", "cluster-policy")
    }

    fn resource(&self, kind: &Kind, name: &str) -> Handle {
        self.cluster.object(kind, "default", name)
    }
}

fn manifests_in(folder: &Path) -> Vec<Value> {
    let mut paths: Vec<_> = fs::read_dir(folder)
        .expect("the examples")
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    let read = |path: &Path| documents(&fs::read_to_string(path).expect("an example"));
    paths
        .iter()
        .flat_map(|path| {
            if path.is_dir() {
                manifests_in(path)
            } else {
                read(path)
            }
        })
        .collect()
}

fn create_claim(cluster: &Cluster, name: &str) {
    let (modes, size) = (json!(["ReadOnlyMany"]), json!({"storage": "1Gi"}));
    let create = |kind: &str, spec: Value| {
        cluster.create(
            &json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}),
        )
    };
    create(
        "PersistentVolume",
        json!({"accessModes": modes, "capacity": size, "hostPath": {"path": "/models"}}),
    );
    create(
        "PersistentVolumeClaim",
        json!({"accessModes": modes, "resources": {"requests": size}}),
    );
}

fn first_step(seconds: u32) -> Value {
    json!({"canary": {"steps": [{"weight": 10, "seconds": seconds}, {"weight": 50}]}})
}

fn canary_weight(route: &Value) -> i64 {
    let backends = items(&route["spec"]["rules"][0]["backendRefs"]);
    backends
        .filter(|backend| text(&backend["name"]).ends_with("-canary"))
        .map(|it| count(&it["weight"]))
        .sum()
}

fn has_extra(child: &Value) -> bool {
    child["spec"].to_string().contains(&EXTRA.to_string())
}
