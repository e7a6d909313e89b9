//! Backs objects up and restores them as Velero does.

use flotilla_core::Kind;
use flotilla_core::shapes::json::text;
use serde_json::{Value, json};

use crate::{Api, merged};

/// The labels that Velero puts on all that it restores.
pub const LABELS: [&str; 2] = ["velero.io/backup-name", "velero.io/restore-name"];

#[derive(Clone)]
pub struct Backup {
    /// The objects as they were read, in the order in which they are restored.
    pub objects: Vec<Value>,
}

impl Backup {
    /// Every object of these kinds in `namespace`, or everywhere if that is empty.
    pub fn take(api: &Api, kinds: &[&Kind], namespace: &str) -> Self {
        Self {
            objects: kinds
                .iter()
                .flat_map(|kind| api.list(kind, namespace))
                .collect(),
        }
    }

    pub fn only(&self, is_wanted: impl Fn(&Value) -> bool) -> Self {
        Self {
            objects: self
                .objects
                .iter()
                .filter(|object| is_wanted(object))
                .cloned()
                .collect(),
        }
    }

    /// Creates each object with a new UID, and with no owner references, status or `managedFields` of its past.
    /// One that exists already is skipped. Returns those that it created.
    #[track_caller]
    pub fn restore(&self, api: &Api) -> Vec<Value> {
        let api = api.named("velero");
        let mut created = Vec::new();
        for object in &self.objects {
            match api.try_create(&as_restored(object)) {
                Ok(object) => created.push(object),
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                Err(error) => panic!(
                    "cannot restore {} {}: {error}",
                    object["kind"], object["metadata"]["name"]
                ),
            }
        }
        created
    }
}

fn as_restored(object: &Value) -> Value {
    let mut restored = merged(object.clone(), &json!({"metadata": null, "status": null}));
    for field in ["name", "namespace", "labels", "annotations", "finalizers"] {
        restored["metadata"][field] = object["metadata"][field].clone();
    }
    for label in LABELS {
        restored["metadata"]["labels"][label] = "nightly".into();
    }
    match (text(&object["apiVersion"]), text(&object["kind"])) {
        ("v1", "Service") => without_allocations(restored),
        ("batch/v1", "Job") => {
            // The API server derives a Job's selector and labels from its UID, and refuses those of the old Job.
            let labels =
                json!({"controller-uid": null, "batch.kubernetes.io/controller-uid": null});
            let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
            merged(restored, &json!({"spec": spec}))
        }
        _ => restored,
    }
}

fn without_allocations(mut service: Value) -> Value {
    for port in service
        .pointer_mut("/spec/ports")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        json_patch::merge(port, &json!({"nodePort": null}));
    }
    match service["spec"]["clusterIP"] == "None" {
        true => service,
        false => merged(
            service,
            &json!({"spec": {"clusterIP": null, "clusterIPs": null}}),
        ),
    }
}
