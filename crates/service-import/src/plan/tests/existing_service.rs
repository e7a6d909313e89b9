//! Where requests end up when the application already has a Service of the import's name.

use flotilla_e2e::istio::Outcome;

use super::support::routed::{DNS_NAME, LOCAL, OURS, Routed, each_way};
use super::*;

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
