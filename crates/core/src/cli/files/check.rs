//! Checks an object from a file against our CRD, as the API server would, and fills in the defaults that it would.

use serde_json::Value;

use crate::k8s::shapes::json::{items, text};
use crate::k8s::{Kind, crd, kind, names};

const METADATA: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Which of `kinds` the object is. A near miss is an error: skipping it as another project's would hide a typo. In the
/// group of a kind that is `served`, a name need not be as near.
pub(super) fn kind_of(
    api_version: &str,
    name: &str,
    kinds: &[&'static Kind],
    served: &[&'static Kind],
) -> Result<Option<&'static Kind>, Vec<String>> {
    if let Some(kind) = kinds
        .iter()
        .find(|kind| kind.name == name && kind.reads(api_version))
    {
        return Ok(Some(kind));
    }
    // Polyaxon and Knative have a kind of this name too, and Kubernetes' own is no misspelling of theirs.
    if name == kind::SERVICE.name && kind::SERVICE.reads(api_version) {
        return Ok(None);
    }
    let group = api_version.split('/').next().unwrap_or_default();
    let is_meant = |kind: &&&Kind| {
        kind.custom
            && (distance(kind.group, group) <= 2 || !api_version.contains('/'))
            && distance(kind.name, name) <= 1
    };
    let is_misspelt =
        |kind: &&&Kind| kind.custom && kind.group == group && resembles(name, kind.name);
    match kinds
        .iter()
        .find(is_meant)
        .or(served.iter().find(is_misspelt))
    {
        Some(kind) => Err(vec![format!(
            "no such kind in {api_version:?}; did you mean kind {} with apiVersion {}?",
            kind.name,
            kind.api_version()
        )]),
        None => Ok(None),
    }
}

/// Whether `given` is a part of the kind `known`, or has half of its letters in place.
fn resembles(given: &str, known: &str) -> bool {
    // This is a real kind in KubeSlice's group, and two letters away from ServiceImport.
    if given == "ServiceExport" || given.len() > 2 * known.len() {
        return false;
    }
    let (given, known) = (given.to_lowercase(), known.to_lowercase());
    known.contains(&given) || 2 * strsim::osa_distance(&given, &known) <= known.len()
}

/// Returns the warnings, or the errors if there are any. Each starts with the path of its field.
pub(super) fn object(
    object: &mut Value,
    kind: &Kind,
    crd: Option<&Value>,
    default_namespace: &str,
) -> Result<Vec<String>, Vec<String>> {
    let mut findings = Findings::default();
    findings.metadata(object, kind, default_namespace);
    if kind == kind::CONFIG_MAP {
        // YAML reads a key without a value as null, which the API server stores as an empty file.
        for map in ["data", "binaryData"] {
            let files = object.get_mut(map).and_then(Value::as_object_mut);
            for file in files.into_iter().flat_map(|files| files.values_mut()) {
                if file.is_null() {
                    *file = "".into();
                }
            }
        }
    }
    if let Some(crd) = crd {
        findings.value(
            object,
            &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
            "",
            Trust::Exact,
        );
    }
    if findings.errors.is_empty() {
        Ok(findings.warnings)
    } else {
        Err(findings.errors)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Trust {
    /// Our own schema.
    Exact,
    /// A Kubernetes type that is passed on whole. The cluster may know fields of it that this build does not.
    Dated,
}

#[derive(Default)]
struct Findings {
    errors: Vec<String>,
    warnings: Vec<String>,
}

impl Findings {
    fn metadata(&mut self, object: &mut Value, kind: &Kind, default_namespace: &str) {
        let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else {
            return self.errors.push("metadata: required".to_owned());
        };
        for field in metadata
            .keys()
            .filter(|field| !METADATA.contains(&field.as_str()))
        {
            self.unknown(
                &format!("metadata.{field}"),
                field,
                METADATA.into_iter(),
                Trust::Exact,
            );
        }
        let namespace = metadata
            .remove("namespace")
            .filter(|namespace| !namespace.is_null() && namespace != "");
        metadata.extend(kind.namespaced.then(|| {
            (
                "namespace".to_owned(),
                namespace.unwrap_or(default_namespace.into()),
            )
        }));

        let metadata = &object["metadata"];
        if metadata["name"].is_null() || metadata["name"] == "" {
            self.errors.push("metadata.name: required".to_owned());
        } else if !names::is_subdomain(text(&metadata["name"])) {
            self.errors.push(
                "metadata.name: must be lower-case letters, digits, hyphens and dots".to_owned(),
            );
        }
        if kind.namespaced && !names::is_label(text(&metadata["namespace"])) {
            self.errors.push(
                "metadata.namespace: must be lower-case letters, digits and hyphens".to_owned(),
            );
        }
        for field in ["labels", "annotations"]
            .into_iter()
            .filter(|field| !metadata[field].is_null())
        {
            let strings =
                serde_json::json!({"type": "object", "additionalProperties": {"type": "string"}});
            self.value(
                &mut metadata[field].clone(),
                &strings,
                &format!("metadata.{field}"),
                Trust::Exact,
            );
        }
    }

    fn value(&mut self, value: &mut Value, schema: &Value, path: &str, trust: Trust) {
        // kubectl sends 80.0 as 80.
        if let Some(whole) = value
            .as_f64()
            .filter(|_| value.is_f64())
            .and_then(|number| number.to_string().parse::<i64>().ok())
        {
            *value = whole.into();
        }
        if let Some(cause) =
            misfit(value, schema).filter(|_| trust == Trust::Exact || !value.is_null())
        {
            return self.errors.push(format!("{path}: {cause}"));
        }
        if let Some(shape) = crd::shape_of(schema) {
            return self.value(value, &shape, path, Trust::Dated);
        }
        let at = |field: &str| {
            if path.is_empty() {
                field.to_owned()
            } else {
                format!("{path}.{field}")
            }
        };
        match value {
            Value::Array(list) => {
                for (index, item) in list.iter_mut().enumerate() {
                    self.value(item, &schema["items"], &format!("{path}[{index}]"), trust);
                }
            }
            Value::Object(fields) => {
                let known = || schema["properties"].as_object().into_iter().flatten();
                if trust == Trust::Exact {
                    fields.retain(|name, field| {
                        !field.is_null() || schema["properties"].get(name).is_none()
                    });
                    for (name, default) in
                        known().filter_map(|(name, field)| Some((name, field.get("default")?)))
                    {
                        fields.entry(name).or_insert_with(|| default.clone());
                    }
                }
                let is_closed = known().next().is_some()
                    && schema["x-kubernetes-preserve-unknown-fields"] != true;
                for (name, field) in fields.iter_mut() {
                    match schema["properties"]
                        .get(name)
                        .or(schema.get("additionalProperties"))
                    {
                        Some(schema) => self.value(field, schema, &at(name), trust),
                        None if is_closed => self.unknown(
                            &at(name),
                            name,
                            known().map(|(name, _)| name.as_str()),
                            trust,
                        ),
                        None => {}
                    }
                }
                let missing = items(&schema["required"])
                    .map(text)
                    .filter(|name| !fields.contains_key(*name));
                self.errors
                    .extend(missing.map(|name| format!("{}: required", at(name))));
            }
            _ => {}
        }
    }

    fn unknown<'a>(
        &mut self,
        path: &str,
        name: &str,
        known: impl Iterator<Item = &'a str>,
        trust: Trust,
    ) {
        let nearest = known
            .min_by_key(|known| distance(known, name))
            .filter(|known| distance(known, name) <= 2);
        match (nearest, trust) {
            (Some(meant), _) => self
                .errors
                .push(format!("{path}: unknown field; did you mean {meant}?")),
            (None, Trust::Exact) => self.errors.push(format!("{path}: unknown field")),
            (None, Trust::Dated) => self.warnings.push(format!(
                "{path}: not a field that this build knows; it is passed on as it is"
            )),
        }
    }
}

fn misfit(value: &Value, schema: &Value) -> Option<String> {
    let (fits, expected) = match text(&schema["type"]) {
        "object" => (value.is_object(), "an object"),
        "array" => (value.is_array(), "a list"),
        "string" => (value.is_string(), "a string; put the value in quotes"),
        "integer" => (value.is_i64(), "a whole number"),
        "boolean" => (value.is_boolean(), "true or false"),
        _ => (true, ""),
    };
    match schema["enum"].as_array() {
        _ if !fits => Some(format!("expected {expected}")),
        Some(allowed) if !allowed.contains(value) => {
            Some(format!("expected one of {}", schema["enum"]))
        }
        _ => None,
    }
}

/// The edit distance between two names, ignoring case.
fn distance(one: &str, other: &str) -> usize {
    // The algorithm is quadratic, and a key can be megabytes long.
    let difference = one.len().abs_diff(other.len());
    if difference > 2 {
        difference
    } else {
        strsim::osa_distance(&one.to_lowercase(), &other.to_lowercase())
    }
}
