//! The watches of one member, from their first lists until one of them fails.

use std::convert::Infallible;

use futures::future::select_all;
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::{Notify, watch};

use crate::cache::SharedCache;
use crate::cache::cluster_set::{ClusterSetSpec, ExportedObjects, MAX_PEER_BYTES, Part};
use crate::client::Api;
use crate::cluster::list_watch::{Event, ListWatch};
use crate::k8s::ApiError;

pub(super) struct Session<'a> {
    pub api: &'a Api,
    pub cache: &'a SharedCache,
    pub spec: &'a ClusterSetSpec,
    pub namespaces: &'a [String],
    pub cluster: &'a str,
}

pub(super) struct Failure {
    pub error: ApiError,
    pub cause: &'static str,
    pub last_contact: Timestamp,
}

impl Failure {
    /// A connection that breaks or is refused was good until now. Only a silent one has been dead since `last_heard`.
    fn new(error: ApiError, last_heard: Timestamp) -> Self {
        let cause = match error.code {
            401 => "its API server rejects the credentials (401)",
            403 => {
                "the account may not list and watch ServiceExports, Services and EndpointSlices (403)"
            }
            404 => "it does not serve ServiceExports (404)",
            0 if error.message.contains("invalid peer certificate") => {
                "its API server's certificate is not trusted"
            }
            _ => "its API server cannot be reached",
        };
        let last_contact = if error.is_timeout() {
            last_heard
        } else {
            Timestamp::now()
        };
        Self {
            error,
            cause,
            last_contact,
        }
    }
}

/// How the watches of a session wait for each other.
#[derive(Default)]
struct Progress {
    /// How many watches have been listed and opened.
    open_watches: watch::Sender<usize>,
    /// Services and slices are listed after the exports, which say which of them to keep.
    knows_exports: watch::Sender<bool>,
    /// Is notified when an object has come, which may be a new export or one too many.
    arrival: Notify,
}

impl Progress {
    async fn wait_for_watches(&self, count: usize) {
        let mut open = self.open_watches.subscribe();
        open.wait_for(|open| *open >= count).await.ok();
    }
}

impl Session<'_> {
    /// Calls `connected` once everything is listed and watched.
    pub async fn run(&self, connected: impl FnOnce()) -> Failure {
        let progress = Progress::default();
        let mut watches = Vec::new();
        for part in Part::ALL {
            for namespace in self.namespaces {
                watches.push(Box::pin(self.watch(part, namespace, &progress)));
            }
        }
        tokio::select! {
            (failure, ..) = select_all(watches) => failure,
            Err(failure) = self.coordinate(&progress, connected) => failure,
        }
    }

    async fn watch(&self, part: Part, namespace: &str, progress: &Progress) -> Failure {
        if part != Part::Exports {
            let mut knows_exports = progress.knows_exports.subscribe();
            knows_exports.wait_for(|knows| *knows).await.ok();
        }
        let (mut is_open, mut last_heard) = (false, Timestamp::now());
        let handle = |event| {
            last_heard = Timestamp::now();
            match event {
                Event::ListStarted => self.update(|it| it.begin_list(part, namespace)),
                Event::Listed(object) => self.update(|it| it.put_listed(part, object)),
                Event::ListEnded(at) => self.update(|it| it.end_list(part, namespace, at)),
                Event::Applied(object) => {
                    self.update(|it| it.put(part, object));
                    progress.arrival.notify_one();
                }
                Event::Deleted(object) => self.update(|it| it.remove(part, &object)),
                Event::Synced if !is_open => {
                    is_open = true;
                    progress.open_watches.send_modify(|open| *open += 1);
                }
                Event::Synced | Event::Contact => {}
            }
        };
        let error = ListWatch::new(self.api, part.watch(self.spec), namespace)
            .renewed_within(self.spec.grace / 2)
            .run(handle)
            .await;
        Failure::new(error, last_heard)
    }

    async fn coordinate(
        &self,
        progress: &Progress,
        connected: impl FnOnce(),
    ) -> Result<Infallible, Failure> {
        progress.wait_for_watches(self.namespaces.len()).await;
        let arrivals = self.update(|it| it.arrivals());
        progress.knows_exports.send_replace(true);
        let all = Part::ALL.len() * self.namespaces.len();
        progress.wait_for_watches(all).await;
        self.check_room()?;
        self.cache.with(|cache| {
            cache.update_member(self.cluster, |state| {
                state.objects.mark_read("", arrivals);
                state.connected();
            })
        });
        connected();
        loop {
            self.check_room()?;
            if !self.read_new_exports().await? {
                progress.arrival.notified().await;
            }
        }
    }

    /// Reads the Services and slices of one namespace's new exports. Returns whether there were any.
    async fn read_new_exports(&self) -> Result<bool, Failure> {
        let (exports, arrivals) = self.update(|it| (it.next_unread(), it.arrivals()));
        let Some(namespace) = exports.first().map(|key| &*key.namespace) else {
            return Ok(false);
        };
        for (part, watch) in ExportedObjects::lookups(self.spec, &exports) {
            let each = |object: Value| self.update(|it| it.put(part, object));
            let started = Timestamp::now();
            let listed = self.api.list_objects(&watch, namespace, each).await;
            listed.map_err(|error| Failure::new(error, started))?;
        }
        self.check_room()?;
        self.update(|it| it.mark_read(namespace, arrivals));
        Ok(true)
    }

    /// Objects that were left out must not pass for absent, so the peer counts as out of contact until they fit.
    fn check_room(&self) -> Result<(), Failure> {
        if !self.update(ExportedObjects::take_overflow) {
            return Ok(());
        }
        let limit = MAX_PEER_BYTES >> 20;
        Err(Failure {
            error: ApiError::unanswered(format_args!("the limit for one peer is {limit} MiB")),
            cause: "it exports more than the limit for one peer",
            last_contact: Timestamp::now(),
        })
    }

    fn update<T: Default>(&self, update: impl FnOnce(&mut ExportedObjects) -> T) -> T {
        self.cache
            .with(|cache| cache.update_member(self.cluster, |state| update(&mut state.objects)))
            .unwrap_or_default()
    }
}
