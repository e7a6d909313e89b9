//! The largest resources that the limits allow work on a real API server.

use std::time::Duration;

use flotilla_core::kind;
use flotilla_core::shapes::json::items;
use flotilla_e2e::{crds, merged, within};
use serde_json::{Value, json};

use crate::dns::{serve_zone, write_zone};
use crate::{Running, addresses, published};

/// A DNS name of 253 characters.
fn long_name(n: usize) -> String {
    format!("{n:a>56}{}.test", format!(".{}", "x".repeat(63)).repeat(3))
}

#[test]
fn a_resource_at_every_limit_works_and_one_past_a_limit_leaves_it_running() {
    Running::test(&[], |run| {
        let approved = json!({"metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}}});
        run.install(&merged(crds::third_party(kind::HTTP_ROUTE), &approved));
        let records = addresses(1000)
            .into_iter()
            .enumerate()
            .map(|(n, address)| format!("{}. 3600 A {address}", long_name(n)));
        write_zone(
            1,
            &Vec::from_iter(Vec::from_iter(records).iter().map(String::as_str)),
        );
        let dns = serve_zone();

        let backend =
            |n| json!({"address": long_name(n), "hostname": format!("{n:h>63}"), "backup": true});
        let host = |n: usize| json!({"host": format!("{}.example.com", n / 990), "path": format!("/{n:0>99}")});
        let mut hosts = Value::from_iter((0..1000).map(host));
        hosts[0]["path"] = format!("/{}", "p".repeat(1023)).into();
        let parents = Value::from_iter((0..32).map(|n| json!({"name": format!("gateway-{n}")})));
        let spec = json!({
            "ips": null, "backends": Value::from_iter((0..1000).map(backend)), "readinessProbe": null,
            "port": null, "ports": Value::from_iter((1..=100).map(|n| json!({"name": format!("{n:p>63}"), "port": n}))),
            "hosts": hosts, "httpRoute": {"parentRefs": parents}, "publishEndpoints": true,
        });
        let annotations = json!({"example.com/note": "n".repeat(220 << 10)});
        let resource = crate::subject().create(
            &run,
            "shop",
            &json!({"metadata": {"annotations": annotations}, "spec": spec}),
        );
        let wait_until_whole = || {
            within(Duration::from_secs(300), "the resource to be ready", || {
                let mut now = resource.get();
                let is_current =
                    now["status"]["observedGeneration"] == now["metadata"]["generation"];
                let is_ready = now["status"]["conditions"][0]["status"] == "True";
                let is_whole =
                    is_current && is_ready && now["status"]["readyBackends"] == "1000/1000";
                is_whole
                    .then_some(())
                    .ok_or(now["status"]["conditions"].take())
            })
        };
        wait_until_whole();
        let routes = run.list(kind::HTTP_ROUTE, "default");
        let rules = routes
            .iter()
            .flat_map(|route| items(&route["spec"]["rules"]));
        assert_eq!(
            rules
                .map(|rule| items(&rule["matches"]).count())
                .sum::<usize>(),
            1000
        );

        resource.patch(json!({"spec": {"httpRoute": null}}));
        wait_until_whole();
        let ingress = run.child(kind::INGRESS).get();
        assert_eq!(items(&ingress["spec"]["rules"]).count(), 1000);

        // With neither DNS nor a status, only the slice knows what the names stood for.
        drop(dns);
        let mut run = run;
        let slice = run.child(kind::ENDPOINT_SLICE).get();
        run.controller
            .crash_and_restart(|| drop(resource.set_status(Value::Null)));
        wait_until_whole();
        assert_eq!(
            run.child(kind::ENDPOINT_SLICE).get()["metadata"]["resourceVersion"],
            slice["metadata"]["resourceVersion"]
        );

        resource.patch(
            json!({"spec": {"hosts": vec![json!({"host": "a.test", "path": "/"}); 10_000]}}),
        );
        let stalled = resource.wait_for_condition("Stalled", "True");
        assert_eq!(
            stalled["message"],
            "spec.hosts: 10000 entries are more than the limit of 1000"
        );
        assert_eq!(run.child(kind::INGRESS).get()["spec"], ingress["spec"]);
        assert_eq!(
            published(&run, "shop")
                .into_values()
                .filter(|ready| *ready)
                .count(),
            1000
        );
    });
}
