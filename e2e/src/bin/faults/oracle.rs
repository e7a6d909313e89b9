//! What must be the same after a disturbed run as after a calm one.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_core::kind;
use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::fixtures::Fixture;
use flotilla_e2e::{Cluster, backup, merged};
use serde_json::{Value, json};

pub const NODE: &str = "gpu";
/// Other tenants' namespace, their label, and the start of their names. The oracle leaves them out.
pub const NEIGHBOUR: &str = "neighbour";
/// The start of the name of other people's objects.
pub const BYSTANDER: &str = "bystander";

#[derive(Clone, Default)]
pub struct State {
    /// The resource and its children without what differs between two runs, and the bystanders whole.
    content: BTreeMap<String, Value>,
    uids: BTreeMap<String, Value>,
}

impl State {
    pub fn of(fixture: &Fixture, cluster: &Cluster) -> Self {
        let mut state = Self::default();
        let children = fixture
            .child_kinds
            .iter()
            .flat_map(|kind| cluster.list(kind, ""));
        // A neighbour may be too deep to read.
        let resources = cluster.list_selected(fixture.kind, &format!("!{NEIGHBOUR}"));
        let owner = resources
            .first()
            .map(|resource| text(&resource["metadata"]["uid"]).to_owned());
        for object in children
            .chain(resources)
            .filter(|object| !place(object).contains(NEIGHBOUR))
        {
            let metadata = &object["metadata"];
            let place = place(&object);
            state.uids.insert(place.clone(), metadata["uid"].clone());
            if object["kind"] == fixture.kind.name {
                state.content.insert(place, finalizers_and_status(&object));
                let node = cluster.object(kind::NODE, "", NODE).get();
                state.content.insert(
                    "the node".into(),
                    json!([node["metadata"]["labels"], node["spec"]["unschedulable"]]),
                );
            } else if text(&metadata["name"]).starts_with(BYSTANDER) {
                state.content.insert(place, object);
            } else if metadata["annotations"]["flotilla.dev/hash"].is_string() {
                state
                    .content
                    .insert(place, normalized_child(object, owner.as_deref()));
            }
        }
        state
    }

    /// The first difference, if there is one.
    pub fn compare(&self, calm: &Self) -> Result<(), String> {
        let mut places = self.content.keys().chain(calm.content.keys());
        places
            .find(|place| self.content.get(*place) != calm.content.get(*place))
            .map_or(Ok(()), |place| {
                Err(difference(
                    place,
                    &json!(self.content.get(place)),
                    &json!(calm.content.get(place)),
                ))
            })
    }

    /// Leaves out the resource itself, whose status may depend on its history.
    pub fn children(mut self) -> Self {
        self.content.retain(|_, object| object["kind"].is_string());
        self
    }

    /// `exempt` is a list of names, or a merge patch for every object.
    pub fn without(mut self, exempt: &Value) -> Self {
        match exempt.as_array() {
            Some(names) => self
                .content
                .retain(|_, object| !names.contains(&object["metadata"]["name"])),
            None => self
                .content
                .values_mut()
                .for_each(|object| json_patch::merge(object, exempt)),
        }
        self
    }

    /// Returns the key and the manifest of a child Service that is in `later` too. Every kind has one.
    pub fn service_kept_in(&self, later: &Self) -> (String, Value) {
        let mut lasting = self
            .content
            .iter()
            .filter(|(place, _)| later.content.contains_key(*place) && !place.contains(BYSTANDER));
        let (place, child) = lasting
            .find(|(_, child)| child["kind"] == "Service")
            .expect("a Service");
        (place.clone(), child.clone())
    }

    /// Whether the state has this object with the same UID.
    pub fn has(&self, object: &Value) -> bool {
        self.uids.get(&place(object)) == Some(&object["metadata"]["uid"])
    }

    /// Returns the objects that have the same UID as in `earlier`.
    pub fn survivors(&self, earlier: &Self) -> BTreeSet<String> {
        self.content
            .keys()
            .filter(|place| self.uids.get(*place) == earlier.uids.get(*place))
            .cloned()
            .collect()
    }
}

pub fn place(object: &Value) -> String {
    let metadata = &object["metadata"];
    format!(
        "{} {}/{}",
        text(&object["kind"]),
        text(&metadata["namespace"]),
        text(&metadata["name"])
    )
}

/// Names the first field that differs.
fn difference(path: &str, found: &Value, wanted: &Value) -> String {
    let steps: Vec<String> = match (found, wanted) {
        (Value::Object(one), Value::Object(other)) => {
            one.keys().chain(other.keys()).cloned().collect()
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            (0..one.len()).map(|index| index.to_string()).collect()
        }
        _ => Vec::new(),
    };
    let inner = |side: &Value, step: &str| {
        json!(
            side.get(step)
                .or_else(|| side.get(step.parse::<usize>().ok()?))
        )
    };
    match steps
        .iter()
        .find(|step| inner(found, step) != inner(wanted, step))
    {
        Some(step) => difference(
            &format!("{path}.{step}"),
            &inner(found, step),
            &inner(wanted, step),
        ),
        None => format!("{path} is {found}, not {wanted}"),
    }
}

/// `owner` is the UID of the resource as it is now.
fn normalized_child(object: Value, owner: Option<&str>) -> Value {
    // The first two hold the owner's UID, and the others count changes.
    let annotations = json!({
        "flotilla.dev/hash": null,
        "flotilla.dev/owner": null,
        "deployment.kubernetes.io/revision": null,
        "deprecated.daemonset.template.generation": null,
    });
    let metadata = &object["metadata"];
    let claims = [
        &metadata["ownerReferences"][0]["uid"],
        &metadata["annotations"]["flotilla.dev/owner"],
    ];
    let kept = json!({
        "name": metadata["name"],
        "namespace": metadata["namespace"],
        "labels": metadata["labels"],
        "annotations": merged(metadata["annotations"].clone(), &annotations),
        "owner": metadata["ownerReferences"][0]["name"],
        "ownerIsAlive": claims.map(|claim| owner.is_some_and(|uid| text(claim).contains(uid))),
    });
    let mut object = merged(
        object,
        &json!({"status": null, "spec": {"clusterIP": null, "clusterIPs": null}}),
    );
    object["metadata"] = kept;
    for port in object
        .pointer_mut("/spec/ports")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        port["nodePort"] = port["nodePort"].is_number().into();
    }
    drop_veleros_labels(&mut object);
    object
}

/// A child that is made for a restored resource may inherit them, in its template and selector too.
fn drop_veleros_labels(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|key, _| !backup::LABELS.contains(&key.as_str()));
        fields.values_mut().for_each(drop_veleros_labels);
    }
}

/// Leaves out the times in the status, and an Operation's earlier conditions, which may record the faults.
fn finalizers_and_status(resource: &Value) -> Value {
    let status = &resource["status"];
    let past = if resource["kind"] == "Operation" {
        items(&status["conditions"]).len().saturating_sub(1)
    } else {
        0
    };
    let conditions = items(&status["conditions"]).skip(past).map(|it| {
        // The reason of `Succeeded` dates from when it was set, and an edit may have been rolling out then.
        json!([
            it["type"],
            it["status"],
            (it["type"] != "Succeeded").then_some(&it["reason"])
        ])
    });
    let backends =
        items(&status["backends"]).map(|it| json!([it["address"], it["state"], it["reason"]]));
    let lists = json!({"conditions": conditions.collect::<Value>(), "backends": backends.collect::<Value>()});
    // A restored resource counts its generations from 1 again.
    let is_current = status
        .get("observedGeneration")
        .map(|seen| *seen == resource["metadata"]["generation"]);
    let times = json!({"startTime": null, "completionTime": null, "route": null, "observedGeneration": is_current});
    let status = merged(merged(status.clone(), &lists), &times);
    json!({"finalizers": resource["metadata"]["finalizers"], "status": status})
}
