//! Plays a Gateway's controller: answers each generation of each HTTPRoute in its status. No request is routed.

use flotilla_core::kind;
use flotilla_core::shapes::json::items;
use serde_json::{Value, json};

use super::sync_loop::SyncLoop;
use crate::{Api, path_of};

pub struct Gateway {
    _routes: SyncLoop,
}

impl Gateway {
    /// Accepts every HTTPRoute, until it is dropped.
    pub fn start(api: &Api) -> Self {
        Self::accepting(api, |_| true)
    }

    /// As [`Self::start`], but says nothing of a route for as long as `accepts` is false for it.
    pub fn accepting(api: &Api, accepts: impl Fn(&Value) -> bool + Send + 'static) -> Self {
        let sync = move |api: &Api, route: &Value| {
            if !is_answered(route) && accepts(route) {
                let path = format!("{}/status", path_of(kind::HTTP_ROUTE, route));
                let version = json!({"resourceVersion": route["metadata"]["resourceVersion"]});
                let patch = json!({"metadata": version, "status": Self::answer(route, true)});
                // The route may have changed or gone, so a request that fails is no error.
                api.request("PATCH", &path, Some(&patch)).ok();
            }
        };
        Self {
            _routes: SyncLoop::start(api.named("gateway"), kind::HTTP_ROUTE, sync),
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

fn is_answered(route: &Value) -> bool {
    route["status"]["parents"][0]["conditions"][0]["observedGeneration"]
        == route["metadata"]["generation"]
}
