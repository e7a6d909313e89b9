//! An import's planned objects in the tests' model of Istio, through which a test sends requests.

use flotilla_e2e::istio::{self, Mesh, Outcome, Proxy, Request};

use crate::plan::tests::*;

pub const DNS_NAME: &str = "ledger.default.svc.slice.local";
pub const LOCAL: &str = "ledger.default.svc.cluster.local";
pub const OURS: &str = "default/ledger";

pub struct Routed {
    pub plan: Plan,
    pub mesh: Mesh,
}

impl Routed {
    /// The example with these ports and one endpoint, beside some Services.
    pub fn new(
        gateways: &Value,
        routing: &Value,
        ports: &[(&str, u16)],
        services: &[Value],
    ) -> Self {
        let ports: Value = ports
            .iter()
            .map(|(name, number)| json!({"name": name, "containerPort": number}))
            .collect();
        let endpoints = [merged(endpoint("a"), &json!({"port": 0}))];
        let patch = json!({"spec": {"ports": ports, "aliases": ["books.example.com"]}, "status": {"endpoints": endpoints}});
        let plan = preview(gateways.clone())
            .with(services.to_vec())
            .plan(&import(merged(patch, routing)))
            .unwrap();
        let made = objects(&plan);
        made.iter()
            .filter(|object| object["kind"] != "Service")
            .for_each(|object| istio::admit(object).unwrap());
        Self {
            mesh: Mesh::new(services.iter().chain(&made)).with_gateway(GATEWAY),
            plan,
        }
    }

    pub fn send(&self, request: impl Into<Request>) -> Outcome {
        self.mesh.send(Proxy::Sidecar("default"), request)
    }

    #[track_caller]
    pub fn assert_reaches(&self, url: &str, port: u16) {
        let outcome = self.send(url);
        assert_eq!(
            outcome.backends(),
            [format!("10.77.2.10:{port}")],
            "{url}: {outcome:?}"
        );
    }

    pub fn dns_entry(&self) -> Option<&Value> {
        let entries = self.plan.manifests(kind::SERVICE_ENTRY);
        entries
            .into_iter()
            .find(|entry| entry["metadata"]["name"] == "ledger-dns")
            .map(|entry| &entry["spec"])
    }
}

/// Each mode with each routing.
pub fn each_way(ports: &[(&str, u16)], services: &[Value]) -> [Routed; 4] {
    let (direct, weighted) = (json!({}), json!({}));
    [
        (&direct, &weighted),
        (&direct, &failover()),
        (&egress(), &weighted),
        (&egress(), &failover()),
    ]
    .map(|(gateways, routing)| Routed::new(gateways, routing, ports, services))
}
