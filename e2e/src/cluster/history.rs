//! Records every state of some kinds, so that a test can assert that a bad state never occurred.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use flotilla_core::Kind;
use flotilla_core::shapes::json::text;
use futures::{AsyncBufReadExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::api::RUNTIME;
use crate::{Api, eventually};

pub struct History {
    api: Api,
    kinds: Vec<&'static Kind>,
    start: Vec<Value>,
    events: Arc<Mutex<Vec<Value>>>,
    watches: Vec<JoinHandle<()>>,
}

impl History {
    /// Starts watching. These kinds must be at rest until it returns.
    pub fn record(api: &Api, kinds: &[&'static Kind]) -> Self {
        let events = Arc::<Mutex<Vec<Value>>>::default();
        let watch = |kind: &&Kind| {
            let path = kind.collection_path("");
            let listed = api.request("GET", &path, None).expect("a list");
            let path = format!(
                "{path}?watch=true&resourceVersion={}",
                text(&listed["metadata"]["resourceVersion"])
            );
            let (client, events) = (api.client(), events.clone());
            RUNTIME.spawn(async move {
                let request = http::Request::get(path)
                    .body(Vec::new())
                    .expect("a valid request");
                let mut lines = Box::pin(
                    client
                        .request_stream(request)
                        .await
                        .expect("a watch")
                        .lines(),
                );
                while let Ok(Some(line)) = lines.try_next().await {
                    events
                        .lock()
                        .expect("no panic")
                        .push(serde_json::from_str(&line).expect("an event"));
                }
            })
        };
        let watches = kinds.iter().map(watch).collect();
        let start = kinds.iter().flat_map(|kind| api.list(kind, "")).collect();
        Self {
            api: api.clone(),
            kinds: kinds.to_vec(),
            start,
            events,
            watches,
        }
    }

    /// Calls `check` with all objects as they were after each change so far, in the order of `resourceVersion`.
    #[track_caller]
    pub fn replay(&self, mut check: impl FnMut(&[&Value]) -> Result<(), String>) {
        let events = eventually("the watches to catch up", || {
            let mut events = self.events.lock().expect("no panic").clone();
            events.sort_by_key(|event| version(&event["object"]));
            let live: Vec<Value> = self
                .kinds
                .iter()
                .flat_map(|kind| self.api.list(kind, ""))
                .collect();
            let versions = |state: State<'_>| state.into_values().map(version).collect::<Vec<_>>();
            let (seen, live) = (
                versions(self.play(&events, |_, _| ())),
                versions(state_of(&live)),
            );
            if seen == live {
                Ok(events)
            } else {
                Err(format!("{seen:?}, not {live:?}"))
            }
        });
        assert!(!events.is_empty(), "nothing happened");
        self.play(&events, |event, state| {
            if let Err(fault) = check(&state.values().copied().collect::<Vec<_>>()) {
                let (object, change) = (&event["object"], text(&event["type"]));
                panic!(
                    "{fault}, after {change} {}",
                    json!([object["kind"], object["metadata"]["name"], object["spec"]])
                );
            }
        });
    }

    fn play<'a>(
        &'a self,
        events: &'a [Value],
        mut each: impl FnMut(&Value, &State<'_>),
    ) -> State<'a> {
        let mut state = state_of(&self.start);
        for event in events {
            let object = &event["object"];
            match text(&event["type"]) {
                "ADDED" | "MODIFIED" => state.insert(uid(object), object),
                "DELETED" => state.remove(uid(object)),
                _ => panic!("the watch failed: {event}"),
            };
            each(event, &state);
        }
        state
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.watches.iter().for_each(JoinHandle::abort);
    }
}

type State<'a> = BTreeMap<&'a str, &'a Value>;

fn state_of(objects: &[Value]) -> State<'_> {
    objects.iter().map(|object| (uid(object), object)).collect()
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"])
        .parse()
        .unwrap_or_default()
}
