//! A validating webhook that does not answer, as when its pods are overloaded.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use flotilla_core::kind;
use serde_json::{Value, json};

use crate::{Api, Backend, Handle, Received, base64, eventually};

const ADDRESS: &str = "127.0.0.1:9443";
/// The name of an object that the webhook is asked about whoever writes it, and refuses at once.
const PROBE: &str = "webhook-probe";

/// Each write that it is asked about hangs for the API server's longest timeout, 30 s, and then fails. The writes of the
/// test and of Kubernetes' own controllers are exempt. Dropping it lets those in flight through.
pub struct HangingWebhook {
    configuration: Handle,
    released: Arc<OnceLock<()>>,
    held: Arc<AtomicUsize>,
    _server: Backend,
}

impl HangingWebhook {
    /// For every write in `namespace`, those of a status or an Event too. It is in force when this returns.
    pub fn start(api: &Api, namespace: &str) -> Self {
        Self::matching(
            api,
            &format!("has(request.namespace) && request.namespace == '{namespace}'"),
        )
    }

    /// For the writes of which the CEL expression `condition` holds.
    pub fn matching(api: &Api, condition: &str) -> Self {
        let identity =
            rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate");
        let server = Backend::https_as(ADDRESS, &identity.cert, &identity.signing_key);
        let (released, held) = (Arc::new(OnceLock::new()), Arc::new(AtomicUsize::new(0)));
        let (release, count) = (released.clone(), held.clone());
        server.answer_with(move |request| Some(review(request, &release, &count)));

        let expression = format!(
            "(has(request.name) && request.name == '{PROBE}') || (request.userInfo.username != 'admin' && ({condition}))"
        );
        let configuration = api.create(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "hanging"},
            "webhooks": [{
                "name": "hanging.example.com",
                "clientConfig": {"url": format!("https://{ADDRESS}/"), "caBundle": base64(identity.cert.pem())},
                "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]}],
                "matchConditions": [{"name": "chosen", "expression": expression}],
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
            }],
        }));
        let path = kind::CONFIG_MAP.collection_path("default") + "?dryRun=All";
        eventually("the webhook to be in force", || {
            match api.request("POST", &path, Some(&json!({"metadata": {"name": PROBE}}))) {
                Err(error) if error.to_string().contains("denied the request") => Ok(()),
                other => Err(format!("{other:?}")),
            }
        });
        Self {
            configuration,
            released,
            held,
            _server: server,
        }
    }

    /// How many writes it has made to hang.
    pub fn held(&self) -> usize {
        self.held.load(Ordering::SeqCst)
    }
}

impl Drop for HangingWebhook {
    fn drop(&mut self) {
        self.released.set(()).ok();
        self.configuration.delete_if_there();
    }
}

fn review(request: &Received, released: &OnceLock<()>, held: &AtomicUsize) -> String {
    let asked = serde_json::from_str::<Value>(&request.body).unwrap_or_default()["request"].take();
    let is_probe = asked["name"] == PROBE;
    if !is_probe {
        held.fetch_add(1, Ordering::SeqCst);
        released.wait();
    }
    let response = json!({"uid": asked["uid"], "allowed": !is_probe});
    let body =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string();
    let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close";
    format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}
