//! All four controllers on one cluster, for the demo and for measuring.

use std::fs::File;
use std::path::{Path, PathBuf};

use flotilla_core::{Kind, kind};
use serde_json::Value;

use crate::{Cluster, Controller, Launch, crds, sandbox};

pub const NAMES: [&str; 4] = [
    "serving",
    "external-service",
    "service-import",
    "gpu-cluster-policy",
];
pub const GPU_NAMESPACE: &str = "gpu-operator";
pub const SLICE: &Kind = &Kind::custom("networking.kubeslice.io", "v1beta1", "Slice", "slices");
pub const SERVING: &Kind = &Kind::custom(
    "overseer.quanxiang.cloud.io",
    "v1alpha1",
    "Serving",
    "servings",
);
pub const OPERATION: &Kind = &Kind::custom("core.polyaxon.com", "v1", "Operation", "operations");
pub const EXTERNAL_SERVICE: &Kind = &Kind::custom(
    "eso.crowdfox.com",
    "v1alpha1",
    "ExternalService",
    "externalservices",
);
pub const SERVICE_IMPORT: &Kind = &Kind::custom(
    "networking.kubeslice.io",
    "v1beta1",
    "ServiceImport",
    "serviceimports",
);
pub const CLUSTER_POLICY: &Kind =
    &Kind::custom("nvidia.com", "v1", "ClusterPolicy", "clusterpolicies").cluster_scoped();

/// The binaries in one of Cargo's output directories.
pub struct Fleet<'a>(pub &'a Path);

impl Fleet<'_> {
    /// Starts a cluster with our CRDs, and stand-ins for those of KubeSlice, Istio, the Gateway API, Knative and Prometheus.
    pub fn cluster(&self) -> Cluster {
        self.cluster_from(Cluster::start)
    }

    /// As [`Self::cluster`], with [`Cluster::start_untuned`].
    pub fn untuned_cluster(&self) -> Cluster {
        self.cluster_from(Cluster::start_untuned)
    }

    fn cluster_from(&self, start: fn(&[Value]) -> Cluster) -> Cluster {
        let others = [
            SLICE,
            kind::DESTINATION_RULE,
            kind::SERVICE_ENTRY,
            kind::VIRTUAL_SERVICE,
            kind::HTTP_ROUTE,
            kind::KNATIVE_SERVICE,
            kind::SERVICE_MONITOR,
        ]
        .map(crds::stand_in);
        let cluster = start(
            &NAMES
                .iter()
                .flat_map(|name| crds::ours(self.binary(name)))
                .chain(others)
                .collect::<Vec<_>>(),
        );
        cluster.namespace(GPU_NAMESPACE);
        cluster.namespace("kubeslice-system");
        cluster
    }

    /// Starts each controller as a leader, with its log in `logs`.
    pub fn start(&self, cluster: &Cluster, logs: &Path) -> [Controller; 4] {
        NAMES.map(|name| {
            let log = File::create(logs.join(format!("{name}.log"))).expect("a log file");
            self.launch(cluster, name)
                .args(&["--leader-elect"])
                .log_to(log)
                .start()
        })
    }

    pub fn launch(&self, cluster: &Cluster, name: &str) -> Launch {
        cluster
            .launch(self.binary(name))
            .env(&[
                ("OPERATOR_NAMESPACE", GPU_NAMESPACE),
                ("FLOTILLA_OPERATION_ROUTES", "true"),
            ])
            .env(&[
                ("FLOTILLA_SWITCH_WAIT", "50ms"),
                ("FLOTILLA_DRAIN_WAIT", "100ms"),
            ])
    }

    pub fn binary(&self, name: &str) -> PathBuf {
        self.0.join(format!("flotilla-{name}"))
    }
}

pub fn examples() -> PathBuf {
    sandbox::repository().join("examples")
}

/// One of the documents in `examples/NAME.yaml`.
pub fn example(name: &str, index: usize) -> Value {
    crate::documents(
        &std::fs::read_to_string(examples().join(format!("{name}.yaml"))).expect("an example"),
    )
    .remove(index)
}
