//! The kinds that only this controller knows.

use flotilla_core::Kind;

pub const SERVING: &Kind = &Kind::custom(
    "overseer.quanxiang.cloud.io",
    "v1alpha1",
    "Serving",
    "servings",
);
pub const OPERATION: &Kind = &Kind::custom("core.polyaxon.com", "v1", "Operation", "operations");
pub const GATEWAY: &Kind = &Kind::custom("gateway.networking.k8s.io", "v1", "Gateway", "gateways");
pub const REPLICA_SET: &Kind = &Kind::builtin("apps", "v1", "ReplicaSet", "replicasets");

pub const POLYAXON_JOB: &Kind = &polyaxon("Job", "jobs").labelled("Job.polyaxon.com");
pub const POLYAXON_SERVICE: &Kind =
    &polyaxon("Service", "services").labelled("Service.polyaxon.com");
pub const KF_JOB: &Kind = &polyaxon("KfJob", "kfjobs");
pub const CLUSTER: &Kind = &polyaxon("Cluster", "clusters");

pub const RAY_JOB: &Kind = &Kind::custom("ray.io", "v1", "RayJob", "rayjobs");
pub const RAY_CLUSTER: &Kind = &Kind::custom("ray.io", "v1", "RayCluster", "rayclusters");
pub const DASK_JOB: &Kind = &dask("DaskJob", "daskjobs");
pub const DASK_CLUSTER: &Kind = &dask("DaskCluster", "daskclusters");
pub const DASK_AUTOSCALER: &Kind = &dask("DaskAutoscaler", "daskautoscalers");

const fn polyaxon(name: &'static str, plural: &'static str) -> Kind {
    Kind::custom("polyaxon.com", "v1", name, plural)
}

const fn dask(name: &'static str, plural: &'static str) -> Kind {
    Kind::custom("kubernetes.dask.org", "v1", name, plural)
}
