//! The fields that a user can set, from a CRD's schema.

use serde_json::Value;

/// A leaf of the schema: a field that has no named fields of its own.
pub struct Field {
    /// As in `spec.service.type`.
    pub path: String,
    pub schema: Value,
}

pub fn fields(schema: &Value) -> Vec<Field> {
    let mut found = Vec::new();
    for (name, schema) in properties(schema) {
        if !["apiVersion", "kind", "metadata", "status"].contains(&name.as_str()) {
            collect(name.clone(), schema, &mut found);
        }
    }
    found
}

pub fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

pub fn set(resource: &mut Value, path: &str, value: Value) {
    *path
        .split('.')
        .fold(resource, |parent, step| &mut parent[step]) = value;
}

fn collect(path: String, schema: &Value, found: &mut Vec<Field>) {
    if schema["properties"].is_object() {
        properties(schema)
            .for_each(|(name, inner)| collect(format!("{path}.{name}"), inner, found));
    } else {
        found.push(Field {
            path,
            schema: schema.clone(),
        });
    }
}
