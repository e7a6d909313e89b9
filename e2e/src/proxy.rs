//! Stands between a controller and the real API server, and makes chosen requests go wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::Api;
use crate::cluster::api::RUNTIME;
use crate::cluster::kubeconfig::write_kubeconfig;

/// The `Retry-After` of the proxy's 429 responses.
pub const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The parts of a request by which a rule decides what happens to it.
#[derive(Debug)]
pub struct Call {
    pub path: String,
    pub query: String,
    /// Counted from 1 since the rule was set. Leases are not counted, as they are renewed all the time.
    pub write: Option<usize>,
}

impl Call {
    pub fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }

    /// The kind's name in the path, as `pods` in `/api/v1/namespaces/a/pods/b/status`. It is empty for discovery.
    pub fn plural(&self) -> &str {
        let steps: Vec<&str> = self
            .path
            .split('/')
            .skip(if self.path.starts_with("/api/") { 3 } else { 4 })
            .collect();
        match steps[..] {
            ["namespaces", _, plural, ..] | [plural, ..] => plural,
            [] => "",
        }
    }

    /// Returns the label and field selectors, which together with the path identify a watch.
    pub fn selectors(&self) -> String {
        self.query
            .split('&')
            .filter(|parameter| parameter.contains("Selector="))
            .collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Passes,
    /// It never reaches the server, and gets this status. 429 comes with `Retry-After`.
    Refused(u16),
    /// It never reaches the server, and gets no answer.
    Hangs,
    /// The server carries it out, and the answer is a 500.
    LosesReply,
    /// The server carries it out, and there is no answer.
    DropsReply,
    /// The server carries it out, and the answer waits for [`Proxy::heal`].
    DelaysReply,
    /// A watch is told that its version is too old.
    Expires,
}

type Rule = Box<dyn FnMut(&Call) -> Fate + Send>;

pub struct Proxy {
    pub(crate) url: String,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

struct Shared {
    upstream: kube::Client,
    rule: Mutex<(Rule, usize)>,
    struck: AtomicUsize,
    injected: Arc<AtomicUsize>,
    /// The end of the paths whose watch events are held back.
    held: watch::Sender<Option<String>>,
    cuts: watch::Sender<()>,
    silences: watch::Sender<()>,
    /// Has an entry for the plural of each kind that was ever watched. Each open watch holds a clone of its `Arc`.
    watches: Mutex<BTreeMap<String, Arc<()>>>,
}

impl Proxy {
    pub fn start() -> Self {
        let shared = Arc::new(Shared {
            // The proxy has no token of its own, so each request keeps its sender's.
            upstream: Api::connect(&write_kubeconfig("proxy", &json!({}), "default", None))
                .client(),
            rule: Mutex::new((Box::new(|_| Fate::Passes), 0)),
            struck: AtomicUsize::new(0),
            injected: Arc::default(),
            held: watch::Sender::new(None),
            cuts: watch::Sender::new(()),
            silences: watch::Sender::new(()),
            watches: Mutex::default(),
        });
        let listener = RUNTIME
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .expect("a free port");
        let url = format!("http://{}", listener.local_addr().expect("a bound socket"));
        let app = axum::Router::new()
            .fallback(serve)
            .with_state(shared.clone());
        Self {
            url,
            shared,
            server: RUNTIME.spawn(async { axum::serve(listener, app).await.expect("it serves") }),
        }
    }

    /// Decides the fate of each request from now on.
    pub fn set_rule(&self, rule: impl FnMut(&Call) -> Fate + Send + 'static) {
        *self.shared.rule.lock().expect("no panic") = (Box::new(rule), 0);
        self.shared.struck.store(0, Ordering::SeqCst);
    }

    pub fn heal(&self) {
        self.set_rule(|_| Fate::Passes);
        self.shared.held.send_replace(None);
    }

    /// The `nth` write from now is the last that the server gets, and the controller never hears of it. To kill the
    /// controller then is to have it crash just there.
    pub fn stall_at_write(&self, nth: usize) {
        self.set_rule(move |call| match call.write {
            Some(write) if write == nth => Fate::DropsReply,
            Some(write) if write > nth => Fate::Hangs,
            _ => Fate::Passes,
        });
    }

    pub fn delay_write(&self, nth: usize) {
        self.set_rule(move |call| {
            if call.write == Some(nth) {
                Fate::DelaysReply
            } else {
                Fate::Passes
            }
        });
    }

    /// How many requests the present rule has made go wrong, but for those that hang. One that reaches the server
    /// counts once it is carried out.
    pub fn struck(&self) -> usize {
        self.shared.struck.load(Ordering::SeqCst)
    }

    /// Counts the faults injected since the proxy started: requests that were made to go wrong, and events held back.
    pub fn injected(&self) -> usize {
        self.shared.injected.load(Ordering::SeqCst)
    }

    /// How many writes have come since the rule was set.
    pub fn writes(&self) -> usize {
        self.shared.rule.lock().expect("no panic").1
    }

    /// Keeps the events of one kind back, or with an empty name all, until [`Self::heal`].
    pub fn hold_events(&self, plural: &str) {
        self.shared.held.send_replace(Some(if plural.is_empty() {
            String::new()
        } else {
            format!("/{plural}")
        }));
    }

    /// The plurals of the kinds that have a working watch.
    pub fn watched(&self) -> BTreeSet<String> {
        let watches = self.shared.watches.lock().expect("no panic");
        watches
            .iter()
            .filter(|(_, open)| Arc::strong_count(open) > 1)
            .map(|(plural, _)| plural.clone())
            .collect()
    }

    pub fn ever_watched(&self) -> BTreeSet<String> {
        self.shared
            .watches
            .lock()
            .expect("no panic")
            .keys()
            .cloned()
            .collect()
    }

    pub fn cut_watches(&self) {
        self.shared.cuts.send_replace(());
    }

    /// Each watch that is open now sends nothing more and never ends, as behind a balancer that has lost its backend.
    /// Its socket stays open. Other requests and new watches work, and neither healing nor cutting undoes this.
    pub fn silence_watches(&self) {
        self.shared.silences.send_replace(());
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (call, fate) = shared.decide(&request);
    match fate {
        Fate::Passes => return shared.forward(request, call).await,
        Fate::LosesReply | Fate::DropsReply => drop(shared.forward(request, call).await),
        Fate::DelaysReply => {
            let mut healed = shared.held.subscribe();
            let response = shared.forward(request, call).await;
            shared.struck.fetch_add(1, Ordering::SeqCst);
            healed.changed().await.ok();
            return response;
        }
        Fate::Hangs => std::future::pending().await,
        Fate::Refused(_) | Fate::Expires => {}
    }
    shared.struck.fetch_add(1, Ordering::SeqCst);
    match fate {
        Fate::Refused(code) => failure(code),
        Fate::LosesReply => failure(500),
        Fate::Expires => {
            Response::new(format!("{}\n", json!({"type": "ERROR", "object": status(410)})).into())
        }
        _ => std::future::pending().await,
    }
}

impl Shared {
    fn decide(&self, request: &Request) -> (Call, Fate) {
        let (rule, writes) = &mut *self.rule.lock().expect("no panic");
        let (path, query) = (
            request.uri().path().to_owned(),
            request.uri().query().unwrap_or_default().to_owned(),
        );
        let is_write = request.method() != http::Method::GET && !path.contains("/leases");
        *writes += usize::from(is_write);
        let call = Call {
            path,
            query,
            write: is_write.then_some(*writes),
        };
        let fate = rule(&call);
        self.injected
            .fetch_add(usize::from(fate != Fate::Passes), Ordering::SeqCst);
        (call, fate)
    }

    async fn forward(&self, request: Request, call: Call) -> Response {
        let (mut head, body) = request.into_parts();
        head.headers.remove(http::header::HOST);
        let Ok(body) = body.collect().await else {
            return failure(400);
        };
        let (mut cuts, mut silences) = (self.cuts.subscribe(), self.silences.subscribe());
        let Ok(response) = self
            .upstream
            .send(http::Request::from_parts(head, body.to_bytes().into()))
            .await
        else {
            return failure(502);
        };
        if !call.is_watch() || !response.status().is_success() {
            return response.map(Body::new);
        }
        let (held, injected) = (self.held.subscribe(), self.injected.clone());
        let (silenced, injected_by_silence) = (silences.clone(), injected.clone());
        let open = self
            .watches
            .lock()
            .expect("no panic")
            .entry(call.plural().to_owned())
            .or_default()
            .clone();
        let end = async move {
            let _open = open;
            tokio::select! {
                _ = cuts.changed() => {}
                _ = silences.changed() => {}
            }
        };
        let silence = async move {
            if silenced.has_changed().unwrap_or(false) {
                injected_by_silence.fetch_add(1, Ordering::SeqCst);
                std::future::pending::<()>().await;
            }
            stream::empty()
        };
        response.map(|body| {
            let events = body.into_data_stream().then(move |chunk| {
                let (mut held, path) = (held.clone(), call.path.clone());
                let is_held = move |held: &Option<String>| {
                    held.as_ref().is_some_and(|end| path.ends_with(end))
                };
                injected.fetch_add(usize::from(is_held(&held.borrow())), Ordering::SeqCst);
                async move {
                    held.wait_for(|held| !is_held(held)).await.ok();
                    chunk
                }
            });
            Body::from_stream(
                events
                    .take_until(end)
                    .chain(stream::once(silence).flatten()),
            )
        })
    }
}

fn status(code: u16) -> serde_json::Value {
    let reason = match code {
        403 => "Forbidden",
        410 => "Expired",
        429 => "TooManyRequests",
        500 => "InternalError",
        _ => "Injected",
    };
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "an injected fault"})
}

fn failure(code: u16) -> Response {
    let response = Response::builder()
        .status(code)
        .header("content-type", "application/json");
    let response = if code == 429 {
        response.header("retry-after", RETRY_AFTER.as_secs())
    } else {
        response
    };
    response
        .body(status(code).to_string().into())
        .expect("a valid response")
}
