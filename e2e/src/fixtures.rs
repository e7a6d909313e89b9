//! One resource of each of the five kinds, for the fault campaign and the benchmark.

use flotilla_core::{Kind, kind};
use serde_json::{Value, json};

use crate::{Api, fleet, merged};

/// The Slice that has an egress gateway.
pub const EGRESS_SLICE: &str = "egress";

pub struct Fixture {
    pub controller: &'static str,
    pub kind: &'static Kind,
    pub resource: Value,
    /// Merge patches: one that changes its children, and one that changes which children it has.
    pub update: Value,
    pub change_of_mode: Value,
    pub child_kinds: &'static [&'static Kind],
}

impl Fixture {
    pub fn all() -> [Self; 5] {
        let image = |name: &str| json!({"containers": [{"name": name, "image": "registry.example.com/next:2"}]});
        let endpoint = |host: &str| json!({"name": "ledger-0", "clusterId": "east", "dnsName": host, "ip": "10.77.2.10", "port": 8080});
        [
            Self {
                controller: "serving",
                kind: fleet::SERVING,
                resource: fleet::example("serving", 0),
                update: json!({"spec": {"replicas": 2, "template": image("server")}}),
                change_of_mode: json!({"spec": {"name": "renamed", "disruptionBudget": {"maxUnavailable": 1}, "route": {"istioGateways": ["edge/public"]}}}),
                child_kinds: &[
                    kind::DEPLOYMENT,
                    kind::SERVICE,
                    kind::AUTOSCALER,
                    kind::DISRUPTION_BUDGET,
                    kind::HTTP_ROUTE,
                    kind::VIRTUAL_SERVICE,
                ],
            },
            Self {
                controller: "serving",
                kind: fleet::OPERATION,
                resource: fleet::example("operation", 0),
                update: json!({"serviceSpec": {"ports": [80, 81], "template": {"spec": image("polyaxon-main")}}}),
                change_of_mode: json!({"serviceSpec": {"isExternal": true}}),
                child_kinds: &[
                    kind::DEPLOYMENT,
                    kind::SERVICE,
                    kind::VIRTUAL_SERVICE,
                    kind::JOB,
                ],
            },
            Self {
                controller: "external-service",
                kind: fleet::EXTERNAL_SERVICE,
                resource: fleet::example("external-service", 0),
                update: json!({"spec": {"port": 81, "ips": ["10.77.1.11", "10.77.1.12"]}}),
                change_of_mode: json!({"spec": {"service": {"type": "ClusterIP"}, "publishEndpoints": true, "hosts": []}}),
                child_kinds: &[
                    kind::SERVICE,
                    kind::ENDPOINT_SLICE,
                    kind::ENDPOINTS,
                    kind::INGRESS,
                    kind::HTTP_ROUTE,
                ],
            },
            Self {
                controller: "service-import",
                kind: fleet::SERVICE_IMPORT,
                resource: merged(
                    fleet::example("service-import", 1),
                    &json!({"status": {"endpoints": [endpoint("a.slice.local")]}}),
                ),
                update: json!({"spec": {"ports": [{"name": "tcp", "containerPort": 5432}]}}),
                change_of_mode: json!({"metadata": {"annotations": {"flotilla.dev/routing": "failover"}}, "spec": {"slice": EGRESS_SLICE}}),
                child_kinds: &[
                    kind::SERVICE,
                    kind::SERVICE_ENTRY,
                    kind::DESTINATION_RULE,
                    kind::VIRTUAL_SERVICE,
                ],
            },
            Self {
                controller: "gpu-cluster-policy",
                kind: fleet::CLUSTER_POLICY,
                resource: fleet::example("gpu-cluster-policy", 0),
                update: json!({"spec": {"devicePlugin": {"version": "v0.20.1"}, "dcgmExporter": {"service": {"type": "ClusterIP"}}}}),
                change_of_mode: json!({"spec": {"dcgmExporter": {"enabled": false}, "operator": {"runtimeClass": "gpu"}}}),
                child_kinds: &[
                    kind::DAEMON_SET,
                    kind::CONFIG_MAP,
                    kind::SERVICE,
                    kind::SERVICE_ACCOUNT,
                    kind::SERVICE_MONITOR,
                    kind::RUNTIME_CLASS,
                    kind::ROLE,
                    kind::ROLE_BINDING,
                    kind::CLUSTER_ROLE,
                    kind::CLUSTER_ROLE_BINDING,
                ],
            },
        ]
    }

    /// A copy that shares no name, selector or host with another.
    pub fn named(&self, name: &str) -> Value {
        let own = flotilla_core::shapes::json::text(&self.resource["metadata"]["name"]);
        serde_json::from_str(&self.resource.to_string().replace(own, name))
            .expect("a name needs no escaping")
    }
}

/// The Slices that the import names, before and after its change of mode.
pub fn create_slices(api: &Api) {
    let slice = fleet::example("service-import", 0);
    let egress = json!({"externalGatewayConfig": {"egress": {"enabled": true}}});
    api.create(&merged(
        slice.clone(),
        &json!({"metadata": {"name": EGRESS_SLICE}, "status": {"sliceConfig": egress}}),
    ));
    api.create(&slice);
}
