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
pub const REPLICA_SET: &Kind = &Kind {
    custom: false,
    ..Kind::custom("apps", "v1", "ReplicaSet", "replicasets")
};
