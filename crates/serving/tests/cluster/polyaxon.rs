//! A stand-in for Polyaxon's two servers, and Operations as it submits them.

use std::sync::{Arc, Mutex};

use flotilla_core::shapes::json::text;
use flotilla_e2e::{Backend, Received, eventually, merged};
use serde_json::{Value, json};

pub const ENV: &[(&str, &str)] = &[
    ("POLYAXON_ENABLE_FINALIZERS", "true"),
    ("POLYAXON_PROXY_API_HOST", "127.0.0.1"),
    ("POLYAXON_PROXY_STREAMS_HOST", "127.0.0.1"),
    ("POLYAXON_PROXY_STREAMS_PORT", "8001"),
    ("POLYAXON_AUTH_TOKEN", "user-secret"),
    ("POLYAXON_SECRET_INTERNAL_TOKEN", "internal-secret\n"),
];

type Rule = Box<dyn Fn(&Received) -> Option<u16> + Send>;

pub struct Polyaxon {
    servers: [Backend; 2],
    rule: Arc<Mutex<Rule>>,
    accepted: Arc<Mutex<Vec<Received>>>,
}

impl Polyaxon {
    pub fn start() -> Self {
        let rule: Arc<Mutex<Rule>> = Arc::new(Mutex::new(Box::new(|_| Some(200))));
        let accepted = Arc::<Mutex<Vec<Received>>>::default();
        let servers = ["127.0.0.1:8000", "127.0.0.1:8001"].map(|address| {
            let (server, rule, accepted) = (Backend::http(address), rule.clone(), accepted.clone());
            server.answer_with(move |request| {
                let is_mine = request.path().starts_with("/api/") == address.ends_with("8000");
                let status = if is_mine {
                    rule.lock().unwrap()(request)?
                } else {
                    421
                };
                accepted
                    .lock()
                    .unwrap()
                    .extend((status == 200).then(|| request.clone()));
                Some(format!(
                    "HTTP/1.1 {status} Any\r\ncontent-length: 0\r\n\r\n"
                ))
            });
            server
        });
        Self {
            servers,
            rule,
            accepted,
        }
    }

    /// Sets the status code for each request from now on. `None` leaves the request unanswered.
    pub fn answer(&self, rule: impl Fn(&Received) -> Option<u16> + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
    }

    /// How many calls have come for a run, whatever their answer.
    pub fn attempts(&self, run: &str) -> usize {
        self.servers
            .iter()
            .flat_map(Backend::received)
            .filter(|request| is_for(request, run))
            .count()
    }

    pub fn accepted(&self, run: &str) -> Vec<Received> {
        self.accepted
            .lock()
            .unwrap()
            .iter()
            .filter(|request| is_for(request, run))
            .cloned()
            .collect()
    }

    /// The accepted calls for a run, as `Running`, `logs` or `notify Failed`.
    pub fn story(&self, run: &str) -> Vec<String> {
        let tell = |request: &Received| {
            let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
            let call = request
                .path()
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .replace("statuses", "");
            format!("{call} {}", text(&body["condition"]["type"]))
                .trim()
                .to_owned()
        };
        self.accepted(run).iter().map(tell).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, run: &str, story: &[&str]) {
        eventually(&format!("{run} to be told {story:?}"), || {
            let told = self.story(run);
            if told == story {
                Ok(())
            } else {
                Err(format!("{told:?}"))
            }
        });
    }
}

fn is_for(request: &Received, run: &str) -> bool {
    request.path().contains(&format!("/runs/{run}/"))
}

/// An Operation that reports everything, and has one pod of `image`. `spec` is the field that holds its template.
pub fn submission(name: &str, spec: &str, image: &str, patch: Value) -> Value {
    let annotations =
        json!({"operation.polyaxon.com/owner": "acme", "operation.polyaxon.com/project": "vision"});
    let operation = json!({
        "apiVersion": "core.polyaxon.com/v1",
        "kind": "Operation",
        "metadata": {"name": name, "labels": {"app.kubernetes.io/instance": name}, "annotations": annotations},
        "syncStatuses": true,
        "collectLogs": true,
        "notifications": [{"trigger": "Done", "connections": ["mail"]}],
        "termination": {"ttlSecondsAfterFinished": 3600},
        spec: {"template": {"spec": {"containers": [{"name": "polyaxon-main", "image": image}]}}},
    });
    merged(operation, &patch)
}
