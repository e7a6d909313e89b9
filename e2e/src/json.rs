//! Reads, patches and locates the objects that tests write as JSON or YAML.

use flotilla_core::{Key, Kind};
use serde_json::Value;

/// The documents of a YAML stream.
pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("unreadable YAML: {error}"))
}

/// One YAML document.
pub fn yaml(text: &str) -> Value {
    let [document] = documents(text).try_into().expect("exactly one document");
    document
}

/// `base` with a JSON merge patch applied.
pub fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

/// Where the API keeps `object`.
pub fn path_of(kind: &Kind, object: &Value) -> String {
    let key = Key::of(&object["metadata"]);
    kind.path(&key.namespace, &key.name)
}

pub fn base64(text: String) -> Value {
    serde_json::json!(k8s_openapi::ByteString(text.into_bytes()))
}
