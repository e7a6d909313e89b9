//! A blocking, untyped client for the test's own requests.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use flotilla_core::shapes::json::{items, text};
use flotilla_core::{Kind, kind};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::eventually;

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("a runtime")
});

/// Runs a future on the harness's runtime, for callers that need a watch or several requests in flight.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(work)
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    manager: &'static str,
}

impl Api {
    pub(crate) fn connect(kubeconfig: &Path) -> Self {
        let client = RUNTIME.block_on(async {
            let kubeconfig =
                Kubeconfig::read_from(kubeconfig).expect("the kubeconfig that we wrote");
            let mut config =
                kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                    .await
                    .expect("a usable kubeconfig");
            config.proxy_url = None;
            kube::Client::try_from(config).expect("a client")
        });
        Self {
            client,
            manager: "tester",
        }
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// The same client under another name in `managedFields`.
    pub fn named(&self, manager: &'static str) -> Self {
        Self {
            manager,
            ..self.clone()
        }
    }

    /// A patch is a merge patch, unless it is a list, which makes it a JSON patch, or has `force=true`, which makes it an apply.
    pub fn request(
        &self,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, kube::Error> {
        let answer = block_on(self.client.request_text(self.prepare(method, path, body)))?;
        Ok(serde_json::from_str(&answer).unwrap_or(Value::String(answer)))
    }

    pub fn prepare(
        &self,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> http::Request<Vec<u8>> {
        let format = match (method, body) {
            ("PATCH", Some(Value::Array(_))) => "application/json-patch+json",
            ("PATCH", _) if path.ends_with("force=true") => "application/apply-patch+yaml",
            ("PATCH", _) => "application/merge-patch+json",
            _ => "application/json",
        };
        let joint = if path.contains('?') { '&' } else { '?' };
        let uri = if body.is_some() {
            format!("{path}{joint}fieldManager={}", self.manager)
        } else {
            path.to_owned()
        };
        let request = http::Request::builder()
            .method(method)
            .uri(uri)
            .header("content-type", format);
        request
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes())
            .expect("a valid request")
    }

    #[track_caller]
    fn expect(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        match self.request(method, path, body) {
            Ok(answer) => answer,
            Err(error) => panic!("{method} {path} failed: {error}"),
        }
    }

    pub fn object(&self, kind: &Kind, namespace: &str, name: &str) -> Handle {
        Handle {
            api: self.clone(),
            path: kind.path(namespace, name),
        }
    }

    /// Lists the objects in `namespace`, or in all namespaces if that is empty.
    pub fn list(&self, kind: &Kind, namespace: &str) -> Vec<Value> {
        self.list_at(kind, &kind.collection_path(namespace))
    }

    /// Lists the objects in any namespace whose labels match `selector`.
    pub fn list_selected(&self, kind: &Kind, selector: &str) -> Vec<Value> {
        self.list_at(
            kind,
            &format!("{}?labelSelector={selector}", kind.collection_path("")),
        )
    }

    fn list_at(&self, kind: &Kind, path: &str) -> Vec<Value> {
        let typed = |item: &Value| {
            crate::merged(
                item.clone(),
                &json!({"apiVersion": kind.api_version(), "kind": kind.name}),
            )
        };
        items(&self.expect("GET", path, None)["items"])
            .map(typed)
            .collect()
    }

    /// Returns a handle to the object that `manifest` describes, which need not exist.
    pub fn place_of(&self, manifest: &Value) -> Handle {
        let version = text(&manifest["apiVersion"]);
        let group = format!(
            "/{}/{version}",
            if version.contains('/') { "apis" } else { "api" }
        );
        let resource = self.discover(&group, text(&manifest["kind"]));
        let namespace = manifest["metadata"]["namespace"]
            .as_str()
            .unwrap_or("default");
        let scope = if resource["namespaced"] == true {
            format!("/namespaces/{namespace}")
        } else {
            String::new()
        };
        Handle {
            api: self.clone(),
            path: format!(
                "{group}{scope}/{}/{}",
                text(&resource["name"]),
                text(&manifest["metadata"]["name"])
            ),
        }
    }

    /// Waits until the group at `path` serves `kind`, and returns its entry there.
    fn discover(&self, path: &str, kind: &str) -> Value {
        static BUILT_IN: Mutex<BTreeMap<String, Value>> = Mutex::new(BTreeMap::new());
        let key = format!("{path} {kind}");
        if let Some(resource) = BUILT_IN.lock().expect("no panic").get(&key) {
            return resource.clone();
        }
        let resource = eventually(&format!("{key} to be served"), || {
            let served = self
                .request("GET", path, None)
                .map_err(|error| error.to_string())?;
            let found = items(&served["resources"]).find(|resource| {
                resource["kind"] == kind && !text(&resource["name"]).contains('/')
            });
            found.cloned().ok_or("other kinds only".to_owned())
        });
        // A CRD may come and go, and its group always has a dot.
        if !path.contains('.') || path.starts_with("/apis/rbac.authorization.k8s.io/") {
            BUILT_IN
                .lock()
                .expect("no panic")
                .insert(key, resource.clone());
        }
        resource
    }

    /// Creates an object, and then sets any status that the server dropped from it.
    #[track_caller]
    pub fn create(&self, manifest: &Value) -> Handle {
        let object = self.place_of(manifest);
        let created = self.expect("POST", object.collection(), Some(manifest));
        let is_dropped =
            created["status"].is_null() || created["status"] == json!({"observedGeneration": -1});
        if manifest["status"].is_object() && is_dropped {
            object.set_status(manifest["status"].clone());
        }
        object
    }

    /// Creates an object, and returns the server's answer.
    pub fn try_create(&self, manifest: &Value) -> Result<Value, kube::Error> {
        self.request("POST", self.place_of(manifest).collection(), Some(manifest))
    }

    /// Creates a namespace unless it exists.
    pub fn namespace(&self, name: &str) {
        if self.object(kind::NAMESPACE, "", name).find().is_none() {
            self.create(
                &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            );
        }
    }

    /// Installs a CRD, and waits until it is served.
    pub fn install(&self, crd: &Value) -> Handle {
        let handle = self.create(crd);
        let spec = &crd["spec"];
        let path = format!(
            "/apis/{}/{}/{}",
            text(&spec["group"]),
            text(&spec["versions"][0]["name"]),
            text(&spec["names"]["plural"])
        );
        eventually(&format!("{path} to be served"), || {
            self.request("GET", &path, None)
        });
        handle
    }
}

/// Refers to an object by its path in the API. The object may not exist, or may have been replaced.
#[derive(Clone)]
pub struct Handle {
    api: Api,
    path: String,
}

impl Handle {
    fn collection(&self) -> &str {
        self.path.rsplit_once('/').expect("a name at the end").0
    }

    pub fn find(&self) -> Option<Value> {
        match self.api.request("GET", &self.path, None) {
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            found => {
                Some(found.unwrap_or_else(|error| panic!("GET {} failed: {error}", self.path)))
            }
        }
    }

    #[track_caller]
    pub fn get(&self) -> Value {
        self.api.expect("GET", &self.path, None)
    }

    #[track_caller]
    pub fn patch(&self, patch: Value) -> Value {
        self.api.expect("PATCH", &self.path, Some(&patch))
    }

    #[track_caller]
    pub fn set_status(&self, status: Value) -> Value {
        self.api.expect(
            "PATCH",
            &format!("{}/status", self.path),
            Some(&json!({"status": status})),
        )
    }

    #[track_caller]
    pub fn delete(&self) {
        self.api.expect("DELETE", &self.path, None);
    }

    /// As `kubectl delete --cascade=orphan`, but it does not wait for the object to go.
    #[track_caller]
    pub fn delete_orphaning(&self) {
        self.api.expect(
            "DELETE",
            &format!("{}?propagationPolicy=Orphan", self.path),
            None,
        );
    }

    /// Deletes the object, unless the garbage collector has already done so.
    pub fn delete_if_there(&self) {
        if self.api.request("DELETE", &self.path, None).is_err() {
            self.wait_to_go();
        }
    }

    /// Waits until it exists and satisfies `wanted`.
    #[track_caller]
    pub fn wait(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{} {what}", self.path), || match self.find() {
            Some(object) if wanted(&object) => Ok(object),
            seen => Err(crate::merged(
                seen.unwrap_or_default(),
                &json!({"metadata": {"managedFields": null}}),
            )),
        })
    }

    #[track_caller]
    pub fn wait_to_exist(&self) -> Value {
        self.wait("to exist", |_| true)
    }

    #[track_caller]
    pub fn wait_to_go(&self) {
        eventually(&format!("{} to go", self.path), || {
            self.find().map_or(Ok(()), Err)
        });
    }

    /// Waits until one of its conditions has this status, and returns that condition.
    #[track_caller]
    pub fn wait_for_condition(&self, kind: &str, status: &str) -> Value {
        let find = |object: &Value| {
            flotilla_core::shapes::json::condition(&object["status"], kind)
                .filter(|found| found["status"] == status)
                .cloned()
        };
        find(&self.wait(&format!("to have {kind}={status}"), |object| {
            find(object).is_some()
        }))
        .unwrap_or_default()
    }

    /// The Events about it, each as `Type Reason: message`.
    pub fn events(&self) -> Vec<String> {
        let uid = self.get()["metadata"]["uid"].take();
        let events = self
            .api
            .list(kind::EVENT, "")
            .into_iter()
            .filter(|event| event["involvedObject"]["uid"] == uid);
        events
            .map(|event| {
                format!(
                    "{} {}: {}",
                    text(&event["type"]),
                    text(&event["reason"]),
                    text(&event["message"])
                )
            })
            .collect()
    }

    /// Waits for an Event that contains each of `phrases`.
    #[track_caller]
    pub fn wait_for_event(&self, phrases: &[&str]) {
        eventually(
            &format!("an Event on {} with {phrases:?}", self.path),
            || {
                let events = self.events();
                events
                    .iter()
                    .any(|event| phrases.iter().all(|phrase| event.contains(phrase)))
                    .then_some(())
                    .ok_or(format!("{events:#?}"))
            },
        );
    }
}
