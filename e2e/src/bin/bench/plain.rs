//! A client that only writes, 16 requests at a time. No controller could be faster.

use std::time::{Duration, Instant};

use flotilla_core::Kind;
use flotilla_core::shapes::json::text;
use flotilla_e2e::{Api, block_on, merged, path_of};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

const IN_FLIGHT: usize = 16;

pub struct Write {
    method: &'static str,
    path: String,
    body: Value,
}

impl Write {
    pub fn create(kind: &Kind, object: Value) -> Self {
        Self {
            method: "POST",
            path: kind.collection_path(text(&object["metadata"]["namespace"])),
            body: object,
        }
    }

    pub fn apply(kind: &Kind, object: Value) -> Self {
        Self::patch(path_of(kind, &object) + "?force=true", object)
    }

    pub fn delete(kind: &Kind, object: &Value) -> Self {
        Self {
            method: "DELETE",
            path: path_of(kind, object),
            body: json!({}),
        }
    }

    pub fn patch(path: String, body: Value) -> Self {
        Self {
            method: "PATCH",
            path,
            body,
        }
    }

    pub fn status(kind: &Kind, object: &Value, status: Value) -> Self {
        Self::patch(path_of(kind, object) + "/status", json!({"status": status}))
    }
}

/// Returns how long they took. The requests are made ready first, and the answers are not parsed.
pub fn send(api: &Api, writes: impl IntoIterator<Item = Write>) -> Duration {
    let requests: Vec<_> = writes
        .into_iter()
        .map(|it| api.prepare(it.method, &it.path, Some(&it.body)))
        .collect();
    let (client, started) = (api.client(), Instant::now());
    let send = async |request| drop(client.request_text(request).await.expect("a write"));
    block_on(stream::iter(requests).for_each_concurrent(IN_FLIGHT, send));
    started.elapsed()
}

/// Removes the fields that the API server set, so that the object can be created again.
pub fn without_server_fields(mut child: Value) -> Value {
    if child["spec"]["clusterIP"]
        .as_str()
        .is_some_and(|address| address != "None")
    {
        child = merged(
            child,
            &json!({"spec": {"clusterIP": null, "clusterIPs": null}}),
        );
    }
    merged(
        child,
        &json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}, "status": null}),
    )
}
