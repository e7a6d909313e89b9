//! Where requests end up in the tests' model of Istio.

use flotilla_e2e::istio::{self, Mesh, Outcome, Proxy, Request};

use super::support::routed::{DNS_NAME, LOCAL, each_way};
use super::*;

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
