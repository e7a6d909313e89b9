//! The resources, their children and their pods at one moment.

use std::collections::BTreeMap;

use flotilla_core::shapes::json::{items, text};
use flotilla_core::{Kind, kind};
use flotilla_e2e::fixtures::Fixture;
use flotilla_e2e::{Cluster, REPLICA_SET, merged};
use serde_json::{Value, json};

use crate::workloads::{PYTORCH_JOB, UPGRADE_STATE};

/// A new object of these kinds means that a pod template has changed, if only for a moment.
const TRACES: [&Kind; 3] = [kind::POD, REPLICA_SET, kind::CONTROLLER_REVISION];

pub struct Inventory(BTreeMap<String, Value>);

impl Inventory {
    pub fn take(cluster: &Cluster) -> Self {
        let fixtures = Fixture::all();
        let ours = fixtures
            .iter()
            .flat_map(|it| it.child_kinds.iter().copied().chain([it.kind]));
        let objects = ours
            .chain(TRACES)
            .chain([PYTORCH_JOB, kind::NODE])
            .flat_map(|kind| cluster.list(kind, ""));
        // The controllers' own pods are meant to restart.
        let objects = objects
            .filter(|object| object["metadata"]["labels"]["app.kubernetes.io/name"] != "flotilla");
        let place = |object: &Value| {
            let metadata = &object["metadata"];
            format!(
                "{} {}/{}",
                text(&object["kind"]),
                text(&metadata["namespace"]),
                text(&metadata["name"])
            )
        };
        Self(objects.map(|object| (place(&object), object)).collect())
    }

    /// Nothing was replaced or restarted, and each resource and rollout stands where it stood.
    pub fn assert_continues(&self, earlier: &Self) {
        self.assert_keeps(earlier, |_| true);
        self.assert_same(earlier, |_| true, progress);
        println!(
            "{} objects are the same ones, {} of them pods.",
            earlier.0.len(),
            earlier.count(kind::POD)
        );
    }

    /// None of the objects that `is_chosen` picks was replaced or restarted. A new version may add children.
    pub fn assert_keeps(&self, earlier: &Self, is_chosen: impl Fn(&Value) -> bool) {
        self.assert_same(earlier, &is_chosen, identity);
        // A Serving stores its templates in ControllerRevisions, and no pod comes of those.
        let is_stored =
            |object: &Value| object["metadata"]["ownerReferences"][0]["kind"] == "Serving";
        let is_trace = |object: &Value| {
            TRACES.iter().any(|kind| object["kind"] == kind.name)
                && !is_stored(object)
                && is_chosen(object)
        };
        let added = self
            .0
            .iter()
            .filter(|(place, object)| is_trace(object) && !earlier.0.contains_key(*place));
        let added: Vec<_> = added.map(|(place, _)| place).collect();
        assert!(added.is_empty(), "these are new: {added:#?}");
    }

    fn assert_same(
        &self,
        earlier: &Self,
        is_chosen: impl Fn(&Value) -> bool,
        view: fn(&Value) -> Value,
    ) {
        let changes = earlier
            .0
            .iter()
            .filter(|(_, object)| is_chosen(object))
            .filter_map(|(place, then)| {
                let Some(now) = self.0.get(place) else {
                    return Some(format!("{place} is gone"));
                };
                let patch = json_patch::diff(&view(then), &view(now));
                (!patch.is_empty()).then(|| format!("{place} has changed: {patch}"))
            });
        let changes: Vec<_> = changes.collect();
        assert!(changes.is_empty(), "{}", changes.join("\n"));
    }

    fn count(&self, kind: &Kind) -> usize {
        self.0
            .values()
            .filter(|object| object["kind"] == kind.name)
            .count()
    }
}

fn identity(object: &Value) -> Value {
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    // A Serving's running pods get this label in place.
    let untracked = json!({"metadata": {"labels": {"flotilla.dev/track": null}}});
    json!({
        "uid": metadata["uid"],
        "deletionTimestamp": metadata["deletionTimestamp"],
        "owners": items(&metadata["ownerReferences"]).map(|owner| &owner["uid"]).collect::<Vec<_>>(),
        "template": merged(spec["template"].clone(), &untracked),
        "paused": spec["paused"],
        "pytorchReplicaSpecs": spec["pytorchReplicaSpecs"],
    })
}

/// Returns what users see of an object's progress, and of where their traffic goes.
fn progress(object: &Value) -> Value {
    let (spec, status) = (&object["spec"], &object["status"]);
    let watched = ["Ready", "Available", "Running", "Succeeded", "Failed"];
    let conditions = items(&status["conditions"]).filter(|it| watched.contains(&text(&it["type"])));
    json!({
        "conditions": conditions.map(|it| (text(&it["type"]), it["status"].clone())).collect::<Value>(),
        "verdicts": [status["status"], status["state"], status["importStatus"], status["readyBackends"]],
        "canary": (["phase", "step", "weight", "since"].map(|field| &status["canary"][field])),
        "upgrade": [object["metadata"]["labels"][UPGRADE_STATE], spec["unschedulable"]],
        "replicas": spec["replicas"],
        "backends": items(&spec["rules"]).map(|rule| &rule["backendRefs"]).collect::<Vec<_>>(),
        "ready": items(&object["endpoints"]).map(|it| [&it["addresses"], &it["conditions"]["ready"]]).collect::<Vec<_>>(),
    })
}
