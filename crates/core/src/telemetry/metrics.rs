//! The series of `/metrics`. Only gauges that are written anew for each scrape carry objects' names.

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
};

use crate::cache::SharedCache;
use crate::cache::cluster_set::Members;
use crate::k8s::{Class, Health, Id, Interned, Key, Kind};
use crate::planner::{Gauge, Sample, expose};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

const QUEUE_DEPTH: &Gauge = &Gauge {
    name: "flotilla_queue_depth",
    help: "Resources that wait for a pass or are in one.",
    labels: &["kind"],
};
const RESOURCES: &Gauge = &Gauge {
    name: "flotilla_resources",
    help: "Resources that this replica serves.",
    labels: &["kind", "ready"],
};
const UNREADY: &Gauge = &Gauge {
    name: "flotilla_resource_unready",
    help: "1 for each resource that is not ready.",
    labels: &["kind", "namespace", "name", "reason"],
};

const SILENCE: &Gauge = &Gauge {
    name: "flotilla_watch_silence_seconds",
    help: "Time since the quietest watch of a kind last showed that it is alive.",
    labels: &["kind"],
};

const PEER_CONNECTED: &Gauge = &Gauge {
    name: "flotilla_peer_connected",
    help: "1 while all watches of a peer cluster work, and else 0.",
    labels: &["peer"],
};
const PEER_TOKEN_EXPIRY: &Gauge = &Gauge {
    name: "flotilla_peer_token_expiry_timestamp_seconds",
    help: "When the token for a peer cluster expires, if it says so.",
    labels: &["peer"],
};

/// The peers' gauges. They come from the cache and not from plans, so a standby has them too.
fn peer_samples(members: &Members) -> Vec<Sample> {
    let mut samples = Vec::new();
    for peer in members.by_name.values().filter(|it| !it.member.is_local) {
        let labels = [&*peer.member.name];
        let access = peer.access.as_ref();
        let expiry = access.and_then(|access| access.credentials.token_expiry());
        samples.push(PEER_CONNECTED.sample(&labels, peer.member.outage.is_none()));
        samples.extend(expiry.map(|time| PEER_TOKEN_EXPIRY.sample(&labels, time)));
    }
    samples
}

pub(crate) struct Metrics {
    registry: Registry,
    passes: IntCounterVec,
    pass_duration: HistogramVec,
    pub api_requests: IntCounterVec,
    pub drift_repairs: IntCounterVec,
    pub leader: IntGauge,
}

/// The present state of one kind.
pub(crate) struct KindMetrics {
    pub kind: &'static Kind,
    pub queued: usize,
    /// `None` for a kind that is not ours, such as Node.
    pub resources: Option<Vec<(Key, ResourceMetrics)>>,
    pub own_metrics: Option<Registry>,
}

/// What the last pass over a resource found.
#[derive(Clone)]
pub(crate) struct ResourceMetrics {
    is_ready: bool,
    samples: Arc<[Sample]>,
}

impl ResourceMetrics {
    /// `known` are the samples that other resources have, and that this one shares if it is in the same state.
    pub fn new(
        id: &Id,
        health: &Health,
        planned: &[Sample],
        known: &mut Interned<Arc<[Sample]>>,
    ) -> Self {
        let unready = health.problem().map(|problem| {
            let labels = [
                id.kind.label,
                &id.key.namespace,
                &id.key.name,
                problem.reason,
            ];
            UNREADY.sample(&labels, 1)
        });
        let is_ready = unready.is_none();
        let all = planned.iter().cloned().chain(unready);
        let mut samples = all.map(|sample| sample.relative_to(&id.key)).collect();
        known.intern(&mut samples);
        Self { is_ready, samples }
    }
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter = |name, help, labels| {
            register(
                &registry,
                IntCounterVec::new(Opts::new(name, help), labels)?,
            )
        };
        let duration = HistogramOpts::new(
            "flotilla_reconcile_duration_seconds",
            "Time that a pass took.",
        )
        .buckets(vec![0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0]);
        register(
            &registry,
            IntGaugeVec::new(Opts::new("flotilla_build_info", "Always 1."), &["version"])?,
        )?
        .with_label_values(&[VERSION])
        .set(1);
        #[cfg(target_os = "linux")]
        registry.register(Box::new(
            prometheus::process_collector::ProcessCollector::for_self(),
        ))?;
        Ok(Self {
            passes: counter(
                "flotilla_reconcile_total",
                "Passes, by how they ended.",
                &["kind", "result"],
            )?,
            api_requests: counter(
                "flotilla_api_requests_total",
                "Requests to the API server.",
                &["verb", "code"],
            )?,
            drift_repairs: counter(
                "flotilla_drift_repairs_total",
                "Children put back after an edit or a deletion.",
                &["kind"],
            )?,
            pass_duration: register(&registry, HistogramVec::new(duration, &["kind"])?)?,
            leader: register(
                &registry,
                IntGauge::new(
                    "flotilla_leader",
                    "1 while this replica is the one that writes.",
                )?,
            )?,
            registry,
        })
    }

    pub fn record_pass(&self, kind: &Kind, problem: Option<Class>, duration: Duration) {
        let result = match problem {
            None => "success",
            Some(Class::Stale | Class::Progressing | Class::Waiting) => "waiting",
            Some(Class::Transient) => "error",
            Some(Class::Terminal) => "stalled",
        };
        self.passes.with_label_values(&[kind.label, result]).inc();
        self.pass_duration
            .with_label_values(&[kind.label])
            .observe(duration.as_secs_f64());
    }

    /// Returns the page in pieces, as it has megabytes for 10,000 resources.
    pub fn render(
        &self,
        kinds: Vec<KindMetrics>,
        silences: &BTreeMap<&str, Duration>,
        cache: &SharedCache,
    ) -> anyhow::Result<impl Iterator<Item = String> + use<>> {
        let (mut families, mut own, mut measured) =
            (self.registry.gather(), Vec::new(), Vec::new());
        for KindMetrics {
            kind,
            queued,
            resources,
            own_metrics,
        } in kinds
        {
            families.extend(own_metrics.iter().flat_map(Registry::gather));
            own.push(QUEUE_DEPTH.sample(&[kind.label], queued));
            let Some(resources) = resources else { continue };
            let ready = resources.iter().filter(|(_, it)| it.is_ready).count();
            own.push(RESOURCES.sample(&[kind.label, "false"], resources.len() - ready));
            own.push(RESOURCES.sample(&[kind.label, "true"], ready));
            measured.extend(resources.into_iter().map(|(key, it)| (key, it.samples)));
        }
        own.extend(
            silences
                .iter()
                .map(|(kind, silence)| SILENCE.sample(&[kind], silence.as_secs())),
        );
        own.extend(
            cache.with(|cache| cache.members.as_ref().map(peer_samples).unwrap_or_default()),
        );
        measured.push((Key::new("", ""), own.into()));
        let registered = TextEncoder::new().encode_to_string(&families)?;
        Ok(iter::once(registered).chain(expose(measured)))
    }
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: C,
) -> prometheus::Result<C> {
    registry
        .register(Box::new(collector.clone()))
        .map(|()| collector)
}
