//! The largest imports that the limits allow can be stored, with Istio's own CRDs where the tests have them.

use std::time::Duration;

use flotilla_core::kind;
use flotilla_core::shapes::json::items;
use flotilla_e2e::{Handle, istio, within};
use serde_json::{Value, json};

use crate::scene::{Scene, wait_for_state, with_egress};
use crate::{CONTROL, subject};

fn host(stem: &str, length: usize) -> String {
    format!("{0}.{0}.{0}.{stem:x<1$}", "x".repeat(63), length - 192)
}

/// Names are about as long as they may be, and the ports are numbered with five digits.
fn import(name: &str, endpoints: usize, ports: usize, host_length: usize) -> Value {
    let endpoint = |n: usize| {
        let (host, ip) = (
            host(&format!("{name}-{n}"), host_length),
            format!("10.77.{}.{}", n / 250, n % 250 + 1),
        );
        json!({"name": format!("{name}-{n:x<100}"), "clusterId": "c".repeat(63), "dnsName": host, "ip": ip, "port": 50000})
    };
    let port = |n: usize| json!({"name": format!("{}-{n:x<57}", if n == 1 { "sql" } else { "http" }), "containerPort": 60000 + n});
    let aliases: Vec<_> = (0..100)
        .map(|n| host(&format!("{name}-alias-{n}"), 253))
        .collect();
    json!({
        "spec": {"dnsName": host(name, 253), "aliases": aliases, "ports": (0..ports).map(port).collect::<Vec<_>>()},
        "status": {"endpoints": (0..endpoints).map(endpoint).collect::<Vec<_>>()},
    })
}

fn wait_for_routes(import: &Handle, endpoints: usize) {
    within(
        Duration::from_secs(300),
        "a large import to be routed",
        || {
            let status = import.get()["status"].take();
            assert_ne!(status["importStatus"], "ERROR", "{:?}", import.events());
            let is_routed =
                status["importStatus"] == "READY" && status["availableEndpoints"] == endpoints;
            is_routed
                .then_some(())
                .ok_or_else(|| format!("{} {:?}", status["importStatus"], import.events()))
        },
    );
}

#[test]
fn the_largest_imports_are_routed_and_a_larger_one_keeps_its_routes() {
    Scene::test(with_egress, |scene, ()| {
        let mut pooled = import("pooled", 1000, 100, 253);
        pooled["metadata"] = json!({"annotations": {"flotilla.dev/routing": "failover"}});
        let largest = [
            ("pooled", pooled, 1000),
            ("long", import("long", 1000, 5, 240), 1000),
            ("wide", import("wide", 50, 100, 240), 50),
        ];
        let [_, _, wide] = largest.map(|(name, patch, endpoints)| {
            let import = subject().create(scene, name, &patch);
            wait_for_routes(&import, endpoints);
            import
        });
        let route = |name: &str| {
            scene
                .object(kind::VIRTUAL_SERVICE, CONTROL, &format!("{name}-default"))
                .get()
        };
        for (name, destinations) in [("pooled", 100), ("long", 5000), ("wide", 5000)] {
            let route = route(name);
            let rules = items(&route["spec"]["http"]).chain(items(&route["spec"]["tcp"]));
            assert_eq!(
                rules.flat_map(|rule| items(&rule["route"])).count(),
                destinations,
                "{name}"
            );
            istio::admit(&route).unwrap();
        }

        let before = route("wide");
        wide.set_status(import("wide", 50, 100, 241)["status"].take());
        wait_for_state(&wide, "ERROR");
        wide.wait_for_event(&[
            "InvalidSpec",
            "status.endpoints[].dnsName",
            "limit of 1200000",
        ]);
        assert!(route("wide") == before, "the route changed");
    });
}
