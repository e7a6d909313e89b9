//! The one untyped path to the API server.

use std::fmt::Display;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::{AsyncBufRead, AsyncBufReadExt, FutureExt};
use http::{Method, Request, header};
use kube::Client;
use kube::api::{ListParams, WatchParams};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::connection::Reconnect;
use super::served::ServedVersions;
use crate::k8s::shapes::json::text;
use crate::k8s::{ApiError, Id, Keep, Kind, ListSplitter, Object, Watch, decode, marks};
use crate::reconcile::{Pending, Reader, WriteDeadline};

/// This is just over the 30 s that the API server grants an admission webhook, so that we can report its answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
/// Items are handled as they arrive, so this bounds only the work that the API server does for one request.
const PAGE_SIZE: u32 = 250;

const JSON: &str = "application/json";
const APPLY: &str = "application/apply-patch+yaml";
const MERGE: &str = "application/merge-patch+json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

pub(crate) struct Api {
    client: Client,
    pub served: ServedVersions,
    /// A leader that was frozen wakes with writes queued, before it knows that it has lost the lease.
    pub write_deadline: WriteDeadline,
    /// A connection has gone silent, so the idle ones in the pool may be dead too.
    must_reconnect: AtomicBool,
}

impl Api {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            served: ServedVersions::default(),
            write_deadline: WriteDeadline::default(),
            must_reconnect: AtomicBool::new(false),
        }
    }

    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Reads a document that is not a user's object, such as a CRD. `T` can skip the bulk of it.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        let text = found(self.send(Method::GET, path, JSON, None).await)?;
        text.map(|text| serde_json::from_str(&text).map_err(unreadable))
            .transpose()
    }

    pub async fn get_object(&self, id: &Id) -> Result<Option<Value>, ApiError> {
        found(self.send(Method::GET, &self.path(id), JSON, None).await)?
            .map(|text| parse(text.as_bytes()))
            .transpose()
    }

    pub async fn get_metadata(&self, id: &Id) -> Result<Option<Value>, ApiError> {
        found(self.send(Method::GET, &self.path(id), METADATA, None).await)?
            .map(|text| parse(text.as_bytes()))
            .transpose()
    }

    /// Hands over the JSON of each object that `watch` selects, and returns the `resourceVersion` of the list. It tries
    /// the kind's versions in order, and later requests use the one that answered.
    pub async fn list(
        &self,
        watch: &Watch,
        namespace: &str,
        mut each: impl FnMut(&[u8]),
    ) -> Result<String, ApiError> {
        let mut versions = watch.kind.versions().peekable();
        loop {
            let kind = versions.next().unwrap_or(*watch.kind);
            match self.list_as(&kind, watch, namespace, &mut each).await {
                Err(error) if error.is_not_found() && versions.peek().is_some() => {}
                listed => return listed.inspect(|_| self.served.set(watch.kind, kind.version)),
            }
        }
    }

    /// As [`Self::list`], with each object parsed. It fails if one cannot be, as that one would seem to be gone.
    pub async fn list_objects(
        &self,
        watch: &Watch,
        namespace: &str,
        mut each: impl FnMut(Value),
    ) -> Result<String, ApiError> {
        let mut failure = None;
        let parse_each = |json: &[u8]| match parse(json) {
            Ok(object) => each(object),
            Err(error) => failure = Some(error),
        };
        let version = self.list(watch, namespace, parse_each).await?;
        failure.map_or(Ok(version), Err)
    }

    /// Moves on from a fallback version if the cluster has come to serve a better one.
    pub async fn look_for_better_version(&self, kind: &'static Kind, namespace: &str) {
        let current = self.served.of(kind).version;
        for better in kind.versions().take_while(|it| it.version != current) {
            if let Ok(Some(IgnoredAny)) = self
                .get(&(better.collection_path(namespace) + "?limit=1"))
                .await
            {
                return self.served.set(kind, better.version);
            }
        }
    }

    async fn list_as(
        &self,
        kind: &Kind,
        watch: &Watch,
        namespace: &str,
        mut each: impl FnMut(&[u8]),
    ) -> Result<String, ApiError> {
        let mut params = ListParams {
            label_selector: watch.labels.clone(),
            field_selector: watch.fields.clone(),
            ..ListParams::default().limit(PAGE_SIZE)
        };
        let accept = if watch.keep == Keep::Metadata {
            METADATA_LIST
        } else {
            JSON
        };
        loop {
            let request = kube::core::Request::new(kind.collection_path(namespace)).list(&params);
            let mut body = pin!(
                self.within(REQUEST_TIMEOUT, self.open(request, accept))
                    .await?
            );
            let mut splitter = ListSplitter::default();
            loop {
                let next = async { body.fill_buf().await.map_err(ApiError::unanswered) };
                let chunk = self.within(REQUEST_TIMEOUT, next).await?;
                splitter.feed(chunk, &mut each);
                match chunk.len() {
                    0 => break,
                    length => body.consume_unpin(length),
                }
            }
            let page = splitter.finish().map_err(unreadable)?;
            match text(&page["metadata"]["continue"]) {
                "" => return Ok(text(&page["metadata"]["resourceVersion"]).to_owned()),
                token => params = params.continue_token(token),
            }
        }
    }

    /// The lines of a watch, which the server ends after `seconds`.
    pub async fn watch(
        &self,
        watch: &Watch,
        namespace: &str,
        version: &str,
        seconds: u32,
    ) -> Result<impl AsyncBufRead + use<>, ApiError> {
        let params = WatchParams {
            label_selector: watch.labels.clone(),
            field_selector: watch.fields.clone(),
            ..WatchParams::default().timeout(seconds)
        };
        let request =
            kube::core::Request::new(self.served.of(watch.kind).collection_path(namespace))
                .watch(&params, version);
        self.open(
            request,
            if watch.keep == Keep::Metadata {
                METADATA
            } else {
                JSON
            },
        )
        .await
    }

    /// Fails if `work` takes longer than `limit`, and then makes later requests use new connections.
    pub async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        timeout(limit, work).await.unwrap_or_else(|_| {
            self.must_reconnect.store(true, Ordering::Relaxed);
            Err(ApiError::timeout("the API server did not answer in time"))
        })
    }

    pub async fn create(
        &self,
        collection_path: &str,
        object: impl Display,
    ) -> Result<Value, ApiError> {
        self.write(Method::POST, collection_path, "", JSON, object.to_string())
            .await
    }

    pub async fn try_create(
        &self,
        collection_path: &str,
        object: impl Display,
    ) -> Result<Value, ApiError> {
        self.write(
            Method::POST,
            collection_path,
            "&dryRun=All&fieldValidation=Strict",
            JSON,
            object.to_string(),
        )
        .await
    }

    /// Creates an object, and fails for a field that the server would drop.
    pub async fn create_strictly(
        &self,
        collection_path: &str,
        object: impl Display,
    ) -> Result<Value, ApiError> {
        self.write(
            Method::POST,
            collection_path,
            "&fieldValidation=Strict",
            JSON,
            object.to_string(),
        )
        .await
    }

    pub async fn replace(&self, path: &str, object: &Value) -> Result<Value, ApiError> {
        self.write(Method::PUT, path, "", JSON, object.to_string())
            .await
    }

    pub async fn apply(&self, path: &str, object: String) -> Result<Value, ApiError> {
        self.write(Method::PATCH, path, "&force=true", APPLY, object)
            .await
    }

    pub async fn try_apply(&self, path: &str, object: String) -> Result<Value, ApiError> {
        self.write(Method::PATCH, path, "&force=true&dryRun=All", APPLY, object)
            .await
    }

    pub async fn try_patch(&self, id: &Id, patch: &Value) -> Result<Value, ApiError> {
        self.write(
            Method::PATCH,
            &self.path(id),
            "&dryRun=All",
            MERGE,
            patch.to_string(),
        )
        .await
    }

    /// A merge patch that holds only if `object` is still as we saw it.
    pub async fn patch(
        &self,
        object: &Object,
        subresource: &str,
        mut patch: Value,
    ) -> Result<Value, ApiError> {
        patch["metadata"]["resourceVersion"] = object.version.to_string().into();
        // The tree is dropped here, so that only the text is held while the request is in flight.
        let patch = std::mem::take(&mut patch).to_string();
        self.write(
            Method::PATCH,
            &(self.path(&object.id()) + subresource),
            "",
            MERGE,
            patch,
        )
        .await
    }

    /// Deletes the object with this UID, and succeeds too if that is gone already.
    pub async fn delete(&self, object: &Object) -> Result<(), ApiError> {
        let options =
            json!({"preconditions": {"uid": object.uid}, "propagationPolicy": "Background"});
        done_or_gone(
            self.send(
                Method::DELETE,
                &self.path(&object.id()),
                JSON,
                Some((JSON, options.to_string())),
            )
            .await,
        )
    }

    pub async fn evict(&self, pod: &Object) -> Result<(), ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name()},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        done_or_gone(
            self.create(&(self.path(&pod.id()) + "/eviction"), &eviction)
                .await,
        )
    }

    fn path(&self, id: &Id) -> String {
        self.served
            .of(id.kind)
            .path(&id.key.namespace, &id.key.name)
    }

    async fn write(
        &self,
        method: Method,
        path: &str,
        query: &str,
        format: &str,
        body: String,
    ) -> Result<Value, ApiError> {
        let path = format!("{path}?fieldManager={}{query}", marks::FIELD_MANAGER);
        parse(
            self.send(method, &path, JSON, Some((format, body)))
                .await?
                .as_bytes(),
        )
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<(&str, String)>,
    ) -> Result<String, ApiError> {
        if method != Method::GET && self.write_deadline.has_passed() {
            return Err(ApiError::unanswered("this replica is no longer the leader"));
        }
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, accept);
        let request = match body {
            Some((format, body)) => request
                .header(header::CONTENT_TYPE, format)
                .body(body.into_bytes()),
            None => request.body(Vec::new()),
        };
        let request = self.routed(request.map_err(ApiError::unanswered)?);
        self.within(REQUEST_TIMEOUT, async {
            Ok(self.client.request_text(request).await?)
        })
        .await
    }

    async fn open(
        &self,
        request: Result<Request<Vec<u8>>, kube::core::request::Error>,
        accept: &'static str,
    ) -> Result<impl AsyncBufRead + use<>, ApiError> {
        let mut request = self.routed(request.map_err(ApiError::unanswered)?);
        request
            .headers_mut()
            .insert(header::ACCEPT, header::HeaderValue::from_static(accept));
        Ok(self.client.request_stream(request).await?)
    }

    fn routed(&self, mut request: Request<Vec<u8>>) -> Request<Vec<u8>> {
        if self.must_reconnect.swap(false, Ordering::Relaxed) {
            request.extensions_mut().insert(Reconnect);
        }
        request
    }
}

impl Reader for Api {
    fn served_version(&self, kind: &Kind) -> &'static str {
        self.served.of(kind).version
    }

    fn object<'a>(&'a self, id: &'a Id) -> Pending<'a, Option<Value>> {
        async move {
            self.get_object(id)
                .await
                .map_err(|error| error.problem(format_args!("read {id}")))
        }
        .boxed()
    }

    fn metadata<'a>(&'a self, id: &'a Id) -> Pending<'a, Option<Object>, ApiError> {
        async move {
            Ok(self
                .get_metadata(id)
                .await?
                .map(|found| Object::from_metadata(id.kind, found)))
        }
        .boxed()
    }

    fn list_each<'a>(
        &'a self,
        watch: &'a Watch,
        namespace: &'a str,
        each: &'a mut (dyn FnMut(Value) + Send),
    ) -> Pending<'a, (), ApiError> {
        async move {
            self.list(watch, namespace, |json| {
                parse(json).into_iter().for_each(&mut *each)
            })
            .await
            .map(drop)
        }
        .boxed()
    }
}

pub(crate) fn parse(json: &[u8]) -> Result<Value, ApiError> {
    decode::object(json).map_err(unreadable)
}

pub(crate) fn unreadable(error: serde_json::Error) -> ApiError {
    ApiError::unanswered(format_args!("unreadable answer: {error}"))
}

fn found<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

/// A failed UID precondition is a conflict, and means that the object we meant no longer exists.
fn done_or_gone<T>(result: Result<T, ApiError>) -> Result<(), ApiError> {
    match result {
        Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
        _ => Ok(()),
    }
}
