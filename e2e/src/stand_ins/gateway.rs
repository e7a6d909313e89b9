//! Plays a Gateway's controller: answers each generation of each HTTPRoute in its status. No request is routed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use flotilla_core::kind;
use flotilla_core::shapes::json::items;
use serde_json::{Value, json};

use crate::Api;

pub struct Gateway {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Gateway {
    /// Accepts every HTTPRoute, until it is dropped.
    pub fn start(api: &Api) -> Self {
        Self::accepting(api, |_| true)
    }

    /// As [`Self::start`], but says nothing of a route for as long as `accepts` is false for it.
    pub fn accepting(api: &Api, accepts: impl Fn(&Value) -> bool + Send + 'static) -> Self {
        let (api, stop) = (api.named("gateway"), Arc::new(AtomicBool::new(false)));
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            while !stopped.load(Ordering::SeqCst) {
                // A test may restart the API server, and a route may go at any moment, so a failed request is no error.
                let routes = api
                    .request("GET", &kind::HTTP_ROUTE.collection_path(""), None)
                    .unwrap_or_default();
                for route in
                    items(&routes["items"]).filter(|route| !is_answered(route) && accepts(route))
                {
                    let path = format!("{}/status", crate::path_of(kind::HTTP_ROUTE, route));
                    api.request(
                        "PATCH",
                        &path,
                        Some(&json!({"status": Self::answer(route, true)})),
                    )
                    .ok();
                }
                thread::sleep(Duration::from_millis(150));
            }
        });
        Self {
            stop,
            thread: Some(thread),
        }
    }

    /// The status in which all the parents of a route accept its present generation, or refuse it.
    pub fn answer(route: &Value, is_accepted: bool) -> Value {
        let (status, reason) = if is_accepted {
            ("True", "Accepted")
        } else {
            ("False", "NotAllowedByListeners")
        };
        let condition = json!({
            "type": "Accepted",
            "status": status,
            "reason": reason,
            "message": "",
            "observedGeneration": route["metadata"]["generation"],
            "lastTransitionTime": "2020-01-01T00:00:00Z",
        });
        let answer = |parent| json!({"parentRef": parent, "controllerName": "example.com/gateway", "conditions": [condition]});
        json!({"parents": items(&route["spec"]["parentRefs"]).map(answer).collect::<Value>()})
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        self.thread.take().map(JoinHandle::join);
    }
}

fn is_answered(route: &Value) -> bool {
    route["status"]["parents"][0]["conditions"][0]["observedGeneration"]
        == route["metadata"]["generation"]
}
