//! Where requests end up, by the tests' restatement of Istio.

use flotilla_e2e::istio::{self, Mesh, Outcome, Proxy, Request};

use super::*;

const DNS_NAME: &str = "ledger.default.svc.slice.local";
const LOCAL: &str = "ledger.default.svc.cluster.local";
const OURS: &str = "default/ledger";

struct Routed {
    plan: Plan,
    mesh: Mesh,
}

impl Routed {
    /// The example with these ports and one endpoint, beside some Services.
    fn new(gateways: &Value, routing: &Value, ports: &[(&str, u16)], services: &[Value]) -> Self {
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

    fn send(&self, request: impl Into<Request>) -> Outcome {
        self.mesh.send(Proxy::Sidecar("default"), request)
    }

    #[track_caller]
    fn assert_reaches(&self, url: &str, port: u16) {
        let outcome = self.send(url);
        assert_eq!(
            outcome.backends(),
            [format!("10.77.2.10:{port}")],
            "{url}: {outcome:?}"
        );
    }

    fn dns_entry(&self) -> Option<&Value> {
        let entries = self.plan.manifests(kind::SERVICE_ENTRY);
        entries
            .into_iter()
            .find(|entry| entry["metadata"]["name"] == "ledger-dns")
            .map(|entry| &entry["spec"])
    }
}

/// Each mode with each routing.
fn each_way(ports: &[(&str, u16)], services: &[Value]) -> [Routed; 4] {
    let (direct, weighted) = (json!({}), json!({}));
    [
        (&direct, &weighted),
        (&direct, &failover()),
        (&egress(), &weighted),
        (&egress(), &failover()),
    ]
    .map(|(gateways, routing)| Routed::new(gateways, routing, ports, services))
}

fn gateway_with(ports: &[u16]) -> Value {
    service(
        GATEWAY,
        [80, 443, 15443]
            .iter()
            .chain(ports)
            .map(|port| json!({"port": port}))
            .collect(),
    )
}

#[test]
fn every_name_reaches_its_port_and_the_backend_sees_a_full_one_as_it_was_sent() {
    for ports in [
        [("http", 8080), ("grpc", 9090)],
        [("http", 8080), ("http-plain", 80)],
    ] {
        for routed in each_way(&ports, &[]) {
            for (_, port) in ports {
                for host in ["ledger", "ledger.default", "ledger.default.svc"] {
                    routed.assert_reaches(&format!("http://{host}:{port}"), port);
                }
                for host in [LOCAL, DNS_NAME, "books.example.com"] {
                    routed.assert_reaches(&format!("http://{host}:{port}"), port);
                    let outcome = routed.send(&*format!("http://{host}:{port}"));
                    assert!(
                        matches!(outcome, Outcome::Delivered { authority, .. } if authority == format!("{host}:{port}"))
                    );
                }
            }
        }
    }
}

#[test]
fn a_host_header_without_a_port_reaches_the_port_that_was_dialled() {
    for ports in [
        [("http", 8080), ("grpc", 9090)],
        [("http", 8080), ("http-plain", 80)],
    ] {
        for (routed, port) in each_way(&ports, &[])
            .iter()
            .flat_map(|routed| ports.map(|(_, port)| (routed, port)))
        {
            let outcome =
                routed.send(Request::to(&format!("http://{DNS_NAME}:{port}")).with_host(DNS_NAME));
            assert_eq!(outcome.backends(), [format!("10.77.2.10:{port}")]);
        }
    }
}

#[test]
fn a_short_name_is_replaced_with_a_host_that_the_import_has_on_the_gateway() {
    let namesake = import(json!({}));
    let import = import(json!({"metadata": {"name": "copy", "uid": "copy"}}));
    let made = objects(&preview(egress()).with([namesake]).plan(&import).unwrap());
    let outcome = Mesh::new(&made)
        .with_gateway(GATEWAY)
        .send(Proxy::Sidecar("default"), "http://copy:8080");
    assert!(
        matches!(outcome, Outcome::Delivered { authority, .. } if authority == "copy.default.svc.cluster.local:8080")
    );
}

#[test]
fn long_aliases_are_spread_over_regular_expressions_that_istio_accepts() {
    let aliases: Vec<String> = (0..100)
        .map(|n| format!("{n:x<60}.{0}.{0}.example.com", "x".repeat(60)))
        .collect();
    let made = objects(
        &preview(egress())
            .plan(&import(json!({"spec": {"aliases": aliases}})))
            .unwrap(),
    );
    made.iter()
        .filter(|object| object["kind"] != "Service")
        .for_each(|object| istio::admit(object).unwrap());
    let outcome = Mesh::new(&made).with_gateway(GATEWAY).send(
        Proxy::Sidecar("default"),
        &*format!("http://{}:8080", aliases[99]),
    );
    assert!(
        matches!(outcome, Outcome::Delivered { authority, .. } if authority.starts_with(&aliases[99]))
    );
}

#[test]
fn a_tcp_port_is_routed_whatever_its_name() {
    let ports = [
        ("https", 8443),
        ("tls", 8444),
        ("web", 8080),
        ("db", 5432),
        ("udp-x", 5000),
    ];
    for routed in each_way(&ports, &[]) {
        ports
            .iter()
            .for_each(|&(_, port)| routed.assert_reaches(&format!("tcp://ledger:{port}"), port));
    }
}

#[test]
fn a_proxy_is_told_each_address_and_looks_no_name_up() {
    let endpoints = [merged(
        endpoint("a"),
        &json!({"ip": "10.77.9.9", "port": 18080}),
    )];
    for gateways in [json!({}), egress()] {
        let made = objects(
            &preview(gateways)
                .plan(&import(json!({"status": {"endpoints": endpoints}})))
                .unwrap(),
        );
        let outcome = Mesh::new(&made)
            .with_gateway(GATEWAY)
            .send(Proxy::Sidecar("default"), "http://ledger:8080");
        assert_eq!(outcome.backends(), ["10.77.9.9:18080"]);
    }
}

#[test]
fn the_other_ports_of_an_existing_service_reach_its_own_pods() {
    let own = service(
        OURS,
        json!([{"name": "http", "port": 8080}, {"name": "http-admin", "port": 9090}]),
    );
    for routed in each_way(&[("http", 8080)], &[own]) {
        routed.assert_reaches("http://ledger:8080", 8080);
        routed.assert_reaches("http://10.96.0.7:8080", 8080);
        assert_eq!(
            routed.send("http://ledger:9090").backends(),
            [format!("{LOCAL}:9090")]
        );
        assert!(routed.plan.manifests(kind::SERVICE).is_empty() && routed.dns_entry().is_none());
        assert_eq!(warnings(&routed.plan), "");
    }
}

#[test]
fn a_port_of_an_existing_service_is_routed_by_its_target() {
    for target in [json!(8080), json!("http"), json!("web")] {
        let own = service(
            OURS,
            json!([{"name": "http", "port": 80, "targetPort": target}]),
        );
        for routed in each_way(&[("http", 8080)], &[own]) {
            routed.assert_reaches("http://ledger", 8080);
            routed.assert_reaches(&format!("http://{DNS_NAME}:8080"), 8080);
            assert_eq!(warnings(&routed.plan), "");
        }
    }
}

#[test]
fn the_entry_for_the_dns_name_declares_no_tcp_port_without_addresses() {
    let own = service(
        OURS,
        json!([{"name": "http", "port": 80, "targetPort": 8080}, {"name": "tcp", "port": 5432}]),
    );
    let [weighted, failover, ..] = each_way(&[("http", 8080), ("db", 5432)], &[own]);
    let ports = json!([{"name": "http", "number": 8080, "protocol": "HTTP"}]);
    let spec =
        json!({"hosts": [DNS_NAME], "ports": ports, "resolution": "STATIC", "exportTo": ["."]});
    assert_eq!(
        [weighted.dns_entry(), failover.dns_entry()],
        [Some(&spec), None]
    );
}

#[test]
fn an_existing_service_may_call_a_tcp_port_http() {
    for declared in [
        json!({"name": "http"}),
        json!({"name": "tcp", "appProtocol": "http"}),
        json!({"name": "web"}),
    ] {
        let own = service(OURS, json!([merged(declared, &json!({"port": 8080}))]));
        for routed in each_way(&[("tcp", 8080)], &[own]) {
            routed.assert_reaches("http://ledger:8080", 8080);
        }
    }
}

#[test]
fn an_existing_service_may_call_an_http_port_tcp_but_through_the_gateway_only_full_names_work() {
    let ways = each_way(
        &[("http", 8080)],
        &[service(OURS, json!([{"name": "tcp", "port": 8080}]))],
    );
    for routed in &ways {
        [LOCAL, DNS_NAME]
            .iter()
            .for_each(|host| routed.assert_reaches(&format!("http://{host}:8080"), 8080));
    }
    for direct in &ways[..2] {
        direct.assert_reaches("http://ledger:8080", 8080);
        assert_eq!(warnings(&direct.plan), "");
    }
    for egress in &ways[2..] {
        assert_eq!(
            (
                egress.send("http://ledger:8080"),
                egress.plan.health.reason()
            ),
            (Outcome::NotFound, "Routed")
        );
        assert!(warnings(&egress.plan).contains("404 to short names"));
    }
}

#[test]
fn an_existing_service_that_cannot_do_the_job_is_named() {
    for (port, cause) in [
        (
            json!({"name": "tcp", "port": 1}),
            "no port that leads to 8443",
        ),
        (
            json!({"name": "tcp", "port": 8443, "protocol": "UDP"}),
            "no port that leads to 8443",
        ),
        (
            json!({"name": "https", "port": 443, "targetPort": 8443}),
            "its port 443 for TLS",
        ),
    ] {
        let routed = Routed::new(
            &json!({}),
            &json!({}),
            &[("https", 8443)],
            &[service(OURS, json!([port]))],
        );
        assert!(
            warnings(&routed.plan).contains(cause),
            "{}",
            warnings(&routed.plan)
        );
    }
}

#[test]
fn a_pool_whose_endpoints_are_all_ejected_still_tries_them() {
    for gateways in [json!({}), egress()] {
        let plan = preview(gateways).plan(&import(failover())).unwrap();
        let policy = &plan.manifests(kind::DESTINATION_RULE)[0]["spec"]["trafficPolicy"];
        assert_eq!(policy["outlierDetection"]["minHealthPercent"], 1);
    }
}

#[test]
fn tcp_to_an_endpoints_address_goes_through_the_gateway_once_that_has_the_port() {
    let ports = [("http", 8080), ("db", 5432), ("cache", 6379)];
    for routed in &each_way(&ports, &[gateway_with(&[5432])])[2..] {
        // In the import's namespace nothing but the gateway leads to the endpoint.
        routed.assert_reaches("tcp://10.77.2.10:5432", 5432);
        assert_eq!(routed.send("tcp://10.77.2.10:6379"), Outcome::PassedThrough);
    }
    for services in [&[][..], &[gateway_with(&[])]] {
        assert!(
            each_way(&ports, services)
                .iter()
                .all(|routed| routed.dns_entry().is_none())
        );
    }
}

#[test]
fn an_import_is_pending_while_the_gateways_service_lacks_its_tcp_port() {
    let udp = service(GATEWAY, json!([{"port": 5432, "protocol": "UDP"}]));
    for (gateway, port, status, is_warned) in [
        (Some(gateway_with(&[5432])), 5432, "READY", false),
        (Some(gateway_with(&[])), 5432, "PENDING", false),
        (Some(udp), 5432, "PENDING", false),
        (Some(gateway_with(&[])), 443, "READY", true),
        (None, 5432, "READY", true),
    ] {
        let cluster = preview(egress()).with(gateway);
        let import = import(json!({"spec": {"ports": [{"containerPort": port}]}}));
        let plan = cluster.plan(&import).unwrap();
        assert_eq!(cluster.status(&import).unwrap()["importStatus"], status);
        assert_eq!(warnings(&plan).contains("GatewayNeedsPort"), is_warned);
        assert_eq!(plan.manifests(kind::VIRTUAL_SERVICE).len(), 2);
    }
}
