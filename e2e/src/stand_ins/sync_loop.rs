//! The loop that the stand-ins share. It follows a watch, as listing again and again would keep the API server busy.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use flotilla_core::Kind;
use flotilla_core::shapes::json::text;
use futures::{AsyncBufReadExt, Stream, TryStreamExt};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::{Api, block_on};

const PERIOD: Duration = Duration::from_millis(150);

/// Runs until it is dropped.
pub struct SyncLoop {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl SyncLoop {
    /// Calls `sync` for every object of `kind` in each period, even if the object has not changed, because the test may have
    /// changed what the stand-in is to do with it. The object may be out of date.
    pub fn start(api: Api, kind: &Kind, sync: impl Fn(&Api, &Value) + Send + 'static) -> Self {
        // From version 0, a watch begins with the objects in the API server's cache. Without a version it would wait for
        // that cache to reach etcd's revision, which with etcd 3.4 may not happen until an object changes.
        let path = format!("{}?watch=true&resourceVersion=0", kind.collection_path(""));
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            let (client, is_running) = (api.client(), || !stopped.load(Ordering::SeqCst));
            while is_running() {
                // A test may restart the API server, so a failed watch is no error.
                if let Ok(body) = block_on(client.request_stream(api.prepare("GET", &path, None))) {
                    let (mut events, mut objects) = (Box::pin(body.lines()), BTreeMap::new());
                    while is_running() && block_on(follow(&mut events, &mut objects)).is_some() {
                        objects.values().for_each(|object| sync(&api, object));
                    }
                }
                thread::sleep(PERIOD);
            }
        });
        Self {
            stop,
            thread: Some(thread),
        }
    }
}

impl Drop for SyncLoop {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        self.thread.take().map(JoinHandle::join);
    }
}

/// Applies the events of one period to `objects`. Returns `None` if the watch has ended.
async fn follow(
    events: &mut (impl Stream<Item = io::Result<String>> + Unpin),
    objects: &mut BTreeMap<(String, String), Value>,
) -> Option<()> {
    let deadline = Instant::now() + PERIOD;
    while let Ok(line) = timeout_at(deadline, events.try_next()).await {
        let mut event: Value = serde_json::from_str(&line.ok()??).ok()?;
        let object = event["object"].take();
        let metadata = |field: &str| text(&object["metadata"][field]).to_owned();
        let key = (metadata("namespace"), metadata("name"));
        match text(&event["type"]) {
            "ADDED" | "MODIFIED" => objects.insert(key, object),
            "DELETED" => objects.remove(&key),
            _ => return None,
        };
    }
    Some(())
}
