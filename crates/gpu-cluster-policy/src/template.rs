//! Pod templates, compared by what they make a pod do.

use flotilla_core::names;
use flotilla_core::shapes::quantity;
use serde_json::{Value, json};

/// A template without its placement, and without what the API server fills in or respells.
pub fn normalized(template: &Value) -> Value {
    let mut spec = template["spec"].clone();
    if let Some(fields) = spec.as_object_mut() {
        // The last is the server's copy of `serviceAccountName`.
        for field in [
            "nodeSelector",
            "tolerations",
            "schedulingGates",
            "serviceAccount",
        ] {
            fields.remove(field);
        }
        fields
            .get_mut("affinity")
            .and_then(Value::as_object_mut)
            .map(|affinity| affinity.remove("nodeAffinity"));
    }
    let mut normalized = Value::from_iter([("spec", spec)]);
    simplify(&mut normalized);
    for marks in ["labels", "annotations"] {
        let given = template["metadata"][marks].as_object();
        normalized[marks] = json!(given.filter(|given| !given.is_empty()));
    }
    normalized
}

pub fn fingerprint(template: &Value) -> String {
    names::fingerprint(&normalized(template))
}

/// The init containers and the others.
pub fn containers_mut(pod: &mut Value) -> impl Iterator<Item = &mut Value> {
    let lists = pod.as_object_mut().into_iter().flatten();
    let lists =
        lists.filter(|(field, _)| ["initContainers", "containers"].contains(&field.as_str()));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten()
}

fn simplify(value: &mut Value) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(simplify),
        Value::Object(fields) => fields.retain(|name, field| {
            if name == "requests" || name == "limits" {
                for amount in field
                    .as_object_mut()
                    .into_iter()
                    .flat_map(|amounts| amounts.values_mut())
                {
                    *amount = json!(quantity::value_of(amount));
                }
            }
            simplify(field);
            !is_default(name, field)
        }),
        _ => {}
    }
}

fn is_default(name: &str, value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_set) => !is_set,
        Value::Array(list) => list.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Number(number) => matches!(
            (name, number.as_i64()),
            ("defaultMode", Some(0o644))
                | ("terminationGracePeriodSeconds", Some(30))
                | ("initialDelaySeconds", Some(0))
                | ("timeoutSeconds" | "successThreshold", Some(1))
                | ("periodSeconds", Some(10))
                | ("failureThreshold", Some(3))
        ),
        Value::String(text) => matches!(
            (name, text.as_str()),
            (_, "")
                | ("dnsPolicy", "ClusterFirst")
                | ("imagePullPolicy", "IfNotPresent")
                | ("restartPolicy", "Always")
                | ("schedulerName", "default-scheduler")
                | ("scheme", "HTTP")
                | ("terminationMessagePath", "/dev/termination-log")
                | ("terminationMessagePolicy", "File")
        ),
    }
}

#[cfg(test)]
mod tests {
    use flotilla_e2e::merged;

    use super::*;

    fn template(container: Value, spec: Value) -> Value {
        let container = merged(
            json!({"name": "a", "resources": {"limits": {"cpu": "0.5"}}}),
            &container,
        );
        json!({"spec": merged(json!({"containers": [container]}), &spec)})
    }

    #[test]
    fn placement_defaults_and_spelling_are_no_change() {
        let plain = fingerprint(&template(json!({}), json!({})));
        let stored =
            json!({"terminationMessagePolicy": "File", "resources": {"limits": {"cpu": "500m"}}});
        let placed = json!({"nodeSelector": {"a": "b"}, "affinity": {"nodeAffinity": {"a": 1}}, "tolerations": [{"key": "a"}]});
        assert_eq!(fingerprint(&template(stored, placed)), plain);
        assert_ne!(
            fingerprint(&template(
                json!({"resources": {"limits": {"cpu": 1}}}),
                json!({})
            )),
            plain
        );
        assert_ne!(
            fingerprint(&template(json!({}), json!({"hostNetwork": true}))),
            plain
        );
    }

    /// If this value changed, a new release would restart the pods that it took over.
    #[test]
    fn the_stored_fingerprint_never_changes() {
        assert_eq!(
            fingerprint(&template(json!({}), json!({}))),
            "6849bbaa55802b8b"
        );
    }
}
